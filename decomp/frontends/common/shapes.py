"""Rearranging tensors, in the ways that the frameworks have in common."""

import operator
from collections.abc import Sequence
from fractions import Fraction
from functools import reduce
from itertools import accumulate

import numpy as np

from decomp import ops
from decomp.frontends.common.float_sizes import Rounded, floor_of
from decomp.frontends.common.importer import importer
from decomp.frontends.common.limits import MAX_REPEATS, within
from decomp.frontends.common.table import Integer, Integers, Ints, Sizes, read_as, supported
from primitives import DType, Value, concat, constant, iota, reshape, transpose, where
from primitives.arrays import expand_dims, larger, narrow, smaller, squeeze
from primitives.checks import check, known, require, simplified
from primitives.flow import checked, size_from
from primitives.ir.types import F32, F64, I64
from primitives.ops.operands import lift
from primitives.subscripts import slice_range
from shape_infer import (
    Size,
    eq,
    gt,
    maximum,
    normalize_axis,
    product,
)
from shape_infer.shapes import missing_extent

#: Programs write "to the end" as the largest i32 or i64.
_ENDLESS = 2**31 - 1


def size_vector(sizes: Sizes, dtype: DType = I64) -> Value:
    if all(isinstance(size, int) for size in sizes):
        return constant(np.array(sizes, np.int64), dtype)
    return concat([lift(size, dtype).reshape(1) for size in sizes])


def with_default(number: Integer, mark: int, default: Size) -> Integer:
    """`default` where `number` is the `mark` that stands for it."""
    if isinstance(number, Value):
        return where(number == mark, default, number)
    return default if number == mark else number


def reshaped(x: Value, shape: Integers, *, zero_copies: bool = True) -> Value:
    """Reshape, where a -1 stands for what is left, and a 0 may stand for x's size on the same axis."""
    if zero_copies:
        is_beyond = any(not isinstance(size, Value) and size == 0 for size in shape[x.ndim :])
        check(not is_beyond, f"The shape {list(shape)} copies an axis that {x.type} does not have.")
        shape = [*(with_default(size, 0, own) for size, own in zip(shape, x.shape)), *shape[x.ndim :]]
    from_data = [size for size in shape if isinstance(size, Value)]
    others = [size for size in shape if not isinstance(size, Value)]
    if len(from_data) == 1 and -1 not in others and known(gt(product(others), 0)):
        # Only one size fits, so the data has only to agree with it, and no size is read.
        (given,), fitting = from_data, missing_extent(x.shape, others)
        failure = f"The shape should have as many elements as {x.type}."
        return reshape(
            checked(x, (given == -1) | (given == fitting), failure),
            [fitting if isinstance(size, Value) else size for size in shape],
        )
    if from_data and -1 not in others:
        rest = lift(x.size, I64) // larger(abs(reduce(operator.mul, from_data) * product(others)), 1)
        only_one = sum((size == -1).astype(I64) for size in from_data) == 1
        shape = [where(only_one & (size == -1), rest, size) if isinstance(size, Value) else size for size in shape]
    return reshape(x, [importer().size_of(size) for size in shape])


def stack(parts: Sequence[Value], axis: int = 0) -> Value:
    return concat([expand_dims(part, axis) for part in parts], axis=axis)


def split(x: Value, lengths: Sizes, axis: int) -> list[Value]:
    extent = x.shape[normalize_axis(axis, x.ndim)]
    require(eq(sum(lengths), extent), f"The lengths {list(lengths)} should add up to axis {axis} of {x.type}.")
    return [narrow(x, axis, start, length) for start, length in zip(accumulate(lengths, initial=0), lengths)]


def slice_bounds(start: Integer, end: Integer, step: int, extent: Size) -> tuple[Size, Size]:
    """The first position and the length of `start:end:step`."""
    check(step != 0, "A slice's step should not be 0.")
    if isinstance(start, Value) or isinstance(end, Value):
        first, length = _bounds_from_data(start, end, step, extent)
        return size_from(larger(first, 0)), length
    start, end = (at * 2**32 if isinstance(at, int) and abs(at) >= _ENDLESS else at for at in (start, end))
    return slice_range(start, end, step, extent)


def _bounds_from_data(start: Integer, end: Integer, step: Integer, extent: Size) -> tuple[Value, Size]:
    stride = lift(step, I64)
    lowest = -(stride < 0).astype(I64)
    first, last = (
        smaller(larger(where(at < 0, at + extent, at), lowest), lowest + extent)
        for at in (lift(start, I64), lift(end, I64))
    )
    length = larger(-((first - last) // stride), 0)
    if not isinstance(step, int):
        length = checked(length, stride != 0, "A slice's step should not be 0.")
    return first, size_from(length, extent)


def slice_axes(x: Value, axes: Ints, starts: Integers, ends: Integers, steps: Integers) -> Value:
    check(len(axes) == len(starts) == len(ends) == len(steps), "A slice should have a start and an end for each axis.")
    for axis, start, end, step in zip(axes, starts, ends, steps):
        extent = x.shape[normalize_axis(axis, x.ndim)]
        if isinstance(step, int):
            x = narrow(x, axis, *slice_bounds(start, end, step, extent), step)
        else:
            first, length = _bounds_from_data(start, end, step, extent)
            x = ops.index_select(x, first + iota(length) * step, axis=axis)
    return x


def scaled_size(size: Size, scale: float) -> Size:
    """`floor(size * scale)` in f32: 10 times 0.7 is 7, although the nearest f32 is a little under 0.7."""
    if scale == 1:
        return size
    check(2**-15 <= scale < 2**31, f"A scale should be between 2**-15 and 2**31, but is {scale}.")
    if isinstance(size, int):
        return int(np.float32(size) * np.float32(scale))
    return floor_of(Rounded(size, Fraction(scale), 1, F32))


def progression(start: Value, end: Value, step: Value, *, counted_in: DType = F64) -> Value:
    """`start, start + step, ...`, up to but without `end`.

    The number of floats depends on the dtype that they are `counted_in`. From 0 to the f32 0.3 by the f32 0.1, it is 3
    in f32 and 4 in f64.
    """
    dtype = start.dtype
    start, end, step = (each.reshape().astype(counted_in if dtype.is_float else I64) for each in (start, end, step))
    count = read_as(Integer, (-((start - end) // step)).astype(I64), "that gives the length")
    if isinstance(count, Value):
        count = importer().size_of(checked(larger(count, 0), step != 0, "A range's step should not be 0."))
    steps = iota(simplified(maximum(count, 0))).astype(dtype.compute)
    return (start.astype(dtype.compute) + steps * step.astype(dtype.compute)).astype(dtype)


def tiled(x: Value, counts: Sizes) -> Value:
    """The counts line up with x's last axes, and whichever of the two is shorter starts with ones."""
    extra = len(counts) - x.ndim
    return ops.tile(x.reshape(*[1] * extra, *x.shape), counts=(*[1] * -extra, *counts))


def rolled(x: Value, shifts: Sizes, axes: Ints) -> Value:
    """With no axes, x is rolled as one row."""
    out = x if axes else x.reshape(x.size)
    for shift, axis in zip(shifts, axes or [0], strict=True):
        out = ops.roll(out, shift=shift, axis=axis)
    return reshape(out, x.shape)


def _transposed_last(x: Value, kept: int, shape: Sizes, order: Ints) -> Value:
    """Give the axes after the first `kept` another shape, and put them in `order`."""
    return transpose(x.reshape(*x.shape[:kept], *shape), [*range(kept), *(kept + axis for axis in order)])


def depth_to_space(x: Value, block: int, *, channel_first: bool = True) -> Value:
    """Spread `[..., C*block*block, H, W]` over `[..., C, H*block, W*block]`. The channel is the outer or inner part."""
    *batch, depth, height, width = x.shape
    channels = depth // block**2
    if channel_first:
        spread = _transposed_last(x, len(batch), (channels, block, block, height, width), (0, 3, 1, 4, 2))
    else:
        spread = _transposed_last(x, len(batch), (block, block, channels, height, width), (2, 3, 0, 4, 1))
    return spread.reshape(*batch, channels, height * block, width * block)


def space_to_depth(x: Value, block: int, *, channel_first: bool = True) -> Value:
    """The inverse of `depth_to_space`."""
    *batch, channels, height, width = x.shape
    rows, columns = height // block, width // block
    order = (0, 2, 4, 1, 3) if channel_first else (2, 4, 0, 1, 3)
    stacked = _transposed_last(x, len(batch), (channels, rows, block, columns, block), order)
    return stacked.reshape(*batch, channels * block**2, rows, columns)


def shuffled_channels(x: Value, groups: int, *, inverse: bool = False) -> Value:
    """`[N, C, ...]`, with a channel from each group in turn."""
    parts = (x.shape[1] // groups, groups) if inverse else (groups, x.shape[1] // groups)
    return _transposed_last(x, 1, (*parts, *x.shape[2:]), (1, 0, *range(2, x.ndim))).reshape(x.shape)


def static_count(count: Size, what: str) -> int:
    """How many steps to unroll, or parts to make."""
    count = simplified(count)
    supported(isinstance(count, int), f"A dynamic number of {what}")
    return within(MAX_REPEATS, int(count), what)


def unstack(x: Value, axis: int, what: str) -> list[Value]:
    count = static_count(x.shape[normalize_axis(axis, x.ndim)], what)
    return [squeeze(part, axis) for part in split(x, [1] * count, axis)]
