"""Trigonometric functions beyond the primitives `sin`, `cos` and `atan`."""

import math

from decomp.language.composite import op
from decomp.language.gradients import gradient_of
from decomp.language.spec import checked
from decomp.ops.formulas import BINARY, UNARY, expect_like, isinf, signbit, squaring_scale
from decomp.ops.rounding import sign
from primitives import Value, atan, cos, sin, sqrt, where
from primitives.arrays import larger, sum_to
from primitives.checks import expect_float

_WITHIN_ONE = "Outside [-1, 1] it is NaN. At -1 and 1 the gradient is infinite."


@checked(UNARY, reference=lambda torch, x: x.tan(), domain=dict(x=(-1.5, 1.5)), conventions="An infinity gives NaN.")
@op
def tan(x: Value) -> Value:
    """The tangent of radians."""
    return sin(x) / cos(x)


@checked(UNARY, reference=lambda torch, x: x.asin(), domain=dict(x=(-1, 1)), conventions=_WITHIN_ONE)
@op
def asin(x: Value) -> Value:
    """The inverse sine."""
    return 2 * atan(x / (1 + sqrt((1 - x) * (1 + x))))


@gradient_of(asin)
def asin_grad(x: Value, out_grad: Value) -> Value:
    """The gradient over `sqrt(1 - x**2)`."""
    expect_like(out_grad, x)
    return out_grad / sqrt((1 - x) * (1 + x))


@checked(UNARY, reference=lambda torch, x: x.acos(), domain=dict(x=(-1, 1)), conventions=_WITHIN_ONE)
@op
def acos(x: Value) -> Value:
    """The inverse cosine."""
    return 2 * atan(sqrt((1 - x) / (1 + x)))


@gradient_of(acos)
def acos_grad(x: Value, out_grad: Value) -> Value:
    """The opposite of asin's."""
    return -asin_grad(x, out_grad)


@checked(
    *BINARY,
    reference=lambda torch, x, y: x.hypot(y),
    conventions="An infinity wins, even over NaN. The gradient is NaN at the origin.",
)
@op
def hypot(x: Value, y: Value) -> Value:
    """`sqrt(x**2 + y**2)`, even where the squares would overflow or underflow."""
    expect_float(x)
    scale = squaring_scale(larger(abs(x), abs(y)))
    a, b = x * scale, y * scale
    return where(isinf(x) | isinf(y), math.inf, sqrt(a * a + b * b) / scale)


@checked(*BINARY, reference=lambda torch, y, x: y.atan2(x), conventions="The gradient is 0 at the origin.")
@op
def atan2(y: Value, x: Value) -> Value:
    """The angle of the point (x, y), from -pi to pi. Zeros and infinities count as in C."""
    slope = where((x == 0) & (y == 0), y, where(isinf(x) & isinf(y), sign(y) * sign(x), y / x))
    angle = atan(slope)
    return where(signbit(x), where(signbit(y), angle - math.pi, angle + math.pi), angle)


@gradient_of(atan2)
def atan2_grad(y: Value, x: Value, out_grad: Value) -> tuple[Value, Value]:
    """`(x, -y) / (x**2 + y**2)`, times the gradient."""
    radius = hypot(where((x == 0) & (y == 0), 1, x), y)
    expect_like(out_grad, radius)
    share = out_grad / radius
    return sum_to(share * (x / radius), y.shape), sum_to(-share * (y / radius), x.shape)
