"""Dropping the results of loops and branches that nothing reads, and the operands that only those needed."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import compress

from primitives import Graph, Node, Value
from primitives.control import cond, scan, scan_parts
from primitives.ir.attributes import Attributes
from primitives.ir.builder import Builder
from primitives.ir.mapping import map_nodes
from primitives.ir.nesting import numbered
from primitives.ir.op import Op, Trait


def pruned(graph: Graph) -> Graph:
    return _rebuilt(graph, graph.outputs) if graph.depth else graph


def _rebuilt(graph: Graph, outputs: Mapping[str, Value]) -> Graph:
    live, nodes = set(outputs.values()), []
    for node in reversed(graph.nodes):
        is_read = [value in live for value in node.results]
        if any(is_read) or node.op.has(Trait.DEFINING):
            narrow = _NARROWERS.get(node.op)
            nodes.append(narrow(node, is_read) if narrow else node)
            live.update(nodes[-1].operands)
    with Builder() as builder:
        values = map_nodes(reversed(nodes), builder.adopt_inputs(graph), enters=False)
    return builder.finish(values.named(outputs))


def _giving(graph: Graph, is_kept: Sequence[bool]) -> Graph:
    return _rebuilt(graph, numbered(compress(graph.outputs.values(), is_kept)))


def _taking(graph: Graph, is_kept: Sequence[bool]) -> Graph:
    return Graph(numbered(compress(graph.inputs.values(), is_kept)), graph.nodes, graph.outputs, graph.requirements)


def _inputs_read(graph: Graph) -> list[bool]:
    read = {*(value for node in graph.nodes for value in node.operands), *graph.outputs.values()}
    return [value in read for value in graph.inputs.values()]


def _either(first: Iterable[bool], second: Iterable[bool]) -> list[bool]:
    return [a or b for a, b in zip(first, second)]


def _narrower_scan(node: Node, is_read: list[bool]) -> Node:
    """A carry stays if its last value is read, or if a trip reads it for something that stays."""
    count = node.attrs["carries"]
    while True:
        body = _giving(node.attrs["body"], is_read)
        is_taken = _inputs_read(body)
        is_taken[:count] = _either(is_taken[:count], is_read)
        if is_taken[:count] == is_read[:count]:
            break
        is_read[:count] = is_taken[:count]
    taken = scan_parts(node, is_taken)
    attrs = Attributes(node.attrs, body=_taking(body, is_taken), carries=sum(taken.carries), sliced=sum(taken.sliced))
    return Node(
        scan, tuple(compress(node.inputs, is_taken)), attrs, node.origin, tuple(compress(node.outputs, is_read))
    )


def _narrower_cond(node: Node, is_read: list[bool]) -> Node:
    branches = {name: _giving(node.attrs[name], is_read) for name in ("if_true", "if_false")}
    is_taken = _either(*map(_inputs_read, branches.values()))
    attrs = Attributes(node.attrs | {name: _taking(branch, is_taken) for name, branch in branches.items()})
    inputs = tuple(compress(node.inputs, [True, *is_taken]))
    return Node(cond, inputs, attrs, node.origin, tuple(compress(node.outputs, is_read)))


_NARROWERS: dict[Op, Callable[[Node, list[bool]], Node]] = {scan: _narrower_scan, cond: _narrower_cond}
