"""The elementwise primitives on scalars that depend on sizes.

An integer is a `Size`, and a bool is a size that is 0 or 1. A float is a constant, or one of `float_sizes.py`, so that
the size which comes out is the one that the program itself would compute.
"""

import math
from collections.abc import Callable
from fractions import Fraction
from typing import Any

from decomp.frontends.common.float_sizes import (
    NotASize,
    Ratio,
    Rounded,
    as_ratio,
    digits,
    floor_of,
    held_exactly,
    is_plain_quotient,
    is_power_of_two,
    require_within,
    rounded,
)
from primitives import DType
from primitives.checks import known, simplified
from primitives.ir.types import BOOL, I32, I64
from shape_infer import Size, Sym, eq, ge, gt, lt, maximum, minimum, ne


def _over_one_denominator(a: Any, b: Any) -> tuple[Size, Size, int]:
    (p, q), (r, s) = as_ratio(a), as_ratio(b)
    common = max(q, s)
    return p * (common // q), r * (common // s), common


def _size_and_factor(number: Any) -> tuple[Size, Fraction]:
    if isinstance(number, float) and math.isfinite(number):
        return 1, Fraction(number)
    numerator, denominator = as_ratio(number)
    return numerator, Fraction(1, denominator)


def _shifted(number: Any, power: int | Fraction) -> Ratio | Rounded:
    """A float times a power of two, or its negative, which rounds nothing."""
    if isinstance(number, Rounded):
        return number._replace(factor=number.factor * power)
    numerator, denominator = as_ratio(number)
    return Ratio(numerator * power.numerator, denominator * power.denominator)


def _floor(number: Any) -> Size:
    if isinstance(number, Rounded):
        return floor_of(number)
    numerator, denominator = as_ratio(number)
    return numerator // denominator


def _ceil(number: Any) -> Size:
    return -_floor(_shifted(number, -1))


def _comparable(a: Any, b: Any) -> tuple[Size, Size]:
    """Two integers, of which the first is the smaller just where the float `a` is."""
    if isinstance(a, Rounded) and isinstance(b, Rounded):
        if not (is_plain_quotient(a) and is_plain_quotient(b) and a.dtype is b.dtype):
            raise NotASize
        (p, q), (r, s) = a.quotient, b.quotient
        for product in (p * s, r * q):  # so that unequal quotients cannot be rounded to one float
            require_within(product, 2 ** (digits(a.dtype) - 2), a.dtype)
        return p * s, r * q
    if isinstance(a, Rounded):
        numerator, denominator = as_ratio(b)
        return _floor(_shifted(a, denominator)), numerator
    if isinstance(b, Rounded):
        numerator, denominator = as_ratio(a)
        return numerator, _ceil(_shifted(b, denominator))
    return _over_one_denominator(a, b)[:2]


def _less(a: Size, b: Size) -> Size:
    if known(lt(a, b)):
        return 1
    return 0 if known(ge(a, b)) else minimum(maximum(b - a, 0), 1)


def less(dtype: DType, a: Any, b: Any) -> Size:
    return _less(*_comparable(a, b)) if dtype.is_float else _less(a, b)


def equal(dtype: DType, a: Any, b: Any) -> Size:
    if isinstance(a, Rounded) or isinstance(b, Rounded):
        return 1 if a == b else 1 - less(dtype, a, b) - less(dtype, b, a)
    left, right = _over_one_denominator(a, b)[:2] if dtype.is_float else (a, b)
    if dtype is BOOL and right == 0:
        return 1 - left
    if known(eq(left, right)):
        return 1
    return 0 if known(ne(left, right)) else 1 - _less(left, right) - _less(right, left)


def where(dtype: DType, condition: Size, a: Any, b: Any) -> Any:
    if isinstance(condition, int):
        return a if condition else b
    if dtype.is_float:
        left, right, denominator = _over_one_denominator(a, b)
        return Ratio(where(I64, condition, left, right), denominator)
    if condition == _less(a, b):
        return minimum(a, b)
    return maximum(a, b) if condition == _less(b, a) else b + condition * (a - b)


def add(dtype: DType, a: Any, b: Any) -> Any:
    if not dtype.is_float:
        return maximum(a, b) if dtype is BOOL else a + b
    left, right, denominator = _over_one_denominator(a, b)
    return held_exactly(left + right, denominator, dtype)


def sub(dtype: DType, a: Any, b: Any) -> Any:
    return add(dtype, a, _shifted(b, -1) if dtype.is_float else -b)


def mul(dtype: DType, a: Any, b: Any) -> Any:
    if not dtype.is_float:
        return minimum(a, b) if dtype is BOOL else a * b
    if isinstance(a, float):
        a, b = b, a
    size, factor = _size_and_factor(b)
    if isinstance(a, Rounded) and size == 1 and is_power_of_two(factor):
        return rounded(a.size, a.factor * factor, a.divisor, a.dtype)
    own_size, own_factor = _size_and_factor(a)
    return rounded(own_size * size, own_factor * factor, 1, dtype)


def div(dtype: DType, a: Any, b: Any) -> Any:
    if not dtype.is_float:
        return 0 if b == 0 else a // b
    divisor, divisors_factor = _size_and_factor(b)
    if divisor == 1 and is_power_of_two(divisors_factor):
        return mul(dtype, a, float(1 / divisors_factor))
    if known(lt(divisor, 0)):
        divisor, divisors_factor = -divisor, -divisors_factor
    if divisors_factor == 0 or not known(gt(divisor, 0)):
        raise NotASize
    size, factor = _size_and_factor(a)
    return rounded(size, factor / divisors_factor, divisor, dtype)


def floor(dtype: DType, a: Any) -> Ratio:
    return Ratio(_floor(a))


def round(dtype: DType, a: Any) -> Any:
    """Halves go to the even side. Counted in quarters, a whole or a half is even, and all between them is odd."""
    if not dtype.is_float:
        return a
    quarters = _floor(_shifted(a, 2)) + _ceil(_shifted(a, 2))
    return Ratio((quarters + 1 + quarters // 4 % 2) // 4)


def cast(source: DType, a: Any, dtype: DType) -> Any:
    if dtype is BOOL:
        return 1 - equal(source, a, 0.0 if source.is_float else 0)
    if dtype.is_float:
        return _as_float(a, source, dtype)
    if dtype not in (I32, I64):
        raise NotASize
    if not source.is_float:
        return a
    below = _floor(a)
    return below if known(ge(below, 0)) else maximum(below, 0) + minimum(_ceil(a), 0)


def _as_float(number: Any, source: DType, dtype: DType) -> Any:
    if not source.is_float:
        return held_exactly(number, 1, dtype)
    if dtype.numpy.itemsize > source.numpy.itemsize:
        return number
    if isinstance(number, Rounded) and is_plain_quotient(number._replace(dtype=dtype)):
        return rounded(number.size, number.factor, number.divisor, min(dtype, number.dtype, key=digits))
    return held_exactly(*as_ratio(number), dtype)


def plainest(scalar: Any) -> Any:
    """A scalar as a Python number, if the requirements so far leave it only one value."""
    if isinstance(scalar, Ratio | Rounded):
        top, bottom = map(simplified, scalar.quotient if isinstance(scalar, Rounded) else scalar)
        if isinstance(top, int) and isinstance(bottom, int):
            return float(scalar.dtype.numpy.type(top / bottom)) if isinstance(scalar, Rounded) else top / bottom
    return simplified(scalar) if isinstance(scalar, Sym) else scalar


#: By primitive: a function of the dtype of its last operand, and of one element of each operand.
ELEMENTWISE: dict[str, Callable[..., Any]] = {
    function.__name__: function for function in (less, equal, where, add, sub, mul, div, floor, cast)
}
