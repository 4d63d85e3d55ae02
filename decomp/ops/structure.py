"""Ops that take, replace, repeat or reorder parts of a tensor, at places that do not depend on its elements."""

from collections.abc import Sequence
from typing import Any

from decomp.language.composite import op
from decomp.language.gradients import gradient_of
from decomp.language.spec import checked
from primitives import DType, Value, arrays, broadcast, concat, pad, transpose, where
from primitives.arrays import full, pad_axis, positions, spread, zeros
from primitives.checks import as_shape, check, expect_dtype, expect_shape
from primitives.ops.movement import with_size
from shape_infer import Size, maximum, minimum, normalize_axis
from shape_infer.shapes import inverse_order

Plane = tuple[int, int]


def _slices_in_torch(axis: int, start: int, length: int, step: int) -> tuple[slice, ...]:
    return (*[slice(None)] * axis, slice(start, start + length * step, step))


@checked(
    dict(x="f32[N, C]", axis=1, start=1, length=2),
    dict(x="f32[N, C]", axis=0, start=0, length=2, step=3),
    reference=lambda torch, x, axis, start, length, step: x[_slices_in_torch(axis, start, length, step)],
    conventions="Nothing is clamped: a range that leaves the axis is an error.",
)
@op(widen=False)
def narrow(x: Value, *, axis: int, start: Size, length: Size, step: int = 1) -> Value:
    """`length` elements of one axis, `step` apart, from `start`."""
    check(step > 0, f"step should be positive, but is {step}.")
    return arrays.narrow(x, axis, start, length, step)


@gradient_of(narrow, input_shape=lambda x: x.shape, widen=False)
def narrow_grad(
    out_grad: Value, *, input_shape: Sequence[Size], axis: int, start: Size, length: Size, step: int = 1
) -> Value:
    """Zeros, with `out_grad` at the elements that `narrow` takes."""
    taken = narrow(zeros(input_shape, out_grad.dtype), axis=axis, start=start, length=length, step=step)
    expect_shape(out_grad, taken.shape, "out_grad", "the forward result")
    return pad_axis(spread(out_grad, axis, step), axis, start, input_shape[axis] - start - out_grad.shape[axis] * step)


@checked(
    dict(x="f32[N, C]", part="f32[N, 2]", axis=1, start=1, length=2),
    dict(x="f32[N, C]", part="f32[2, C]", axis=0, start=0, length=2, step=3),
    reference=lambda torch, x, part, axis, start, length, step: x.slice_scatter(
        part, axis, start, start + length * step, step
    ),
    conventions="The replaced elements get the gradient 0.",
)
@op(widen=False)
def narrow_update(x: Value, part: Value, *, axis: int, start: Size, length: Size, step: int = 1) -> Value:
    """x, with `part` in place of the elements that `narrow` takes."""
    expect_dtype(part, x.dtype, "part")
    expect_shape(part, with_size(x.shape, axis, length), "part")
    place: dict[str, Any] = dict(axis=axis, start=start, length=length, step=step)
    line = with_size((1,) * x.ndim, axis, x.shape[axis])
    replaced = narrow_grad(full(with_size(line, axis, length), True, DType.BOOL), input_shape=line, **place)
    return where(replaced, narrow_grad(part, input_shape=x.shape, **place), x)


def _plane_last(rank: int, axes: Plane) -> list[int]:
    plane = [normalize_axis(axis, rank) for axis in axes]
    check(len(plane) == len(set(plane)) == 2, f"axes should name two different axes, but is {axes}.")
    return [*(axis for axis in range(rank) if axis not in plane), *plane]


def _diagonal_square(rows: Size, columns: Size, offset: Size) -> tuple[Size, Size, Size]:
    """The top row, the left column and the side of the square whose main diagonal is the one at `offset`."""
    top, left = minimum(maximum(-offset, 0), rows), minimum(maximum(offset, 0), columns)
    return top, left, minimum(rows - top, columns - left)


@checked(
    dict(x="f32[N, M]"),
    dict(x="f32[N, C, M]", offset=-1, axes=(2, 0)),
    reference=lambda torch, x, offset, axes: x.diagonal(offset, *axes),
    conventions="An offset beyond the matrix gives no elements.",
)
@op(widen=False)
def diagonal(x: Value, *, offset: Size = 0, axes: Plane = (0, 1)) -> Value:
    """The elements whose position along `axes[1]` is `offset` past that along `axes[0]`, as a new last axis."""
    matrices = transpose(x, _plane_last(x.ndim, axes))
    *batch, rows, columns = matrices.shape
    top, left, side = _diagonal_square(rows, columns, offset)
    square = arrays.narrow(arrays.narrow(matrices, -2, top, side), -1, left, side)
    # In rows that are one element longer, the diagonal is the first column.
    return pad_axis(square.reshape(*batch, side * side), -1, 0, side).reshape(*batch, side, side + 1)[..., 0]


@gradient_of(diagonal, input_shape=lambda x: x.shape, widen=False)
def diagonal_grad(out_grad: Value, *, input_shape: Sequence[Size], offset: Size = 0, axes: Plane = (0, 1)) -> Value:
    """Zeros, with `out_grad` on the diagonal."""
    order = _plane_last(len(input_shape), axes)
    *batch, rows, columns = (input_shape[axis] for axis in order)
    top, left, side = _diagonal_square(rows, columns, offset)
    expect_shape(out_grad, (*batch, side), "out_grad", "the forward result")
    square = where(positions((side, side), 0) == positions((side, side), 1), out_grad[..., None], 0)
    none = [0] * len(batch)
    matrices = pad(square, [*none, top, left], [*none, rows - top - side, columns - left - side])
    return transpose(matrices, inverse_order(order))


@checked(
    dict(x="f32[N, N]", part="f32[N]"),
    dict(x="f32[3, C, 4]", part="f32[C, 2]", offset=1, axes=(2, 0)),
    reference=lambda torch, x, part, offset, axes: x.diagonal_scatter(part, offset, *axes),
    conventions="The replaced elements get the gradient 0.",
)
@op(widen=False)
def diagonal_update(x: Value, part: Value, *, offset: Size = 0, axes: Plane = (0, 1)) -> Value:
    """x, with `part` in place of its `diagonal`."""
    expect_dtype(part, x.dtype, "part")
    placed = diagonal_grad(part, input_shape=x.shape, offset=offset, axes=axes)
    return where(_offsets(x, axes) == offset, placed, x)


def _offsets(x: Value, axes: Plane = (-2, -1)) -> Value:
    """Which diagonal each element is on."""
    return positions(x.shape, axes[1]) - positions(x.shape, axes[0])


_CLEARED = "A cleared element is 0 even if it was NaN, and gets the gradient 0."
_TRIANGLES = dict(x="f32[N, M]"), dict(x="f32[B, N, M]", offset=-1)


@checked(*_TRIANGLES, reference=lambda torch, x, offset: x.tril(offset), conventions=_CLEARED)
@op(widen=False)
def tril(x: Value, *, offset: Size = 0) -> Value:
    """The last two axes, with zeros above the diagonal at `offset`."""
    return where(_offsets(x) > offset, 0, x)


@checked(*_TRIANGLES, reference=lambda torch, x, offset: x.triu(offset), conventions=_CLEARED)
@op(widen=False)
def triu(x: Value, *, offset: Size = 0) -> Value:
    """The last two axes, with zeros below the diagonal at `offset`."""
    return where(_offsets(x) < offset, 0, x)


@checked(
    dict(x="f32[N, C]", shift=1, axis=0),
    dict(x="f32[N, C]", shift=-5, axis=-1),
    reference=lambda torch, x, shift, axis: x.roll(shift, axis),
    conventions="A shift may be negative, or longer than the axis.",
)
@op(widen=False)
def roll(x: Value, *, shift: Size, axis: int) -> Value:
    """Move each element `shift` places along `axis`. Those that leave at one end come back at the other."""
    extent = x.shape[normalize_axis(axis, x.ndim)]
    wrapped = shift % maximum(extent, 1)
    kept = extent - wrapped
    joined = concat(arrays.narrow(x, axis, kept, wrapped), arrays.narrow(x, axis, 0, kept), axis=axis)
    return joined.reshape(x.shape)


@checked(
    dict(x="f32[N, C, 2]", counts=(2, 1, 3)),
    reference=lambda torch, x, counts: x.repeat(counts),
    conventions="A count of 0 gives an empty axis.",
)
@op(widen=False)
def tile(x: Value, *, counts: Sequence[Size]) -> Value:
    """Repeat the whole of each axis, `counts[axis]` times."""
    counts = as_shape(counts, "counts")
    check(len(counts) == x.ndim, f"counts should have an entry for each axis of {x.type}, but is {counts}.")
    once: list[Size] = []
    repeated: list[Size] = []
    for size, count in zip(x.shape, counts):
        once += [size] if count == 1 else [1, size]
        repeated += [size] if count == 1 else [count, size]
    return broadcast(x.reshape(once), repeated).reshape([count * size for size, count in zip(x.shape, counts)])
