"""Floats that a program computes from sizes, as integer expressions that give just what floating point gives.

A float is a `Ratio` while no step has rounded it, which holds up to some size; the graph then requires that. After a
product or a quotient it is `Rounded`, and all that can be asked of it is its floor, at any power of two.
"""

import math
from fractions import Fraction
from typing import Any, NamedTuple

from primitives import DType
from primitives.checks import known, require, simplified
from primitives.ir.types import F16, F64
from shape_infer import Size, floor_scale, ge, le, minimum

#: A constant is "short" if its numerator and denominator are at most this. Only such a one can be an exact operand.
_SHORT = 4096
#: The largest denominator that a constant such as 0.7 is taken to stand for.
_SIMPLE = 1024


class NotASize(Exception):
    """The result has no form as a size."""


class Ratio(NamedTuple):
    """A float that is exactly this quotient. The denominator is a power of two."""

    numerator: Size
    denominator: int = 1


class Rounded(NamedTuple):
    """The float of `dtype` that is nearest to `size * factor / divisor`. The divisor is positive."""

    size: Size
    factor: Fraction
    divisor: Size
    dtype: DType

    @property
    def quotient(self) -> tuple[Size, Size]:
        return self.size * self.factor.numerator, self.divisor * self.factor.denominator


def digits(dtype: DType) -> int:
    return int(dtype.finfo.nmant) + 1


def require_within(size: Size, limit: Size, dtype: DType) -> None:
    reason = f"The program computes a size in {dtype}, which the graph follows only up to a limit."
    require(le(size, limit), reason)
    require(ge(size, -limit), reason)


def held_exactly(numerator: Size, denominator: int, dtype: DType) -> Ratio:
    """A quotient by a power of two, at the sizes where `dtype` has the digits for it."""
    significand = numerator
    while significand != 0 and significand % 2 == 0:
        significand //= 2
    if isinstance(significand, int) and abs(significand) > 2 ** digits(dtype):
        raise NotASize
    require_within(significand, 2 ** digits(dtype), dtype)
    _require_finite(numerator, denominator, dtype)
    return Ratio(numerator, denominator)


def rounded(size: Size, factor: Fraction, divisor: Size, dtype: DType) -> Rounded | float:
    if factor == 0:
        return 0.0
    if not float(dtype.finfo.smallest_normal) <= abs(factor) < 2**31:
        raise NotASize
    result = Rounded(size, factor, divisor, dtype)
    _require_finite(*result.quotient, dtype)
    return result


def _require_finite(numerator: Size, denominator: Size, dtype: DType) -> None:
    """The other dtypes reach further than any size."""
    if dtype is F16:
        require_within(numerator, int(F16.finfo.max) * denominator, dtype)


def as_ratio(number: Any) -> Ratio:
    if isinstance(number, Ratio):
        return number
    if isinstance(number, float) and math.isfinite(number) and _is_short(Fraction(number)):
        return Ratio(*number.as_integer_ratio())
    if isinstance(number, Rounded) and number.divisor == 1 and _is_short(number.factor):
        denominator = number.factor.denominator
        if is_power_of_two(denominator):
            return held_exactly(number.quotient[0], denominator, number.dtype)
    raise NotASize


def _is_short(constant: Fraction) -> bool:
    return constant.denominator == 1 or max(abs(constant.numerator), constant.denominator) <= _SHORT


def is_power_of_two(number: int | Fraction) -> bool:
    return number.numerator.bit_count() == number.denominator.bit_count() == 1


def is_plain_quotient(number: Rounded) -> bool:
    """Whether its factor leaves most of a float's digits to the size."""
    return number.divisor != 1 or _is_small(number.factor.numerator, number.dtype)


def _is_small(numerator: int, dtype: DType) -> bool:
    return abs(numerator).bit_length() <= digits(dtype) // 5


def floor_of(number: Rounded) -> Size:
    """Rounding changes a floor only where it lifts a number to the next integer. A small quotient is too far off."""
    size, factor, _, dtype = number
    limit, (top, bottom) = 2 ** digits(dtype), number.quotient
    if bottom == 1:
        return held_exactly(top, 1, dtype).numerator
    if is_plain_quotient(number):
        require_within(top, limit, dtype)
        return top // bottom
    # 10 * 0.7 is 7: a factor this close to a simple one misses an integer by less than rounding makes up for.
    simple = factor.limit_denominator(_SIMPLE)
    if _is_small(simple.numerator, dtype) and abs(simple - factor) <= abs(simple) / (2 * limit):
        require_within(size * simple.numerator, limit // 2, dtype)
        return size * simple.numerator // simple.denominator
    if dtype is F64 and float(factor) == factor:
        signed = size if factor > 0 else -size
        return floor_scale(signed, float(abs(factor)))
    return _floor_by_binades(top, factor.denominator, dtype)


def _floor_by_binades(top: Size, bottom: int, dtype: DType) -> Size:
    """The floor of the rounded `top / bottom` is that of the exact one plus half the gap between floats there.

    The gap doubles at each power of two, so it is a sum of steps. An integer wins a tie, as long as the gap is under 1.
    """
    precision = digits(dtype)
    if bottom << precision >= 2**63:
        raise NotASize
    is_negative = known(le(top, 0))
    magnitude = -top if is_negative else top
    require(ge(magnitude, 0), f"The program computes a size in {dtype}, from a number that should not be negative.")
    require_within(magnitude, bottom * 2 ** (precision - 1) - 1, dtype)
    steps = [2**power * minimum(simplified(magnitude // (bottom << power)), 1) for power in range(precision - 1)]
    below_one = minimum(magnitude, 1) if not is_negative else steps[0]  # no number is rounded to 0
    half_gap: Size = (below_one + sum(steps)) * bottom // 2 ** (precision + 1)
    return (top + half_gap) // bottom
