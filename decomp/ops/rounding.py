"""Rounding to whole numbers, signs, and division with a remainder."""

import math

from decomp.language.composite import op
from decomp.language.spec import checked
from decomp.ops.formulas import BINARY, UNARY, isfinite
from primitives import DType, Value, floor, stop_gradient, where
from primitives.arrays import full_like

_WHOLE = dict(x="i32[N, C]")
_PAIRS = *BINARY, dict(x="i32[N, C]", y="i32[C]")
_STEPS = dict(x=(-2.0, -1.0, -0.5, 0.0, 0.5, 1.0, 1.5, 2.5))
_DIVISORS = dict(y=(1, 8))


@checked(
    UNARY,
    _WHOLE,
    reference=lambda torch, x: x.sign(),
    conventions="The sign of NaN is 0. The gradient is 0 everywhere.",
)
@op(widen=False)
def sign(x: Value) -> Value:
    """-1, 0 or 1."""
    return x if x.dtype is DType.BOOL else (x > 0).astype(x.dtype) - (x < 0).astype(x.dtype)


@checked(
    UNARY,
    _WHOLE,
    reference=lambda torch, x: x.ceil(),
    kinks=_STEPS,
    conventions="The gradient is 0 everywhere. NaN and infinities stay.",
)
@op(widen=False)
def ceil(x: Value) -> Value:
    """The smallest whole number that is not below x."""
    return -floor(-x) if x.dtype.is_float else x


@checked(
    UNARY,
    _WHOLE,
    reference=lambda torch, x: x.trunc(),
    kinks=_STEPS,
    conventions="The gradient is 0 everywhere. NaN and infinities stay.",
)
@op(widen=False)
def trunc(x: Value) -> Value:
    """The nearest whole number toward 0."""
    return where(x < 0, ceil(x), floor(x)) if x.dtype.is_float else x


@checked(
    UNARY,
    _WHOLE,
    reference=lambda torch, x: x.round(),
    kinks=_STEPS,
    conventions="Halves go to the even side. The gradient is 0 everywhere. NaN and infinities stay.",
)
@op
def round(x: Value) -> Value:
    """The nearest whole number."""
    if not x.dtype.is_float:
        return x
    below = floor(x)
    is_odd = floor(0.5 * below) != 0.5 * below
    return where((x - below > 0.5) | ((x - below == 0.5) & is_odd), ceil(x), below)


def _split(x: Value) -> tuple[Value, Value]:
    """Two numbers of half the precision that add up to x, so that their products are exact (Veltkamp)."""
    shift = 2.0 ** (x.dtype.finfo.nmant // 2 + 1)
    scale = where(abs(x) > 1, 0.5 / shift, full_like(x, 1))  # against overflow
    scaled = x * scale
    spread = scaled * shift + scaled
    high = (spread - (spread - scaled)) / scale
    return high, x - high


#: Each step takes a significand's worth of digits off the quotient. This many cover the whole range of f32.
_LONG_DIVISION_STEPS = 6


def _exact_rest(x: Value, y: Value) -> Value:
    """What is left of x when no more y can be taken from it, for x and y that are not negative."""
    scale = where(y >= 1, 0.25, full_like(y, 1))  # a product below may be a little larger than x
    rest, divisor = x * scale, y * scale
    y_high, y_low = _split(divisor)
    for _ in range(_LONG_DIVISION_STEPS):
        high, low = _split(trunc(rest / divisor))
        rest = rest - high * y_high - high * y_low - low * y_high - low * y_low
    rest = where(rest < 0, rest + divisor, rest) / scale
    return where(x < y, x, where((rest >= 0) & (rest < y), rest, math.nan))


def _points_away(x: Value, y: Value) -> Value:
    """Whether x is on the other side of 0 from y."""
    return (x != 0) & ((x < 0) ^ (y < 0))


_EXACT = "It is exact, or NaN where x/y overflows or passes 2**300. For integers, a y of 0 gives x."


@checked(
    *_PAIRS,
    reference=lambda torch, x, y: x.fmod(y),
    domain=_DIVISORS,
    exact=True,
    departs=["gradients"],
    conventions=_EXACT,
)
@op
def fmod(x: Value, y: Value) -> Value:
    """The remainder that has the sign of x, as in C."""
    if not x.dtype.is_float:
        rest = x % y
        return where((rest != 0) & _points_away(x, y), rest - y, rest)
    size = stop_gradient(_exact_rest(abs(x), abs(y)))
    rest = where(x < 0, -size, size)
    # These terms are 0, and carry the gradient of `x - quotient * y`.
    quotient = round(stop_gradient((x - rest) / y))
    return where(abs(x) < abs(y), x, rest + (x - stop_gradient(x)) - quotient * (y - stop_gradient(y)))


@checked(
    *_PAIRS,
    reference=lambda torch, x, y: x.remainder(y),
    domain=_DIVISORS,
    exact=True,
    departs=["gradients"],
    conventions=_EXACT,
)
@op
def remainder(x: Value, y: Value) -> Value:
    """The remainder that has the sign of y, as in Python."""
    if not x.dtype.is_float:
        return x % y
    rest = fmod(x, y)
    return where(_points_away(rest, y), rest + y, rest)


@checked(
    *_PAIRS,
    reference=lambda torch, x, y: x.div(y, rounding_mode="floor"),
    domain=_DIVISORS,
    conventions="The gradient is 0 everywhere. An integer divided by 0 gives 0.",
)
@op
def floor_divide(x: Value, y: Value) -> Value:
    """The exact quotient rounded down, as in Python: 1 by 0.1 is 9."""
    if not x.dtype.is_float:
        return x // y
    x, y = stop_gradient(x), stop_gradient(y)
    rest = fmod(x, y)
    toward_zero = round((x - rest) / y)
    exact = where(_points_away(rest, y), toward_zero - 1, toward_zero)
    return where((y == 0) | (isfinite(x) & (abs(x / y) > 2.0**54)), floor(x / y), exact)


@checked(
    *_PAIRS,
    reference=lambda torch, x, y: x.div(y, rounding_mode="trunc"),
    domain=_DIVISORS,
    conventions="It truncates the rounded quotient: 1 by 0.1 is 10. The gradient is 0. An integer divided by 0 gives "
    "0.",
)
@op
def trunc_divide(x: Value, y: Value) -> Value:
    """The quotient rounded toward 0, as in C."""
    return trunc(stop_gradient(x / y)) if x.dtype.is_float else (x - fmod(x, y)) // y
