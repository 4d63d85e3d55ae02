"""Exponentials, logarithms and hyperbolic functions that stay exact near 0 and do not overflow early."""

import math

from decomp.language.composite import op
from decomp.language.gradients import gradient_of
from decomp.language.spec import checked
from decomp.ops.formulas import BINARY, UNARY, expect_like, isinf, magnitude, undefined_in_torch
from primitives import Value, exp, log, sqrt, stop_gradient, tanh, where
from primitives.arrays import isnan, smaller

#: Beyond this, adding 1 to a square changes nothing, in any dtype.
_LARGE = 2.0**28


@checked(
    UNARY,
    reference=lambda torch, x: x.log1p(),
    domain=dict(x=(-1, math.inf)),
    conventions="-1 gives -inf, and anything lower NaN.",
)
@op
def log1p(x: Value) -> Value:
    """`log(1 + x)`, exact for small x."""
    rounded = 1 + x
    correction = stop_gradient((x - (rounded - 1)) / rounded)
    return log(rounded) + where(isnan(correction), 0, correction)


@checked(
    UNARY,
    reference=lambda torch, x: x.expm1(),
    conventions="-inf gives -1. The gradient keeps its digits in that tail.",
)
@op
def expm1(x: Value) -> Value:
    """`exp(x) - 1`, exact for small x."""
    half = tanh(0.5 * smaller(x, 1))
    return where(magnitude(x) < 1, 2 * half / (1 - half), exp(x) - 1)


@gradient_of(expm1)
def expm1_grad(x: Value, out_grad: Value) -> Value:
    """`exp(x)`, times the gradient."""
    expect_like(out_grad, x)
    return out_grad * exp(x)


@checked(
    *BINARY,
    reference=lambda torch, x, y: x.logaddexp(y),
    departs=["NaN gradients"],
    conventions="A tie shares the gradient evenly. Two equal infinities give that infinity, and NaN wins.",
)
@op
def logaddexp(x: Value, y: Value) -> Value:
    """`log(exp(x) + exp(y))`, without overflow."""
    high, low = where(x < y, y, x), where(x < y, x, y)
    return high + log1p(exp(where(isinf(x) & (x == y), 0, low - high)))


@checked(UNARY, reference=lambda torch, x: x.cosh(), conventions="It overflows only where the result does.")
@op
def cosh(x: Value) -> Value:
    """The hyperbolic cosine."""
    root = exp(0.5 * magnitude(x))  # exp(x) overflows before half of it does
    return 0.5 * root * root + 0.5 / root / root


@gradient_of(cosh)
def cosh_grad(x: Value, out_grad: Value) -> Value:
    """`sinh(x)`, times the gradient."""
    expect_like(out_grad, x)
    return out_grad * sinh(x)


@checked(
    UNARY,
    reference=lambda torch, x: x.sinh(),
    conventions="It is exact near 0, and overflows only where the result does.",
)
@op
def sinh(x: Value) -> Value:
    """The hyperbolic sine."""
    return tanh(x) * cosh(x)


@gradient_of(sinh)
def sinh_grad(x: Value, out_grad: Value) -> Value:
    """`cosh(x)`, times the gradient."""
    expect_like(out_grad, x)
    return out_grad * cosh(x)


@checked(UNARY, reference=lambda torch, x: x.asinh(), conventions="It is exact near 0, and finite for every finite x.")
@op
def asinh(x: Value) -> Value:
    """The inverse hyperbolic sine."""
    size = magnitude(x)
    near, far = smaller(size, _LARGE), where(size > _LARGE, size, 1)
    out = where(size > _LARGE, log(far) + math.log(2), log1p(near + near * near / (1 + sqrt(1 + near * near))))
    return where(x < 0, -out, out)


@checked(
    UNARY,
    reference=lambda torch, x: undefined_in_torch(x, x < 1).acosh(),
    domain=dict(x=(1, math.inf)),
    conventions="Below 1 it is NaN, and so is its gradient.",
)
@op
def acosh(x: Value) -> Value:
    """The inverse hyperbolic cosine."""
    near = smaller(x, _LARGE)
    return where(x > _LARGE, log(x) + math.log(2), log1p(near - 1 + sqrt(near - 1) * sqrt(near + 1)))


@checked(
    UNARY,
    reference=lambda torch, x: x.atanh(),
    domain=dict(x=(-1, 1)),
    conventions="-1 and 1 give infinities, and anything beyond them NaN.",
)
@op
def atanh(x: Value) -> Value:
    """The inverse hyperbolic tangent."""
    return 0.5 * (log1p(x) - log1p(-x))
