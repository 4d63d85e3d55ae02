"""Moving a view from a node's result to its operands, where the op allows it: `view(f(x))` as `f(view(x))`."""

from collections.abc import Callable, Iterator, Sequence
from itertools import groupby
from typing import Any, NamedTuple

import primitives as p
from decomp.language.composite import COMPOSITES
from decomp.rewrite.formulas import RowFormula, row_formula
from decomp.rewrite.views import View
from primitives import Node, TensorType, Value
from primitives.checks import same_shape, same_size
from primitives.ir.attributes import Attributes
from primitives.ir.node import stand_in
from primitives.ir.op import Op
from shape_infer import Shape, product

#: Gives an operand as a view of what lies behind it.
Look = Callable[[Value], View]


class Call(NamedTuple):
    """A node that is in no graph, and the views that are its operands."""

    node: Node
    operands: Sequence[View | None]


def synonyms(op: Op) -> tuple[Op, ...]:
    """A bias's gradient is the op `sum` where PyTorch derived it, and the primitive where `grad` did."""
    sums = p.reduce_sum, COMPOSITES.get("sum", p.reduce_sum)
    return sums if op in sums else (op,)


def calls_giving(view: View, node: Node, op: Op, look: Look) -> Iterator[Call]:
    """Calls of `op` whose result is `view`. Its base is a result of `node`, whose op is `op` or a synonym."""
    if view.is_whole and node.op is op:
        yield Call(node, [None if value is None else look(value) for value in node.inputs])
    if view.repeats:
        return
    if node.op is p.matmul:
        if not view.is_whole:
            yield from _products(view, node, look)
    elif (formula := row_formula(node)) is None:
        return
    elif formula.reduces:
        yield from _reductions(view, node, op, formula, look)
    elif not view.is_whole and node.op is op:
        yield from _row_by_row(view, node, formula, look)


def seen_as(operand: Value, view: View, look: Look) -> View:
    """`operand`, rearranged as `view` rearranges its base, which has the same shape."""
    return look(operand).then(view) or View(operand, view.loops, operand.dtype, view.shape)


def _call(node: Node, op: Op, operands: Sequence[View | None], attrs: dict[str, Any], shape: Shape) -> Call:
    inputs = tuple(None if view is None else stand_in(view.type) for view in operands)
    result = stand_in(TensorType(node.output.dtype, shape))
    return Call(Node(op, inputs, Attributes(attrs), node.origin, (result,)), operands)


def _products(view: View, node: Node, look: Look) -> Iterator[Call]:
    """The batch may be regrouped, and the rows too if b is one matrix. `(a @ b).mT` is `b.mT @ a.mT`."""
    a, b = map(look, node.operands)
    if not view.is_permuted:
        yield from _regrouped_products(node, a, b, view.shape)
        if 1 not in node.output.shape[-2:]:  # the transpose of a row or a column is only a reshape
            return
    swapped, first, second = View.whole(node.output).swapped(), b.swapped(), a.swapped()
    if swapped and first and second and swapped.reshaped(view.shape).reads_like(view):
        yield from _regrouped_products(node, first, second, view.shape)


def _regrouped_products(node: Node, a: View, b: View, shape: Shape) -> Iterator[Call]:
    *batch, rows, depth = a.shape
    columns = b.shape[-1]
    if not batch and same_shape((product(shape[:-1]), *shape[-1:]), (rows, columns)):
        yield _call(node, p.matmul, [a.reshaped([*shape[:-1], depth]), b], {}, shape)
    elif same_shape((product(shape[:-2]), *shape[-2:]), (product(batch), rows, columns)):
        yield _call(node, p.matmul, [x.reshaped([*shape[:-2], *x.shape[-2:]]) for x in (a, b)], {}, shape)


def _row_by_row(view: View, node: Node, formula: RowFormula, look: Look) -> Iterator[Call]:
    axes = view.axes_from(formula.axes) if formula.axes else ()
    if axes is None:
        return
    operands = _operands_as(view, node, look)
    for attrs in _along(node, node.op, axes):
        call = _call(node, node.op, operands, attrs, view.shape)
        if row_formula(call.node) == formula._replace(axes=axes, rank=view.ndim):
            yield call


def _reductions(view: View, node: Node, op: Op, formula: RowFormula, look: Look) -> Iterator[Call]:
    """The result does not say how the reduced axes are grouped, so each grouping that is at hand is offered."""
    source = max(node.operands, key=lambda value: value.ndim)
    if view.is_permuted or (node.op is not op and not source.dtype.is_float):
        return
    runs = groupby(range(source.ndim), lambda axis: axis in formula.axes)
    merged = tuple(product(source.shape[axis] for axis in axes) for _, axes in runs)
    behind = look(source)
    at_hand = [source.shape, *(value.shape for value, _ in behind.stages), behind.base.shape, merged]
    for shape in dict.fromkeys(shape for shape in at_hand if same_size(product(shape), source.size)):
        regrouped = View.whole(source).reshaped(shape)
        axes = formula.axes if regrouped.is_whole else regrouped.axes_from(formula.axes)
        if not axes:
            continue
        keepdim = len(shape) == view.ndim
        left = tuple(1 if axis in axes else size for axis, size in enumerate(shape) if keepdim or axis not in axes)
        if not same_shape(left, view.shape):
            continue
        for attrs in _along(node, op, axes):
            if "keepdim" in op.attribute_names:
                attrs["keepdim"] = keepdim
            call = _call(node, op, _operands_as(regrouped, node, look), attrs, view.shape)
            found = row_formula(call.node)
            if (
                found
                and (found.axes, found.rank) == (axes, view.ndim)
                and (node.op is not op or found.steps == formula.steps)
            ):
                yield call


def _operands_as(view: View, node: Node, look: Look) -> list[View | None]:
    """A scalar beside tensors stays a scalar."""
    operands: list[View | None] = []
    for value in node.inputs:
        if value is None:
            operands.append(None)
        else:
            operands.append(seen_as(value, view, look) if value.ndim == view.base.ndim else look(value))
    return operands


def _along(node: Node, op: Op, axes: tuple[int, ...]) -> Iterator[dict[str, Any]]:
    """Attributes that may make `op` work along `axes`. Its formula then tells whether they do."""
    attrs = dict(node.attrs) if node.op is op else {name: op.defaults[name] for name in op.attribute_names}
    name = next((name for name in ("axis", "axes") if name in attrs), None)
    if name == "axes":
        yield {**attrs, name: axes}
        return
    yield attrs
    if name is not None:
        yield {**attrs, name: axes[0] if len(axes) == 1 else axes}
