"""Counting, running sums and products, and sorting from plain arithmetic."""

import math
from collections.abc import Callable
from typing import Any

import primitives as p
from decomp.lowerings.precision import is_narrow
from decomp.rewrite.rules import lowering, rule
from primitives import DType, Value, where
from primitives.arrays import expand_dims, full, full_like, isnan, move_axis, pad_axis, positions
from primitives.checks import require
from primitives.flow import loop
from primitives.ir.builder import current_builder
from shape_infer import Size, le, minimum

_LONGEST_AXIS = 2**32


@lowering(p.iota)
def iota_by_cumsum(size: Size) -> Value:
    """A running count."""
    return p.cumsum(full([size], 1, DType.I64), 0) + -1


def _running_by_doubling(x: Value, axis: int, combine: Callable[[Any, Any], Value], identity: float) -> Value:
    size = x.shape[axis]
    longest = current_builder().facts.bounds(size)[1]
    if math.isinf(longest):
        longest = _LONGEST_AXIS
        require(le(size, _LONGEST_AXIS), "The scan is written out in 32 steps.")
    for step in range((max(int(longest), 1) - 1).bit_length()):
        shift = minimum(2**step, size)
        x = combine(x, pad_axis(x, axis, shift, -shift, identity))
    return x


@rule(p.cumsum, when=lambda x: not is_narrow(x))
def cumsum_by_doubling(x: Value, axis: int) -> Value:
    """Add a copy shifted by 1, then by 2, 4, 8..."""
    return _running_by_doubling(x, axis, p.add, -0.0)


@lowering(p.cumprod, when=lambda x: not is_narrow(x))
def cumprod_by_scan(x: Value, axis: int) -> Value:
    """Multiply one row after another."""
    rows = move_axis(x, axis, 0)
    _, products = loop(
        lambda so_far, row: [so_far * row] * 2, x.shape[axis], [full(rows.shape[1:], 1, x.dtype)], [rows]
    )
    return move_axis(products, 0, axis)


@lowering(p.cumprod, when=lambda x: x.dtype is DType.F32)
def cumprod_by_logarithms(x: Value, axis: int) -> Value:
    """Add the logarithms of the magnitudes in f64, and count the signs."""
    wide = x.astype(DType.F64)
    is_negative = (wide + 1 / wide < 0).astype(DType.F64)  # as -0.0 is
    magnitudes = p.exp(p.cumsum(p.log(wide * (1 - 2 * is_negative)), axis))
    pairs = p.cumsum(is_negative, axis) * 0.5
    return (magnitudes * (1 - 4 * (pairs - p.floor(pairs)))).astype(x.dtype)


@rule(p.cumprod, when=lambda x: x.dtype.is_float and not is_narrow(x))
def cumprod_with_exact_zeros(x: Value, axis: int) -> Value:
    """By doubling; but from a zero, an infinity or a NaN on, the other factors give only their signs.

    Doubling multiplies runs of factors that no prefix is, and one that overflows would turn a zero into NaN.
    """
    is_ordinary = (x * 0 == 0) & (x != 0)
    signs = _running_by_doubling(where(is_ordinary, where(x < 0, -1, full_like(x, 1)), x), axis, p.mul, 1)
    return where(signs * signs == 1, _running_by_doubling(x, axis, p.mul, 1), signs)


@rule(p.cumprod, when=lambda x: not is_narrow(x))
def cumprod_by_doubling(x: Value, axis: int) -> Value:
    """Multiply by a copy shifted by 1, then by 2, 4, 8..."""
    return _running_by_doubling(x, axis, p.mul, 1)


@lowering(p.argsort)
def argsort_by_counting(x: Value, axis: int) -> Value:
    """An element's rank is the number that come before it. This compares every pair."""
    this, other = expand_dims(x, axis + 1), expand_dims(x, axis)
    here, there = positions(this.shape, axis), positions(other.shape, axis + 1)
    tied = (this == other) | (isnan(this) & isnan(other))
    before = where(tied, there < here, (other < this) | isnan(this))
    ranks = p.reduce_sum(before.astype(DType.I64), axis + 1)
    return p.reduce_sum(where(expand_dims(ranks, axis) == here, there, 0), axis + 1)


RULES = (
    iota_by_cumsum,
    cumsum_by_doubling,
    cumprod_by_scan,
    cumprod_with_exact_zeros,
    cumprod_by_doubling,
    argsort_by_counting,
)
