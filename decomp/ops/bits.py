"""Operations on the bits of integers, in two's complement. On bools they are the logical ones."""

from collections.abc import Callable

import numpy as np

from decomp.language.composite import op
from decomp.language.spec import checked
from decomp.ops.extrema import reverse_order
from primitives import DType, Value, constant, reduce_sum, where
from primitives.checks import check, expect_dtype

_PAIRS = dict(x="i32[N, C]", y="i32[C]"), dict(x="u8[N]", y="u8[N]"), dict(x="bool[N]", y="bool[N]")
_SHIFTS = dict(x="i64[N, C]", count="i64[C]"), dict(x="i8[N]", count="i8[N]"), dict(x="u8[N]", count="u8[N]")
_WIDTHS = dict(x=(-128, 127, 255, -(2**63), 2**63 - 1), count=(7, 8, 9, 62, 63, 64, 65))
_SIGN_BIT = "The sign bit counts as any other."
_OUT_OF_RANGE = "A count that is negative, or not below the width, shifts every bit out."


def _width(x: Value) -> int:
    check(x.dtype.is_integer, f"x should hold integers, but is {x.type}.")
    return 8 * x.dtype.numpy.itemsize


def _bit_by_bit(x: Value, y: Value, combine: Callable[[Value, Value], Value]) -> Value:
    expect_dtype(y, x.dtype, "y")
    if x.dtype is DType.BOOL:
        return combine(x, y)
    place_values = constant((1 << np.arange(_width(x))).astype(x.dtype.numpy))  # the sign bit's is negative

    def bits(whole: Value) -> Value:
        is_sign, column = place_values < 0, whole[..., None]
        return where(is_sign, column < 0, column // where(is_sign, 1, place_values) % 2 == 1)

    return reduce_sum(where(combine(bits(x), bits(y)), place_values, 0), -1)


@checked(*_PAIRS, reference=lambda torch, x, y: x & y, conventions=_SIGN_BIT)
@op
def bitwise_and(x: Value, y: Value) -> Value:
    """`x & y`."""
    return _bit_by_bit(x, y, lambda a, b: a & b)


@checked(*_PAIRS, reference=lambda torch, x, y: x | y, conventions=_SIGN_BIT)
@op
def bitwise_or(x: Value, y: Value) -> Value:
    """`x | y`."""
    return _bit_by_bit(x, y, lambda a, b: a | b)


@checked(*_PAIRS, reference=lambda torch, x, y: x ^ y, conventions=_SIGN_BIT)
@op
def bitwise_xor(x: Value, y: Value) -> Value:
    """`x ^ y`."""
    return _bit_by_bit(x, y, lambda a, b: a ^ b)


@checked(dict(x="i32[N]"), dict(x="u8[N]"), dict(x="bool[N]"), reference=lambda torch, x: ~x, conventions=_SIGN_BIT)
@op
def bitwise_not(x: Value) -> Value:
    """`~x`."""
    check(not x.dtype.is_float, f"x should hold integers or bools, but is {x.type}.")
    return reverse_order(x)


@checked(*_SHIFTS, reference=lambda torch, x, count: x << count, kinks=_WIDTHS, conventions=_OUT_OF_RANGE)
@op
def shift_left(x: Value, count: Value) -> Value:
    """x times `2**count`, wrapping."""
    return where((count < 0) | (count >= _width(x)), 0, x * 2**count)


@checked(*_SHIFTS, reference=lambda torch, x, count: x >> count, kinks=_WIDTHS, conventions=_OUT_OF_RANGE)
@op
def shift_right(x: Value, count: Value) -> Value:
    """x over `2**count`, rounded down."""
    digits = _width(x) - (x.dtype.lowest < 0)
    return where((count < 0) | (count >= digits), -(x < 0).astype(x.dtype), x // 2**count)
