"""Reading an image at arbitrary points, in any number of dimensions.

A grid's last axis holds each point's coordinates, innermost axis first: (x, y) or (x, y, z). -1 and 1 are the image's
outer edges, or with `align_corners` the centres of its first and last elements.
"""

from functools import reduce
from operator import and_, mul
from typing import Any, NamedTuple

from decomp.language.composite import op
from decomp.language.gradients import gradient_of
from decomp.language.spec import checked
from decomp.ops.filters import RADIUS, filter_weight
from decomp.ops.formulas import expect_option
from decomp.ops.planes import crossed, plane_position, read_plane, require_small_plane
from decomp.ops.rounding import round
from primitives import DType, Value, broadcast, concat, floor, iota, reduce_sum, reshape, where
from primitives.arrays import full
from primitives.checks import as_shape, check, expect_dtype, expect_float, expect_shape, require
from primitives.ir.types import I32
from primitives.ops.movement import with_size
from primitives.ops.operands import lift
from shape_infer import Shape, Size, ge, product

_MODES = {"nearest": "nearest", "linear": "linear", "bilinear": "linear", "cubic": "cubic", "bicubic": "cubic"}
_PADDING_MODES = ("zeros", "border", "reflection")


class _AxisTaps(NamedTuple):
    """What each point reads along one axis. Each field is `[N, taps, points]`."""

    position: Value
    weight: Value
    inside: Value


def _fold_inside(point: Value, last: Value, padding_mode: str, align_corners: bool) -> Value:
    """Where a point reads, on an axis that runs from 0 to `last`. One on or past an end gets no gradient."""
    if padding_mode == "zeros":
        return point
    if padding_mode == "reflection":
        margin = 0 if align_corners else 0.5
        span = where(last + margin > 0, last + 2 * margin, 1)
        distance = abs(point + margin)
        flips = floor(distance / span)
        rest = distance - flips * span
        point = where(flips % 2 == 0, rest, span - rest) - margin
    return where(point > 0, where(point < last, point, last), 0)


def _axis_taps(coordinate: Value, extent: Size, mode: str, padding_mode: str, align_corners: bool) -> _AxisTaps:
    last = lift(extent - 1, coordinate.dtype)
    point = (coordinate + 1) * (last / 2) if align_corners else (coordinate + 1) * ((last + 1) / 2) - 0.5
    if mode != "cubic":
        point = _fold_inside(point, last, padding_mode, align_corners)
    if mode == "nearest":
        position, weight = round(point), full(point.shape, 1, point.dtype)
    else:
        offset = iota(2 * RADIUS[mode]).astype(point.dtype)[:, None] - (RADIUS[mode] - 1)
        position, fraction = floor(point) + offset, point - floor(point)
        # Not `abs`: a point right on an element takes the slope on its right.
        weight = filter_weight(mode, where(offset > 0, offset - fraction, fraction - offset))
    if mode == "cubic":
        position = _fold_inside(position, last, padding_mode, align_corners)
    inside = (position >= 0) & (position <= last)
    return _AxisTaps(where(inside, position, 0).astype(I32), weight, inside)


def _grid_sample_in_torch(torch: Any, x: Any, grid: Any, mode: str, padding_mode: str, align_corners: bool) -> Any:
    if not grid.isfinite().all():
        raise NotImplementedError("PyTorch's gradient writes out of bounds for such a grid.")
    return torch.nn.functional.grid_sample(
        x, grid, mode if mode == "nearest" else f"bi{mode}", padding_mode, align_corners
    )


_IMAGES = dict(x="f32[N, C, H, W]", grid="f32[N, P, Q, 2]")


@checked(
    _IMAGES,
    dict(_IMAGES, padding_mode="border", align_corners=True),
    dict(_IMAGES, mode="nearest", padding_mode="reflection"),
    dict(_IMAGES, mode="cubic", padding_mode="reflection", align_corners=True),
    dict(_IMAGES, mode="cubic"),
    dict(x="f32[N, 2, D, H, W]", grid="f32[N, 2, P, 1, 3]", padding_mode="reflection"),
    reference=_grid_sample_in_torch,
    domain=dict(grid=(-3, 3)),
    departs=["results", "gradients"],
    conventions="A point right on an element takes the slope on its right; one on or past a border that clamps it "
    "gets no gradient. Nearest rounds a half to the even element.",
)
@op
def grid_sample(
    x: Value, grid: Value, *, mode: str = "linear", padding_mode: str = "zeros", align_corners: bool = False
) -> Value:
    """Interpolate `[N, C, *spatial]` at the points `[N, *any, len(spatial)]`, giving `[N, C, *any]`.

    `mode` is nearest, linear or cubic. Outside the image there are "zeros", its "border", or its "reflection".
    """
    expect_option(mode, _MODES, "mode")
    expect_option(padding_mode, _PADDING_MODES, "padding_mode")
    check(x.ndim >= 3 and grid.ndim >= 2, f"x should be [N, C, ...] and grid [N, ..., axes]: {x.type} and {grid.type}.")
    expect_float(x)
    expect_dtype(grid, x.dtype, "grid")
    batch, channels, extents, rank = x.shape[0], x.shape[1], x.shape[2:], x.ndim - 2
    expect_shape(grid, (batch, *grid.shape[1:-1], rank), "grid", f"points in {x.type}")
    require_small_plane(extents)
    count = product(grid.shape[1:-1])
    points = reshape(grid, (batch, 1, count, rank))
    axes = []
    for axis, extent in enumerate(extents):
        require(ge(extent, 1), f"The spatial axes of x, {x.type}, should not be empty.")
        taps = _axis_taps(points[..., rank - 1 - axis], extent, _MODES[mode], padding_mode, align_corners)
        shape = (batch, 1, *with_size((1,) * rank, axis, taps.position.shape[1]), count)
        axes.append([reshape(field, shape) for field in taps])
    coordinates, weights, insides = zip(*axes)
    position = plane_position(coordinates, extents)
    values = read_plane(x, broadcast(position, with_size(position.shape, 1, channels)), rank)
    if padding_mode == "zeros":
        values = where(reduce(and_, insides), values, 0)
    return reshape(reduce_sum(values * reduce(mul, weights), range(2, 2 + rank)), (batch, channels, *grid.shape[1:-1]))


@gradient_of(grid_sample)
def grid_sample_grad(
    x: Value,
    grid: Value,
    out_grad: Value,
    *,
    mode: str = "linear",
    padding_mode: str = "zeros",
    align_corners: bool = False,
    output_mask: tuple[bool, bool] = (True, True),
) -> tuple[Value | None, Value | None]:
    """The gradients of x and grid; None where `output_mask` is false."""


def _centres(count: Size, dtype: DType, align_corners: bool) -> Value:
    """The coordinates of an axis's elements. A lone element is at 0."""
    steps = lift(count - 1 if align_corners else count, dtype)
    return (2 * iota(count) - (count - 1)).astype(dtype) / where(steps > 0, steps, 1)


@checked(
    dict(theta="f32[N, 2, 3]", size=(3, 4)),
    dict(theta="f32[N, 3, 4]", size=(2, 1, 3), align_corners=True),
    reference=lambda torch, theta, size, align_corners: torch.affine_grid_generator(
        theta, (len(theta), 1, *size), align_corners
    ),
    conventions="An axis of one element lies at 0.",
)
@op
def affine_grid(theta: Value, *, size: Shape, align_corners: bool = False) -> Value:
    """The grid that moves each element of an image of spatial `size` by the affine maps `[N, axes, axes + 1]`."""
    extents = as_shape(size, "size")
    rank = len(extents)
    expect_float(theta, "theta")
    expect_shape(theta, (*theta.shape[:1], rank, rank + 1), "theta", f"a map of {rank} axes for each image")
    centres = crossed([_centres(extent, theta.dtype, align_corners) for extent in extents])
    columns = [broadcast(each, extents) for each in (*centres[::-1], lift(1, theta.dtype))]
    points = concat([reshape(column, (product(extents), 1)) for column in columns], axis=1)
    return reshape(points @ theta.mT, (theta.shape[0], *extents, rank))
