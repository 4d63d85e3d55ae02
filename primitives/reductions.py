"""The primitives that run along axes: reductions, scans and sorting."""

from typing import Any

import numpy as np

import primitives as p
from primitives.builder import record
from primitives.checks import check
from primitives.movement import broadcast
from primitives.op import Array, Primitive, primitive
from primitives.types import BOOL, I64, DType
from primitives.value import Value
from shape_infer import Axes, normalize_axes, normalize_axis


def _reduce(op: Primitive[...], x: Value, axes: Axes) -> Value:
    reduced = normalize_axes(axes, x.ndim)
    kept = [size for axis, size in enumerate(x.shape) if axis not in reduced]
    return record(op, [x], x.dtype, kept, axes=reduced) if reduced else x


def accumulator(x: Array) -> np.dtype[Any]:
    """The dtype that the reference sums `x` in, so that it is more exact than what it is compared with."""
    return np.dtype(np.float64) if x.dtype.kind == "f" else x.dtype


@primitive
def reduce_sum(x: Value, /, axes: Axes = None) -> Value:
    """The sum over `axes`, which are dropped; 0 if they are empty. On bool it is "any"."""
    return _reduce(reduce_sum, x, axes)


reduce_sum.meaning(lambda x, axes: x.sum(axes, accumulator(x)))
reduce_sum.gradient(lambda g, out, x, axes: broadcast(p.arrays.expand_dims(g, axes), x.shape))


@primitive
def reduce_max(x: Value, /, axes: Axes = None) -> Value:
    """The maximum over `axes`, which are dropped: NaN if any element is, and the dtype's lowest value if none."""
    return _reduce(reduce_max, x, axes)


reduce_max.meaning(lambda x, axes: x.max(axes, initial=DType.of(x.dtype).lowest))


@reduce_max.gradient
def _(g: Value, out: Value, x: Value, axes: tuple[int, ...]) -> Value:
    return share_among_ties(x, p.arrays.expand_dims(out, axes), p.arrays.expand_dims(g, axes), axes)


def share_among_ties(x: Value, extreme: Value, g: Value, axes: tuple[int, ...]) -> Value:
    """Share `g` evenly among the elements equal to `extreme`; NaN where that is NaN. Both keep `axes` at size 1."""
    winners = x == extreme
    count = p.arrays.expand_dims(reduce_sum(winners.astype(g.dtype.compute), axes), axes)
    share = (g.astype(count.dtype) / count).astype(g.dtype)
    return p.where(winners, share, p.where(p.arrays.isnan(extreme), p.arrays.full((), np.nan, g.dtype), 0))


def _along(op: Primitive[...], x: Value, axis: int, dtype: DType) -> Value:
    check(dtype is not BOOL, f"{op.name} does not take bool. Cast it first.")
    return record(op, [x], dtype, x.shape, axis=normalize_axis(axis, x.ndim))


@primitive
def cumsum(x: Value, /, axis: int) -> Value:
    """The running sum along `axis`, each element included in its own."""
    return _along(cumsum, x, axis, x.dtype)


cumsum.meaning(lambda x, axis: x.cumsum(axis, accumulator(x)))


@cumsum.gradient
def _sum_from_the_end(g: Value, out: Value, x: Value, axis: int) -> Value:
    return p.arrays.flip(cumsum(p.arrays.flip(g, axis), axis), axis)


@primitive
def cumprod(x: Value, /, axis: int) -> Value:
    """The running product along `axis`, each element included in its own."""
    return _along(cumprod, x, axis, x.dtype)


cumprod.meaning(lambda x, axis: x.cumprod(axis, accumulator(x)))


@cumprod.gradient
def _(g: Value, out: Value, x: Value, axis: int) -> Value:
    # Dividing an element out fails where it is 0. There the product is taken again without it. The first zero of a row
    # has a gradient, and the second a second derivative; later ones matter only from the third derivative on.
    zero = x == 0
    grad = p.where(zero, 0, _sum_from_the_end(g * out, out, x, axis) / p.where(zero, 1, x))
    zeros_so_far = cumsum(zero.astype(I64), axis)
    for nth in (1, 2):
        this_zero = zero & (zeros_so_far == nth)
        terms = p.where(zeros_so_far < nth, 0, g * cumprod(p.where(this_zero, 1, x), axis))
        grad = p.where(this_zero, p.arrays.expand_dims(reduce_sum(terms, axis), axis), grad)
    return grad


@primitive
def argsort(x: Value, /, axis: int) -> Value:
    """The i64 positions that sort x along `axis`: rising, stable, NaN last."""
    return _along(argsort, x, axis, I64)


argsort.meaning(lambda x, axis: x.argsort(axis, kind="stable"))
