"""`window` and `fold`, one axis at a time: by slices and pads for a few fixed taps, else by indexing."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import TypeAlias

import primitives as p
from decomp.lowerings.movement import as_index, picked
from decomp.lowerings.precision import is_narrow
from decomp.rewrite.rules import lowering
from primitives import Value
from primitives.arrays import expand_dims, move_axis, narrow, pad_axis, spread, squeeze, zeros
from primitives.ops.movement import with_size
from primitives.ops.windows import Steps
from shape_infer import Shape, Size, window_count

#: A window with more taps than this on one axis is not written out tap by tap.
MAX_UNROLLED_TAPS = 64


@dataclass(frozen=True)
class Sliding:
    """Along one axis, tap `t` of window `o` is element `t*dilation + o*stride`."""

    taps: Size
    dilation: int
    count: Size
    stride: int

    def places(self) -> Value:
        """Each tap of each window, as one vector."""
        grid = p.iota(self.taps)[:, None] * self.dilation + p.iota(self.count) * self.stride
        return grid.reshape(grid.size)


#: Unfolds or folds one axis, given x, the axis of the taps, the axis of the windows, and how they slide.
_AlongAxis: TypeAlias = Callable[[Value, int, int, Sliding], Value]


def can_unroll(size: Shape) -> bool:
    return all(isinstance(taps, int) and 0 < taps <= MAX_UNROLLED_TAPS for taps in size)


def unfolded(x: Value, slidings: Sequence[Sliding], tap_axis: int, unfold_axis: _AlongAxis) -> Value:
    """The windows of x's last axes. The taps become new axes, from `tap_axis` on."""
    for done, sliding in enumerate(slidings):
        x = unfold_axis(x, tap_axis + done, x.ndim - len(slidings) + done, sliding)
    return x


def slice_taps(x: Value, tap_axis: int, axis: int, sliding: Sliding) -> Value:
    x = expand_dims(x, tap_axis)
    starts = [tap * sliding.dilation for tap in range(int(sliding.taps))]
    return p.concat([narrow(x, axis + 1, start, sliding.count, sliding.stride) for start in starts], axis=tap_axis)


def gather_taps(x: Value, tap_axis: int, axis: int, sliding: Sliding) -> Value:
    taps = picked(x, sliding.places(), axis)
    return move_axis(taps.reshape(with_size(x.shape, axis, sliding.taps, sliding.count)), axis, tap_axis)


def _window(x: Value, size: Shape, stride: Steps, dilation: Steps, unfold_axis: _AlongAxis) -> Value:
    leading = x.ndim - len(size)
    counts = map(window_count, x.shape[leading:], size, stride, dilation)
    return unfolded(x, list(map(Sliding, size, dilation, counts, stride)), leading, unfold_axis)


@lowering(p.window, when=can_unroll)
def window_by_slices(x: Value, size: Shape, stride: Steps, dilation: Steps) -> Value:
    """Stack a strided slice for each tap, one axis at a time."""
    return _window(x, size, stride, dilation, slice_taps)


@lowering(p.window)
def window_by_gather(x: Value, size: Shape, stride: Steps, dilation: Steps) -> Value:
    """Gather every tap of every window, one axis at a time."""
    return _window(x, size, stride, dilation, gather_taps)


def _fold(x: Value, extent: Shape, stride: Steps, dilation: Steps, fold_axis: Callable[..., Value]) -> Value:
    """`fold_axis` also takes the extent that the axis should end in."""
    rank, leading = len(extent), x.ndim - 2 * len(extent)
    for spatial in reversed(range(rank)):
        tap_axis, axis = leading + spatial, x.ndim - rank + spatial
        sliding = Sliding(x.shape[tap_axis], dilation[spatial], x.shape[axis], stride[spatial])
        x = fold_axis(x, tap_axis, axis, sliding, extent[spatial])
    return x


def _add_padded_taps(x: Value, tap_axis: int, axis: int, sliding: Sliding, extent: Size) -> Value:
    terms = []
    for tap in range(int(sliding.taps)):
        spaced = spread(squeeze(narrow(x, tap_axis, tap, 1), tap_axis), axis - 1, sliding.stride)
        start = tap * sliding.dilation
        terms.append(pad_axis(spaced, axis - 1, start, extent - start - spaced.shape[axis - 1]))
    return reduce(p.add, terms)


def _add_shifted_blocks(x: Value, tap_axis: int, axis: int, sliding: Sliding, extent: Size) -> Value:
    taps, stride, gap = int(sliding.taps), sliding.stride, sliding.dilation
    blocks = sorted({tap * gap // stride for tap in range(taps)})
    x = pad_axis(spread(x, tap_axis, gap), tap_axis, 0, max((blocks[-1] + 1) * stride - taps * gap, 0))
    shape = with_size(with_size(x.shape, axis, sliding.count * stride), tap_axis)
    terms = []
    for block in blocks:
        row = move_axis(narrow(x, tap_axis, block * stride, stride), tap_axis, axis).reshape(shape)
        terms.append(pad_axis(row, axis - 1, block * stride, (blocks[-1] - block) * stride))
    total = reduce(p.add, terms)
    return pad_axis(total, axis - 1, 0, extent - total.shape[axis - 1])


def _scatter_taps(x: Value, tap_axis: int, axis: int, sliding: Sliding, extent: Size) -> Value:
    axis -= 1
    x = move_axis(x, tap_axis, axis)
    updates = x.reshape(*x.shape[:axis], sliding.taps * sliding.count, *x.shape[axis + 2 :])
    empty = zeros(with_size(updates.shape, axis, extent), x.dtype)
    return p.scatter_add(empty, as_index(sliding.places(), updates.shape, axis), updates, axis)


def _has_few_taps(x: Value, extent: Shape) -> bool:
    return can_unroll(x.shape[x.ndim - 2 * len(extent) : x.ndim - len(extent)]) and not is_narrow(x)


@lowering(p.fold, when=_has_few_taps)
def fold_by_pads(x: Value, extent: Shape, stride: Steps, dilation: Steps) -> Value:
    """Add up each tap's elements, spaced out and padded into place, one axis at a time."""
    return _fold(x, extent, stride, dilation, _add_padded_taps)


@lowering(p.fold, when=_has_few_taps)
def fold_by_blocks(x: Value, extent: Shape, stride: Steps, dilation: Steps) -> Value:
    """Cut each window into blocks one stride long, and transpose so that the same blocks of all lie side by side.

    That adds a term for each block, not for each tap.
    """
    return _fold(x, extent, stride, dilation, _add_shifted_blocks)


@lowering(p.fold, when=lambda x: not is_narrow(x))
def fold_by_scatter(x: Value, extent: Shape, stride: Steps, dilation: Steps) -> Value:
    """Scatter every tap of every window, one axis at a time."""
    return _fold(x, extent, stride, dilation, _scatter_taps)


RULES = (window_by_slices, window_by_gather, fold_by_pads, fold_by_scatter)
