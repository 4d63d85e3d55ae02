"""Each primitive's gradient, from `g`, that of its result `out`. One that is not here passes no gradient."""

import math
from collections.abc import Sequence
from itertools import accumulate
from typing import Any

from primitives.arrays import expand_dims, flip, full, isnan, move_axis, narrow, spread, sum_to, zeros_like
from primitives.ir.node import Value
from primitives.ir.types import I64
from primitives.ops.contractions import Pairs, convolve, matmul, padded_extents
from primitives.ops.elementwise import add, atan, cast, cos, div, erf, exp, log, mul, pow, sin, sqrt, sub, tanh, where
from primitives.ops.indexing import gather, scatter_add
from primitives.ops.movement import broadcast, concat, pad, reshape, slice, transpose
from primitives.ops.reductions import cumprod, cumsum, reduce_max, reduce_sum
from primitives.ops.windows import Steps, fold, window
from shape_infer import Shape, Size, window_span
from shape_infer.shapes import inverse_order

exp.gradient(lambda g, out, x: g * out)
log.gradient(lambda g, out, x: g / x)
sqrt.gradient(lambda g, out, x: g / (2 * out))
tanh.gradient(lambda g, out, x: g * (1 - out * out))
sin.gradient(lambda g, out, x: g * cos(x))
cos.gradient(lambda g, out, x: -g * sin(x))
atan.gradient(lambda g, out, x: g / (1 + x * x))
erf.gradient(lambda g, out, x: g * exp(-x * x) * (2 / math.sqrt(math.pi)))
cast.gradient(lambda g, out, x, dtype: cast(g, x.dtype))
add.gradient(lambda g, out, x, y: (g, g))
sub.gradient(lambda g, out, x, y: (g, -g))
mul.gradient(lambda g, out, x, y: (g * y, g * x))
div.gradient(lambda g, out, x, y: (g / y, -g * (out / y)))
where.gradient(lambda g, out, condition, x, y: (None, where(condition, g, 0), where(condition, 0, g)))
reshape.gradient(lambda g, out, x, shape: reshape(g, x.shape))
transpose.gradient(lambda g, out, x, axes: transpose(g, inverse_order(axes)))
broadcast.gradient(lambda g, out, x, shape: sum_to(g, x.shape))
pad.gradient(lambda g, out, x, low, high, value: pad(g, [-amount for amount in low], [-amount for amount in high]))
gather.gradient(lambda g, out, x, index, axis: scatter_add(zeros_like(x), index, g, axis))
scatter_add.gradient(lambda g, out, x, index, updates, axis: (g, None, gather(g, index, axis)))
reduce_sum.gradient(lambda g, out, x, axes: broadcast(expand_dims(g, axes), x.shape))
reduce_max.gradient(lambda g, out, x, axes: share_among_ties(x, expand_dims(out, axes), expand_dims(g, axes), axes))
cumsum.gradient(lambda g, out, x, axis: _sum_from_the_end(g, axis))
matmul.gradient(lambda g, out, a, b: (g @ b.mT, a.mT @ g))


@pow.gradient
def _(g: Value, out: Value, x: Value, y: Value) -> tuple[Value, Value]:
    # The replaced operands keep 0 * inf out of these gradients and of their own.
    constant_at_zero = (x == 0) & (y >= 0)
    return g * y * pow(x, where((y == 0) & ~(abs(x) > 0), 1, y) - 1), g * out * log(where(constant_at_zero, 1, x))


@slice.gradient
def _(g: Value, out: Value, x: Value, start: Shape, shape: Shape, step: Steps) -> Value:
    g = flip(g, [axis for axis, each in enumerate(step) if each < 0])
    for axis, each in enumerate(step):
        g = spread(g, axis, abs(each))
    low = [first + min(each, 0) * (count - 1) for first, count, each in zip(start, shape, step)]
    return pad(g, low, [whole - part - before for whole, part, before in zip(x.shape, g.shape, low)])


@concat.gradient
def _(g: Value, out: Value, *parts: Value, axis: int) -> list[Value]:
    starts = accumulate((part.shape[axis] for part in parts), initial=0)
    return [narrow(g, axis, start, part.shape[axis]) for start, part in zip(starts, parts)]


@window.gradient
def _(g: Value, out: Value, x: Value, size: Shape, stride: Steps, dilation: Steps) -> Value:
    return fold(g, x.shape[x.ndim - len(size) :], stride, dilation)


@fold.gradient
def _(g: Value, out: Value, x: Value, extent: Shape, stride: Steps, dilation: Steps) -> Value:
    return window(g, x.shape[x.ndim - 2 * len(extent) : x.ndim - len(extent)], stride, dilation)


def share_among_ties(x: Value, extreme: Value, g: Value, axes: tuple[int, ...]) -> Value:
    """Share `g` evenly among the elements equal to `extreme`; NaN where that is NaN. Both keep `axes` at size 1."""
    winners = x == extreme
    count = expand_dims(reduce_sum(winners.astype(g.dtype.compute), axes), axes)
    share = (g.astype(count.dtype) / count).astype(g.dtype)
    return where(winners, share, where(isnan(extreme), full((), math.nan, g.dtype), 0))


def _sum_from_the_end(x: Value, axis: int) -> Value:
    return flip(cumsum(flip(x, axis), axis), axis)


@cumprod.gradient
def _(g: Value, out: Value, x: Value, axis: int) -> Value:
    # Dividing an element out fails where it is 0. There the product is taken again without it. The first zero of a row
    # has a gradient, and the second a second derivative; later ones matter only from the third derivative on.
    zero = x == 0
    grad = where(zero, 0, _sum_from_the_end(g * out, axis) / where(zero, 1, x))
    zeros_so_far = cumsum(zero.astype(I64), axis)
    for nth in (1, 2):
        this_zero = zero & (zeros_so_far == nth)
        terms = where(zeros_so_far < nth, 0, g * cumprod(where(this_zero, 1, x), axis))
        grad = where(this_zero, expand_dims(reduce_sum(terms, axis), axis), grad)
    return grad


@convolve.gradient
def _(g: Value, out: Value, x: Value, weight: Value, **attrs: Any) -> tuple[Value, Value]:
    return convolve_input_grad(g, weight, x.shape[2:], **attrs), convolve_weight_grad(g, x, weight.shape[2:], **attrs)


def _swap_within_groups(x: Value, groups: int, grouped_axis: int) -> Value:
    """Swap the first two axes. The group stays the outer part of `grouped_axis`: `[G*A, B]` becomes `[G*B, A]`."""
    first, second, *rest = x.shape
    if grouped_axis == 0:
        swapped = move_axis(x.reshape(groups, first // groups, second, *rest), 1, 2)
        return swapped.reshape(groups * second, first // groups, *rest)
    swapped = move_axis(move_axis(x.reshape(first, groups, second // groups, *rest), 0, 2), 0, 1)
    return swapped.reshape(second // groups, groups * first, *rest)


def _convolve_to(
    counts: Shape,
    x: Value,
    weight: Value,
    low: Sequence[Size],
    stride: Steps,
    dilation: Steps,
    spacing: Steps,
    groups: int,
) -> Value:
    """Convolve, with whatever high padding gives a result of spatial size `counts`."""
    spans = map(window_span, counts, weight.shape[2:], stride, dilation)
    have = padded_extents(x.shape[2:], [(before, 0) for before in low], spacing)
    padding = [(before, span - extent) for before, span, extent in zip(low, spans, have)]
    return convolve(x, weight, stride, padding, dilation, spacing, groups)


def convolve_input_grad(
    g: Value,
    weight: Value,
    extents: Shape,
    stride: Steps,
    padding: Pairs,
    dilation: Steps,
    input_dilation: Steps,
    groups: int,
) -> Value:
    """The gradient of `convolve` for an input of spatial size `extents`: the two kinds of stride change places."""
    mirrored = flip(_swap_within_groups(weight, groups, 0), range(2, weight.ndim))
    low = [step * (taps - 1) - before for step, taps, (before, _) in zip(dilation, weight.shape[2:], padding)]
    return _convolve_to(extents, g, mirrored, low, input_dilation, dilation, stride, groups)


def convolve_weight_grad(
    g: Value, x: Value, taps: Shape, stride: Steps, padding: Pairs, dilation: Steps, input_dilation: Steps, groups: int
) -> Value:
    """The gradient of `convolve` for a weight of spatial size `taps`: g is the filter, and the batch is summed over."""
    images, filters = _swap_within_groups(x, groups, 1), move_axis(g, 0, 1)
    low = [before for before, _ in padding]
    return move_axis(_convolve_to(taps, images, filters, low, dilation, stride, input_dilation, groups), 0, 1)
