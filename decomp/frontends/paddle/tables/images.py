"""Pooling, padding, and other ops over the spatial axes of an image."""

from functools import partial, reduce
from typing import Any

import primitives
from decomp import ops
from decomp.frontends.common.indexing import padded
from decomp.frontends.common.shapes import depth_to_space, shuffled_channels, size_vector, space_to_depth
from decomp.frontends.common.table import Ints, Offsets, Sizes, choose, supported
from decomp.frontends.paddle.layouts import channel_axis, channels_first, window_padding
from decomp.frontends.paddle.table import paddle_op, pull_back
from decomp.ops.planes import read_plane, route_to_winners
from primitives import DType, Value, iota, mul, where
from primitives.arrays import along, full_like, smaller
from primitives.checks import require, same_size
from primitives.ops.operands import lift
from shape_infer import ceil_divide, lt


@paddle_op(
    "pool2d", means=[ops.max_pool, ops.avg_pool, ops.adaptive_max_pool, ops.adaptive_avg_pool], grad="x _ g kernel_size"
)
@paddle_op("pool3d", means=[ops.max_pool, ops.avg_pool, ops.adaptive_max_pool, ops.adaptive_avg_pool], grad="x _ g")
def pool(
    x: Value,
    kernel_size: Sizes,
    *,
    strides: Ints,
    paddings: Ints,
    ceil_mode: bool,
    exclusive: bool,
    data_format: str,
    pooling_type: str,
    global_pooling: bool,
    adaptive: bool,
    padding_algorithm: str,
) -> Value:
    x, restore = channels_first(x, data_format)
    is_max = choose({"max": True, "avg": False}, pooling_type, "pooling_type")
    if adaptive or global_pooling:
        size = _adaptive_size(x, kernel_size, global_pooling)
        return restore((ops.adaptive_max_pool if is_max else ops.adaptive_avg_pool)(x, output_size=size))
    windows = _windows(x, kernel_size, strides, paddings, padding_algorithm, ceil_mode)
    if is_max:
        return restore(ops.max_pool(x, **windows))
    if exclusive or all(same_size(low, high) for low, high in windows["padding"]):
        return restore(ops.avg_pool(x, **windows, count_include_pad=not exclusive))
    return restore(_unevenly_padded_mean(x, windows))


def _adaptive_size(x: Value, given: Sizes, global_pooling: bool) -> Sizes:
    """For `None`, Paddle writes the size of x, which is -1 where that is dynamic."""
    return [1 if global_pooling else own if size == -1 else size for size, own in zip(given, x.shape[2:], strict=True)]


def _unevenly_padded_mean(x: Value, windows: dict[str, Any]) -> Value:
    """Paddle counts the padding in a window as if there were as much after the image as before it."""
    sums, counts = ops.avg_pool(x, **windows, divisor_override=1), []
    geometry = zip(windows["kernel_size"], windows["stride"], windows["padding"])
    for axis, (taps, stride, (low, _)) in enumerate(geometry, 2):
        remaining = x.shape[axis] + 2 * low - iota(sums.shape[axis]) * stride
        counts.append(along(smaller(remaining, lift(taps, remaining.dtype)), axis, x.ndim))
    return sums / reduce(mul, counts).astype(x.dtype)


def _windows(x: Value, taps: Sizes, strides: Ints, paddings: Ints, algorithm: str, ceil_mode: bool) -> dict[str, Any]:
    padding = window_padding(x, taps, strides, paddings, algorithm)
    for extent, size, stride, (low, high) in zip(x.shape[2:], taps, strides, padding if ceil_mode else ()):
        last_start = ceil_divide(extent + low + high - size, stride) * stride
        require(lt(last_start, extent + low), f"With ceil_mode, the last window should start inside {x.type}.")
    return dict(kernel_size=taps, stride=strides, padding=padding, ceil_mode=ceil_mode)


@paddle_op("lp_pool2d", grad="x _ g")
def power_pool(
    x: Value,
    kernel_size: Sizes,
    *,
    strides: Ints,
    paddings: Ints,
    ceil_mode: bool,
    exclusive: bool,
    data_format: str,
    pooling_type: str,
    global_pooling: bool,
    adaptive: bool,
    padding_algorithm: str,
    norm_type: float,
) -> Value:
    supported(pooling_type == "lp" and not (adaptive or global_pooling), "A form other than that of lp_pool2d")
    x, restore = channels_first(x, data_format)
    windows = _windows(x, kernel_size, strides, paddings, padding_algorithm, ceil_mode)
    if norm_type == float("inf"):
        return restore(ops.max_pool(x, **windows))
    return restore(ops.avg_pool(x**norm_type, **windows, divisor_override=1) ** (1 / norm_type))


@paddle_op("max_pool2d_with_index", "max_pool3d_with_index", means=[ops.max_pool, ops.adaptive_max_pool])
def max_pool_with_index(
    x: Value,
    *,
    kernel_size: Ints,
    strides: Ints,
    paddings: Ints,
    global_pooling: bool,
    adaptive: bool,
    ceil_mode: bool = False,
) -> tuple[Value, Value]:
    if adaptive or global_pooling:
        size = _adaptive_size(x, kernel_size, global_pooling)
        out, index = ops.adaptive_max_pool(x, output_size=size), ops.adaptive_max_pool_indices(x, output_size=size)
    else:
        windows = _windows(x, kernel_size, strides, paddings, "EXPLICIT", ceil_mode)
        out, index = ops.max_pool(x, **windows), ops.max_pool_indices(x, **windows)
    return out, index.astype(DType.I32)


@paddle_op("max_pool2d_with_index_grad", "max_pool3d_with_index_grad")
def max_pool_with_index_grad(x: Value, index: Value, g: Value, **geometry: Any) -> Value:
    return route_to_winners(x, index, g, g.shape[2:])


@paddle_op("unpool", means=ops.max_unpool)
def unpool(
    x: Value, index: Value, output_size: Sizes, *, ksize: Ints, strides: Ints, padding: Ints, data_format: str
) -> Value:
    supported(channel_axis(x, data_format) == 1, f"data_format={data_format!r}")
    return ops.max_unpool(x, index.astype(DType.I64), output_size=output_size)


@paddle_op("unpool_grad")
def unpool_grad(x: Value, index: Value, out: Value, g: Value, output_size: Any = None, **geometry: Any) -> Value:
    """Where windows overlap and share a winner, each of them gets its gradient."""
    return read_plane(g, index.astype(DType.I64), x.ndim - 2)


@paddle_op("pad", grad="x g pad_value")
def pad(x: Value, pad_value: float = 0, *, paddings: Ints) -> Value:
    return padded(x, list(zip(paddings[::2], paddings[1::2])), "constant", pad_value)


@paddle_op(
    "pad3d", means=[primitives.pad, ops.reflection_pad, ops.replication_pad, ops.circular_pad], grad="x g paddings"
)
def pad3d(x: Value, paddings: Offsets, *, mode: str, pad_value: float, data_format: str) -> Value:
    """The pairs of `paddings` start from the last spatial axis."""
    x, restore = channels_first(x, data_format)
    return restore(padded(x, [(0, 0), (0, 0), *zip(paddings[-2::-2], paddings[::-2])], mode, pad_value))


@paddle_op("pixel_shuffle", "pixel_unshuffle_grad")
def pixel_shuffle(x: Value, *, data_format: str, upscale_factor: int = 1, downscale_factor: int = 1) -> Value:
    x, restore = channels_first(x, data_format)
    return restore(depth_to_space(x, upscale_factor * downscale_factor))


@paddle_op("pixel_unshuffle", "pixel_shuffle_grad")
def pixel_unshuffle(x: Value, *, data_format: str, upscale_factor: int = 1, downscale_factor: int = 1) -> Value:
    x, restore = channels_first(x, data_format)
    return restore(space_to_depth(x, upscale_factor * downscale_factor))


@paddle_op("channel_shuffle")
def channel_shuffle(x: Value, *, groups: int, data_format: str) -> Value:
    x, restore = channels_first(x, data_format)
    return restore(shuffled_channels(x, groups))


@paddle_op("channel_shuffle_grad")
def channel_shuffle_grad(g: Value, *, groups: int, data_format: str) -> Value:
    g, restore = channels_first(g, data_format)
    return restore(shuffled_channels(g, groups, inverse=True))


def _patches(kernel_sizes: Ints, strides: Ints, paddings: Ints, dilations: Ints) -> dict[str, Any]:
    """Here `paddings` is top, left, bottom, right."""
    return dict(
        kernel_size=kernel_sizes, stride=strides, padding=list(zip(paddings[:2], paddings[2:])), dilation=dilations
    )


@paddle_op("unfold", means=ops.im2col, grad="x g")
def unfold(x: Value, **geometry: Ints) -> Value:
    return ops.im2col(x, **_patches(**geometry))


@paddle_op("fold", means=ops.col2im, grad="x g")
def fold(x: Value, *, output_sizes: Ints, **geometry: Ints) -> Value:
    return ops.col2im(x, output_size=tuple(output_sizes), **_patches(**geometry))


@paddle_op("grid_sample")
def grid_sample(x: Value, grid: Value, *, mode: str, padding_mode: str, align_corners: bool) -> Value:
    return ops.grid_sample(
        x, grid, mode=mode.removeprefix("bi"), padding_mode=padding_mode, align_corners=align_corners
    )


@paddle_op("grid_sample_grad", means=ops.grid_sample_grad)
def grid_sample_grad(x: Value, grid: Value, g: Value, **settings: Any) -> tuple[Value, ...]:
    """Unlike PyTorch's, a point right on the border has a gradient, as it would if there were zeros beyond."""
    if settings["padding_mode"] == "zeros" or settings["mode"] == "nearest":
        return pull_back(partial(grid_sample, **settings), [x, grid], g)

    def sampled(x: Value, grid: Value) -> Value:
        if settings["padding_mode"] == "reflection":
            turn = where(grid < -1, -1 - grid, grid + 1) % 4
            grid = where(turn > 2, 3 - turn, turn - 1)
        extents = size_vector(x.shape[:1:-1]).astype(grid.dtype)
        border = full_like(extents, 1) if settings["align_corners"] else 1 - 1 / extents
        inside = where(grid < -border, -border, where(grid > border, border, grid))
        return grid_sample(
            x, inside, mode=settings["mode"], padding_mode="zeros", align_corners=settings["align_corners"]
        )

    return pull_back(sampled, [x, grid], g)


@paddle_op("affine_grid", grad="theta g output_shape")
def affine_grid(theta: Value, output_shape: Sizes, *, align_corners: bool) -> Value:
    return ops.affine_grid(theta, size=tuple(output_shape[2:]), align_corners=align_corners)
