"""Modified Bessel functions of the first kind."""

import math
from typing import Any

from decomp.language.composite import op
from decomp.language.gradients import gradient_of
from decomp.language.spec import checked
from decomp.ops.formulas import UNARY, expect_like, isinf, polynomial, undefined_in_torch
from decomp.ops.rounding import sign
from primitives import DType, Value, exp, sqrt, where
from primitives.arrays import larger, smaller
from primitives.checks import check, expect_float


def _power_series(x: Value, order: int, terms: int) -> Value:
    quarter = 0.25 * x * x
    total = 1 + quarter / (terms * (terms + order))
    for k in reversed(range(1, terms)):  # nested, because the factorials alone would overflow
        total = 1 + total * quarter * (1 / (k * (k + order)))
    return 0.5 * x * total if order else total


def _asymptotic_series(size: Value, order: int, terms: int) -> Value:
    """The function times `exp(-size)`, for a large size."""
    factors = [((2 * k - 1) ** 2 - 4 * order**2) / (8 * k) for k in range(1, terms)]
    series = polynomial(1 / size, [math.prod(factors[:count]) for count in range(terms)])
    return series / (sqrt(size) * math.sqrt(2 * math.pi))


def _in_torch(torch: Any, x: Any, order: int, scaled: bool) -> Any:
    x = undefined_in_torch(x, x.isnan())
    if scaled:
        return getattr(torch.special, f"i{order}e")(x)
    # PyTorch has NaN at infinity, where a power of the same parity has the right value and slope.
    finite, infinite = x.where(~x.isinf(), 0), x.where(x.isinf(), 0)
    return getattr(torch.special, f"i{order}")(finite) + infinite ** (2 + order)


@checked(
    *(dict(UNARY, order=order, scaled=scaled) for order in (0, 1) for scaled in (False, True)),
    reference=_in_torch,
    domain=dict(x=(-30, 30)),
    departs=["extreme gradients"],
    conventions="The scaled `I0` has a kink at 0, where its gradient is 0.",
)
@op
def bessel_i(x: Value, *, order: int = 0, scaled: bool = False) -> Value:
    """The modified Bessel function `I0` or `I1`, by `order`; if `scaled`, times `exp(-abs(x))`."""
    expect_float(x)
    check(order in (0, 1), f"order should be 0 or 1, but is {order}.")
    boundary = 18 if x.dtype is DType.F64 else 9  # the asymptotic series is exact to about exp(-2 * boundary)
    near, far = smaller(larger(x, -boundary), boundary), larger(abs(x), boundary)
    inner, outer = _power_series(near, order, 2 * boundary), _asymptotic_series(far, order, 2 * boundary)
    if scaled:
        inner = inner * exp(-abs(near))
    else:
        outer = where(isinf(x), math.inf, outer * exp(0.5 * far) * exp(0.5 * far))
    return where(abs(x) < boundary, inner, where(x < 0, -outer, outer) if order else outer)


@gradient_of(bessel_i)
def bessel_i_grad(x: Value, out_grad: Value, *, order: int = 0, scaled: bool = False) -> Value:
    """Order 0 has the slope `I1`, and order 1 the slope `I0 - I1/x`."""
    expect_like(out_grad, x)
    out, slope = (bessel_i(x, order=each, scaled=scaled) for each in (order, 1 - order))
    if order:
        slope = slope - where(x == 0, 0.5, where(isinf(out), 0, out) / where(x == 0, 1, x))
    return out_grad * (slope - sign(x) * out if scaled else slope)
