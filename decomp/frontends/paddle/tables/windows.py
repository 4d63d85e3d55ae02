"""The rarer kinds of pooling, and deformable convolution."""

from itertools import product

from decomp import ops
from decomp.frontends.common.table import Ints
from decomp.frontends.paddle.table import paddle_op
from decomp.frontends.paddle.tables import images
from decomp.ops.planes import flatten_plane, plane_position, read_plane, require_small_plane, winning_label
from decomp.ops.randomness import random_uniform
from decomp.ops.resampling import clamp_index
from primitives import DType, Value, broadcast, constant, floor, gather, iota, reshape, stop_gradient, where
from primitives.arrays import positions, smaller, squeeze
from primitives.checks import expect_shape, require
from primitives.ops.movement import with_size
from primitives.ops.operands import lift
from shape_infer import Size, ceil_divide, ge, normalize_axis, window_span


@paddle_op("maxout", grad="x _ g")
def maxout(x: Value, *, groups: int, axis: int) -> Value:
    """The first maximum of a group takes the whole gradient."""
    axis = normalize_axis(axis, x.ndim)
    grouped = reshape(x, with_size(x.shape, axis, x.shape[axis] // groups, groups))
    return squeeze(gather(grouped, ops.argmax(grouped, axis=axis + 1, keepdim=True), axis + 1), axis + 1)


@paddle_op("unpool3d", means=ops.max_unpool)
def unpool3d(
    x: Value, index: Value, *, ksize: Ints, strides: Ints, paddings: Ints, output_size: Ints, data_format: str
) -> Value:
    """Paddle works out the default size from x's, and so writes a negative one where that is dynamic."""
    spans = map(window_span, x.shape[2:], ksize, strides, [1] * 3)
    sizes = [size if size > 0 else span - 2 * padding for size, span, padding in zip(output_size, spans, paddings)]
    return images.unpool(x, index, sizes, ksize=ksize, strides=strides, padding=paddings, data_format=data_format)


paddle_op("unpool3d_grad", means=[])(images.unpool_grad)


def _fractional_windows(extent: Size, count: int, taps: int, phase: Value) -> Value:
    """`[count, taps]` positions along one axis. With no `taps` the windows abut, and a short one repeats its last."""
    require(ge(extent, count - 1 + max(taps, 1)), f"{count} windows should fit an axis of size {extent}.")
    step = lift(extent - taps, DType.F32) / (max(count - 1, 1) if taps else count)
    if not taps:
        least = extent // count
        phase = phase * smaller(
            lift(least + 2, DType.F32) / step - 1, lift(extent + 1 - least, DType.F32) / step - (count - 1)
        )
    bounds = ((iota(count + 1).astype(DType.F32) + phase) * step).astype(DType.I64) - (phase * step).astype(DType.I64)
    starts = bounds[:-1, None]
    if taps:
        return clamp_index(starts + iota(taps), extent)
    return clamp_index(smaller(starts + iota(ceil_divide(extent, count) + 1), bounds[1:, None] - 1), extent)


@paddle_op("fractional_max_pool2d", "fractional_max_pool3d", means=[])
def fractional_max_pool(
    x: Value, *, output_size: Ints, kernel_size: Ints, random_u: float, return_mask: bool
) -> tuple[Value, Value]:
    """Paddle lays out its windows otherwise than PyTorch, and alike in every plane."""
    phase = constant(random_u, DType.F32) if random_u else random_uniform(())
    extents, rank = x.shape[2:], x.ndim - 2
    require_small_plane(extents)
    grids = []
    for axis, geometry in enumerate(zip(extents, output_size, kernel_size, strict=True)):
        grid = _fractional_windows(*geometry, phase)
        grids.append(grid.reshape(*grid.shape, *[1, 1] * (rank - axis - 1)))
    places = plane_position(grids, extents)
    windows = ops.index_select(flatten_plane(x, rank), places, axis=2)
    winners = winning_label(stop_gradient(windows), places.astype(DType.I32), range(3, windows.ndim, 2))[1]
    return read_plane(x, winners.astype(DType.I64), rank), winners


paddle_op("fractional_max_pool2d_grad", "fractional_max_pool3d_grad", means=[])(images.max_pool_with_index_grad)


def _bilinear(x: Value, rows: Value, columns: Value) -> Value:
    """`[N, G, C, H, W]` at the points `[N, G, 1, ...]`, with zeros all around it."""
    height, width = x.shape[-2:]
    top, left = floor(stop_gradient(rows)), floor(stop_gradient(columns))
    is_near = (rows > -1) & (columns > -1)
    terms = []
    for down, across in product((0, 1), repeat=2):
        row, column = top + down, left + across
        is_inside = is_near & (row >= 0) & (row < height) & (column >= 0) & (column < width)
        corner = [where(is_inside, each, 0).astype(DType.I64) for each in (row, column)]
        places = broadcast(plane_position(corner, (height, width)), (*x.shape[:3], *rows.shape[3:]))
        weight = (rows - top if down else 1 - (rows - top)) * (columns - left if across else 1 - (columns - left))
        terms.append(where(is_inside, read_plane(x, places, 2), 0) * weight)
    return sum(terms[1:], terms[0])


@paddle_op("deformable_conv", grad="x offsets weight mask g")
def deformable_conv(
    x: Value,
    offsets: Value,
    weight: Value,
    mask: Value | None,
    *,
    strides: Ints,
    paddings: Ints,
    dilations: Ints,
    deformable_groups: int,
    groups: int,
    im2col_step: int,
) -> Value:
    """Each tap of each window is moved by an offset of its own. `im2col_step` only sizes the kernel's buffer."""
    (batch, channels, *extents), (filters, _, *taps) = x.shape, weight.shape
    spans = map(window_span, [1, 1], taps, strides, dilations)
    rooms = [extent + 2 * padding - span for extent, padding, span in zip(extents, paddings, spans)]
    counts = [room // stride + 1 for room, stride in zip(rooms, strides)]
    area, per_filter = taps[0] * taps[1], weight.shape[1] * taps[0] * taps[1]
    expect_shape(offsets, (batch, deformable_groups * area * 2, *counts), "offset", "a pair for each tap")
    offsets = offsets.reshape(batch, deformable_groups, 1, *taps, 2, *counts)
    grid, points = (*taps, *counts), []
    for axis in range(2):
        regular = positions(grid, axis) * dilations[axis] + positions(grid, axis + 2) * strides[axis] - paddings[axis]
        points.append(regular.astype(x.dtype) + offsets[:, :, :, :, :, axis])
    samples = _bilinear(x.reshape(batch, deformable_groups, channels // deformable_groups, *extents), *points)
    if mask is not None:
        samples = samples * reshape(mask, points[0].shape)
    columns = samples.reshape(batch, groups, per_filter, counts[0] * counts[1])
    return (weight.reshape(groups, filters // groups, per_filter) @ columns).reshape(batch, filters, *counts)
