"""Pooling to a given output size, and the inverse of max pooling.

`output_size` has an entry for each of the last axes that is pooled; one number stands for every axis after `[N, C]`.
"""

import math
from collections.abc import Sequence
from functools import partial
from itertools import chain
from typing import Any

from decomp.language.composite import op
from decomp.language.gradients import gradient_of
from decomp.language.spec import checked
from decomp.ops.planes import (
    WINNER,
    flatten_plane,
    plane_position,
    read_plane,
    require_small_plane,
    route_to_winners,
    winning_label,
)
from decomp.ops.resampling import Taps, resample, take_rows
from decomp.ops.scattering import scatter
from decomp.ops.sliding import Sizes, spatial_sizes
from primitives import Value, iota, reduce_sum, reshape, where
from primitives.arrays import smaller, zeros
from primitives.checks import expect_float, expect_shape, known, per_axis, require
from primitives.ir.types import I32, I64
from primitives.ops.movement import with_size
from primitives.ops.operands import lift
from shape_infer import Shape, Size, ceil_divide, eq, ge, le, maximum, product


def _split_shape(x: Value, output_size: Sizes) -> tuple[Shape, Shape, Shape]:
    """The leading sizes, the pooled ones, and what those become."""
    counts = spatial_sizes(output_size, x.ndim, "output_size")
    leading, extents = x.shape[: -len(counts)], x.shape[-len(counts) :]
    for extent in extents:
        require(ge(extent, 1), f"The pooled axes of x, {x.type}, should not be empty.")
    return leading, extents, counts


def _divides(count: Size, extent: Size) -> bool:
    return count != 0 and known(eq(extent % count, 0))


def _adaptive_windows(extent: Size, count: Size) -> tuple[Value, Value]:
    """Each window's positions, `[count, taps]`, where short windows repeat their last; and its length, `[count, 1]`."""
    outputs = iota(count)[:, None]
    start, end = outputs * extent // count, ((outputs + 1) * extent + (count - 1)) // count
    longest = ceil_divide(extent, maximum(count, 1)) + (0 if _divides(count, extent) else 1)
    return smaller(start + iota(longest), end - 1), end - start


def _in_torch(kind: str, result: int | None, torch: Any, x: Any, output_size: Any) -> Any:
    pool = getattr(torch.nn.functional, f"adaptive_{kind}_pool{len(output_size)}d")
    return pool(x, output_size) if result is None else pool(x, output_size, return_indices=True)[result]


_EXAMPLES = (
    dict(x="f32[N, C, L]", output_size=(3,)),
    dict(x="f32[N, C, H, W]", output_size=(1, 1)),
    dict(x="f32[C, H, 6]", output_size=(5, 2)),
    dict(x="f32[N, 2, D, H, W]", output_size=(2, 1, 3)),
)
_WINDOWS = "Of n elements and m windows, window i runs from floor(i*n/m) to ceil((i + 1)*n/m)."


@checked(*_EXAMPLES, reference=partial(_in_torch, "avg", None), conventions=_WINDOWS)
@op
def adaptive_avg_pool(x: Value, *, output_size: Sizes) -> Value:
    """The means of `output_size` windows that together cover the image."""
    expect_float(x)
    leading, extents, counts = _split_shape(x, output_size)
    if all(map(_divides, counts, extents)):
        lengths = [extent // count for extent, count in zip(extents, counts)]
        blocks = reshape(x, (*leading, *chain(*zip(counts, lengths))))
        return reduce_sum(blocks, range(len(leading) + 1, blocks.ndim, 2)) / product(lengths)
    maps = []
    for index, length in map(_adaptive_windows, extents, counts):
        used = iota(index.shape[1]) < length
        maps.append(Taps(index, where(used, 1 / length.astype(x.dtype), 0), used))
    return resample(x, maps, shrinks=True)


@gradient_of(adaptive_avg_pool)
def adaptive_avg_pool_grad(x: Value, out_grad: Value, *, output_size: Sizes) -> Value:
    """Share each window's gradient evenly among its elements. Only x's shape matters."""


def _on_axis_pair(grid: Value, axis: int, rank: int) -> Value:
    """Lay `[..., count, taps]` along one of `rank` such pairs of axes."""
    return reshape(grid, (*grid.shape[:-2], *[1, 1] * axis, *grid.shape[-2:], *[1, 1] * (rank - axis - 1)))


def _winners(windows: Value, grids: Sequence[Value], extents: Shape) -> Value:
    """The position of each maximum. `windows` ends in a (count, taps) pair for each grid of coordinates."""
    require_small_plane(extents)
    tap_axes = range(windows.ndim - 2 * len(grids) + 1, windows.ndim, 2)
    return winning_label(windows, _positions(grids, extents), tap_axes)[1].astype(I64)


def _positions(grids: Sequence[Value], extents: Shape) -> Value:
    return plane_position(
        [_on_axis_pair(grid.astype(I32), axis, len(grids)) for axis, grid in enumerate(grids)], extents
    )


@checked(*_EXAMPLES, reference=partial(_in_torch, "max", 1), conventions=f"{_WINDOWS} {WINNER}")
@op(widen=False)
def adaptive_max_pool_indices(x: Value, *, output_size: Sizes) -> Value:
    """Where each window's maximum lies, as an i64 position in the flattened spatial axes."""
    leading, extents, counts = _split_shape(x, output_size)
    require_small_plane(extents)
    # One axis at a time, so that the innermost is pooled once x is small. Each peak carries its position so far.
    winners = None
    for axis, (extent, count) in enumerate(zip(extents, counts), len(leading)):
        grid = _adaptive_windows(extent, count)[0]
        shape = with_size(x.shape, axis, *grid.shape)
        step = lift(product(x.shape[axis + 1 :]), I32)
        labels = reshape(grid.astype(I32) * step, (*grid.shape, *[1] * (x.ndim - axis - 1)))
        if winners is not None:
            labels = labels + reshape(take_rows(winners, grid, axis), shape)
        x, winners = winning_label(reshape(take_rows(x, grid, axis), shape), labels, [axis + 1])
    assert winners is not None
    return winners.astype(I64)


@checked(*_EXAMPLES, reference=partial(_in_torch, "max", 0), conventions=f"{_WINDOWS} {WINNER}")
@op(widen=False)
def adaptive_max_pool(x: Value, *, output_size: Sizes) -> Value:
    """The maxima of `output_size` windows that together cover the image."""
    rank = len(spatial_sizes(output_size, x.ndim, "output_size"))
    return read_plane(x, adaptive_max_pool_indices(x, output_size=output_size), rank)


@gradient_of(adaptive_max_pool, indices=lambda x, output_size: adaptive_max_pool_indices(x, output_size=output_size))
def adaptive_max_pool_grad(x: Value, indices: Value, out_grad: Value, *, output_size: Sizes) -> Value:
    """Hand each window's gradient to its winner, from `adaptive_max_pool_indices`. Only x's shape matters."""
    return route_to_winners(x, indices, out_grad, spatial_sizes(output_size, x.ndim, "output_size"))


def _fractional_starts(phase: Value, room: Size, count: Size) -> Value:
    """Where `count` windows start: spread over `0..room`, and rounded down after a shift by `phase` of a step."""
    step = lift(room, phase.dtype) / lift(maximum(count - 1, 1), phase.dtype)
    starts = ((iota(count).astype(phase.dtype) + phase) * step).astype(I64) - (phase * step).astype(I64)
    return where(iota(count) == count - 1, room, starts)


def _fractional_in_torch(result: int, torch: Any, x: Any, samples: Any, kernel_size: Any, output_size: Any) -> Any:
    pool = getattr(torch.ops.aten, f"fractional_max_pool{len(output_size)}d")
    return pool(x, kernel_size, output_size, samples.detach().flip(-1) if x.ndim == 4 else samples.detach())[result]


_FRACTIONAL_EXAMPLES = (
    dict(x="f32[N, C, H, W]", samples="f32[N, C, 2]", kernel_size=(2, 3), output_size=(3, 2)),
    dict(x="f32[N, 2, 4, 5, W + 1]", samples="f32[N, 2, 3]", kernel_size=(2, 1, 2), output_size=(1, 3, 2)),
)
_FRACTIONAL_FACTS = dict(domain=dict(samples=(0, 0.999)), conventions=WINNER)


@checked(*_FRACTIONAL_EXAMPLES, reference=partial(_fractional_in_torch, 1), **_FRACTIONAL_FACTS)
@op(widen=False)
def fractional_max_pool_indices(x: Value, samples: Value, *, kernel_size: Sizes, output_size: Sizes) -> Value:
    """Where each window's maximum lies, as an i64 position in the flattened spatial axes."""
    leading, extents, counts = _split_shape(x, output_size)
    rank = len(counts)
    expect_float(samples, "samples")
    expect_shape(samples, (*leading, rank), "samples", "a number for each plane and pooled axis")
    grids = []
    for axis, (extent, count, taps) in enumerate(zip(extents, counts, per_axis(kernel_size, rank, "kernel_size"))):
        for condition in (ge(taps, 1), le(count + taps - 1, extent)):
            require(condition, f"{output_size} windows of kernel_size={kernel_size} should fit x, {x.type}.")
        starts = _fractional_starts(samples[..., axis, None], extent - taps, count)
        grids.append(starts[..., None] + iota(taps))
    return _winners(read_plane(x, _positions(grids, extents), rank), grids, extents)


def _fractional_winners(x: Value, samples: Value, kernel_size: Sizes, output_size: Sizes) -> Value:
    return fractional_max_pool_indices(x, samples, kernel_size=kernel_size, output_size=output_size)


@checked(*_FRACTIONAL_EXAMPLES, reference=partial(_fractional_in_torch, 0), **_FRACTIONAL_FACTS)
@op(widen=False)
def fractional_max_pool(x: Value, samples: Value, *, kernel_size: Sizes, output_size: Sizes) -> Value:
    """The maxima of windows at uneven steps. `samples`, in [0, 1), shifts them for each plane and pooled axis."""
    rank = len(spatial_sizes(output_size, x.ndim, "output_size"))
    return read_plane(x, _fractional_winners(x, samples, kernel_size, output_size), rank)


@gradient_of(fractional_max_pool, wrt="x", indices=_fractional_winners)
def fractional_max_pool_grad(
    x: Value, indices: Value, out_grad: Value, *, kernel_size: Sizes, output_size: Sizes
) -> Value:
    """Hand each window's gradient to its winner, from `fractional_max_pool_indices`. Only x's shape matters."""
    return route_to_winners(x, indices, out_grad, spatial_sizes(output_size, x.ndim, "output_size"))


def _draw_places(rng: Any, indices: Any, output_size: Sizes) -> Any:
    """Positions in each plane of the result, which repeat only where there are too few."""
    extents = spatial_sizes(output_size, indices.ndim, "output_size")
    planes, count = indices.shape[: -len(extents)], math.prod(indices.shape[-len(extents) :])
    room = max(int(product(extents)), 1)
    return rng.random((*planes, max(room, count))).argsort()[..., :count].reshape(indices.shape) % room


@checked(
    dict(x="f32[N, C, 2, 3]", indices="i64[N, C, 2, 3]", output_size=(4, 5)),
    reference=lambda torch, x, indices, output_size: torch.ops.aten.max_unpool2d(x, indices, output_size),
    draw=dict(indices=_draw_places),
    conventions="Where indices repeat, the last element wins.",
)
@op(widen=False)
def max_unpool(x: Value, indices: Value, *, output_size: Sizes) -> Value:
    """Zeros of spatial size `output_size`, with x at `indices`: positions in the flattened spatial axes."""
    extents = spatial_sizes(output_size, x.ndim, "output_size")
    expect_shape(indices, x.shape, "indices", "the shape of x")
    blank = zeros((*x.shape[: -len(extents)], *extents), x.dtype)
    return reshape(scatter(*(flatten_plane(each, len(extents)) for each in (blank, indices, x)), axis=-1), blank.shape)
