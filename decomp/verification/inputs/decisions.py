"""What a graph asks of its data: indices in range, checks that pass, and sizes that can be read."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from decomp.runtime.stepping import Stepper
from decomp.verification.inputs.sizes import Sizes, SizeSpace
from decomp.verification.nesting import dataflow_within, inputs_behind
from decomp.verification.subgraphs import restricted
from primitives import Graph, Node, Value
from primitives.control import cond, read_size
from primitives.ir.graph import graphs_in, nodes_within
from primitives.ir.mapping import all_nodes
from primitives.ir.op import Trait
from primitives.ir.primitive import IndexOutOfRange, Primitive
from primitives.ir.types import Array
from shape_infer import DecompError, ShapeError, evaluate

#: A cond, and whether its condition is true.
Branch: TypeAlias = tuple[Node, bool]

#: A size with no bound may make a run this many times as costly as was planned, or this costly, whichever is more.
_MOST_OVERRUN, _AFFORDABLE_COST = 4, 4_000_000


class Outcome(NamedTuple):
    """What one run decided by its data."""

    branches: frozenset[Branch]
    #: The largest value that each size was read as.
    sizes_read: Mapping[str, int]
    #: Whether a check failed, or a requirement that depends on the data.
    is_refused: bool


def decides(node: Node) -> bool:
    """Whether the node's data can change what runs after it."""
    return node.op is cond or node.op is read_size or node.is_check


def deciding_value(node: Node) -> Value:
    return node.operands[1 if node.is_check else 0]


class Decisions:
    """Runs as much of a graph of primitives as shows whether inputs are valid. `positions` are those that index."""

    def __init__(self, lowered: Graph, positions: Iterable[Value], space: SizeSpace) -> None:
        self._space = space
        self.deciders = [node for node in all_nodes(lowered) if decides(node)]
        #: The inputs that those depend on.
        self.deciding_inputs = inputs_behind(lowered, list(map(deciding_value, self.deciders)))
        reached = dataflow_within(lowered).descendants(positions, through=lambda value: not value.dtype.is_float)

        def may_refuse(node: Node) -> bool:
            is_indexed = node.op.has(Trait.INDEXING) and node.operands[1] in reached
            return is_indexed or decides(node) or any(inner.requirements for inner in graphs_in(node))

        guarded = [node for node in lowered.nodes if any(map(may_refuse, nodes_within([node])))]
        #: For these the index is enough, which spares computing what they index.
        self._indexing = [node for node in guarded if node.op.has(Trait.INDEXING) and not node.is_check]
        needed = [node.operands[1] for node in self._indexing]
        needed += [node.output for node in guarded if node not in self._indexing]
        self._stepper = Stepper(restricted(lowered, {str(at): value for at, value in enumerate(needed)}))
        self.are_absent = not guarded

    def outcome(self, arrays: Sequence[Array], sizes: Sizes) -> Outcome | None:
        """None where an index is out of range, or where a size would make the run too long."""
        known, branches, read = dict(sizes), set[Branch](), dict[str, int]()

        def decide(node: Node, scalar: Array) -> int:
            if node.op is cond:
                branches.add((node, bool(scalar)))
            elif int(scalar) > read.get(node.attrs["name"], -1):
                read[node.attrs["name"]] = int(scalar)
                if node.attrs["at_most"] is None and not self._is_affordable(sizes, read):
                    raise _Unusable
            return int(scalar)

        try:
            results = self._stepper.run(arrays, known, _step, decide)
        except _Unusable:
            return None
        except DecompError:
            return Outcome(frozenset(), {}, is_refused=True)
        for node, index in zip(self._indexing, results):
            if ((index < 0) | (index >= evaluate(node.operands[0].shape[node.attrs["axis"]], known))).any():
                return None
        return Outcome(frozenset(branches), read, is_refused=False)

    def _is_affordable(self, sizes: Sizes, read: Sizes) -> bool:
        planned, actual = self._space.work(sizes), self._space.work({**sizes, **read})
        return actual.cost <= max(_MOST_OVERRUN * planned.cost, _AFFORDABLE_COST)


class _Unusable(Exception):
    pass


def _step(node: Node, operands: Sequence[Array], attrs: Mapping[str, Any]) -> tuple[Array]:
    assert isinstance(node.op, Primitive)
    try:
        return (node.op.evaluate(operands, attrs, node.output.dtype),)
    except IndexOutOfRange:
        raise (ShapeError(node.origin.failure) if node.is_check else _Unusable) from None
