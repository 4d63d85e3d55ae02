"""Exponential, trigonometric and special functions."""

import math
from typing import Any

import primitives as p
from decomp import ops
from decomp.frontends.common.elementwise import logarithm, real_angle
from decomp.frontends.torch.table import aten
from decomp.ops.formulas import isinf
from primitives import Value, where

_LOG_2 = math.log(2)

for _name in ("exp", "log", "sin", "cos", "atan", "tanh", "erf"):
    aten(_name, promote=1, widen=False)(getattr(p, _name))
for _name in ("log1p", "expm1", "tan", "asin", "acos", "sinh", "cosh", "asinh", "acosh", "atanh", "erfc", "erfinv"):
    aten(_name, promote=1, widen=False)(getattr(ops, _name))
for _name in ("erfcx", "ndtri", "log_ndtr"):
    aten(f"special_{_name}", promote=1, widen=False)(getattr(ops, _name))
for _name in ("atan2", "hypot", "logaddexp", "nextafter"):
    aten(_name, promote=2, widen=False)(getattr(ops, _name))

aten("exp2", promote=1)(lambda x: 2**x)
aten("log2", promote=1)(lambda x: logarithm(x, 2))
aten("log10", promote=1)(lambda x: logarithm(x, 10))
aten("logaddexp2", promote=2)(lambda x, y: ops.logaddexp(x * _LOG_2, y * _LOG_2) / _LOG_2)
aten("deg2rad", promote=1)(lambda x: x * (math.pi / 180))
aten("rad2deg", promote=1)(lambda x: x * (180 / math.pi))
aten("angle", promote=1)(real_angle)
aten("copysign.Tensor", "copysign.Scalar", promote=2)(ops.copysign)
aten("ldexp.Tensor", promote=2)(ops.ldexp)
aten("frexp.Tensor")(ops.frexp)
aten("lgamma", promote=1)(ops.lgamma)
aten("digamma", promote=1)(ops.polygamma)
aten("polygamma", promote=[1])(lambda order, x: ops.polygamma(x, order=order))
aten("i0", "special_modified_bessel_i0", means=ops.bessel_i, promote=1)(lambda x: ops.bessel_i(x, order=0))
aten("special_i1", "special_modified_bessel_i1", means=ops.bessel_i, promote=1)(lambda x: ops.bessel_i(x, order=1))
aten("special_i0e", means=ops.bessel_i, promote=1)(lambda x: ops.bessel_i(x, order=0, scaled=True))
aten("special_i1e", means=ops.bessel_i, promote=1)(lambda x: ops.bessel_i(x, order=1, scaled=True))


@aten("sinc", promote=1)
def sinc(x: Value) -> Value:
    angle = math.pi * x
    is_small = abs(angle) < 1e-4
    return where(is_small, 1 - angle * angle / 6, p.sin(angle) / where(is_small, 1, angle))


def _times_log(x: Value, y: Value, log: Any, at_zero: float) -> Value:
    """`x * log(y)`, and 0 where x is, unless y is NaN. `log` gives 0 at `at_zero`."""
    is_undefined = (y <= at_zero - 1) | isinf(y)
    result: Value = x * log(where((x == 0) & is_undefined, at_zero, y))
    return result


@aten("xlogy.Tensor", "xlogy.Scalar_Self", "xlogy.Scalar_Other", promote=2)
def xlogy(x: Value, y: Value) -> Value:
    return _times_log(x, y, p.log, 1)


@aten("special_xlog1py", "special_xlog1py.self_scalar", "special_xlog1py.other_scalar", promote=2)
def xlog1py(x: Value, y: Value) -> Value:
    return _times_log(x, y, ops.log1p, 0)


@aten("special_entr", promote=1)
def entropy(x: Value) -> Value:
    return where(x < 0, -math.inf, -xlogy(x, x))


@aten("mvlgamma", promote=1)
def multivariate_lgamma(x: Value, dimensions: int) -> Value:
    terms = ops.lgamma(x[..., None] - 0.5 * p.iota(dimensions).astype(x.dtype))
    return p.reduce_sum(terms, -1) + dimensions * (dimensions - 1) / 4 * math.log(math.pi)
