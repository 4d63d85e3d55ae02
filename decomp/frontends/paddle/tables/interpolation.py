"""Resizing images."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

from decomp import ops
from decomp.frontends.common.table import Floats, Sizes, choose
from decomp.frontends.paddle.layouts import channels_first
from decomp.frontends.paddle.table import paddle_op
from primitives import Value
from primitives.checks import check, known, per_axis, require
from shape_infer import Size, eq, floor_scale, ne

_MODES = {"nearest": "nearest", "linear": "linear", "bilinear": "linear", "trilinear": "linear", "bicubic": "cubic"}


def interpolate(
    antialias: bool,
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
    size, scales = _target(x, out_size, size_tensor, scale_tensor or scale, (out_d, out_h, out_w))
    shortcut = _shortcut(scales)
    coordinates = None
    if mode == "linear" and not (align_corners or antialias):
        if align_mode == 1:
            coordinates = "asymmetric"
        elif rank == 2 and not all(known(ne(each, 1)) for each in size):
            coordinates = "pytorch_half_pixel"  # only the bilinear kernel puts a single output at the corner
    if mode == "cubic" and not (align_corners or antialias):
        scales = [_cubic_scale(*each) for each in zip(x.shape[2:], size, scales or [None] * rank)]
    sampling: dict[str, Any] = dict(
        align_corners=align_corners, antialias=antialias, coordinates=coordinates, shortcut=shortcut
    )
    return restore(ops.interpolate(x, size=size, scales=scales, mode=mode, **sampling))


_resizing_op = partial(paddle_op, means=ops.interpolate, grad="x out_size size_tensor scale_tensor g")
_resizing_op(*(f"{method}_interp" for method in _MODES))(partial(interpolate, False))
_resizing_op("interp_antialias")(partial(interpolate, True))


def _target(
    x: Value, out_size: Sizes, size_tensor: Sizes, factors: Floats, stated: Sizes
) -> tuple[Sizes, Sequence[Any] | None]:
    """The result's spatial sizes, and the scales if any are given. Paddle has five ways to say them."""
    rank, size = x.ndim - 2, size_tensor or out_size
    scales = None if size_tensor or not factors else per_axis(factors, rank, "scale")
    if not size:
        size = stated[-rank:] if scales is None else list(map(floor_scale, x.shape[2:], scales))
    check(len(size) == rank, f"It needs a size or a scale for each spatial axis of {x.type}.")
    return size, scales


def _shortcut(scales: Floats | None) -> str | None:
    """A kernel copies an image that keeps all its sizes, whatever the scales. Otherwise it resamples every axis."""
    if scales is None:
        return None
    return "image" if all(math.floor(each) == 1 for each in scales) else "never"


def _cubic_scale(extent: Size, count: Size, scale: float | None) -> float | None:
    """The bicubic kernel puts a single output on the very edge of the image, as an endless scale would."""
    if known(eq(count, 1)):
        return 2.0**30
    require(ne(count, 1) | eq(extent, 1), "A bicubic resize to a single element should have a static size.")
    return scale
