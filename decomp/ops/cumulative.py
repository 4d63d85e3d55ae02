"""Running maxima, minima, products and log-sums. The running sum is the primitive `cumsum`."""

import math
from collections.abc import Callable
from functools import partial

from decomp.language.composite import op
from decomp.language.gradients import gradient_of
from decomp.language.spec import checked
from decomp.ops.extrema import reverse_order
from decomp.ops.sorting import reaches
from primitives import (
    Value,
    argsort,
    broadcast,
    cumprod,
    exp,
    gather,
    log,
    reduce_max,
    reduce_sum,
    scatter_add,
    stop_gradient,
    where,
    window,
)
from primitives.arrays import move_axis, pad_axis, positions, zeros_like
from primitives.checks import expect_float, simplified
from shape_infer import Size, ceil_divide, maximum, minimum

_RADIX = 16
#: From a tensor and a fill value, the `[..., taps, positions]` that end at each position of its last axis.
LookBack = Callable[[Value, float], Value]


def _look_back(taps: Size, reach: int, values: Value, fill: float) -> Value:
    return window(pad_axis(values, -1, (taps - 1) * reach, 0, fill), [taps], dilation=reach)


def associative_scan(x: Value, axis: int, combine: Callable[[LookBack, Value], Value]) -> Value:
    """A running reduction along `axis`, with no loop: each round joins up to 16 results of the round before.

    `combine(look_back, so_far)` reduces axis -2 of `look_back(so_far, identity)`. It sees `axis` as the last one.
    """
    so_far = move_axis(x, axis, -1)
    extent = so_far.shape[-1]
    for reach in reaches(_RADIX, extent):
        # Rounds that a short axis does not need shrink to one tap.
        taps = simplified(maximum(minimum(ceil_divide(extent, reach), _RADIX), 1))
        so_far = combine(partial(_look_back, taps, reach), so_far)
    return move_axis(so_far, -1, axis)


def _running_winners(x: Value, keys: Value, axis: int) -> tuple[Value, Value]:
    """The running maximum of the keys' ranks finds the element and its position at once."""
    order = argsort(keys, axis)
    rank = scatter_add(zeros_like(order), order, broadcast(positions(x.shape, axis), x.shape), axis)
    best = associative_scan(rank, axis, lambda look_back, so_far: reduce_max(look_back(so_far, 0), -2))
    indices = gather(order, best, axis)
    return gather(x, indices, axis), indices


_EXAMPLES = dict(x="f32[N, L]", axis=1), dict(x="f32[19, C]", axis=0)
_LAST_WINS = "Of equal elements the last wins, and takes the whole gradient. NaN beats every number."


@checked(*_EXAMPLES, reference=lambda torch, x, axis: tuple(x.cummax(axis)), conventions=_LAST_WINS)
@op(outputs=("out", "indices"), widen=False)
def cummax(x: Value, *, axis: int) -> tuple[Value, Value]:
    """The largest element so far along `axis`, and its index."""
    return _running_winners(x, x, axis)


@checked(*_EXAMPLES, reference=lambda torch, x, axis: tuple(x.cummin(axis)), conventions=_LAST_WINS)
@op(outputs=("out", "indices"), widen=False)
def cummin(x: Value, *, axis: int) -> tuple[Value, Value]:
    """The smallest element so far along `axis`, and its index."""
    return _running_winners(x, reverse_order(x), axis)


def _log_sum(look_back: LookBack, so_far: Value) -> Value:
    terms = look_back(so_far, -math.inf)
    peak = stop_gradient(reduce_max(terms, -2))
    is_finite = peak - peak == 0
    shifted = where(is_finite[..., None, :], terms - peak[..., None, :], 0)
    return peak + log(reduce_sum(exp(shifted), -2))


@checked(
    *_EXAMPLES,
    reference=lambda torch, x, axis: x.logcumsumexp(axis),
    departs=["NaN gradients", "extreme gradients"],
    conventions="It does not overflow. An infinite result passes on no gradient.",
)
@op
def logcumsumexp(x: Value, *, axis: int) -> Value:
    """`log(cumsum(exp(x)))` along `axis`."""
    expect_float(x)
    return associative_scan(x, axis, _log_sum)


@checked(
    dict(x="f32[N, L]", axis=1),
    dict(x="f32[L, C]", axis=0),
    reference=lambda torch, x, axis: x.cumprod(axis),
    kinks=dict(x=(0,)),
    departs=["gradients", "extremes"],
    conventions="The gradient is exact where elements are 0.",
)
@op
def cumulative_prod(x: Value, *, axis: int) -> Value:
    """The product so far along `axis`."""
    return cumprod(x, axis)


@gradient_of(cumulative_prod)
def cumulative_prod_grad(x: Value, out_grad: Value, *, axis: int) -> Value:
    """For each element, the weighted sum of the later products with that element left out."""
