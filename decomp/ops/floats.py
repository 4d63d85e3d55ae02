"""Taking floating-point numbers apart and putting them together, by arithmetic alone."""

import math

from decomp.language.composite import op
from decomp.language.spec import checked
from decomp.ops.formulas import BINARY, UNARY, isfinite, isinf, signbit
from decomp.ops.rounding import sign, trunc
from primitives import DType, Value, floor, log, stop_gradient, where
from primitives.arrays import isnan, larger, smaller
from primitives.checks import expect_dtype, expect_float


@checked(
    *BINARY,
    reference=lambda torch, x, y: x.copysign(y),
    exact=True,
    departs=["NaN gradients"],
    conventions="-0.0 in y counts as negative, and NaN as positive. The gradient is 0 where x is 0.",
)
@op
def copysign(x: Value, y: Value) -> Value:
    """The magnitude of x, with the sign of y."""
    expect_float(x)
    expect_dtype(y, x.dtype, "y")
    return where(signbit(y), -abs(x), abs(x))


@checked(
    dict(UNARY, exponent="i32[C]"),
    reference=lambda torch, x, exponent: x * 2 ** exponent.double(),
    domain=dict(exponent=(-8, 8)),
    exact=True,
    conventions="A zero or an infinity stays as it is, whatever the exponent.",
)
@op
def ldexp(x: Value, exponent: Value) -> Value:
    """`x * 2**exponent`, even where the power alone would overflow."""
    expect_float(x)
    limit = 3 * (x.dtype.finfo.maxexp - 4)  # takes any x out of range, in three finite factors
    exponent = smaller(larger(exponent.astype(x.dtype), -limit), limit)
    third = trunc(exponent / 3)
    return x * 2**third * 2**third * 2 ** (exponent - 2 * third)


@checked(
    UNARY,
    reference=lambda torch, x: tuple(x.frexp()),
    kinks=dict(x=(-2.0, -1.0, 0.0, 0.25, 0.5, 1.0, 4.0)),
    exact=True,
    conventions="At a power of 2 the mantissa is 0.5.",
)
@op(outputs=("mantissa", "exponent"))
def frexp(x: Value) -> tuple[Value, Value]:
    """A mantissa of magnitude in [0.5, 1), and an i32 exponent of 2. Zero, infinity and NaN have the exponent 0."""
    size = stop_gradient(where(isfinite(x) & (x != 0), abs(x), 0.5))
    guess = floor(log(size) / math.log(2)) + 1
    rest = ldexp(size, -guess)
    exponent = where(rest >= 1, guess + 1, where(rest < 0.5, guess - 1, guess))
    return ldexp(x, -exponent), exponent.astype(DType.I32)


@checked(
    *BINARY,
    reference=lambda torch, x, y: x.where(x.isfinite(), x.detach()).nextafter(y),
    surrogate=lambda: True,  # where x equals y, the slope is 1 on both sides
    exact=True,
    conventions="The gradient is 0 where x equals y. Unlike PyTorch's, it is 0 at infinity too.",
)
@op(widen=False)
def nextafter(x: Value, y: Value) -> Value:
    """The number next to x, in its dtype, on the side of y."""
    expect_float(x)
    expect_dtype(y, x.dtype, "y")
    dtype, limits = x.dtype, x.dtype.finfo
    x, y = x.astype(dtype.compute), stop_gradient(y.astype(dtype.compute))
    mantissa, exponent = frexp(stop_gradient(x))
    # Just inside a power of two, the numbers lie twice as densely.
    halves = (abs(mantissa) == 0.5) & ((y < x) == (x > 0))
    gap = 2 ** (exponent - limits.nmant - 1 - halves.astype(DType.I32)).astype(x.dtype)
    gap = larger(where(x == 0, 0, gap), float(limits.smallest_subnormal))
    moved = where(isinf(x), sign(x) * float(limits.max), where(y < x, x - gap, x + gap))
    return where(isnan(y) | (x == y), y, moved).astype(dtype)
