"""Elementwise arithmetic, in the ways that the frameworks have in common."""

import math
from collections.abc import Callable

from decomp import ops
from decomp.ops.formulas import isinf
from primitives import DType, Value, log, stop_gradient, where
from primitives.arrays import isnan
from primitives.checks import require, same_size, simplified
from shape_infer import Condition, Size, interpret, le
from shape_infer.algebra import Substitution


def divide(x: Value, y: Value) -> Value:
    """A quotient of integers is rounded toward zero."""
    return x / y if x.dtype.is_float else ops.trunc_divide(x, y)


def logarithm(x: Value, base: int) -> Value:
    """Whole at the powers of the base, because code often rounds it up or down."""
    out = log(x) / math.log(base)
    whole = ops.round(out)
    return out + stop_gradient(where((base**whole == x) & ~isinf(out), whole - out, 0))


def round_to_decimals(x: Value, *, decimals: int = 0) -> Value:
    """The unit is a whole power of ten, since a float cannot hold 0.1. Integers stay as they are."""
    if decimals == 0 or not x.dtype.is_float:
        return ops.round(x)
    unit = 10.0 ** abs(decimals)
    return ops.round(x * unit) / unit if decimals > 0 else ops.round(x / unit) * unit


def sign_or_nan(x: Value) -> Value:
    return where(isnan(x), x, ops.sign(x)) if x.dtype.is_float else ops.sign(x)


def real_angle(x: Value) -> Value:
    """The angle of a real number in the complex plane."""
    return where(isnan(x), x, (x < 0).astype(x.dtype) * math.pi)


def heaviside(x: Value, at_zero: Value) -> Value:
    return where(x == 0, at_zero, (x > 0).astype(x.dtype))


def softsign(x: Value) -> Value:
    return x / (1 + abs(x))


def fmax(x: Value, y: Value) -> Value:
    return where((x >= y) | isnan(y), x, y)


def fmin(x: Value, y: Value) -> Value:
    return where((x <= y) | isnan(y), x, y)


def logical(combine: Callable[[Value, Value], Value], x: Value, y: Value) -> Value:
    """`combine` on whether each element is other than 0."""
    return combine(x.astype(DType.BOOL), y.astype(DType.BOOL))


class _Unclamped(Substitution):
    """Reads `min(T, 512)` as `T`, and notes what that takes."""

    def __init__(self) -> None:
        super().__init__({})
        self.needs: list[Condition] = []

    def minimum(self, a: Size, b: Size) -> Size:  # type: ignore[override]
        for size, limit in ((a, b), (b, a)):
            if isinstance(limit, int) and limit > 1 and not isinstance(size, int):
                self.needs.append(le(size, limit))
                return size
        return super().minimum(a, b)


def expect_full_slices(*operands: Value) -> None:
    """Where `table[:T]` meets a tensor of length T, require that the table is long enough.

    Broadcasting needs that anyway, but would leave two sizes where there is one.
    """
    for position, first in enumerate(operands):
        for second in operands[:position]:
            for a, b in zip(first.shape[::-1], second.shape[::-1]):
                if not (isinstance(a, int) or isinstance(b, int) or same_size(a, b)):
                    unclamped = _Unclamped()
                    if interpret(simplified(a), unclamped) == interpret(simplified(b), unclamped):
                        for condition in unclamped.needs:
                            require(condition, f"{first.type} and {second.type} should broadcast together.")
