"""Copies that join, repeat, reorder or convert elements."""

from collections.abc import Sequence

import primitives as p
from decomp import ops
from decomp.frontends.torch.table import aten
from decomp.frontends.torch.translation import promote
from primitives import DType, Value
from primitives.arrays import expand_dims, flip
from shape_infer import Shape, Size


@aten("_to_copy", means=p.cast)
def convert(x: Value, *, result_dtype: DType) -> Value:
    converted: Value = promote(x, result_dtype)  # vmap passes numbers too
    return converted


@aten("copy")
def copy(target: Value, source: Value, non_blocking: bool) -> Value:
    return p.broadcast(source.astype(target.dtype), target.shape)


@aten("cat", means=p.concat, promote=1, widen=False)
def cat(parts: Sequence[Value], axis: int) -> Value:
    joined = [part for part in parts if part.shape != (0,)]  # PyTorch skips an empty vector, whatever the rank
    return p.concat(joined, axis=axis) if joined else parts[0]


@aten("stack", promote=1, widen=False)
def stack(parts: Sequence[Value], axis: int) -> Value:
    return p.concat([expand_dims(part, axis) for part in parts], axis=axis)


@aten("repeat", means=ops.tile)
def repeat(x: Value, counts: Shape) -> Value:
    return ops.tile(x.reshape((1,) * (len(counts) - x.ndim) + x.shape), counts=counts)


@aten("flip", at_least_1d=True)
def flip_axes(x: Value, axes: tuple[int, ...]) -> Value:
    return flip(x, axes)


@aten("roll", at_least_1d=True)
def roll(x: Value, shifts: Shape, axes: tuple[int, ...]) -> Value:
    if not axes:
        return ops.roll(x.reshape(x.size), shift=shifts[0], axis=0).reshape(x.shape)
    for shift, axis in zip(shifts, axes):
        x = ops.roll(x, shift=shift, axis=axis)
    return x


@aten("rot90")
def rot90(x: Value, turns: int, axes: tuple[int, int]) -> Value:
    first, second = axes
    order = list(range(x.ndim))
    order[first], order[second] = order[second], order[first]
    flipped = flip(x, [(), (second,), axes, (first,)][turns % 4])
    return p.transpose(flipped, order) if turns % 2 else flipped


@aten("tril")
def tril(x: Value, offset: Size) -> Value:
    return ops.tril(x, offset=offset)


@aten("triu")
def triu(x: Value, offset: Size) -> Value:
    return ops.triu(x, offset=offset)


def _transposed_last(x: Value, shape: Sequence[Size], order: Sequence[int], kept: int) -> Value:
    """Give the axes after the first `kept` another shape, and put them in `order`."""
    return p.transpose(x.reshape(*x.shape[:kept], *shape), [*range(kept), *(kept + axis for axis in order)])


@aten("pixel_shuffle")
def pixel_shuffle(x: Value, factor: int) -> Value:
    *batch, depth, height, width = x.shape
    channels = depth // factor**2
    blocks = _transposed_last(x, (channels, factor, factor, height, width), (0, 3, 1, 4, 2), len(batch))
    return blocks.reshape(*batch, channels, height * factor, width * factor)


@aten("pixel_unshuffle")
def pixel_unshuffle(x: Value, factor: int) -> Value:
    *batch, channels, height, width = x.shape
    rows, columns = height // factor, width // factor
    blocks = _transposed_last(x, (channels, rows, factor, columns, factor), (0, 2, 4, 1, 3), len(batch))
    return blocks.reshape(*batch, channels * factor**2, rows, columns)


@aten("channel_shuffle")
def channel_shuffle(x: Value, groups: int) -> Value:
    shape = (groups, x.shape[1] // groups, *x.shape[2:])
    return _transposed_last(x, shape, (1, 0, *range(2, x.ndim)), 1).reshape(x.shape)
