"""Everyday array functions, spelled as primitives. They record no node of their own."""

from collections.abc import Callable, Sequence
from typing import Any

from primitives.checks import check, known, same_size
from primitives.ir.methods import method
from primitives.ir.node import Operand, Value
from primitives.ir.types import DType
from primitives.ops.elementwise import where
from primitives.ops.movement import broadcast, pad, reshape, slice, transpose, with_size
from primitives.ops.operands import lift, lift_together
from primitives.ops.reductions import reduce_sum
from primitives.ops.sources import iota
from shape_infer import Axes, Size, eq, normalize_axes, normalize_axis
from shape_infer import maximum as larger_size


def full(shape: Sequence[Size], value: Operand, dtype: DType | str) -> Value:
    return broadcast(lift(value, DType.of(dtype)), shape)


def zeros(shape: Sequence[Size], dtype: DType | str) -> Value:
    return full(shape, 0, dtype)


def full_like(x: Value, value: Operand) -> Value:
    return full(x.shape, value, x.dtype)


def zeros_like(x: Value) -> Value:
    return full_like(x, 0)


def along(vector: Value, axis: int, rank: int) -> Value:
    """A vector laid along `axis` of `rank` axes, ready to broadcast."""
    return reshape(vector, with_size((1,) * rank, axis, vector.size))


def positions(shape: Sequence[Size], axis: int) -> Value:
    """Each element's i64 position along `axis`, ready to broadcast to `shape`."""
    return along(iota(shape[normalize_axis(axis, len(shape))]), axis, len(shape))


def expand_dims(x: Value, axes: int | Sequence[int]) -> Value:
    """Insert axes of size 1, at these positions of the result."""
    shape = list(x.shape)
    for axis in normalize_axes(axes, x.ndim + (len(axes) if isinstance(axes, Sequence) else 1)):
        shape.insert(axis, 1)
    return reshape(x, shape)


def squeeze(x: Value, axes: int | Sequence[int]) -> Value:
    dropped = normalize_axes(axes, x.ndim)
    return reshape(x, [size for axis, size in enumerate(x.shape) if axis not in dropped])


@method
def move_axis(x: Value, source: int, destination: int) -> Value:
    order = list(range(x.ndim))
    order.insert(normalize_axis(destination, x.ndim), order.pop(normalize_axis(source, x.ndim)))
    return transpose(x, order)


def narrow(x: Value, axis: int, start: Size, length: Size, step: int = 1) -> Value:
    """`length` elements of one axis. Unlike `x[a:b]` it clamps nothing, so the size stays simple."""
    steps = [step if each == normalize_axis(axis, x.ndim) else 1 for each in range(x.ndim)]
    return slice(x, with_size((0,) * x.ndim, axis, start), with_size(x.shape, axis, length), steps)


def pad_axis(x: Value, axis: int, low: Size, high: Size, value: float = 0) -> Value:
    return pad(x, with_size((0,) * x.ndim, axis, low), with_size((0,) * x.ndim, axis, high), value)


def flip(x: Value, axes: Axes = None) -> Value:
    flipped = [axis for axis in normalize_axes(axes, x.ndim) if x.shape[axis] != 1]
    start = [size - 1 if axis in flipped else 0 for axis, size in enumerate(x.shape)]
    return slice(x, start, x.shape, [-1 if axis in flipped else 1 for axis in range(x.ndim)])


def spread(x: Value, axis: int, step: int) -> Value:
    """Put `step - 1` zeros after each element along `axis`."""
    if step == 1:
        return x
    axis = normalize_axis(axis, x.ndim)
    spaced = pad_axis(expand_dims(x, axis + 1), axis + 1, 0, step - 1)
    return reshape(spaced, with_size(x.shape, axis, x.shape[axis] * step))


def sum_to(x: Value, shape: Sequence[Size]) -> Value:
    """The adjoint of broadcasting `shape` to x's shape, even where only the run tells whether a size is 1."""
    check(len(shape) <= x.ndim, f"{x.type} has too few axes to be summed to {list(shape)}.")
    split: list[Size] = []
    summed = []
    for size, wanted in zip(x.shape, (*[1] * (x.ndim - len(shape)), *shape)):
        if same_size(size, wanted):
            split.append(size)
        else:
            summed.append(len(split))
            split += [size] if known(eq(wanted, 1)) else [size // larger_size(wanted, 1), wanted]
    return reshape(reduce_sum(reshape(x, split), summed), shape)


def isnan(x: Value) -> Value:
    return x != x


@method
def absolute(x: Value) -> Value:
    """|x|, with a gradient of 0 at 0."""
    return where(x < 0, -x, where(x == 0, 0, x))


def larger(x: Operand, y: Operand) -> Value:
    """The larger of two, NaN if either is. At a tie the whole gradient goes to x."""
    a, b = lift_together(x, y)
    return where((a < b) | isnan(b) if b.dtype.is_float and isinstance(y, Value) else a < b, b, a)


def smaller(x: Operand, y: Operand) -> Value:
    """The smaller of two, NaN if either is. At a tie the whole gradient goes to x."""
    a, b = lift_together(x, y)
    return where((b < a) | isnan(b) if b.dtype.is_float and isinstance(y, Value) else b < a, b, a)


def computed_in(wide: DType, narrow: DType, function: Callable[..., Any], inputs: Sequence[Value | None]) -> Any:
    """Call `function` with its `narrow` inputs made `wide`, and round its `wide` results back, once."""
    if wide is narrow:
        return function(*inputs)
    returned = function(*(_recast(x, narrow, wide) for x in inputs))
    if isinstance(returned, tuple | list):
        return tuple(_recast(result, wide, narrow) for result in returned)
    return _recast(returned, wide, narrow)


def _recast(x: Any, source: DType, target: DType) -> Any:
    return x.astype(target) if isinstance(x, Value) and x.dtype is source else x
