"""The float64 sine and cosine from arithmetic, for a runtime that lacks them."""

import math
from functools import cache

import mpmath

import primitives as p
from decomp.lowerings.instructions import take
from decomp.rewrite.rules import lowering
from primitives import Value
from primitives.arrays import full_like, larger
from primitives.ir.types import F64, I64

#: Every float64 from 1 up is a whole number below 2**56 times 2 to a power in this range.
_LOWEST_EXPONENT, _HIGHEST_EXPONENT = -54, 970


@cache
def _turn_tables() -> tuple[list[float], list[int], list[float]]:
    """For each exponent e: 2**-e, then the first 64 bits of the fraction of `2**e / (2*pi)`, and the rest of it."""
    exponents = range(_LOWEST_EXPONENT, _HIGHEST_EXPONENT + 1)
    with mpmath.workdps(400):
        digits = int(2 ** (_HIGHEST_EXPONENT + 127) / mpmath.pi)
    fractions = [(digits >> (_HIGHEST_EXPONENT - exponent)) % 2**128 for exponent in exponents]
    leading = [((fraction >> 64) + 2**63) % 2**64 - 2**63 for fraction in fractions]
    return [2.0**-exponent for exponent in exponents], leading, [fraction % 2**64 / 2**64 for fraction in fractions]


def _turns(x: Value) -> Value:
    """An angle in 2**-64ths of a turn, as an i64, from which whole turns wrap away. Exact at any size of x."""
    exponent = p.floor(p.log(larger(abs(x), 1)) / math.log(2)) + _LOWEST_EXPONENT
    row = (exponent - _LOWEST_EXPONENT).astype(I64).reshape(x.size)
    scale, leading, rest = (take(p.constant(table), row, 0).reshape(x.shape) for table in _turn_tables())
    whole = x * scale
    return whole.astype(I64) * leading + (whole * rest).astype(I64)


def _sine_series(x: Value) -> Value:
    """Taylor's series, for x up to a right angle."""
    total = full_like(x, 1)
    for power in range(23, 1, -2):
        total = 1 - x * x * total / (power * (power - 1))
    return x * total


def _sine(x: Value, added_turns: int, near_zero: Value) -> Value:
    is_finite, quarter = abs(x) < math.inf, 2**62
    turns = _turns(p.where(is_finite, x, 0)) + added_turns
    folded = p.where((turns > quarter) | (turns < -quarter), I64.lowest - turns, turns)
    far = _sine_series(folded.astype(F64) * (math.pi / 2**63))
    return p.where(abs(x) < 1, near_zero, p.where(is_finite, far, math.nan))


@lowering(p.sin, when=lambda x: x.dtype is F64)
def sin_by_series(x: Value) -> Value:
    return _sine(x, 0, _sine_series(x))


@lowering(p.cos, when=lambda x: x.dtype is F64)
def cos_by_series(x: Value) -> Value:
    return _sine(x, 2**62, _sine_series(math.pi / 2 - abs(x)))
