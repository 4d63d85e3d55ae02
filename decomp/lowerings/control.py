"""Loops and branches for a target that lacks them: every trip written out, or both branches and a choice."""

from collections.abc import Sequence

import primitives as p
from decomp.language.composite import Composite
from decomp.language.templates import splice
from primitives import Graph, Node, Value
from primitives.arrays import pad_axis, zeros
from primitives.checks import simplified
from primitives.control import cond, read_size, scan, scan_parts
from primitives.flow import unrolled
from primitives.ir.builder import ValueMap, current_builder
from primitives.ir.graph import graphs_in, nodes_within, size_readers
from primitives.ir.mapping import Change, copy_node
from primitives.ir.op import Trait
from primitives.ir.primitive import Primitive
from shape_infer import Facts, maximum

MAX_UNROLLED_NODES = 200_000


def obstacle(node: Node, *, last_resort: bool = False) -> str:
    """Why a control node has no equal made of other ops, and what to do; empty if it has.

    As a `last_resort`, a cond that may speculate gives the graph the requirements of both its branches.
    """
    if node.op is read_size or any(map(size_readers, graphs_in(node))):
        return "a size comes from data. Keep a size that the inputs give, and mask what is beyond the count"
    if node.op is cond:
        may_require = last_resort and node.attrs["speculate"]
        in_true, in_false = (_branch_obstacle(branch, may_require) for branch in graphs_in(node))
        return in_true or in_false
    length, body = node.attrs["length"], node.attrs["body"]
    if not isinstance(length, int):
        return f"its length, {length}, is dynamic. Fix that size, and the loop is unrolled"
    if length * (len(body.nodes) + 1) > MAX_UNROLLED_NODES:
        return f"its {length} trips would make more than {MAX_UNROLLED_NODES:,} nodes. Use a shorter loop"
    return ""


def _branch_obstacle(branch: Graph, may_require: bool) -> str:
    if branch.requirements and not may_require:
        return f"a branch needs {branch.requirements[0].condition}, so it cannot always run. Fix those sizes"
    for node in branch.nodes:
        if _could_fail(node):
            return f"{node.op.name} could fail in the branch not taken. Move it out of the branch"
        for inner in graphs_in(node):
            if why := _branch_obstacle(inner, may_require):
                return why
    return ""


def _could_fail(node: Node) -> bool:
    """Whether it may index or check data where `_speculated` cannot guard that: in a body, or a nested graph."""
    if isinstance(node.op, Primitive):
        return False
    if any(x.dtype.is_integer for x in node.operands):
        return True
    if isinstance(node.op, Composite):
        return node.op.template_of(node, Facts()).checks_data
    return any(inner.op.has(Trait.INDEXING) for inner in nodes_within([node]))


def written_out(node: Node, operands: Sequence[Value]) -> list[Value]:
    """The results of a scan or a cond that has no `obstacle`, recorded without it."""
    return _unrolled(node, operands) if node.op is scan else _selected(node, *operands)


def _unrolled(node: Node, operands: Sequence[Value]) -> list[Value]:
    body, length, count = node.attrs["body"], node.attrs["length"], node.attrs["carries"]
    carries, sliced, whole = scan_parts(node, operands)
    if not length:
        return [*carries, *(zeros(stack.shape, stack.dtype) for stack in node.results[count:])]
    current_builder().adopt_requirements(body)
    return unrolled(lambda *own: _results(body, [*own, *whole]), length, carries, sliced, reverse=node.attrs["reverse"])


def _selected(node: Node, condition: Value, *operands: Value) -> list[Value]:
    if_true = _speculated(node.attrs["if_true"], operands, condition)
    if_false = _speculated(node.attrs["if_false"], operands, ~condition)
    return [p.where(condition, a, b) for a, b in zip(if_true, if_false)]


def _speculated(branch: Graph, operands: Sequence[Value], is_taken: Value) -> list[Value]:
    """A branch that may run in vain. Then its operands are 0, so that a later gradient is, and so are its indices."""

    def with_safe_index(node: Node, values: ValueMap) -> Sequence[Value | None]:
        if not node.op.has(Trait.INDEXING):
            return copy_node(node, values)
        x, index, *rest = (values[value] for value in node.operands)
        axis = node.attrs["axis"]
        spare = simplified(maximum(1 - x.shape[axis], 0))  # an empty axis gains a place for the index 0
        with current_builder().at(node.origin):
            beyond_if_empty = index if spare == 0 else p.where(p.dim(spare) > 0, 1, index)
            safe = p.where(is_taken, beyond_if_empty, 0)
            result = node.op.build(pad_axis(x, axis, 0, spare), safe, *rest, **node.attrs)
            return [p.slice(result, [0] * x.ndim, node.output.shape)]

    current_builder().adopt_requirements(branch)
    return _results(branch, [p.where(is_taken, x, 0) if x.dtype.is_float else x for x in operands], with_safe_index)


def _results(graph: Graph, inputs: Sequence[Value], change: Change = copy_node) -> list[Value]:
    return list(splice(graph, inputs, change).values())
