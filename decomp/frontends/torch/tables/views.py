"""Views, and the ops that write or differentiate them."""

from collections.abc import Callable
from typing import Any

from torch import Tensor

import primitives as p
from decomp import ops
from decomp.frontends.common import shapes
from decomp.frontends.common.matrices import as_diagonals
from decomp.frontends.torch.layout import fills_its_memory
from decomp.frontends.torch.sizes.data import comes_from_data
from decomp.frontends.torch.table import aten, expansion
from decomp.frontends.torch.tensor import TracedTensor
from primitives import Value
from primitives.arrays import expand_dims, narrow, squeeze
from primitives.checks import require, simplified
from primitives.flow import indicator_of
from primitives.ir.builder import current_builder
from primitives.subscripts import from_either_end, slice_range
from shape_infer import (
    Requirement,
    Shape,
    Size,
    Sym,
    UnsupportedOpError,
    ceil_divide,
    eq,
    ge,
    le,
    lt,
    maximum,
    ne,
    normalize_axis,
    symbol,
    symbols_in,
)

AtExample = Callable[[Size], int]


@aten("alias", "detach", "lift_fresh", "lift_fresh_copy", "clone", "_lazy_clone")
def same(x: Value) -> Value:
    return x


@aten("view", "_unsafe_view", "_reshape_alias", "_reshape_copy", means=p.reshape)
def view(x: Value, shape: Shape, *strides: Shape) -> Value:
    return p.reshape(x, shape)


@aten("expand", means=p.broadcast)
def expand(x: Value, shape: Shape, *, implicit: bool) -> Value:
    return p.broadcast(x, [x.shape[axis] if size == -1 else size for axis, size in enumerate(shape, -len(shape))])


@aten("permute", means=p.transpose)
def permute(x: Value, axes: tuple[int, ...]) -> Value:
    return p.transpose(x, axes)


@aten("transpose.int")
def transpose(x: Value, first: int, second: int) -> Value:
    order = list(range(x.ndim))
    if order:
        order[first], order[second] = order[second], order[first]
    return p.transpose(x, order)


@aten("t")
def t(x: Value) -> Value:
    return x.T


@aten("unsqueeze")
def unsqueeze(x: Value, axis: int) -> Value:
    return expand_dims(x, axis)


@aten("squeeze", "squeeze.dim", "squeeze.dims")
def squeeze_ones(x: Value, axes: Any = None, *, at_example: AtExample) -> Value:
    """The result's rank depends on which sizes are 1, so every run has to agree with the example on that."""
    candidates = range(x.ndim) if axes is None or x.ndim == 0 else [axes] if isinstance(axes, int) else axes
    dropped = [axis for axis in candidates if at_example(x.shape[axis]) == 1]
    for axis in candidates:
        reason = f"squeeze would change the rank of its result with the size of axis {axis} of {x.type}."
        require((eq if axis in dropped else ne)(x.shape[axis], 1), reason)
    return squeeze(x, dropped)


def _require_the_examples_sign(at_example: AtExample, *positions: Size | None) -> None:
    """Where no ordinary size changes a position's sign, requiring that sign keeps the result's size simple."""
    for position in positions:
        if isinstance(position, Sym) and not _may_turn(position):
            sign = ge if at_example(position) >= 0 else lt
            require(sign(position, 0), f"The position {position} should count from the same end as in the example.")


def _may_turn(position: Size) -> bool:
    """Whether sizes of 2 or more, or data, can make `position` negative and can make it not."""
    facts = current_builder().facts
    if facts.decide(ge(position, 0)) is not None:
        return False
    if comes_from_data(position):
        return True
    ordinary = facts.extended(Requirement(ge(symbol(name), 2)) for name in symbols_in(position))
    return ordinary.decide(ge(position, 0)) is None


def _from_the_start(position: Any, extent: Size, least: Size | None = 0) -> Any:
    """A position that may turn, counted from the start whatever its sign. A slice's is clamped at `least`."""
    if not isinstance(position, Sym) or not _may_turn(position):
        return position
    counted = position + extent * indicator_of(lt(position, 0))
    return counted if least is None else maximum(counted, least)


def _range(start: Size | None, stop: Size | None, step: int, extent: Size) -> tuple[Size, Size]:
    return slice_range(_from_the_start(start, extent), _from_the_start(stop, extent), step, extent)


def _place(index: Size, extent: Size) -> Size:
    counted: Size = _from_the_start(index, extent, None)
    return from_either_end(index, extent) if counted is index else counted


@aten("slice.Tensor")
def slice_axis(
    x: Value, axis: int, start: Size | None, stop: Size | None, step: int, *, at_example: AtExample
) -> Value:
    _require_the_examples_sign(at_example, start, stop)
    return narrow(x, axis, *_range(start, stop, step, x.shape[axis]), step)


@aten("slice_backward", means=ops.narrow_grad)
def slice_backward(grad: Value, shape: Shape, axis: int, start: Size, stop: Size, step: int) -> Value:
    first, length = _range(start, stop, step, shape[axis])
    return ops.narrow_grad(grad, input_shape=shape, axis=axis, start=first, length=length, step=step)


@aten("slice_scatter", means=ops.narrow_update, promote=2, widen=False)
def slice_scatter(x: Value, part: Value, axis: int, start: Size | None, stop: Size | None, step: int) -> Value:
    first, length = _range(start, stop, step, x.shape[axis])
    return ops.narrow_update(x, part, axis=axis, start=first, length=length, step=step)


@aten("narrow_copy", means=p.slice)
def narrow_copy(x: Value, axis: int, start: Size, length: Size) -> Value:
    return narrow(x, axis, _place(start, x.shape[axis]), length)


@aten("select.int", means=p.slice)
def select(x: Value, axis: int, index: Size, *, at_example: AtExample) -> Value:
    _require_the_examples_sign(at_example, index)
    return squeeze(narrow_copy(x, axis, index, 1), axis)


@aten("select_backward", means=ops.narrow_grad)
def select_backward(grad: Value, shape: Shape, axis: int, index: Size) -> Value:
    start = _place(index, shape[axis])
    return ops.narrow_grad(expand_dims(grad, axis), input_shape=shape, axis=axis, start=start, length=1)


@aten("select_scatter", means=ops.narrow_update, promote=2, widen=False)
def select_scatter(x: Value, part: Value, axis: int, index: Size) -> Value:
    start = _place(index, x.shape[axis])
    return ops.narrow_update(x, expand_dims(part, axis), axis=axis, start=start, length=1)


@expansion("as_strided_scatter")
def as_strided_scatter(x: Tensor, part: Tensor, *geometry: Any) -> Tensor:
    if isinstance(x, TracedTensor) and (x.home.order is None or not fills_its_memory(x.example)):
        raise UnsupportedOpError(
            "as_strided_scatter depends on how a tensor lies in memory, which a graph does not keep."
        )
    result = x.clone()
    result.as_strided(*geometry).copy_(part)
    return result


aten("split_with_sizes", "unsafe_split_with_sizes")(shapes.split)


@aten("split.Tensor", "unsafe_split.Tensor")
def split(x: Value, length: Size, axis: int, *, at_example: AtExample) -> list[Value]:
    extent = x.shape[axis]
    full_parts = max(at_example(ceil_divide(extent, length)) - 1, 0)
    reason = f"The number of parts that {x.type} is split into is fixed at {full_parts + 1}."
    require(le(extent, (full_parts + 1) * length), reason)
    if full_parts:
        require(lt(full_parts * length, extent), reason)
    return shapes.split(x, (*[length] * full_parts, simplified(extent - full_parts * length)), axis)


@aten("unbind.int")
def unbind(x: Value, axis: int, *, at_example: AtExample, as_plain_number: AtExample) -> list[Value]:
    count = (as_plain_number if comes_from_data(x.shape[axis]) else at_example)(x.shape[axis])
    require(eq(x.shape[axis], count), f"Python loops over or unpacks axis {axis} of {x.type}.")
    return [select(x, axis, index, at_example=at_example) for index in range(count)]


def _plane(first: int, second: int, rank: int) -> tuple[int, int]:
    return normalize_axis(first, rank), normalize_axis(second, rank)


@aten("diagonal")
def diagonal(x: Value, offset: int, first: int, second: int) -> Value:
    return ops.diagonal(x, offset=offset, axes=_plane(first, second, x.ndim))


@aten("diagonal_backward")
def diagonal_backward(grad: Value, shape: Shape, offset: int, first: int, second: int) -> Value:
    return ops.diagonal_grad(grad, input_shape=shape, offset=offset, axes=_plane(first, second, len(shape)))


@aten("diagonal_scatter", means=ops.diagonal_update, promote=2, widen=False)
def diagonal_scatter(x: Value, part: Value, offset: int, first: int, second: int) -> Value:
    return ops.diagonal_update(x, part, offset=offset, axes=_plane(first, second, x.ndim))


@aten("diag_embed")
def diag_embed(x: Value, offset: int, first: int, second: int) -> Value:
    return as_diagonals(x, offset, _plane(first, second, x.ndim + 1))
