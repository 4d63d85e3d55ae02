"""Reducing consecutive runs of an axis, whose bounds are a tensor."""

import math
from itertools import pairwise
from typing import Any

from decomp.language.composite import op
from decomp.language.gradients import gradient_of
from decomp.language.spec import checked
from decomp.ops.formulas import expect_option
from decomp.ops.resampling import occurrences
from decomp.ops.scattering import REDUCTIONS, scatter_reduce
from primitives import Value, broadcast, cumsum, reshape, where
from primitives.arrays import full, narrow
from primitives.checks import check, expect_float, expect_shape, require
from primitives.ops.movement import with_size
from shape_infer import Size, ge

_EMPTY = {"sum": 0, "prod": 1, "mean": 0, "max": -math.inf, "min": math.inf}


def bounds_passed(bounds: Value, extent: Size) -> Value:
    """For each of `extent` positions, how many of a row of `bounds`, which lie in `0..extent`, are not past it."""
    return cumsum(narrow(occurrences(bounds, -1, extent + 1), -1, 0, extent), -1)


def _in_torch(torch: Any, x: Any, offsets: Any, reduce: str, initial: float | None) -> Any:
    """One segment at a time, since PyTorch's own kernel shares the gradient of a tie only where it is positive."""
    if offsets.numel() > 300:
        raise NotImplementedError("This loop is too slow for so many segments.")
    if offsets.ndim > 1:
        rows = [_in_torch(torch, *row, reduce, initial) for row in zip(x, offsets)]
        return torch.stack(rows) if rows else x.new_zeros(0, offsets.shape[1] - 1, *x.shape[2:])
    first = x.new_full((1, *x.shape[1:]), _EMPTY[reduce] if initial is None else initial)
    name = {"max": "amax", "min": "amin", "mean": "sum"}.get(reduce, reduce)
    parts = [x[:0]]
    for start, end in pairwise(offsets):
        total = getattr(torch.cat([first, x[start:end]]), name)(0, keepdim=True)
        parts.append(total / (end - start) if reduce == "mean" and (end > start or initial is None) else total)
    return torch.cat(parts)


def draw_offsets(rng: Any, shape: tuple[int, ...], extent: int) -> Any:
    offsets = rng.integers(0, extent + 1, shape)
    offsets.sort()
    return offsets


@checked(
    dict(x="f32[L, C]", offsets="i64[S + 1]", reduce="sum"),
    dict(x="f32[L]", offsets="i64[S + 1]", reduce="mean", initial=0.5),
    dict(x="f32[N, L, 2]", offsets="i64[N, 3]", reduce="max", initial=-0.3),
    dict(x="f32[L, C]", offsets="i32[S + 1]", reduce="min", initial=7.3),
    dict(x="f32[5, C]", offsets="i64[S + 1]", reduce="prod"),
    reference=_in_torch,
    draw=dict(offsets=lambda rng, x, offsets: draw_offsets(rng, offsets.shape, x.shape[offsets.ndim - 1])),
    departs=["gradients", "extremes"],
    conventions="Ties share the gradient evenly. An empty segment gives `initial`, or else the identity, "
    "which for a mean is NaN. An offset outside the axis is an error. That the offsets rise is not checked.",
)
@op
def segment_reduce(x: Value, offsets: Value, *, reduce: str, initial: float | None = None) -> Value:
    """Reduce `x[offsets[i]:offsets[i + 1]]` for each i, by sum, prod, mean, max or min, starting from `initial`.

    The rising `offsets` run along their last axis, and x is reduced along that same axis.
    """
    expect_option(reduce, REDUCTIONS, "reduce")
    check(1 <= offsets.ndim <= x.ndim, f"offsets should have between 1 and {x.ndim} axes, but is {offsets.type}.")
    expect_float(x)
    axis, bounds = offsets.ndim - 1, offsets.shape[-1]
    expect_shape(offsets, (*x.shape[:axis], bounds), "offsets", f"a row for each of those of x, {x.type}")
    require(ge(bounds, 1), "offsets should not be empty.")
    trailing = (1,) * (x.ndim - offsets.ndim)
    # What lies before the first bound, and after the last, goes to two more segments, which are then dropped.
    segment = reshape(bounds_passed(offsets, x.shape[axis]), x.shape[: axis + 1] + trailing)
    start = full(with_size(x.shape, axis, bounds + 1), _EMPTY[reduce] if initial is None else initial, x.dtype)
    totals = scatter_reduce(
        start, broadcast(segment, x.shape), x, axis=axis, reduce="sum" if reduce == "mean" else reduce,
        include_self=initial is not None,
    )  # fmt: skip
    out = narrow(totals, axis, 1, bounds - 1)
    if reduce != "mean":
        return out
    lengths = narrow(offsets, axis, 1, bounds - 1) - narrow(offsets, axis, 0, bounds - 1)
    lengths = reshape(lengths.astype(x.dtype), lengths.shape + trailing)
    return out / (lengths if initial is None else where(lengths == 0, 1, lengths))


@gradient_of(segment_reduce, wrt="x")
def segment_reduce_grad(
    x: Value, offsets: Value, out_grad: Value, *, reduce: str, initial: float | None = None
) -> Value:
    """The gradient of x. An element that is in no segment gets 0."""
