"""Resizing images."""

import math
from collections.abc import Sequence
from typing import Any

from decomp import ops
from decomp.frontends.common.table import Floats, Sizes, choose
from decomp.frontends.paddle.layouts import channels_first
from decomp.frontends.paddle.table import paddle_op
from primitives import Value
from primitives.checks import check, known, per_axis, require
from shape_infer import Size, eq, floor_scale, ne

_MODES = {"nearest": "nearest", "linear": "linear", "bilinear": "linear", "trilinear": "linear", "bicubic": "cubic"}


@paddle_op(*(f"{method}_interp" for method in _MODES), grad="x out_size size_tensor scale_tensor g")
def interpolate(
    x: Value,
    out_size: Sizes = (),
    size_tensor: Sizes = (),
    scale_tensor: Floats = (),
    *,
    data_format: str,
    out_d: int = -1,
    out_h: int = -1,
    out_w: int = -1,
    scale: Floats = (),
    interp_method: str,
    align_corners: bool,
    align_mode: int,
) -> Value:
    x, restore = channels_first(x, data_format)
    rank, mode = x.ndim - 2, choose(_MODES, interp_method, "interp_method")
    size = size_tensor or out_size
    scales: Sequence[Any] | None = None if size_tensor else scale_tensor or scale or None
    if scales is not None:
        scales = per_axis(scales, rank, "scale")
        size = size or list(map(floor_scale, x.shape[2:], scales))
    size = size or (out_d, out_h, out_w)[-rank:]
    check(len(size) == rank, f"It needs a size or a scale for each spatial axis of {x.type}.")
    coordinates = None
    if mode == "linear" and not align_corners:
        if align_mode == 1:
            coordinates = "asymmetric"
        elif rank == 2 and not all(known(ne(each, 1)) for each in size):
            coordinates = "pytorch_half_pixel"  # only the bilinear kernel puts a single output at the corner
    may_keep_its_size = scales is not None and all(math.floor(each) == 1 for each in scales)
    if mode == "cubic" and not align_corners:
        scales = [_cubic_scale(*each) for each in zip(x.shape[2:], size, scales or [None] * rank)]
    out = ops.interpolate(
        x, size=size, scales=scales, mode=mode, align_corners=align_corners, coordinates=coordinates,
        shortcut="image" if may_keep_its_size else None if scales is None else "never",
    )  # fmt: skip
    return restore(out)


def _cubic_scale(extent: Size, count: Size, scale: float | None) -> float | None:
    """The bicubic kernel puts a single output on the very edge of the image, as an endless scale would."""
    if known(eq(count, 1)):
        return 2.0**30
    require(ne(count, 1) | eq(extent, 1), "A bicubic resize to a single element should have a static size.")
    return scale
