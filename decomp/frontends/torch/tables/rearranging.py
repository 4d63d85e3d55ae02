"""Copies that join, repeat, reorder or convert elements."""

from collections.abc import Sequence

import primitives as p
from decomp import ops
from decomp.frontends.common import shapes
from decomp.frontends.torch.table import aten
from decomp.frontends.torch.translation import promote
from primitives import DType, Value
from primitives.arrays import flip
from shape_infer import Size

aten("stack", promote=1, widen=False)(shapes.stack)
aten("repeat", means=ops.tile)(shapes.tiled)
aten("roll", at_least_1d=True)(shapes.rolled)
aten("pixel_shuffle")(shapes.depth_to_space)
aten("pixel_unshuffle")(shapes.space_to_depth)
aten("channel_shuffle")(shapes.shuffled_channels)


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


@aten("flip", at_least_1d=True)
def flip_axes(x: Value, axes: tuple[int, ...]) -> Value:
    return flip(x, axes)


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
