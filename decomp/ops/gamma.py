"""The logarithm of the gamma function, and its derivatives.

They use Stirling's series, after the recurrence has made x large enough for it. A negative x is reflected to `1 - x`.
"""

import math
from typing import Any

from numpy.polynomial import Polynomial

from decomp.language.composite import op
from decomp.language.gradients import gradient_of
from decomp.language.spec import checked
from decomp.ops.formulas import UNARY, expect_like, isinf, polynomial, undefined_in_torch
from decomp.ops.rounding import round
from primitives import DType, Value, cos, log, sin, where
from primitives.arrays import smaller
from primitives.checks import check

#: The Bernoulli numbers, by index.
_BERNOULLI = {2: 1 / 6, 4: -1 / 30, 6: 1 / 42, 8: -1 / 30, 10: 5 / 66, 12: -691 / 2730, 14: 7 / 6, 16: -3617 / 510}
_MAX_ORDER = 32
_REFERENCE_STEPS = 16


def _shift(x: Value) -> int:
    return 8 if x.dtype is DType.F64 else 3


def _angle(x: Value) -> Value:
    """`pi * x`, less whole half turns."""
    return math.pi * (x - round(x))


@checked(
    UNARY,
    reference=lambda torch, x: x.lgamma(),
    domain=dict(x=(-0.9, 20)),
    kinks=dict(x=(0.0,)),
    conventions="0, a negative whole number and either infinity give inf.",
)
@op
def lgamma(x: Value) -> Value:
    """`log(abs(gamma(x)))`."""
    start, shift = where(x < 0, 1 - x, x), _shift(x)
    near = smaller(start, shift)
    skipped = where(start < shift, math.prod((near + step for step in range(1, shift)), start=near), 1)
    z = where(start < shift, start + shift, start)
    series = polynomial(1 / (z * z), [number / (k * (k - 1)) for k, number in _BERNOULLI.items()]) / z
    positive = (z - 0.5) * (log(z) - 1) + (0.5 * math.log(2 * math.pi) - 0.5) + series - log(skipped)
    angle = _angle(where(x < 0, x, 0.5))
    reflected = math.log(math.pi) - log(abs(sin(angle))) - positive
    return where(isinf(x) | (angle == 0), math.inf, where((x == 1) | (x == 2), 0, where(x < 0, reflected, positive)))


@gradient_of(lgamma)
def lgamma_grad(x: Value, out_grad: Value) -> Value:
    """Digamma, times the gradient."""
    expect_like(out_grad, x)
    return out_grad * polygamma(x)


def _polygamma_of_positive(x: Value, order: int) -> Value:
    shift = _shift(x) + order
    z = x + shift
    terms = [number * math.factorial(k + order - 1) / math.factorial(k) for k, number in _BERNOULLI.items()]
    leading = math.factorial(order - 1) * z**-order if order else -log(z)
    series = (0.5 * math.factorial(order) + polynomial(1 / (z * z), terms) / z) * z ** -(order + 1)
    skipped = sum(((x + step) ** -(order + 1) for step in range(1, shift)), start=x ** -(order + 1))
    total = leading + series + float(math.factorial(order)) * skipped
    return total if order % 2 else -total


def _cotangent_derivative(cotangent: Value, order: int) -> Value:
    """Each derivative of the cotangent is a polynomial in it."""
    formula = Polynomial([0, 1])
    for _ in range(order):
        formula = formula.deriv() * Polynomial([-1, 0, -1])
    return polynomial(cotangent, formula.coef.astype(float).tolist())


def _polygamma_in_torch(torch: Any, x: Any, order: int) -> Any:
    """PyTorch's trigamma has only nine digits below 10, so the recurrence brings it down from above."""
    is_pole = (x < 0) & (x == x.floor())
    x = undefined_in_torch(x, x < -_REFERENCE_STEPS) - x.detach().where(is_pole, 0)  # each pole is like that at 0
    skipped = sum((-x - step) ** -(order + 1) for step in range(_REFERENCE_STEPS))
    result = (x + _REFERENCE_STEPS).polygamma(order) + math.factorial(order) * skipped
    return result + torch.where(is_pole & (order == 0), math.nan, 0)


@checked(
    *(dict(UNARY, order=order) for order in (0, 1, 2)),
    reference=_polygamma_in_torch,
    domain=dict(x=(0.1, 20)),
    departs=["NaN results", "NaN gradients", "extreme gradients"],
    conventions="At a negative whole number digamma is NaN, and the others are infinite.",
)
@op
def polygamma(x: Value, *, order: int = 0) -> Value:
    """Derivative number `order + 1` of lgamma. Order 0 is digamma."""
    check(type(order) is int and 0 <= order <= _MAX_ORDER, f"order should be from 0 to {_MAX_ORDER}, but is {order}.")
    positive = _polygamma_of_positive(where(x < 0, 1 - x, x), order)
    angle = _angle(where(x < 0, x, 0.5))
    poles = math.pi ** (order + 1) * _cotangent_derivative(cos(angle) / sin(angle), order)
    infinity = math.inf if order % 2 else -math.inf
    at_pole = math.nan if order == 0 else infinity
    return where(x < 0, where(angle == 0, at_pole, (-positive if order % 2 else positive) - poles), positive)


@gradient_of(polygamma)
def polygamma_grad(x: Value, out_grad: Value, *, order: int = 0) -> Value:
    """The next order, times the gradient."""
    expect_like(out_grad, x)
    return out_grad * polygamma(x, order=order + 1)
