"""Elementwise primitives from one another, right at NaN and infinity."""

import math
from collections.abc import Callable, Sequence
from functools import cache

from numpy.polynomial import chebyshev

import primitives as p
from decomp.lowerings.instructions import unsigned_pow
from decomp.rewrite.rules import rule
from primitives import DType, Value, where


def _is_f32_or_f64(x: Value) -> bool:
    return x.dtype in (DType.F32, DType.F64)


def _magnitude(x: Value) -> Value:
    return where(x < 0, -x, x)


def _horner(x: Value, coefficients: Sequence[float]) -> Value:
    total = x * coefficients[-1] + coefficients[-2]
    for coefficient in coefficients[-3::-1]:
        total = total * x + coefficient
    return total


@cache
def _fit(function: Callable[[float], float], degree: int) -> list[float]:
    """The polynomial nearest to `function` at Chebyshev points of [-1, 1], lowest power first."""
    points = chebyshev.chebpts1(256)
    series = chebyshev.chebfit(points, [function(point) for point in points], degree)
    return [float(each) for each in chebyshev.cheb2poly(series)]


def _approximate(function: Callable[[float], float], x: Value, *, f32: int, f64: int) -> Value:
    """`function` on [-1, 1], by a polynomial of the degree that the dtype needs."""
    return _horner(x, _fit(function, f64 if x.dtype is DType.F64 else f32))


@rule(p.stop_gradient)
def drop_stop_gradient(x: Value) -> Value:
    """The value itself. Take gradients before lowering."""
    return x


@rule(p.sub)
def sub_by_add(x: Value, y: Value) -> Value:
    """x + -1*y. Among unsigned integers, which wrap, -1 is the highest."""
    return x + y * (-1 if x.dtype.lowest < 0 else x.dtype.highest)


def _truncated(x: Value) -> Value:
    """An f64 is cast in two halves, so that each fits a target whose integers have 32 bits."""
    if x.dtype is not DType.F64:
        return x.astype(DType.I64).astype(x.dtype)
    high = (x * 2.0**-26).astype(DType.I64).astype(x.dtype) * 2.0**26
    return high + (x - high).astype(DType.I64).astype(x.dtype)


@rule(p.floor, when=_is_f32_or_f64)
def floor_by_cast(x: Value) -> Value:
    """Truncate, and step down where that went up. From 2**23 on every f32 is whole, and from 2**52 every f64."""
    small = _magnitude(x) < 2.0**x.dtype.finfo.nmant
    truncated = _truncated(where(small, x, 0))
    return where(small, where(truncated == x, x, where(x < truncated, truncated - 1, truncated)), x)


@rule(p.sqrt, when=_is_f32_or_f64)
def sqrt_by_pow(x: Value) -> Value:
    """x ** 0.5, but for -0.0 and -inf, where the two differ."""
    return where(x == 0, x, where(x < 0, math.nan, x**0.5))


def _with_special_cases(x: Value, y: Value, magnitude: Value) -> Value:
    """x to the power y, with the signs and special cases of C, from |x| to that power."""
    size = where((_magnitude(x) == 1) | (y == 0), 1, magnitude)
    is_whole = p.floor(y) == y
    is_odd = is_whole & (p.floor(y * 0.5) < y * 0.5)
    signed = where(is_odd & ((x < 0) | (1 / x < 0)), -size, size)
    return where((x < 0) & (x > -math.inf) & ~is_whole, math.nan, signed)


@rule(p.pow, when=_is_f32_or_f64)
def pow_by_exp(x: Value, y: Value) -> Value:
    """exp(y * log|x|), with the signs and special cases of C."""
    return _with_special_cases(x, y, p.exp(y * p.log(_magnitude(x))))


@rule(p.pow, when=_is_f32_or_f64)
def pow_of_magnitude(x: Value, y: Value) -> Value:
    """For a runtime that takes `exp(y * log(x))` for the power of floats, and so misses the special cases of C."""
    return _with_special_cases(x, y, unsigned_pow(abs(x), y))


def _cos_from_half_angle(x: Value) -> Value:
    half = p.sin(x * 0.5)
    return 1 - 2 * half * half


@rule(p.cos, when=_is_f32_or_f64)
def cos_by_sin(x: Value) -> Value:
    """1 - 2*sin(x/2)**2. Unlike a shift by a quarter turn, halving is exact for a large x."""
    return _cos_from_half_angle(x)


@rule(p.cos, when=_is_f32_or_f64)
def cos_by_double_angle(x: Value) -> Value:
    """As `cos_by_sin`; but near a root, where that cancels, sin(2*x) / (2*sin(x)), which keeps every digit."""
    far = _cos_from_half_angle(x)
    is_near = (_magnitude(far) < 0.5) & (_magnitude(2 * x) < math.inf)
    return where(is_near, p.sin(2 * x) / (2 * p.sin(x)), far)


@rule(p.tanh, when=_is_f32_or_f64)
def tanh_by_exp(x: Value) -> Value:
    """From exp(-2|x|), which cannot overflow; near 0, where that cancels, Lambert's continued fraction."""
    near = _magnitude(x) < 0.5
    small = where(near, x, 0)
    fraction = p.arrays.full_like(x, 17 if x.dtype is DType.F64 else 9)
    for odd in range(15 if x.dtype is DType.F64 else 7, 0, -2):
        fraction = odd + small * small / fraction
    decay = p.exp(-2 * _magnitude(x))
    far = (1 - decay) / (1 + decay)
    return where(near, small / fraction, where(x < 0, -far, far))


def _atan_ratio(t: float) -> float:
    x = math.sqrt((t + 1) / 2)
    return math.atan(x) / x


@rule(p.atan, when=_is_f32_or_f64)
def atan_by_polynomial(x: Value) -> Value:
    """A polynomial within [-1, 1], and a quarter turn less that of 1/x outside."""
    far = _magnitude(x) > 1
    small = where(far, 1 / where(far, x, 1), x)
    angle = small * _approximate(_atan_ratio, 2 * small * small - 1, f32=9, f64=20)
    return where(far, where(x < 0, -math.pi / 2 - angle, math.pi / 2 - angle), angle)


def _erf_ratio(t: float) -> float:
    x = math.sqrt((t + 1) / 2)
    return math.erf(x) / x


def _scaled_erfc(t: float) -> float:
    x = (7 + 3 * t) / (3 - t)
    return math.erfc(x) * math.exp(x * x)


@rule(p.erf, when=_is_f32_or_f64)
def erf_by_polynomial(x: Value) -> Value:
    """A polynomial within [-1, 1]. Outside, 1 - exp(-x*x) times another, up to where erf rounds to 1."""
    near = _magnitude(x) < 1
    small, large = where(near, x, 0), where(_magnitude(x) > 6, 6, _magnitude(x))
    inner = small * _approximate(_erf_ratio, 2 * small * small - 1, f32=6, f64=12)
    outer = 1 - p.exp(-large * large) * _approximate(_scaled_erfc, (3 * large - 7) / (large + 3), f32=7, f64=17)
    return where(near, inner, where(x < 0, -outer, outer))


RULES = (
    drop_stop_gradient, sub_by_add, floor_by_cast, sqrt_by_pow, pow_by_exp, cos_by_sin, tanh_by_exp, atan_by_polynomial,
    erf_by_polynomial,
)  # fmt: skip
