"""Pooling regions of interest: boxes `(left, top, right, bottom)` in a batch of feature maps.

Each box is cut into bins. Along either axis a bin reads a few *taps*, as many as the largest bin needs, which is a
size from data. So the work follows the boxes, and not the size of the maps.
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from decomp import ops
from decomp.frontends.common.importer import importer
from decomp.frontends.common.table import supported
from decomp.frontends.paddle.table import paddle_op, pull_back
from decomp.frontends.paddle.tables.quantization import round_half_away
from decomp.ops.planes import require_small_plane, winning_label
from decomp.ops.resampling import clamp_index
from primitives import DType, Value, concat, floor, iota, reduce_sum, stop_gradient, where
from primitives.arrays import along, larger, move_axis, pad_axis, smaller
from primitives.checks import expect_shape
from primitives.flow import checked
from primitives.ops.operands import lift
from shape_infer import Size

#: The axes of what the taps read: box, bin row, tap row, bin column, tap column, channel.
_TAP_AXES = (2, 4)


class _Taps(NamedTuple):
    """Along one axis of the maps. Each is `[boxes, bins, taps]`."""

    position: Value
    is_used: Value
    weight: Value


def _images_of(x: Value, boxes: Value, counts: Value | None) -> Value:
    """Which of x's images each box lies in."""
    supported(counts is not None, "Boxes without boxes_num")
    assert counts is not None
    expect_shape(boxes, (boxes.shape[0], 4), "boxes")
    expect_shape(counts, x.shape[:1], "boxes_num", "a count for each image")
    images = ops.repeat_interleave_static(iota(x.shape[0]), counts.astype(DType.I64), size=boxes.shape[0])
    return checked(images, reduce_sum(counts) == boxes.shape[0], "boxes_num should add up to the number of boxes.")


def _sides(x: Value, boxes: Value, *bins: int) -> Iterator[tuple[Value, Value, int, Size]]:
    """Down and then across: the `[boxes, 1, 1]` starts and ends, the number of bins, and the size of the maps."""
    for column, count, extent in zip((1, 0), bins, x.shape[2:], strict=True):
        start, end = (stop_gradient(boxes)[:, each, None, None] for each in (column, column + 2))
        yield start, end, count, extent


def _most(counts: Value) -> Size:
    return importer().size_of(ops.amax(pad_axis(counts.reshape(counts.size), 0, 1, 0, 1)).astype(DType.I64))


def _crossed(down: Value, across: Value) -> tuple[Value, Value]:
    return down[:, :, :, None, None], across[:, None, None]


def _weighted_sums(read: Value, down: _Taps, across: _Taps) -> Value:
    used_down, used_across = _crossed(down.is_used, across.is_used)
    weight_down, weight_across = _crossed(down.weight, across.weight)
    terms = where((used_down & used_across)[..., None], read * (weight_down * weight_across)[..., None], 0)
    return move_axis(reduce_sum(terms, _TAP_AXES), -1, 1)


def _whole_taps(start: Value, end: Value, extent: Size, dtype: DType) -> _Taps:
    """Every element from `start`, rounded down, to before `end`, rounded up. Their weights give the mean."""
    first, stop = (larger(smaller(each.astype(DType.I64), lift(extent)), 0) for each in (floor(start), ops.ceil(end)))
    index = first + iota(_most(stop - first))
    return _Taps(clamp_index(index, extent), index < stop, 1 / larger(stop - first, 1).astype(dtype))


def _bilinear_taps(start: Value, length: Value, bins: int, extent: Size, sampling_ratio: int) -> _Taps:
    """Two taps for each of a bin's evenly spaced samples."""
    step = length / bins
    samples = lift(sampling_ratio, step.dtype) if sampling_ratio > 0 else ops.ceil(step)
    number = iota(sampling_ratio if sampling_ratio > 0 else _most(samples)).astype(step.dtype)
    divisor = larger(samples, 1)
    point = start + step * (iota(bins).astype(step.dtype)[:, None] + (number + 0.5) / divisor)
    is_used = (number < samples) & (point >= -1) & (point <= extent)
    point = smaller(larger(point, 0), lift(extent - 1, step.dtype))
    low = floor(point)
    index = clamp_index(concat([low, low + 1], axis=2).astype(DType.I64), extent)
    return _Taps(index, concat([is_used] * 2, axis=2), concat([1 - (point - low), point - low], axis=2) / divisor)


def _aligned(
    x: Value,
    boxes: Value,
    counts: Value | None,
    shortest: float,
    *,
    pooled_height: int,
    pooled_width: int,
    spatial_scale: float,
    sampling_ratio: int,
    aligned: bool,
) -> Value:
    images = along(_images_of(x, boxes, counts), 0, 5)
    scaled = boxes * spatial_scale - (0.5 if aligned else 0)
    down, across = (
        _bilinear_taps(start, larger(end - start, shortest), bins, extent, sampling_ratio)
        for start, end, bins, extent in _sides(x, scaled, pooled_height, pooled_width)
    )
    read = ops.index(move_axis(x, 1, -1), images, *_crossed(down.position, across.position))
    return _weighted_sums(read, down, across)


@paddle_op("roi_align")
def roi_align(x: Value, boxes: Value, counts: Value | None, *, aligned: bool, **settings: Any) -> Value:
    return _aligned(x, boxes, counts, -math.inf if aligned else 1, aligned=aligned, **settings)


@paddle_op("roi_align_grad")
def roi_align_grad(x: Value, boxes: Value, counts: Value | None, g: Value, **settings: Any) -> tuple[Value, ...]:
    """Paddle's CPU kernel widens a box to one element, even where the forward op does not."""
    return pull_back(lambda x: _aligned(x, boxes, counts, 1, **settings), [x], g)


@paddle_op("psroi_pool", grad="x boxes counts g")
def position_sensitive_pool(
    x: Value,
    boxes: Value,
    counts: Value | None,
    *,
    pooled_height: int,
    pooled_width: int,
    output_channels: int,
    spatial_scale: float,
) -> Value:
    """Each bin is the mean of channels of its own."""
    images, taps = along(_images_of(x, boxes, counts), 0, 5), []
    for first, last, bins, extent in _sides(x, round_half_away(boxes), pooled_height, pooled_width):
        start = first * spatial_scale
        step = larger((last + 1) * spatial_scale - start, 0.1) / bins
        number = iota(bins).astype(step.dtype)[:, None]
        taps.append(_whole_taps(number * step + start, (number + 1) * step + start, extent, x.dtype))
    down, across = taps
    maps = move_axis(x.reshape(x.shape[0], output_channels, pooled_height, pooled_width, *x.shape[2:]), 1, -1)
    own = along(iota(pooled_height), 1, 5), along(iota(pooled_width), 3, 5)
    read = ops.index(maps, images, *own, *_crossed(down.position, across.position))
    return _weighted_sums(read, down, across)


@paddle_op("roi_pool", grad="x boxes counts _ g")
def roi_pool(
    x: Value, boxes: Value, counts: Value | None, *, pooled_height: int, pooled_width: int, spatial_scale: float
) -> Value:
    """The first maximum of each bin, or 0 for a bin outside the map."""
    images, taps = _images_of(x, boxes, counts), []
    require_small_plane(x.shape[2:])
    corners = round_half_away(boxes * spatial_scale).astype(DType.F32)
    for first, last, bins, extent in _sides(x, corners, pooled_height, pooled_width):
        step, number = larger(last - first + 1, 1) / bins, iota(bins).astype(DType.F32)[:, None]
        taps.append(_whole_taps(floor(number * step) + first, ops.ceil((number + 1) * step) + first, extent, x.dtype))
    down, across = taps
    rows, columns = _crossed(down.position, across.position)
    used_down, used_across = _crossed(down.is_used, across.is_used)
    is_used, places = (used_down & used_across)[..., None], rows * x.shape[3] + columns
    planes = move_axis(x.reshape(*x.shape[:2], x.shape[2] * x.shape[3]), 1, -1)
    read = where(is_used, ops.index(stop_gradient(planes), along(images, 0, 5), places), x.dtype.lowest)
    winners = winning_label(read, places[..., None].astype(DType.I32), _TAP_AXES)[1].astype(DType.I64)
    best = ops.index(planes, along(images, 0, 4), winners, iota(x.shape[1]))
    return move_axis(where(ops.any(is_used, axis=_TAP_AXES), best, 0), -1, 1)
