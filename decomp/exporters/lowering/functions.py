"""Float64 functions that a runtime lacks, from those that it has, to within a few roundings."""

import math
from collections.abc import Callable, Sequence
from functools import cache

import numpy as np
import sympy
from numpy.polynomial import Chebyshev, Polynomial

import primitives as p
from decomp.exporters.instructions import take
from decomp.exporters.lowering import lowers
from primitives import Value
from primitives.types import F32, F64, I64


def _polynomial(coefficients: Sequence[float], x: Value) -> Value:
    """By Horner's rule. The constant term comes first."""
    total = x * coefficients[-1] + coefficients[-2]
    for coefficient in coefficients[-3::-1]:
        total = total * x + coefficient
    return total


def _clamp(x: Value, low: float, high: float) -> Value:
    return p.where(x < low, low, p.where(x > high, high, x))


def _interpolated(function: Callable[[float], float], low: float, high: float, degree: int, x: Value) -> Value:
    """The polynomial that meets `function` at the Chebyshev points from `low` to `high`."""
    series = Chebyshev.interpolate(np.vectorize(function), degree, [low, high])
    offset, scale = series.mapparms()
    return _polynomial(Chebyshev(series.coef).convert(kind=Polynomial).coef.tolist(), x * scale + offset)


@lowers(p.erf)
def erf_by_polynomials(x: Value) -> Value | None:
    if x.dtype is not F64:
        return None
    taylor = [2 / math.sqrt(math.pi) * (-1) ** n / (math.factorial(n) * (2 * n + 1)) for n in range(18)]
    far = _clamp(abs(x), 1, 6)  # erf(6) rounds to 1
    scaled_tail = _interpolated(
        lambda t: math.erfc(1 / t - 2) * math.exp((1 / t - 2) ** 2), 1 / 8, 1 / 3, 16, 1 / (far + 2)
    )
    size = 1 - scaled_tail * p.exp(-far * far)
    return p.where(x * x >= 1, p.where(x < 0, -size, size), x * _polynomial(taylor, x * x))


@lowers(p.atan)
def atan_by_refinement(x: Value) -> Value | None:
    """What the f32 angle misses is so small that it equals its own tangent."""
    if x.dtype is not F64:
        return None
    x = _clamp(x, -1e18, 1e18)
    rough = p.atan(x.astype(F32)).astype(F64)
    sine, cosine = p.sin(rough), p.cos(rough)
    return rough - (sine - x * cosine) / (cosine + x * sine)


def _sine_series(x: Value, sign: int = -1) -> Value:
    """sin(x), or with a sign of 1 sinh(x), for x up to a right angle."""
    return x * _polynomial([sign**n / math.factorial(2 * n + 1) for n in range(12)], x * x)


@lowers(p.tanh)
def tanh_by_exp(x: Value) -> Value | None:
    if x.dtype is not F64:
        return None
    sinh = _sine_series(x, 1)
    return p.where(x * x < 1, sinh / p.sqrt(1 + sinh * sinh), 1 - 2 / (p.exp(2 * x) + 1))


_LOWEST_EXPONENT, _HIGHEST_EXPONENT = -56, 970


@cache
def _turn_tables() -> tuple[list[float], list[int], list[float]]:
    """For each exponent e: 2**-e, then the first 64 bits of the fraction of `2**e / (2*pi)`, and the rest of it."""
    exponents = range(_LOWEST_EXPONENT, _HIGHEST_EXPONENT + 1)
    digits = int((2 ** (_HIGHEST_EXPONENT + 127) / sympy.pi).evalf(400))
    fractions = [(digits >> (_HIGHEST_EXPONENT - exponent)) % 2**128 for exponent in exponents]
    leading = [((fraction >> 64) + 2**63) % 2**64 - 2**63 for fraction in fractions]
    return [2.0**-exponent for exponent in exponents], leading, [fraction % 2**64 / 2**64 for fraction in fractions]


def _turns(x: Value) -> Value:
    """An angle in 2**-64ths of a turn, as an i64, from which whole turns wrap away. Exact at any size of x."""
    exponent = _clamp(p.floor(p.log(abs(x)) / math.log(2)) - 54, _LOWEST_EXPONENT, _HIGHEST_EXPONENT)
    row = (exponent - _LOWEST_EXPONENT).astype(I64).reshape(x.size)
    scale, leading, rest = (take(p.constant(table), row, 0).reshape(x.shape) for table in _turn_tables())
    whole = x * scale
    return whole.astype(I64) * leading + (whole * rest).astype(I64)


def _sine(x: Value, added_turns: int, near_zero: Value) -> Value:
    is_finite, quarter = abs(x) < math.inf, 2**62
    turns = _turns(p.where(is_finite, x, 0)) + added_turns
    folded = p.where((turns > quarter) | (turns < -quarter), I64.lowest - turns, turns)
    far = _sine_series(folded.astype(F64) * (math.pi / 2**63))
    return p.where(abs(x) < 1, near_zero, p.where(is_finite, far, math.nan))


@lowers(p.sin)
def sin_by_series(x: Value) -> Value | None:
    return _sine(x, 0, _sine_series(x)) if x.dtype is F64 else None


@lowers(p.cos)
def cos_by_series(x: Value) -> Value | None:
    return _sine(x, 2**62, _sine_series(math.pi / 2 - abs(x))) if x.dtype is F64 else None
