"""Small pieces that the formulas of several families share. They record no node of their own."""

import math
from collections.abc import Collection, Sequence
from typing import Any

from primitives import DType, Value, where
from primitives.arrays import full_like
from primitives.checks import check, expect_dtype, expect_float, expect_shape

#: Examples for ops that work on each element alone.
UNARY: dict[str, Any] = dict(x="f32[N, C]")
BINARY: tuple[dict[str, Any], ...] = dict(x="f32[N, C]", y="f32[N, C]"), dict(x="f32[N, 1]", y="f32[C]")


def passing_nan_in_torch(x: Any, result: Any) -> Any:
    """A reference's result, whose gradient passes where x is NaN. PyTorch's vector and scalar loops differ there."""
    return x.where(x.isnan(), result)


def undefined_in_torch(x: Any, condition: Any) -> Any:
    """A reference's input, with NaN for its value and its gradient where `condition` holds."""
    return x * x.new_ones(x.shape).masked_fill(condition, math.nan)


def expect_like(value: Value, model: Value, name: str = "out_grad") -> None:
    """Require the input called `name` to have the floating dtype and the shape of `model`."""
    expect_float(value, name)
    expect_dtype(value, model.dtype, name)
    expect_shape(value, model.shape, name)


def expect_index(index: Value, name: str = "index") -> None:
    check(index.dtype in (DType.I32, DType.I64), f"{name} should be i64 or i32, but is {index.type}.")


def expect_option(given: str, options: Collection[str], name: str) -> None:
    check(given in options, f"{name} should be one of {', '.join(options)}, but is {given!r}.")


def masked(output_mask: Sequence[bool], *results: Value | None) -> tuple[Value | None, ...]:
    """The results, with None where `output_mask` is false."""
    check(len(output_mask) == len(results), f"output_mask should have {len(results)} flags, but is {output_mask}.")
    return tuple(result if wanted else None for wanted, result in zip(output_mask, results))


def times(x: Value, factor: Value | None) -> Value:
    return x if factor is None else x * factor


def magnitude(x: Value) -> Value:
    """|x|, with the slope of the positive side at 0, so that a formula that branches on `x < 0` stays smooth there."""
    return where(x < 0, -x, x)


def isinf(x: Value) -> Value:
    return (x == math.inf) | (x == -math.inf) if x.dtype.is_float else full_like(x, 0).astype(DType.BOOL)


def isfinite(x: Value) -> Value:
    return (x < math.inf) & (x > -math.inf) if x.dtype.is_float else full_like(x, 1).astype(DType.BOOL)


def signbit(x: Value) -> Value:
    """Whether x is negative or -0.0. Arithmetic cannot see the sign of a NaN, which counts as positive."""
    return (x < 0) | (1 / x < 0) if x.dtype.is_float else x < 0


def polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    """By Horner's rule. The constant term comes first."""
    total = full_like(x, coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = total * x + coefficient
    return total


def squaring_scale(peak: Value) -> Value:
    """A power of two, usually 1, that keeps the squares of numbers up to `peak` from overflowing or vanishing."""
    exponents = peak.dtype.finfo.maxexp
    # The gradient passes through the scale's square, so the scale is no further from 1 than it has to be.
    large, shrink = 2.0 ** (exponents * 5 // 16), 2.0 ** -(exponents // 2 + 1)
    small, grow = 2.0 ** -(exponents * 7 // 16), 2.0 ** (exponents * 11 // 16)
    return where(peak > large, shrink, where(peak < small, grow, full_like(peak, 1)))
