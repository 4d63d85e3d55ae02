"""Interpolation, padding, patches and sampling grids."""

from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

import primitives as p
from decomp import ops
from decomp.frontends.common.indexing import padded, padded_from
from decomp.frontends.torch.recorder import Recorder
from decomp.frontends.torch.substitutes import substitute_for
from decomp.frontends.torch.table import aten
from decomp.frontends.torch.translation import promote
from primitives import Value
from primitives.checks import require
from shape_infer import Shape, Size, lt, maximum


def _upsample_attributes(mode: str, settings: tuple[Any, ...]) -> dict[str, Any]:
    """`settings` are `align_corners`, unless the mode is a nearest one, and a scale for each axis."""
    align_corners, *scales = (False, *settings) if mode.startswith("nearest") else settings
    given = [scale if scale is not None and scale > 0 else None for scale in scales]
    return dict(mode=mode, align_corners=align_corners, scales=given if any(given) else None)


def upsample(mode: str, options: dict[str, Any], x: Value, size: Shape, *settings: Any) -> Value:
    return ops.interpolate(x, size=size, **_upsample_attributes(mode, settings), **options)


def upsample_backward(
    mode: str, options: dict[str, Any], grad: Value, size: Shape, input_shape: Shape, *settings: Any
) -> Value:
    return ops.interpolate_grad(grad, input_size=input_shape[2:], **_upsample_attributes(mode, settings), **options)


_NEVER, _SMOOTH = dict(shortcut="never"), dict(antialias=True)
#: The mode, and the options of the forward and backward kernels, which do not all take the same shortcuts.
_UPSAMPLING: dict[str, tuple[str, dict[str, Any], dict[str, Any]]] = {
    "upsample_nearest1d": ("nearest", _NEVER, {}),
    "upsample_nearest2d": ("nearest", {}, {}),
    "upsample_nearest3d": ("nearest", _NEVER, {}),
    **{f"_upsample_nearest_exact{rank}d": ("nearest-exact", {}, {}) for rank in (1, 2, 3)},
    **{f"upsample_{name}": ("linear", {}, {}) for name in ("linear1d", "bilinear2d", "trilinear3d")},
    "upsample_bicubic2d": ("cubic", {}, dict(shortcut="image")),
    "_upsample_bilinear2d_aa": ("linear", _SMOOTH, _SMOOTH | _NEVER),
    "_upsample_bicubic2d_aa": ("cubic", _SMOOTH, _SMOOTH | _NEVER),
    "_upsample_lanczos2d_aa": ("lanczos", _SMOOTH, _SMOOTH | _NEVER),
}
for _name, (_mode, _forward, _backward) in _UPSAMPLING.items():
    aten(_name, means=ops.interpolate)(partial(upsample, _mode, _forward))
    aten(f"{_name}_backward", means=ops.interpolate_grad)(partial(upsample_backward, _mode, _backward))


def _pairs(amounts: Shape) -> list[tuple[Size, Size]]:
    """PyTorch lists the amounts from the last axis back."""
    return list(zip(amounts[::2], amounts[1::2]))[::-1]


@aten("constant_pad_nd", means=p.pad)
def constant_pad(x: Value, amounts: Shape, fill: Any) -> Value:
    pairs = [(0, 0)] * (x.ndim - len(amounts) // 2) + _pairs(amounts)
    if isinstance(fill, int | float):
        return padded(x, pairs, "constant", fill)
    return padded_from(x, pairs, promote(fill, x.dtype))


@aten("reflection_pad1d", "reflection_pad2d", "reflection_pad3d")
def reflection_pad(x: Value, amounts: Shape) -> Value:
    for extent, pair in zip(x.shape[::-1], _pairs(amounts)[::-1]):
        require(lt(maximum(*pair), extent), f"PyTorch reflects less than a whole axis of {x.type}, not {pair}.")
    return ops.reflection_pad(x, padding=_pairs(amounts))


@aten("reflection_pad1d_backward", "reflection_pad2d_backward", "reflection_pad3d_backward")
def reflection_pad_backward(grad: Value, x: Value, amounts: Shape) -> Value:
    return ops.reflection_pad_grad(x, grad, padding=_pairs(amounts))


@aten("replication_pad1d", "replication_pad2d", "replication_pad3d")
def replication_pad(x: Value, amounts: Shape) -> Value:
    return ops.replication_pad(x, padding=_pairs(amounts))


@aten("replication_pad1d_backward", "replication_pad2d_backward", "replication_pad3d_backward")
def replication_pad_backward(grad: Value, x: Value, amounts: Shape) -> Value:
    return ops.replication_pad_grad(x, grad, padding=_pairs(amounts))


@aten("unfold")
def unfold(x: Value, axis: int, size: Size, step: int) -> Value:
    return ops.unfold(x, axis=axis, size=size, step=step) if x.ndim else p.broadcast(x, [size])


@aten("unfold_backward")
def unfold_backward(grad: Value, shape: Shape, axis: int, size: Size, step: int) -> Value:
    return ops.unfold_grad(grad, input_shape=shape, axis=axis, size=size, step=step) if shape else p.reduce_sum(grad)


@aten("im2col")
def im2col(x: Value, kernel_size: Shape, dilation: Any, padding: Shape, stride: Any) -> Value:
    return ops.im2col(x, kernel_size=kernel_size, stride=stride, padding=padding, dilation=dilation)


@aten("col2im")
def col2im(x: Value, size: Shape, kernel_size: Shape, dilation: Any, padding: Shape, stride: Any) -> Value:
    return ops.col2im(x, output_size=size, kernel_size=kernel_size, stride=stride, padding=padding, dilation=dilation)


def _sampling(mode: int, padding_mode: int, align_corners: bool) -> dict[str, Any]:
    modes, paddings = ("linear", "nearest", "cubic"), ("zeros", "border", "reflection")
    return dict(mode=modes[mode], padding_mode=paddings[padding_mode], align_corners=align_corners)


@aten("grid_sampler_2d", "grid_sampler_3d", "_grid_sampler_2d_cpu_fallback", means=ops.grid_sample)
def grid_sample(x: Value, grid: Value, *settings: Any) -> Value:
    return ops.grid_sample(x, grid, **_sampling(*settings))


@aten(
    "grid_sampler_2d_backward",
    "grid_sampler_3d_backward",
    "_grid_sampler_2d_cpu_fallback_backward",
    means=ops.grid_sample_grad,
)
def grid_sample_backward(
    grad: Value, x: Value, grid: Value, mode: int, padding_mode: int, align_corners: bool, mask: Any = (True, True)
) -> tuple[Value | None, Value | None]:
    return ops.grid_sample_grad(x, grid, grad, **_sampling(mode, padding_mode, align_corners), output_mask=mask)


@aten("affine_grid_generator", means=ops.affine_grid)
def affine_grid(theta: Value, shape: Shape, align_corners: bool) -> Value:
    return ops.affine_grid(theta, size=shape[2:], align_corners=align_corners)


@substitute_for("affine_grid_generator_backward")
def affine_grid_backward(recorder: Recorder, original: Any, grad: Tensor, shape: Any, align_corners: bool) -> Tensor:
    """PyTorch's own takes static sizes only."""
    rank = len(shape) - 2
    identity = torch.eye(rank, rank + 1, dtype=grad.dtype)[None]
    points = torch.ops.aten.affine_grid_generator(identity, [1, *shape[1:]], align_corners)
    result: Tensor = grad.flatten(1, -2).mT @ F.pad(points.flatten(0, -2), (0, 1), value=1)
    return result
