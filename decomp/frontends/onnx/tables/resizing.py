"""Resize, in all its coordinate modes."""

from fractions import Fraction
from typing import Any

from decomp import ops
from decomp.frontends.common.shapes import scaled_size
from decomp.frontends.common.table import Floats, Ints, Sizes, choose, read_as, supported
from decomp.frontends.onnx.table import onnx_op
from primitives import Value
from primitives.checks import check, same_size
from shape_infer import Size, normalize_axis

_Targets = dict[int, tuple[Size, float | None]]


@onnx_op("Resize", means=ops.interpolate)
def resize(
    x: Value,
    roi: Value | None,
    scales: Floats = (),
    sizes: Sizes = (),
    *,
    version: int,
    mode: str,
    coordinate_transformation_mode: str = "",
    nearest_mode: str = "",
    cubic_coeff_a: float = -0.75,
    exclude_outside: bool = False,
    extrapolation_value: float = 0,
    antialias: bool = False,
    axes: Ints = (),
    keep_aspect_ratio_policy: str = "stretch",
) -> Value:
    if version < 11:
        return upsample(x, read_as(Floats, roi, "scales"), mode=mode)
    supported(not coordinate_transformation_mode.startswith("tf_"), f"The mode {coordinate_transformation_mode}")
    axes = [normalize_axis(axis, x.ndim) for axis in axes or range(x.ndim)]
    check(len(sizes or scales) == len(axes), f"It needs a scale or a size for each of the axes {axes}.")
    if not sizes:
        targets = _by_scales(x, axes, scales)
    elif keep_aspect_ratio_policy == "stretch":
        targets = {axis: (size, None) for axis, size in zip(axes, sizes)}
    else:
        targets = _keeping_aspect_ratio(x, axes, sizes, keep_aspect_ratio_policy)
    return _resize(
        x, targets, mode=mode, coordinates=coordinate_transformation_mode, rounding=nearest_mode,
        cubic_coefficient=cubic_coeff_a, exclude_outside=exclude_outside, antialias=antialias and mode != "nearest",
    )  # fmt: skip


@onnx_op("Upsample", means=ops.interpolate)
def upsample(x: Value, scales: Floats, *, mode: str) -> Value:
    check(len(scales) == x.ndim, f"It needs a scale for each axis of {x.type}.")
    supported(mode != "nearest" or min(scales) >= 1, "Shrinking to the nearest element, before opset 11,")
    return _resize(x, _by_scales(x, range(x.ndim), scales), mode=mode, coordinates="asymmetric", rounding="floor")


def _by_scales(x: Value, axes: Ints, scales: Floats) -> _Targets:
    return {axis: (scaled_size(x.shape[axis], scale), scale) for axis, scale in zip(axes, scales)}


def _keeping_aspect_ratio(x: Value, axes: Ints, sizes: Sizes, policy: str) -> _Targets:
    extents = read_as(Ints, [x.shape[axis] for axis in axes], "X")
    ratios = map(Fraction, read_as(Ints, sizes, "sizes"), extents)
    scale = choose({"not_larger": min, "not_smaller": max}, policy, "keep_aspect_ratio_policy")(ratios)
    return {axis: (int(extent * scale + Fraction(1, 2)), float(scale)) for axis, extent in zip(axes, extents)}


def _resize(x: Value, targets: _Targets, **method: Any) -> Value:
    sizes, scales = zip(*(targets.get(axis, (size, None)) for axis, size in enumerate(x.shape)))
    is_image = x.ndim > 2 and all(
        same_size(sizes[axis], x.shape[axis]) and scales[axis] in (None, 1) for axis in (0, 1)
    )
    if is_image:
        return ops.interpolate(x, size=sizes[2:], scales=scales[2:], **method)
    return ops.interpolate(x[None, None], size=sizes, scales=scales, **method).reshape(sizes)
