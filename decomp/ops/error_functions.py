"""The tails and the inverses of the error function and of the normal distribution function."""

import math
from functools import cache

import numpy as np

from decomp.language.composite import op
from decomp.language.gradients import gradient_of
from decomp.language.spec import checked
from decomp.ops.exponentials import log1p
from decomp.ops.formulas import UNARY, expect_like, magnitude, polynomial
from primitives import DType, Value, erf, exp, log, sqrt, stop_gradient, where
from primitives.arrays import isnan, larger, smaller

_ROOT_PI = math.sqrt(math.pi)
#: `(x - _KNEE) / (x + _KNEE)` maps the positive numbers to (-1, 1), where erfcx is nearly a polynomial.
_KNEE = 3.75


def _erfcx_of_number(x: float) -> float:
    if x < 2:
        return math.exp(x * x) * math.erfc(x)
    fraction = x
    for depth in range(200, 0, -1):
        fraction = x + depth / 2 / fraction
    return 1 / (_ROOT_PI * fraction)


@cache
def _erfcx_coefficients(dtype: DType) -> tuple[float, ...]:
    """Of `(x + 0.5) * erfcx(x)` in the mapped variable, by Chebyshev interpolation (Shepherd and Laframboise)."""

    def flattened(mapped: float) -> float:
        x = _KNEE * (1 + mapped) / (1 - mapped)
        return (x + 0.5) * _erfcx_of_number(x)

    series = np.polynomial.chebyshev.chebinterpolate(np.vectorize(flattened), 23 if dtype is DType.F64 else 11)
    return tuple(map(float, np.polynomial.chebyshev.cheb2poly(series)))


def _scaled_tail(x: Value) -> Value:
    """erfcx, for x that is not negative."""
    return polynomial(1 - 2 * _KNEE / (x + _KNEE), _erfcx_coefficients(x.dtype)) / (x + 0.5)


@checked(
    UNARY,
    reference=lambda torch, x: torch.special.erfcx(x),
    domain=dict(x=(-3, math.inf)),
    departs=["NaN gradients"],
    conventions="inf gives 0. It overflows for x far below 0, as the result does.",
)
@op
def erfcx(x: Value) -> Value:
    """`exp(x**2) * erfc(x)`, which neither overflows nor vanishes for large x."""
    tail, negative = _scaled_tail(magnitude(x)), smaller(x, 0)
    return where(x < 0, 2 * exp(negative * negative) - tail, tail)


@checked(UNARY, reference=lambda torch, x: x.erfc(), conventions="The tail keeps its digits until it underflows.")
@op
def erfc(x: Value) -> Value:
    """`1 - erf(x)`, exact for large x."""
    return where(x < 0.5, 1 - erf(x), exp(-x * x) * _scaled_tail(magnitude(x)))


@gradient_of(erfc)
def erfc_grad(x: Value, out_grad: Value) -> Value:
    """The opposite of erf's."""
    expect_like(out_grad, x)
    return out_grad * exp(-x * x) * (-2 / _ROOT_PI)


@checked(
    UNARY,
    reference=lambda torch, x: torch.special.log_ndtr(x),
    departs=["NaN gradients", "extreme gradients"],
    conventions="Both tails keep their digits, and so does the gradient.",
)
@op
def log_ndtr(x: Value) -> Value:
    """The logarithm of the normal distribution function."""
    half_square, tail = 0.5 * x * x, 0.5 * _scaled_tail(magnitude(x) * math.sqrt(0.5))
    return where(x < 0, log(tail) - half_square, log1p(-tail * exp(-half_square)))


@gradient_of(log_ndtr)
def log_ndtr_grad(x: Value, out_grad: Value) -> Value:
    """The density over the distribution function, times the gradient."""
    expect_like(out_grad, x)
    return out_grad * math.sqrt(2 / math.pi) / erfcx(-x * math.sqrt(0.5))


def _solve_erf(target: Value, complement: Value) -> Value:
    """The x with `erf(x) = target`, for a target in [0, 1]. Near 1, `complement = 1 - target` holds its digits."""
    # Winitzki's approximation is within 0.2%, and each of Newton's steps squares that.
    depth, shape = larger(-log((1 + target) * complement), 0), 0.147
    middle = 2 / (math.pi * shape) - 0.5 * depth
    x = stop_gradient(sqrt(larger(sqrt(middle * middle + depth / shape) - middle, 0)))
    for _ in range(3):
        tail = _scaled_tail(x)
        central_step = (target - erf(x)) * exp(smaller(x * x, 1))
        x = x + 0.5 * _ROOT_PI * where(target < 0.5, central_step, (log(tail) - x * x - log(complement)) * tail)
    return where(complement == 0, math.inf, where(isnan(target) | (complement < 0), math.nan, x))


@checked(
    UNARY,
    reference=lambda torch, x: x.erfinv(),
    domain=dict(x=(-1, 1)),
    conventions="-1 and 1 give infinities, and anything beyond them NaN.",
)
@op
def erfinv(x: Value) -> Value:
    """The inverse of erf."""
    size = _solve_erf(magnitude(x), 1 - magnitude(x))
    return where(x < 0, -size, size)


@gradient_of(erfinv)
def erfinv_grad(x: Value, out_grad: Value) -> Value:
    """The gradient over erf's slope at the result."""
    expect_like(out_grad, x)
    out = erfinv(x)
    return out_grad * exp(out * out) * (0.5 * _ROOT_PI)


@checked(
    UNARY,
    reference=lambda torch, x: torch.special.ndtri(x),
    domain=dict(x=(0, 1)),
    conventions="0 and 1 give infinities, and anything beyond them NaN.",
)
@op
def ndtri(x: Value) -> Value:
    """The inverse of the normal distribution function."""
    tails = 2 * where(x < 0.5, x, 1 - x)
    size = math.sqrt(2) * _solve_erf(1 - tails, tails)
    return where(x < 0.5, -size, size)


@gradient_of(ndtri)
def ndtri_grad(x: Value, out_grad: Value) -> Value:
    """The gradient over the normal density at the result."""
    expect_like(out_grad, x)
    out = ndtri(x)
    return out_grad * exp(0.5 * out * out) * math.sqrt(2 * math.pi)
