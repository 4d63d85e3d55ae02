"""What reads a value, and which part of an axis it reads. A sort of which one end is read becomes a selection."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from functools import cache, reduce

import primitives as p
from primitives import Graph, Node, Value
from primitives.ir.op import Trait
from shape_infer import Size, maximum, minimum

#: From a start up to a stop.
Span = tuple[Size, Size]


def readers_in(graph: Graph) -> Mapping[Value, Sequence[Node]]:
    """For any value, the nodes that read it, in order. A node is listed once for each operand that is the value."""
    readers: dict[Value, list[Node]] = defaultdict(list)
    for node in graph.nodes:
        for value in node.operands:
            readers[value].append(node)
    return readers


def span_read(value: Value, axis: int, readers: Mapping[Value, Sequence[Node]], stored: Collection[Value]) -> Span:
    """What its readers need of a value. One that is not `stored` computes only what its own readers need."""

    @cache
    def read_of(source: Value) -> Span:
        if not readers[source] or not all(map(_reads_by_position, readers[source])):
            return 0, source.shape[axis]
        starts, stops = zip(*map(read_by, readers[source]))
        return reduce(minimum, starts), reduce(maximum, stops)

    def read_by(reader: Node) -> Span:
        out = reader.output
        start, stop = (0, out.shape[axis]) if out in stored else read_of(out)
        if reader.op is not p.slice:
            return start, stop
        offset, step = reader.attrs["start"][axis], reader.attrs["step"][axis]
        first, last = offset + start * step, offset + (stop - 1) * step
        return (first, last + 1) if step > 0 else (last, first + 1)

    return read_of(value)


def _reads_by_position(node: Node) -> bool:
    return node.op is p.slice or node.op.has(Trait.ELEMENTWISE)
