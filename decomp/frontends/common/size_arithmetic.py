"""The elementwise primitives on scalars that depend on sizes.

An integer is a `Size`, and a bool is a size that is 0 or 1. A float is a `Ratio`, and takes part only in steps that
floating point does exactly, so that the size which comes out is the one that the program itself would compute.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from primitives import DType
from primitives.checks import known, simplified
from primitives.ir.types import BOOL, F32, F64, I32, I64
from shape_infer import Size, Sym, eq, floor_scale, ge, gt, lt, maximum, minimum, ne

#: A float is "short" if its numerator and denominator are at most this, so that a size times it is not rounded.
_SHORT = 4096


class NotASize(Exception):
    """The result has no form as a size."""


class Ratio(NamedTuple):
    numerator: Size
    denominator: Size = 1

    @property
    def is_exact(self) -> bool:
        """Whether a float holds it without rounding."""
        return isinstance(self.denominator, int) and self.denominator.bit_count() == 1


class Rounded(NamedTuple):
    """A size times a long factor, in float64. Only its floor is a size."""

    size: Size
    factor: float


def _ratio(number: Any, *, exact: bool = True) -> Ratio:
    if isinstance(number, float) and math.isfinite(number):
        numerator, denominator = number.as_integer_ratio()
        if max(abs(numerator), denominator) <= _SHORT:
            return Ratio(numerator, denominator)
    if not isinstance(number, Ratio) or (exact and not number.is_exact):
        raise NotASize
    return number


def _over_one_denominator(a: Any, b: Any) -> tuple[Size, Size, Size]:
    (p, q), (r, s) = _ratio(a, exact=False), _ratio(b, exact=False)
    return p * s, r * q, q * s


def _less(a: Size, b: Size) -> Size:
    if known(lt(a, b)):
        return 1
    return 0 if known(ge(a, b)) else minimum(maximum(b - a, 0), 1)


def less(dtype: DType, a: Any, b: Any) -> Size:
    return _less(*_over_one_denominator(a, b)[:2]) if dtype.is_float else _less(a, b)


def equal(dtype: DType, a: Any, b: Any) -> Size:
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
        (p, q), (r, s) = _ratio(a), _ratio(b)
        return Ratio(where(I64, condition, p * s, r * q), q * s)
    if condition == _less(a, b):
        return minimum(a, b)
    return maximum(a, b) if condition == _less(b, a) else b + condition * (a - b)


def add(dtype: DType, a: Any, b: Any) -> Any:
    if not dtype.is_float:
        return maximum(a, b) if dtype is BOOL else a + b
    left, right, denominator = _over_one_denominator(_ratio(a), _ratio(b))
    return Ratio(left + right, denominator)


def sub(dtype: DType, a: Any, b: Any) -> Any:
    return add(dtype, a, mul(dtype, b, -1.0 if dtype.is_float else -1))


def mul(dtype: DType, a: Any, b: Any) -> Any:
    if not dtype.is_float:
        return minimum(a, b) if dtype is BOOL else a * b
    if isinstance(a, float):
        a, b = b, a
    try:
        (p, q), (r, s) = _ratio(a, exact=b not in (1.0, -1.0)), _ratio(b)
    except NotASize:
        if dtype is F64 and isinstance(a, Ratio) and a.denominator == 1 and isinstance(b, float) and b > 0:
            return Rounded(a.numerator, b)
        raise
    return Ratio(p * r, q * s)


def div(dtype: DType, a: Any, b: Any) -> Any:
    if not dtype.is_float:
        return 0 if b == 0 else a // b
    numerator, denominator, _ = _over_one_denominator(_ratio(a), _ratio(b))
    if known(lt(denominator, 0)):
        return Ratio(-numerator, -denominator)
    if not known(gt(denominator, 0)):
        raise NotASize
    return Ratio(numerator, denominator)


def floor(dtype: DType, a: Any) -> Ratio:
    if isinstance(a, Rounded):
        return Ratio(floor_scale(*a))
    numerator, denominator = _ratio(a, exact=False)
    return Ratio(numerator // denominator)


def cast(source: DType, a: Any, dtype: DType) -> Any:
    if dtype is BOOL:
        return 1 - equal(source, a, 0.0 if source.is_float else 0)
    if dtype not in (I32, I64, F32, F64):
        raise NotASize
    if not source.is_float:
        return Ratio(a) if dtype.is_float else a
    if dtype.is_float:
        return _ratio(a, exact=False)
    if isinstance(a, Rounded):
        return floor_scale(*a)
    numerator, denominator = _ratio(a, exact=False)
    return maximum(numerator, 0) // denominator - maximum(-numerator, 0) // denominator


def plainest(scalar: Any) -> Any:
    """A scalar as a Python number, if the requirements so far leave it only one value."""
    if isinstance(scalar, Ratio):
        numerator, denominator = map(simplified, scalar)
        static = isinstance(numerator, int) and isinstance(denominator, int)
        return numerator / denominator if static else scalar  # type: ignore[operator]
    return simplified(scalar) if isinstance(scalar, Sym) else scalar


#: By primitive: a function of the dtype of its last operand, and of one element of each operand.
ELEMENTWISE: dict[str, Callable[..., Any]] = {
    function.__name__: function for function in (less, equal, where, add, sub, mul, div, floor, cast)
}
