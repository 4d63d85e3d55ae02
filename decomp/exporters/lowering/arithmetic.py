"""Lowerings that give integers, bools and casts their exact meaning."""

import math
from collections.abc import Sequence

import primitives as p
from decomp.exporters.instructions import bit_xor, less_equal, logical_not, shift_right, truncated_div, unsigned_pow
from decomp.exporters.lowering import lowers, operands_of
from decomp.rewrite.algebra import scalar_of
from primitives import DType, Value
from primitives.arrays import full_like
from primitives.operands import broadcast_together
from primitives.sources import MIX_MULTIPLIERS, STREAM_OFFSET
from primitives.types import BF16, BOOL, F16, F32, I32, I64, U8
from shape_infer import Size, product

#: The dtypes that are computed in f32.
HALVES = {F16: F32, BF16: F32}


@lowers(p.add)
def less_or_equal(x: Value, y: Value) -> Value | None:
    ordered, matched = operands_of(p.less, x), operands_of(p.equal, y)
    return less_equal(*ordered) if ordered and set(ordered) == set(matched) else None


@lowers(p.equal)
def negation(x: Value, y: Value) -> Value | None:
    return logical_not(x) if scalar_of(y) is False else None


@lowers(p.reduce_sum)
def any_as_maximum(x: Value, axes: Sequence[int]) -> Value | None:
    return p.reduce_max(x, axes) if x.dtype is BOOL else None


@lowers(p.cast)
def cast_in_two_steps(x: Value, dtype: DType) -> Value | None:
    """f16 and bf16 are reached through f32, and a float wraps into a narrow integer through i64."""
    if (x.dtype in HALVES or dtype in HALVES) and F32 not in (x.dtype, dtype):
        return x.astype(F32).astype(dtype)
    return x.astype(I64).astype(dtype) if x.dtype.is_float and dtype.is_integer and dtype is not I64 else None


@lowers(p.div)
def flooring_division(x: Value, y: Value) -> Value | None:
    if x.dtype.is_float:
        return None
    traps = y == 0 if x.dtype is U8 else (y == 0) | (y == -1)
    divisor = p.where(traps, 1, y)
    quotient = truncated_div(x, divisor)
    product = quotient * divisor
    rounded_up = p.where(divisor < 0, product < x, x < product)
    return p.where(traps, x * y, quotient - rounded_up.astype(x.dtype))


@lowers(p.pow)
def power_by_squaring(x: Value, y: Value) -> Value | None:
    """Runtimes take the power of an integer in floats, or stop after a few bits of the exponent."""
    if x.dtype.is_float:
        return None
    fixed, two = scalar_of(y), full_like(y, 2)
    is_unit = x == 1 if x.dtype is U8 else (x == 1) | (x == -1)
    result, square, bits = p.where((y < 0) & ~is_unit, 0, full_like(x, 1)), x, y
    for _ in range(int(y.dtype.highest if fixed is None else fixed).bit_length()):
        higher_bits = truncated_div(bits, two) if fixed is None else bits // 2
        result = p.where(bits == higher_bits * 2, result, result * square)
        square, bits = square * square, higher_bits
    return result


@lowers(p.pow)
def power_of_magnitude(x: Value, y: Value) -> Value:
    """For a runtime that takes `exp(y * log(x))` for the power of floats, and so misses the special cases of C."""
    size = p.where((abs(x) == 1) | (y == 0), 1, unsigned_pow(abs(x), y))
    is_negative, is_fraction = (x < 0) | (1 / x < 0), p.floor(y) != y
    is_odd = y - 2 * p.floor(y * 0.5) == 1
    return p.where((x < 0) & (x > -math.inf) & is_fraction, math.nan, p.where(is_negative & is_odd, -size, size))


def _mix(x: Value) -> Value:
    x = bit_xor(x, shift_right(x, 16)) * MIX_MULTIPLIERS[0]
    x = bit_xor(x, shift_right(x, 15)) * MIX_MULTIPLIERS[1]
    return bit_xor(x, shift_right(x, 15))


@lowers(p.uniform)
def uniform_as_hash(seed: Value, shape: Sequence[Size], stream: int) -> Value:
    """The primitive's hash, on i32 words, whose sums and products wrap to the same bits as unsigned ones."""
    low, high, start = (word.astype(I32) for word in (seed, seed // 2**32, p.constant(stream + STREAM_OFFSET, I64)))
    first = _mix(bit_xor(_mix(bit_xor(_mix(start), low)), high))
    second = _mix(first + low)
    bits = _mix(_mix(bit_xor(*broadcast_together(p.iota(product(shape)).astype(I32), first))) + second)
    return (shift_right(bits, 8).astype(F32) * 2.0**-24).reshape(shape)
