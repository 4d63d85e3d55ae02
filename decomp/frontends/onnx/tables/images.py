"""Pooling, and other ops over the spatial axes of `[N, C, ...]`."""

from typing import Any

from decomp import ops
from decomp.frontends.common.table import Ints, Sizes, supported
from decomp.frontends.onnx.table import onnx_op
from decomp.frontends.onnx.tables.matrices import explicit_padding, window_padding
from primitives import Value, iota
from primitives.arrays import move_axis
from primitives.ops.operands import lift
from shape_infer import product, window_span


def _windows(
    x: Value,
    *,
    kernel_shape: Ints,
    auto_pad: str,
    pads: Ints = (),
    strides: Ints = (),
    dilations: Ints = (),
    ceil_mode: bool = False,
) -> dict[str, Any]:
    """The attributes of our pooling ops."""
    return dict(
        kernel_size=kernel_shape,
        stride=strides or 1,
        padding=window_padding(x, kernel_shape, auto_pad, pads, strides, dilations),
        dilation=dilations or 1,
        ceil_mode=bool(ceil_mode) and auto_pad in ("", "NOTSET"),
    )


@onnx_op("MaxPool")
def max_pool(x: Value, *, outputs: int, storage_order: bool = False, **geometry: Any) -> tuple[Value, ...]:
    windows = _windows(x, **geometry)
    if outputs == 1:
        return (ops.max_pool(x, **windows),)
    # ONNX numbers the elements of the whole tensor, and may do so column by column within a plane.
    position, plane = ops.max_pool_indices(x, **windows), x.shape[2:]
    if storage_order:
        position = ops.index_select(iota(product(plane)).reshape(plane[::-1]).T.reshape(-1), position, axis=0)
    planes = iota(product(x.shape[:2])).reshape(*x.shape[:2], *[1] * len(plane))
    return ops.max_pool(x, **windows), planes * lift(product(plane)) + position


@onnx_op("AveragePool", means=ops.avg_pool)
def average_pool(x: Value, *, count_include_pad: bool, **geometry: Any) -> Value:
    windows = _windows(x, **geometry)
    # The standard's tests count the overhang of such a window, and ONNX Runtime does not.
    is_disputed = count_include_pad and windows["ceil_mode"] and max(geometry.get("dilations", [1])) > 1
    supported(not is_disputed, "count_include_pad, with both ceil_mode and dilations,")
    return ops.avg_pool(x, **windows, count_include_pad=count_include_pad)


@onnx_op("LpPool")
def lp_pool(x: Value, *, p: int, **geometry: Any) -> Value:
    wide = x.astype(x.dtype.compute)
    return (ops.avg_pool(abs(wide) ** p, **_windows(x, **geometry), divisor_override=1) ** (1 / p)).astype(x.dtype)


@onnx_op("MaxUnpool")
def max_unpool(
    x: Value, index: Value, shape: Sizes | None, *, kernel_shape: Ints, pads: Ints = (), strides: Ints = ()
) -> Value:
    if shape is None:
        spans = map(window_span, x.shape[2:], kernel_shape, strides or [1] * len(kernel_shape))
        pairs = explicit_padding(pads, len(kernel_shape))
        shape = (*x.shape[:2], *(span - low - high for span, (low, high) in zip(spans, pairs)))
    flat = ops.max_unpool(x.reshape(1, 1, x.size), index.reshape(1, 1, x.size), output_size=[product(shape)])
    return flat.reshape(shape)


@onnx_op("LRN")
def local_response_norm(x: Value, *, size: int, alpha: float, beta: float, bias: float) -> Value:
    wide = move_axis(x.astype(x.dtype.compute), 1, -1)
    mean = ops.avg_pool(wide * wide, kernel_size=[size], stride=1, padding=[((size - 1) // 2, size // 2)])
    return move_axis(wide / (bias + alpha * mean) ** beta, -1, 1).astype(x.dtype)


@onnx_op("Col2Im")
def col2im(
    x: Value, image_shape: Sizes, block_shape: Sizes, *, pads: Ints = (), strides: Ints = (), dilations: Ints = ()
) -> Value:
    padding = explicit_padding(pads, len(image_shape))
    return ops.col2im(
        x,
        output_size=tuple(image_shape),
        kernel_size=block_shape,
        stride=strides or 1,
        padding=padding,
        dilation=dilations or 1,
    )


@onnx_op("GridSample")
def grid_sample(x: Value, grid: Value, *, mode: str, padding_mode: str, align_corners: bool) -> Value:
    return ops.grid_sample(
        x, grid, mode=mode.removeprefix("bi"), padding_mode=padding_mode, align_corners=align_corners
    )


@onnx_op("AffineGrid")
def affine_grid(theta: Value, size: Sizes, *, align_corners: bool) -> Value:
    return ops.affine_grid(theta, size=tuple(size[2:]), align_corners=align_corners)
