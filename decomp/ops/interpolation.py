"""Resizing images of any rank."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from numbers import Real
from typing import Any, TypeAlias

from decomp.language.composite import op
from decomp.language.gradients import gradient_of
from decomp.language.spec import checked
from decomp.ops.filters import RADIUS, SHARP_CUBIC, SMOOTH_CUBIC, filter_weight
from decomp.ops.resampling import Taps, clamp_index, resample, resample_adjoint
from primitives import DType, Value, dim, floor, iota, reduce_sum, where
from primitives.arrays import larger
from primitives.checks import as_shape, check, expect_float, per_axis, require, same_size
from primitives.ops.operands import lift
from shape_infer import Shape, Size, ceil_divide, eq, floor_scale, format_shape, ge, maximum

Scales: TypeAlias = float | Sequence[float | None] | None

_ALIASES = {"bilinear": "linear", "trilinear": "linear", "bicubic": "cubic", "nearest_exact": "nearest-exact"}
_CHOICES = {
    "mode": ("nearest", "nearest-exact", *RADIUS),
    "coordinates": (None, "half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "asymmetric", "align_corners"),
    "rounding": (None, "floor", "ceil", "round_prefer_floor", "round_prefer_ceil"),
    "shortcut": (None, "axis", "image", "never"),
}


@dataclass(frozen=True)
class _Axis:
    extent: Size
    count: Size
    scale: float | None


@dataclass(frozen=True)
class _Method:
    """The attributes that say how to interpolate, as `interpolate` describes them."""

    mode: str
    align_corners: bool
    antialias: bool
    coordinates: str | None
    rounding: str | None
    cubic_coefficient: float | None
    exclude_outside: bool | None
    shortcut: str | None

    def __post_init__(self) -> None:
        for name, choices in _CHOICES.items():
            check(getattr(self, name) in choices, f"{name} should be one of {choices}, but is {getattr(self, name)!r}.")
        check(not (self.antialias and self.is_nearest), f"antialias does not apply to mode={self.mode!r}.")
        check(not (self.align_corners and self.coordinates), "Give align_corners or coordinates, not both.")

    @property
    def is_nearest(self) -> bool:
        return self.mode not in RADIUS

    def maps(self, x: Value, extents: Shape, counts: Shape, scales: Scales) -> list[Taps | None]:
        """For each axis, the map from `extents` elements to `counts`; None where it is known to change nothing."""
        if not self.is_nearest:
            expect_float(x)
        # PyTorch and Paddle choose the nearest element in f32, whatever the data.
        is_wide = x.dtype is DType.F64 and not (self.is_nearest and self.coordinates is None)
        axes = list(map(_Axis, extents, counts, _scales(scales, len(extents))))
        maps: list[Taps | None] = []
        for axis in axes:
            reason = f"An empty image, {format_shape(extents)}, cannot be resized to {format_shape(counts)}."
            require(ge(axis.extent, 1) | eq(axis.count, 0), reason)
            if same_size(axis.extent, axis.count) and (axis.scale in (None, 1) or self.align_corners):
                maps.append(None)
                continue
            if self.is_nearest and self.coordinates and self.shortcut != "image" and (scale := _exact_scale(axis)):
                maps.append(self._nearest_exactly(axis, *scale))
                continue
            locate = self._locate if self.coordinates is None else self._locate_as_onnx
            source, ratio = locate(axis, axes, DType.F64 if is_wide else DType.F32)
            maps.append(self._nearest(source, axis) if self.is_nearest else self._filtered(source, ratio, axis))
        return maps

    def _locate(self, axis: _Axis, image: Sequence[_Axis], dtype: DType) -> tuple[Value, Value]:
        """Where each output lies in the input, and the distance from one to the next."""
        outputs, extent, count = (each.astype(dtype) for each in (iota(axis.count), dim(axis.extent), dim(axis.count)))
        if self.align_corners:
            ratio = where(count > 1, (extent - 1) / larger(count - 1, 1), 0)
        elif axis.scale is None:
            ratio = extent / count
        else:
            ratio = self._take_shortcut(lift(1 / axis.scale, dtype), axis, image)
        from_corner = self.mode == "nearest" or (self.align_corners and not self.antialias)
        return outputs * ratio if from_corner else (outputs + 0.5) * ratio - 0.5, ratio

    def _take_shortcut(self, ratio: Value, axis: _Axis, image: Sequence[_Axis]) -> Value:
        shortcut = self.shortcut or ("axis" if self.mode in ("nearest", "linear") or self.antialias else "never")
        if shortcut == "never":
            return ratio
        if shortcut == "axis" and self.mode == "nearest":
            ratio = where(dim(axis.count - 2 * axis.extent) == 0, 0.5, ratio)
        change = sum((each.count - each.extent) ** 2 for each in (image if shortcut == "image" else [axis]))
        return where(dim(change) == 0, 1, ratio)

    def _locate_as_onnx(self, axis: _Axis, image: Sequence[_Axis], dtype: DType) -> tuple[Value, Value]:
        """ONNX divides by the scale where the others multiply by its inverse, which can round to another element."""
        outputs, extent, count = (each.astype(dtype) for each in (iota(axis.count), dim(axis.extent), dim(axis.count)))
        scale = count / extent if axis.scale is None else lift(axis.scale, dtype)
        if self.shortcut == "image":
            scale = self._take_shortcut(scale, axis, image)
        centred = (outputs + 0.5) / scale - 0.5
        sources = {
            "half_pixel": centred,
            "half_pixel_symmetric": (extent - 1) / 2 + (outputs + 0.5 - count / 2) / scale,
            "pytorch_half_pixel": where(count > 1, centred, 0),
            "asymmetric": outputs / scale,
            "align_corners": outputs * (extent - 1) / larger(count - 1, 1),
        }
        return sources[str(self.coordinates)], 1 / scale

    @property
    def _rounding(self) -> str:
        return self.rounding or ("floor" if self.mode == "nearest" and not self.align_corners else "round_prefer_ceil")

    def _nearest_exactly(self, axis: _Axis, grown: Size, original: Size) -> Taps:
        """ONNX's nearest elements, at the scale `grown / original`. In floats a tie could fall to either side."""
        outputs, extent, count = iota(axis.count), axis.extent, axis.count
        centred = (2 * outputs + 1) * original - grown
        positions: dict[str | None, tuple[Value, Size]] = {
            "half_pixel": (centred, 2 * grown),
            "half_pixel_symmetric": ((2 * outputs + 1 - count) * original + (extent - 1) * grown, 2 * grown),
            "pytorch_half_pixel": (where(dim(count) > 1, centred, 0), 2 * grown),
            "asymmetric": (outputs * original, grown),
            "align_corners": (outputs * (extent - 1), maximum(count - 1, 1)),
        }
        top, bottom = positions[self.coordinates]
        nudges = {"floor": 0, "ceil": 2 * bottom - 1, "round_prefer_floor": bottom - 1, "round_prefer_ceil": bottom}
        return Taps(clamp_index((2 * top + nudges[self._rounding]) // (2 * bottom), extent))

    def _nearest(self, source: Value, axis: _Axis) -> Taps:
        rounding = self._rounding
        half = 0.5 if rounding.startswith("round") else 0
        rounded = -floor(half - source) if rounding in ("ceil", "round_prefer_floor") else floor(source + half)
        return Taps(clamp_index(rounded.astype(DType.I64), axis.extent))

    def _filtered(self, source: Value, ratio: Value, axis: _Axis) -> Taps:
        if self.mode == "linear" and not self.antialias:
            source = larger(source, 0)
        reach = self._reach(axis)
        index = floor(source).astype(DType.I64)[:, None] + (iota(2 * reach) - lift(reach - 1))
        distance = abs(index.astype(source.dtype) - source[:, None])
        if self.antialias:
            distance = distance / larger(ratio, 1)
        default_cubic = SMOOTH_CUBIC if self.antialias else SHARP_CUBIC
        weight = filter_weight(
            self.mode, distance, default_cubic if self.cubic_coefficient is None else self.cubic_coefficient
        )
        inside = clamp_index(index, axis.extent)
        excludes_outside = self.antialias if self.exclude_outside is None else self.exclude_outside
        if not (self.antialias or excludes_outside or self.mode == "lanczos"):
            return Taps(inside, weight)
        used = distance < RADIUS[self.mode]
        if excludes_outside:
            used = used & (index == inside)
        weight = where(used, weight, 0)
        total = reduce_sum(weight, 1)[:, None]
        return Taps(inside, weight / where(total == 0, 1, total), used)

    def _reach(self, axis: _Axis) -> Size:
        """The most elements that the filter covers on one side. Antialiasing widens it as much as the axis shrinks."""
        radius = RADIUS[self.mode]
        if not self.antialias:
            return radius
        if self.align_corners:
            return maximum(ceil_divide(radius * axis.extent, maximum(axis.count - 1, 1)), radius)
        if axis.scale is None:
            return maximum(ceil_divide(radius * axis.extent, maximum(axis.count, 1)), radius)
        return max(math.ceil(radius / axis.scale), radius)


def _exact_scale(axis: _Axis) -> tuple[Size, Size] | None:
    """The scale as a quotient of small integers. An f32 that only comes near one, as 0.6 does, meets no exact tie."""
    if axis.scale is None:
        return maximum(axis.count, 1), axis.extent
    simple = Fraction(axis.scale).limit_denominator(2**16)
    return simple.as_integer_ratio() if float(simple) == axis.scale else None


def _scales(scales: Scales, rank: int) -> list[float | None]:
    entries = per_axis(scales, rank, "scales")
    valid = all(each is None or (isinstance(each, Real) and 0 < float(each) < 2**31) for each in entries)
    check(valid, f"scales should hold positive numbers, but is {scales}.")
    return [None if each is None else float(each) for each in entries]


def _spatial_rank(x: Value, name: str) -> int:
    check(x.ndim >= 3, f"{name} should be [N, C, ...] with at least one spatial axis, but is {x.type}.")
    return x.ndim - 2


def _spatial_shape(sizes: Size | Sequence[Size], rank: int, name: str) -> Shape:
    shape = as_shape(sizes if isinstance(sizes, Sequence) else [sizes] * rank, name)
    check(len(shape) == rank, f"{name} should be one size, or one for each of {rank} spatial axes, but is {sizes}.")
    return shape


def _in_torch(
    torch: Any, x: Any, size: Any, scales: Any, mode: str, align_corners: bool, antialias: bool, coordinates: Any
) -> Any:
    mode = {"linear": ("linear", "bilinear", "trilinear")[x.ndim - 3], "cubic": "bicubic"}.get(mode, mode)
    corners = None if mode.startswith("nearest") else align_corners or coordinates == "align_corners"
    return torch.nn.functional.interpolate(x, None if scales else size, scales, mode, corners, antialias=antialias)


@checked(
    dict(x="f32[N, C, L]", size=7, mode="linear"),
    dict(x="f32[N, C, H, W]", size=(5, 1), mode="linear", align_corners=True),
    dict(x="f32[N, 2, D, H, W]", scales=(1.1, 0.7, 2.0), mode="linear"),
    dict(x="f32[N, 2, H, W]", size=(3, 8), mode="nearest"),
    dict(x="f32[N, 2, 4, 5]", scales=(1.2, 2.1), mode="nearest"),
    dict(x="f32[N, C, L]", size=4, mode="nearest-exact"),
    dict(x="f32[N, 2, H, W]", size=(6, 3), mode="cubic"),
    dict(x="f32[N, 2, H, W]", size=(2, 5), mode="cubic", align_corners=True),
    dict(x="f32[N, 2, H, W]", size=(2, 9), mode="linear", antialias=True),
    dict(x="f32[N, 2, H, W]", size=(3, 2), mode="linear", antialias=True, align_corners=True),
    dict(x="f32[N, 2, H, W]", scales=(0.4, 2.0), mode="cubic", antialias=True),
    dict(x="f32[N, 2, H, W]", size=(3, 2), mode="lanczos", antialias=True),
    *(
        dict(x="f32[N, 2, L]", size=7, mode="linear", coordinates=each)
        for each in ("align_corners", "pytorch_half_pixel", "half_pixel", "half_pixel_symmetric")
    ),
    dict(x="f32[N, 2, 5]", size=8, mode="nearest", coordinates="asymmetric", rounding="floor"),
    dict(x="f32[N, 2, H, W]", size=(1, 2), mode="linear", antialias=True, align_corners=True),
    reference=_in_torch,
    recover=dict(size=lambda out_grad: out_grad.shape[2:]),
    departs=["results"],
    conventions="Beyond the edge the last element repeats. Linear, nearest and antialiased modes copy an axis whose "
    "size does not change, whatever its scale. An infinite neighbour with weight 0 gives NaN.",
)
@op
def interpolate(
    x: Value,
    *,
    size: Size | Sequence[Size] | None = None,
    scales: Scales = None,
    mode: str,
    align_corners: bool = False,
    antialias: bool = False,
    coordinates: str | None = None,
    rounding: str | None = None,
    cubic_coefficient: float | None = None,
    exclude_outside: bool | None = None,
    shortcut: str | None = None,
) -> Value:
    """Resize `[N, C, ...]` to `size`, or by `scales`. `mode` is nearest, nearest-exact, linear, cubic or lanczos.

    A scale is the output's size over the input's. If `size` is given too, the scales still say where each output is
    sampled. The last five attributes select other frameworks' conventions, and are PyTorch's when None.

    `coordinates` and `rounding` are ONNX's `coordinate_transformation_mode` and `nearest_mode`. `cubic_coefficient` is
    the cubic filter's free parameter, by default -0.75, or -0.5 with `antialias`. `exclude_outside` drops the taps
    beyond the edge and renormalises the rest, as `antialias` does.

    `shortcut` says when a scale is ignored. With "axis", that is on an axis whose size stays the same, or doubles in
    nearest mode. With "image", it is when every axis keeps its size, as in Paddle. The third choice is "never". With
    `coordinates`, only "image" has an effect.
    """
    rank = _spatial_rank(x, "x")
    if size is None:
        factors = [each for each in _scales(scales, rank) if each is not None]
        check(len(factors) == rank, "Give size, or a scale for each spatial axis.")
        size = list(map(floor_scale, x.shape[2:], factors))
    conventions = coordinates, rounding, cubic_coefficient, exclude_outside, shortcut
    method = _Method(_ALIASES.get(mode, mode), align_corners, antialias, *conventions)
    return resample(x, method.maps(x, x.shape[2:], _spatial_shape(size, rank, "size"), scales))


@gradient_of(interpolate, input_size=lambda x: x.shape[2:])
def interpolate_grad(
    out_grad: Value,
    *,
    input_size: Size | Sequence[Size],
    mode: str,
    align_corners: bool = False,
    scales: Scales = None,
    antialias: bool = False,
    coordinates: str | None = None,
    rounding: str | None = None,
    cubic_coefficient: float | None = None,
    exclude_outside: bool | None = None,
    shortcut: str | None = None,
) -> Value:
    """Hand each output's gradient to the elements that it was mixed from. `input_size` has the spatial sizes."""
    expect_float(out_grad, "out_grad")
    extents = _spatial_shape(input_size, _spatial_rank(out_grad, "out_grad"), "input_size")
    conventions = coordinates, rounding, cubic_coefficient, exclude_outside, shortcut
    method = _Method(_ALIASES.get(mode, mode), align_corners, antialias, *conventions)
    return resample_adjoint(out_grad, method.maps(out_grad, extents, out_grad.shape[2:], scales), extents)
