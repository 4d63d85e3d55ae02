"""The rarer functions of one or two elements."""

import math
from typing import Any

import primitives
from decomp import ops
from decomp.frontends.common.elementwise import heaviside, real_angle
from decomp.frontends.common.importer import importer
from decomp.frontends.common.shapes import size_vector
from decomp.frontends.common.table import supported
from decomp.frontends.paddle.table import paddle_op
from decomp.language.control import scan
from decomp.ops.formulas import isinf
from primitives import DType, Value, constant, dim, exp, iota, log, sqrt, stop_gradient, where
from primitives.arrays import full_like, isnan, pad_axis, zeros_like
from primitives.checks import expect_shape
from primitives.flow import checked
from primitives.ops.operands import broadcast_together
from shape_infer import minimum

paddle_op("heaviside", grad="x at_zero g")(heaviside)


@paddle_op("angle", grad="x g")
def angle(x: Value) -> Value:
    return stop_gradient(real_angle(x))


@paddle_op("copysign", grad="x y g")
def copysign(x: Value, y: Value) -> Value:
    supported(x.dtype.is_float, f"An operand of type {x.dtype}")
    return ops.copysign(x, y)


@paddle_op("nextafter")
def nextafter(x: Value, y: Value) -> Value:
    return ops.nextafter(x, y)


@paddle_op("rint", means=ops.round)
def rint(x: Value) -> Value:
    return ops.round(x)


@paddle_op("trunc_divide")
def trunc_divide(x: Value, y: Value) -> Value:
    return ops.trunc_divide(x, y)


@paddle_op("bitwise_left_shift", means=ops.shift_left)
def shift_left(x: Value, count: Value, *, is_arithmetic: bool) -> Value:
    """To the left, an arithmetic shift is a logical one."""
    return ops.shift_left(x, count)


@paddle_op("bitwise_right_shift", means=ops.shift_right)
def shift_right(x: Value, count: Value, *, is_arithmetic: bool) -> Value:
    shifted = ops.shift_right(x, count)
    if is_arithmetic or x.dtype.lowest == 0:
        return shifted
    bits = 8 * x.dtype.numpy.itemsize
    copies_of_sign = ops.shift_left(full_like(x, -1), bits - count)
    return where(count < 0, 0, ops.bitwise_and(shifted, ops.bitwise_not(copies_of_sign)))


@paddle_op("gammaln", means=ops.lgamma, grad="x g")
def log_gamma(x: Value) -> Value:
    return ops.lgamma(x)


@paddle_op("digamma", "polygamma", means=ops.polygamma, grad="x g")
def polygamma(x: Value, *, n: int = 0) -> Value:
    return ops.polygamma(x, order=n)


def _bessel(name: str, grad: str, **kind: Any) -> None:
    paddle_op(name, means=ops.bessel_i, grad=grad)(lambda x: ops.bessel_i(x, **kind))


_bessel("i0", "x g", order=0)
_bessel("i0e", "", order=0, scaled=True)
_bessel("i1", "x _ g", order=1)
_bessel("i1e", "x _ g", order=1, scaled=True)


@paddle_op("i0e_grad")
def scaled_bessel_grad(x: Value, out: Value, g: Value) -> Value:
    """At the corner, Paddle takes the slope on the right."""
    return g * (ops.bessel_i(x, order=1, scaled=True) - where(x < 0, -out, out))


def _gamma_density(a: Value, x: Value, power: Value) -> Value:
    """`x**power * exp(-x) / gamma(a)`."""
    return exp(where(power == 0, 0, power * log(x)) - x - ops.lgamma(a))


@paddle_op("gammaincc")
def upper_gamma(a: Value, x: Value) -> Value:
    """The regularized upper incomplete gamma function: by a series below `a + 1`, and a continued fraction above.

    Both are summed from their far ends. The terms that they need grow with the root of the largest `a`.
    """
    dtype, (a, x) = a.dtype, broadcast_together(a.astype(DType.F64), x.astype(DType.F64))
    largest = ops.amax(pad_axis(where(isnan(a), 0, a).reshape(a.size), 0, 0, 1))
    terms = checked((100 + 10 * sqrt(largest)).astype(DType.I64), largest <= 1e8, "x should be at most 1e8.")
    is_low = x < a + 1
    low, high = where(is_low, x, 0), where(is_low | isinf(x), a + 1, x)

    def term(tails: tuple[Value, Value], n: Value) -> tuple[tuple[Value, Value], None]:
        series, fraction = tails
        return (1 + series * low / (a + n), n * (n - a) / (high + 2 * n + 1 - a - fraction)), None

    numbers = iota(importer().size_of(terms)).astype(DType.F64) + 1
    (series, fraction), _ = scan(term, (zeros_like(x), zeros_like(x)), numbers, reverse=True)
    front = _gamma_density(a, x, a)
    out = where(is_low, 1 - front * series / a, where(isinf(x), 0, front / (high + 1 - a - fraction)))
    return where((a > 0) & (x >= 0), out, math.nan).astype(dtype)


@paddle_op("gammaincc_grad")
def upper_gamma_grad(a: Value, x: Value, g: Value) -> Value:
    a, x = a.astype(DType.F64), x.astype(DType.F64)
    return -g * _gamma_density(a, x, a - 1).astype(g.dtype)


@paddle_op("erfinv")
def erfinv(x: Value) -> Value:
    return ops.erfinv(x)


@paddle_op("erfinv_grad", means=[])
def erfinv_grad(out: Value, g: Value) -> Value:
    return g * (math.sqrt(math.pi) / 2) * exp(out * out)


@paddle_op("isclose")
def is_close(x: Value, y: Value, rtol: Value, atol: Value, *, equal_nan: bool) -> Value:
    """Unlike NumPy, Paddle finds every number close to an infinite y."""
    expect_shape(y, x.shape, "y")
    x, y = (each if each.dtype.is_float else each.astype(DType.F64) for each in (x, y))
    allowed = atol.reshape().astype(DType.F64) + rtol.reshape().astype(DType.F64) * abs(y).astype(DType.F64)
    is_near = (x == y) | (abs(x - y) <= allowed.astype(x.dtype) + 1e-15)
    return is_near | (isnan(x) & isnan(y)) if equal_nan else is_near


@paddle_op("allclose")
def all_close(x: Value, y: Value, rtol: Value, atol: Value, *, equal_nan: bool) -> Value:
    return ops.all(is_close(x, y, rtol, atol, equal_nan=equal_nan))


@paddle_op("equal_all")
def equal_all(x: Value, y: Value) -> Value:
    """Tensors of different shapes are unequal, so only the part that both have is compared."""
    if x.ndim != y.ndim:
        return constant(False)
    shared = [minimum(*sizes) for sizes in zip(x.shape, y.shape)]
    first, second = (primitives.slice(each, [0] * x.ndim, shared) for each in (x, y))
    return ops.all(size_vector(x.shape) == size_vector(y.shape)) & ops.all(first == second)


@paddle_op("is_empty")
def is_empty(x: Value) -> Value:
    return dim(x.size) == 0


@paddle_op(
    "rint_grad", "fill_grad", "exponential__grad", "gaussian_inplace_grad", "poisson_grad", "random_grad",
    "uniform_inplace_grad",
)  # fmt: skip
def no_gradient(g: Value, value: Any = None, **settings: Any) -> Value:
    """The results of these ops do not move with their operand, whatever their settings."""
    return zeros_like(g)
