"""Cutting a tensor into overlapping patches, and summing patches back together."""

from typing import Any

from decomp.language.composite import op
from decomp.language.gradients import gradient_of
from decomp.language.spec import checked
from decomp.ops.sliding import Sizes, Windows
from primitives import Value, fold, reshape, window
from primitives.arrays import move_axis
from primitives.checks import as_shape, check, expect_shape, per_axis, positive_per_axis, require
from primitives.ops.movement import with_size
from primitives.ops.windows import PerAxis
from shape_infer import Shape, Size, le, maximum, normalize_axis, product, window_count


def _unfolded_shape(shape: Shape, axis: int, size: Size, step: int) -> Shape:
    extent = shape[normalize_axis(axis, len(shape))]
    require(le(size, extent), f"A slice of size {size} should fit in an axis of size {extent}.")
    return (*with_size(shape, axis, window_count(extent, size, *positive_per_axis(step, 1, "step"))), size)


@checked(
    dict(x="f32[N, L]", axis=-1, size=3, step=2),
    dict(x="f32[N, L, C]", axis=1, size=2, step=3),
    dict(x="f32[L, C]", axis=0, size=2),
    reference=lambda torch, x, axis, size, step: x.unfold(axis, size, step),
    conventions="Elements past the last whole slice are left out, and get the gradient 0.",
)
@op(widen=False)
def unfold(x: Value, *, axis: int, size: Size, step: int = 1) -> Value:
    """The slices of `size` elements, `step` apart. They are counted along `axis`, and lie along a new last axis."""
    shape = _unfolded_shape(x.shape, axis, size, step)
    return reshape(move_axis(window(move_axis(x, axis, -1), [size], step), -1, normalize_axis(axis, x.ndim)), shape)


@gradient_of(unfold, input_shape=lambda x: x.shape)
def unfold_grad(out_grad: Value, *, input_shape: Shape, axis: int, size: Size, step: int = 1) -> Value:
    """Sum the gradients of each element's copies."""
    shape = as_shape(input_shape, "input_shape")
    expect_shape(out_grad, _unfolded_shape(shape, axis, size, step), "out_grad", "the forward result")
    axis = normalize_axis(axis, len(shape))
    return move_axis(fold(move_axis(out_grad, axis, -1), [shape[axis]], step), -1, axis)


def _columns_shape(windows: Windows) -> Shape:
    check(len(windows.leading) >= 1, "An image should have a channel axis before its spatial ones.")
    *batch, channels = windows.leading
    return (*batch, channels * product(windows.taps), product(windows.counts))


@checked(
    dict(x="f32[N, C, H, W]", kernel_size=(2, 3), stride=(2, 1), padding=(1, 0)),
    dict(x="f32[C, H, W]", kernel_size=(2, 2), padding=1, dilation=(1, 2)),
    reference=lambda torch, x, kernel_size, stride, padding, dilation: torch.nn.functional.unfold(
        x, kernel_size, dilation, padding, stride
    ),
    conventions="Padding is zeros.",
)
@op(widen=False)
def im2col(x: Value, *, kernel_size: Sizes, stride: PerAxis = 1, padding: Any = 0, dilation: PerAxis = 1) -> Value:
    """The windows of a convolution over `[..., C, *spatial]`, as the columns of `[..., C*taps, windows]`."""
    windows = Windows(x.shape, kernel_size, stride, padding, dilation)
    return reshape(windows.of(x, 0), _columns_shape(windows))


@checked(
    dict(x="f32[N, 6*C, 6]", output_size=(4, 4), kernel_size=(2, 3), stride=(2, 1), padding=(1, 0)),
    dict(x="f32[4*C, 12]", output_size=(2, 4), kernel_size=2, padding=1, dilation=(1, 2)),
    reference=lambda torch, x, output_size, kernel_size, stride, padding, dilation: torch.nn.functional.fold(
        x, output_size, kernel_size, dilation, padding, stride
    ),
    conventions="Overlapping windows add up. What falls in the padding is dropped.",
)
@op
def col2im(
    x: Value, *, output_size: Shape, kernel_size: Sizes, stride: PerAxis = 1, padding: Any = 0, dilation: PerAxis = 1
) -> Value:
    """The adjoint of `im2col`: sum the columns into images of spatial size `output_size`."""
    check(x.ndim >= 2, f"x should be [..., C*taps, windows], but is {x.type}.")
    extents = as_shape(output_size, "output_size")
    taps = as_shape(per_axis(kernel_size, len(extents), "kernel_size"), "kernel_size")
    windows = Windows(
        (*x.shape[:-2], x.shape[-2] // maximum(product(taps), 1), *extents), taps, stride, padding, dilation
    )
    expect_shape(x, _columns_shape(windows), "x", f"the windows of output_size={output_size}")
    return windows.folded(reshape(x, windows.shape))
