"""Sliding windows over the last axes, and their adjoint."""

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from primitives.checks import as_shape, check, expect_shape, positive_per_axis, require
from primitives.ir.builder import record
from primitives.ir.node import Value
from primitives.ir.op import Trait
from primitives.ir.primitive import primitive
from primitives.ir.types import Array
from primitives.ops.reductions import accumulator
from shape_infer import Shape, Size, format_shape, ge, window_count

#: One static positive integer for every axis, or one for each.
PerAxis: TypeAlias = int | Sequence[int]
Steps: TypeAlias = tuple[int, ...]


def count_windows(extents: Shape, size: Shape, stride: Steps, dilation: Steps) -> Shape:
    counts = tuple(map(window_count, extents, size, stride, dilation))
    for count in counts:
        if not isinstance(count, int) or count < 0:
            require(ge(count, 0), f"A window of {format_shape(size)} should fit in {format_shape(extents)}.")
    return counts


@primitive(Trait.MOVEMENT, Trait.VIEW, Trait.SELECTIVE, Trait.REPEATING)
def window(x: Value, /, size: Sequence[Size], stride: PerAxis = 1, dilation: PerAxis = 1) -> Value:
    """`out[..., t, o] = x[..., o*stride + t*dilation]` over the last `len(size)` axes: all taps, then all positions."""
    size = as_shape(size, "size")
    check(len(size) <= x.ndim, f"size {format_shape(size)} has more axes than {x.type}.")
    stride = positive_per_axis(stride, len(size), "stride")
    dilation = positive_per_axis(dilation, len(size), "dilation")
    leading = x.ndim - len(size)
    shape = (*x.shape[:leading], *size, *count_windows(x.shape[leading:], size, stride, dilation))
    return record(window, [x], x.dtype, shape, size=size, stride=stride, dilation=dilation)


@window.meaning
def window_view(x: Array, size: Steps, stride: Steps, dilation: Steps) -> Array:
    leading = x.ndim - len(size)
    counts = map(window_count, x.shape[leading:], size, stride, dilation)
    steps = [step * byte_step for each in (dilation, stride) for step, byte_step in zip(each, x.strides[leading:])]
    shape = [*x.shape[:leading], *size, *map(int, counts)]
    return np.lib.stride_tricks.as_strided(x, shape, [*x.strides[:leading], *steps])


@primitive(Trait.ACCUMULATING)
def fold(x: Value, /, extent: Sequence[Size], stride: PerAxis = 1, dilation: PerAxis = 1) -> Value:
    """The adjoint of `window`: `out[..., o*stride + t*dilation] += x[..., t, o]`, into zeros that end in `extent`."""
    extent = as_shape(extent, "extent")
    rank, leading = len(extent), x.ndim - 2 * len(extent)
    check(leading >= 0, f"{x.type} should have a tap axis and a position axis for each of {format_shape(extent)}.")
    stride, dilation = positive_per_axis(stride, rank, "stride"), positive_per_axis(dilation, rank, "dilation")
    counts = count_windows(extent, x.shape[leading : leading + rank], stride, dilation)
    expect_shape(x, (*x.shape[: leading + rank], *counts), "x", f"the windows of {format_shape(extent)}")
    return record(fold, [x], x.dtype, (*x.shape[:leading], *extent), extent=extent, stride=stride, dilation=dilation)


@fold.meaning
def _(x: Array, extent: Steps, stride: Steps, dilation: Steps) -> Array:
    leading = x.ndim - 2 * len(extent)
    size = x.shape[leading : leading + len(extent)]
    out = np.zeros((*x.shape[:leading], *extent), accumulator(x))
    windows = window_view(out, size, stride, dilation)
    for tap in np.ndindex(size):
        place = (*[slice(None)] * leading, *tap)
        windows[place] += x[place]
    return out
