"""Lowerings that give integers and bools their exact meaning."""

from collections.abc import Sequence

import primitives as p
from decomp.lowerings.instructions import less_equal, logical_not, truncated_div
from decomp.ops import bitwise_and
from decomp.rewrite.algebra import operands_of, scalar_of
from decomp.rewrite.rules import lowering
from primitives import Value
from primitives.arrays import full_like
from primitives.ir.types import BOOL, U8


def _is_less_or_equal(x: Value, y: Value) -> bool:
    ordered = operands_of(p.less, x)
    return bool(ordered) and set(ordered) == set(operands_of(p.equal, y))


@lowering(p.add, when=_is_less_or_equal)
def less_or_equal(x: Value) -> Value:
    return less_equal(*operands_of(p.less, x))


@lowering(p.equal, when=lambda y: scalar_of(y) is False)
def negation(x: Value) -> Value:
    return logical_not(x)


@lowering(p.reduce_sum, when=lambda x: x.dtype is BOOL)
def any_as_maximum(x: Value, axes: Sequence[int]) -> Value:
    return p.reduce_max(x, axes)


@lowering(p.where, when=lambda x: x.dtype is BOOL)
def where_as_logic(condition: Value, x: Value, y: Value) -> Value:
    return (condition & x) | (~condition & y)


def _leaves_no_remainder(x: Value, y: Value) -> bool:
    """Whether a mask has cleared the bits of x that dividing by a power of two would drop."""
    divisor, masks = scalar_of(y), list(map(scalar_of, operands_of(bitwise_and, x)))
    is_power_of_two = isinstance(divisor, int) and divisor > 0 and divisor.bit_count() == 1
    return is_power_of_two and any(mask is not None and mask % divisor == 0 for mask in masks)


@lowering(p.div, when=_leaves_no_remainder)
def division_of_multiples(x: Value, y: Value) -> Value:
    return truncated_div(x, y)


@lowering(p.div, when=lambda x: x.dtype.is_integer)
def flooring_division(x: Value, y: Value) -> Value:
    traps = y == 0 if x.dtype is U8 else (y == 0) | (y == -1)
    divisor = p.where(traps, 1, y)
    quotient = truncated_div(x, divisor)
    product = quotient * divisor
    rounded_up = p.where(divisor < 0, product < x, x < product)
    return p.where(traps, x * y, quotient - rounded_up.astype(x.dtype))


@lowering(p.pow, when=lambda x: x.dtype.is_integer)
def power_by_squaring(x: Value, y: Value) -> Value:
    """Runtimes take the power of an integer in floats, or stop after a few bits of the exponent."""
    fixed, two = scalar_of(y), full_like(y, 2)
    is_unit = x == 1 if x.dtype is U8 else (x == 1) | (x == -1)
    result, square, bits = p.where((y < 0) & ~is_unit, 0, full_like(x, 1)), x, y
    for _ in range(int(y.dtype.highest if fixed is None else fixed).bit_length()):
        higher_bits = truncated_div(bits, two) if fixed is None else bits // 2
        result = p.where(bits == higher_bits * 2, result, result * square)
        square, bits = square * square, higher_bits
    return result
