"""Choosing which values get memory of their own. Every other value is recomputed wherever it is read."""

import math
from collections import Counter
from collections.abc import Callable
from enum import IntEnum
from itertools import filterfalse
from typing import NamedTuple

import primitives as p
from decomp.rewrite.algebra import unbroadcast
from primitives import Graph, Node, Value
from primitives.ir.op import Op, Trait

MAX_UNROLLED_TERMS = 32
_MAX_RECOMPUTED_OPS = 10
#: These two bound the C compiler's time, and our recursion.
_MAX_FUSED_OPS, _MAX_DEPTH = 400, 48


class Policy(NamedTuple):
    """What a printer is willing to write out as an expression."""

    most_unrolled_terms: int = MAX_UNROLLED_TERMS
    #: Whether it may compute these few nodes again at each place where they are read.
    may_repeat: Callable[[frozenset[Node]], bool] = lambda nodes: True
    #: Whether a contraction may read in place a slice that one index from data picks, such as an expert's weight.
    picks_in_place: bool = False


class _Demand(IntEnum):
    """How often each element of a value is read, if it is more than once."""

    BY_SEVERAL_READERS = 1
    #: By a broadcast, a window or a gather.
    REPEATEDLY = 2
    #: By a contraction, which takes arrays and no expressions.
    FROM_MEMORY = 3


class _Cost(NamedTuple):
    """What it takes to compute an element of a value from stored ones."""

    ops: frozenset[Node] = frozenset()
    #: The stored values that are read and are about as large as this one.
    streams: frozenset[Value] = frozenset()
    depth: int = 0
    slow: bool = False
    gathers: bool = False
    unrolls: bool = False


def choose_stored(graph: Graph, policy: Policy) -> tuple[set[Value], set[Node]]:
    """The values to store, and the reductions that are short enough to be written out as expressions."""
    unrolled: set[Node] = set()
    stored = set(graph.inputs.values()) | {behind_reshapes(value) for value in graph.outputs.values()}
    stored.update(value for node in graph.nodes if not _can_fuse(node.op) for value in node.results)
    stored.update(behind_reshapes(value) for node in graph.nodes if _is_control(node) for value in node.operands)
    parts = _only_parts_read(graph, stored)
    demands = _find_demands(graph, stored, parts)
    costs: dict[Value, _Cost] = {}

    def cost_of(value: Value) -> _Cost:
        return _Cost(streams=frozenset([value])) if value in stored else costs[value]

    for node in filterfalse(_is_control, graph.nodes):
        stored.update(value for value in node.operands if _should_not_fuse(cost_of(value), value, node))
        cost = costs[node.output] = _cost(node, [cost_of(value) for value in node.operands])
        if node.op.has(Trait.REDUCTION) and _may_unroll(node, cost_of(node.operands[0]), policy):
            unrolled.add(node)
        elif node.op.has(Trait.REDUCTION):
            stored.add(node.output)
        demand = demands.get(node.output)
        is_read_in_place = policy.picks_in_place and demand is _Demand.FROM_MEMORY and _picks_one_slice(node, stored)
        if node.op.has(Trait.VIEW) and node not in parts:
            demand = None
        if not is_read_in_place and _deserves_memory(node, cost, demand, policy):
            stored.add(node.output)
    return stored, unrolled


def _only_parts_read(graph: Graph, stored: set[Value]) -> set[Node]:
    """The slices that are all that is read of a computed value. They get memory in its place."""
    uses = Counter(value for node in graph.nodes for value in node.operands)
    slices = ((node, node.operands[0]) for node in graph.nodes if node.op is p.slice)
    return {
        node
        for node, whole in slices
        if uses[whole] == 1 and whole not in stored and whole.node is not None and whole.node.op.has(Trait.ELEMENTWISE)
    }


def _is_control(node: Node) -> bool:
    return node.op.has(Trait.NESTING, Trait.DEFINING)


def _picks_one_slice(node: Node, stored: set[Value]) -> bool:
    return node.op is p.gather and node.operands[0] in stored and unbroadcast(node.operands[1]).size == 1


def _can_fuse(op: Op) -> bool:
    """Whether one element of the result can be an expression of the operands' elements."""
    return op.has(Trait.SOURCE, Trait.ELEMENTWISE, Trait.VIEW, Trait.SELECTIVE, Trait.REDUCTION)


def behind_reshapes(value: Value) -> Value:
    while value.node is not None and value.node.op is p.reshape:
        value = value.node.operands[0]
    return value


def _may_unroll(node: Node, operand: _Cost, policy: Policy) -> bool:
    extents = [node.operands[0].shape[axis] for axis in node.attrs["axes"]]
    terms = math.prod(extents) if all(isinstance(extent, int) for extent in extents) else 0
    is_short = 0 < terms <= policy.most_unrolled_terms
    return is_short and not operand.unrolls and terms * len(operand.ops) <= _MAX_FUSED_OPS


def _find_demands(graph: Graph, stored: set[Value], parts: set[Node]) -> dict[Value, _Demand]:
    """Walk backward. A value that one node reads, at one place per element, is fused into that reader for free."""
    demands: dict[Value, _Demand] = {}
    readers: dict[Value, Node] = {}
    for node in reversed(graph.nodes):
        out = node.output
        reads_in_step = (
            (node.op.has(Trait.ELEMENTWISE) or node.op is p.reshape) and out not in stored and out not in demands
        )
        reader = readers.get(out, node) if reads_in_step else node
        passes_on = node.op.has(Trait.VIEW) and out not in stored and node not in parts
        passed_on = demands.get(out) if passes_on else None
        for position, value in enumerate(node.operands):
            shared = _Demand.BY_SEVERAL_READERS if readers.setdefault(value, reader) is not reader else None
            found = [each for each in (demands.get(value), passed_on, shared, _own_demand(node, position)) if each]
            if found:
                demands[value] = max(found)
    return demands


def _own_demand(node: Node, position: int) -> _Demand | None:
    if node.op.has(Trait.CONTRACTION):
        return _Demand.FROM_MEMORY
    if node.op.has(Trait.REPEATING) and position == 0:
        return _Demand.REPEATEDLY
    return None


def _cost(node: Node, operands: list[_Cost]) -> _Cost:
    is_free = node.op.has(Trait.VIEW) or not node.operands
    return _Cost(
        frozenset(() if is_free else [node]).union(*(each.ops for each in operands)),
        frozenset().union(*(each.streams for each in operands if node.op is not p.broadcast)),
        1 + max((each.depth for each in operands), default=0),
        (node.op.has(Trait.COSTLY) and node.output.ndim > 0) or any(each.slow for each in operands),
        node.op is p.gather or any(each.gathers for each in operands),
        node.op.has(Trait.REDUCTION) or any(each.unrolls for each in operands),
    )


def _should_not_fuse(cost: _Cost, value: Value, reader: Node) -> bool:
    """Indexing by data may leave a loop scalar, so it is kept apart from slow maths."""
    if reader.op.has(Trait.INDEXING) and value is not reader.operands[0]:
        return cost.slow or (cost.gathers and reader.op is p.gather)
    # A bad index has to be reported even where a selective reader would skip its element.
    return cost.gathers and reader.op.has(Trait.SELECTIVE, Trait.COSTLY)


def _deserves_memory(node: Node, cost: _Cost, demand: _Demand | None, policy: Policy) -> bool:
    if len(cost.ops) > _MAX_FUSED_OPS or cost.depth > _MAX_DEPTH:
        return True
    if node.op is p.constant and node.output.size != 1:
        return True
    if demand is None:
        return False
    if not policy.may_repeat(cost.ops):
        return True
    is_cheap = len(cost.ops) <= _MAX_RECOMPUTED_OPS and not (cost.slow or cost.gathers or cost.unrolls)
    if demand is _Demand.BY_SEVERAL_READERS:
        return not (is_cheap and len(cost.streams) <= 1)
    if demand is _Demand.REPEATEDLY:
        return not (is_cheap and (node.output.ndim == 0 or not node.operands))
    return True
