"""Arithmetic, comparison, logic and selection, element by element."""

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import primitives as p
from decomp import ops
from decomp.frontends.common.elementwise import fmax, fmin, heaviside, logical, round_to_decimals
from decomp.frontends.torch.table import aten
from decomp.frontends.torch.translation import promote
from decomp.ops.formulas import isinf, signbit
from primitives import DType, Value, where
from primitives.arrays import isnan


def scaled(x: Value, factor: Any) -> Value:
    return x if isinstance(factor, int | float) and factor == 1 else x * promote(factor, x.dtype)


@aten("add.Tensor", promote=2)
def add(x: Value, y: Value, *, alpha: Any) -> Value:
    return x + scaled(y, alpha)


@aten("sub.Tensor", promote=2)
def sub(x: Value, y: Value, *, alpha: Any) -> Value:
    return x - scaled(y, alpha)


@aten("rsub.Tensor", promote=2)
def rsub(x: Value, y: Value, *, alpha: Any) -> Value:
    return y - scaled(x, alpha)


aten("add.Scalar", promote=2)(lambda x, y, alpha: add(x, y, alpha=alpha))
aten("sub.Scalar", promote=2)(lambda x, y, alpha: sub(x, y, alpha=alpha))
aten("rsub.Scalar", promote=2)(lambda x, y, alpha: rsub(x, y, alpha=alpha))
aten("mul.Tensor", "mul.Scalar", promote=2)(lambda x, y: x * y)
aten("div.Tensor", "div.Scalar", promote=2)(lambda x, y: x / y)
aten("neg")(lambda x: -x)
aten("abs")(lambda x: abs(x))
aten("reciprocal", promote=1)(lambda x: 1 / x)
aten("sqrt", promote=1)(lambda x: p.sqrt(x))
aten("rsqrt", promote=1)(lambda x: 1 / p.sqrt(x))
aten("pow.Tensor_Tensor", "pow.Scalar", promote=2)(lambda x, y: x**y)

_SIMPLE_POWERS: dict[float, Callable[[Value], Value]] = {
    1: lambda x: x,
    2: lambda x: x * x,
    3: lambda x: x * x * x,
    0.5: p.sqrt,
    -0.5: lambda x: 1 / p.sqrt(x),
    -1: lambda x: 1 / x,
    -2: lambda x: 1 / (x * x),
}


@aten("pow.Tensor_Scalar", promote=1)
def power(x: Value, exponent: Any) -> Value:
    if isinstance(exponent, int | float) and exponent in _SIMPLE_POWERS:
        return _SIMPLE_POWERS[exponent](x)
    result: Value = x ** promote(exponent, x.dtype)
    return result


@aten("div.Tensor_mode", "div.Scalar_mode", promote=2)
def divide(x: Value, y: Value, *, rounding_mode: str | None) -> Value:
    if rounding_mode is None:
        return x / y
    return ops.floor_divide(x, y) if rounding_mode == "floor" else ops.trunc_divide(x, y)


aten("floor_divide", "floor_divide.Scalar", promote=2)(lambda x, y: ops.floor_divide(x, y))
aten("fmod.Tensor", "fmod.Scalar", promote=2)(lambda x, y: ops.fmod(x, y))
aten("remainder.Tensor", "remainder.Scalar", "remainder.Scalar_Tensor", promote=2)(lambda x, y: ops.remainder(x, y))
aten("floor")(lambda x: p.floor(x) if x.dtype.is_float else x)
aten("ceil")(lambda x: ops.ceil(x))
aten("trunc")(lambda x: ops.trunc(x))
aten("round")(lambda x: ops.round(x))
aten("round.decimals", promote=1)(round_to_decimals)
aten("frac")(lambda x: x - ops.trunc(x))
aten("sign", "sgn", means=ops.sign)(lambda x: ops.sign(x))


@aten("addcmul", promote=3)
def addcmul(x: Value, a: Value, b: Value, *, value: Any) -> Value:
    return x + scaled(a, value) * b


@aten("addcdiv", promote=3)
def addcdiv(x: Value, a: Value, b: Value, *, value: Any) -> Value:
    return x + scaled(a, value) / b


@aten("lerp.Scalar", "lerp.Tensor", promote=3)
def lerp(start: Value, end: Value, weight: Value) -> Value:
    """Measured from the nearer end, so that both ends are exact."""
    return where(abs(weight) < 0.5, start + weight * (end - start), end - (1 - weight) * (end - start))


aten("eq.Tensor", "eq.Scalar", means=p.equal, promote=2)(operator.eq)
aten("lt.Tensor", "lt.Scalar", means=p.less, promote=2)(operator.lt)
for _name in ("ne", "le", "gt", "ge"):
    aten(f"{_name}.Tensor", f"{_name}.Scalar", promote=2)(getattr(operator, _name))

aten("isnan")(lambda x: isnan(x))
aten("isinf")(lambda x: isinf(x))
aten("isposinf")(lambda x: isinf(x) & (x > 0))
aten("isneginf")(lambda x: isinf(x) & (x < 0))
aten("signbit")(lambda x: signbit(x))
aten("logical_not")(lambda x: x == 0)
aten("logical_and")(partial(logical, operator.and_))
aten("logical_or")(partial(logical, operator.or_))
aten("logical_xor")(partial(logical, operator.xor))


def _bitwise(name: str, *others: str) -> Any:
    return aten(f"bitwise_{name}.Tensor", f"bitwise_{name}.Scalar_Tensor", *others, promote=2)


aten("bitwise_not")(lambda x: ops.bitwise_not(x))
_bitwise("and", "bitwise_and.Scalar")(lambda x, y: ops.bitwise_and(x, y))
_bitwise("or", "bitwise_or.Scalar")(lambda x, y: ops.bitwise_or(x, y))
_bitwise("xor", "bitwise_xor.Scalar")(lambda x, y: ops.bitwise_xor(x, y))
_bitwise("left_shift", "bitwise_left_shift.Tensor_Scalar", "__lshift__.Tensor", "__lshift__.Scalar")(ops.shift_left)
_bitwise("right_shift", "bitwise_right_shift.Tensor_Scalar", "__rshift__.Tensor", "__rshift__.Scalar")(ops.shift_right)

aten("maximum", promote=2, widen=False)(lambda x, y: ops.maximum(x, y))
aten("minimum", promote=2, widen=False)(lambda x, y: ops.minimum(x, y))
aten("fmax", promote=2, widen=False)(fmax)
aten("fmin", promote=2, widen=False)(fmin)
aten("clamp", "clamp.Tensor", promote=3, widen=False)(lambda x, low, high: ops.clamp(x, low, high))
aten("clamp_min", "clamp_min.Tensor", means=ops.clamp, promote=2, widen=False)(lambda x, low: ops.clamp(x, low))
aten("clamp_max", "clamp_max.Tensor", means=ops.clamp, promote=2, widen=False)(lambda x, high: ops.clamp(x, None, high))
aten("heaviside", promote=2, widen=False)(heaviside)
aten("where.self", promote=[1, 2], widen=False)(lambda condition, x, y: where(condition.astype(DType.BOOL), x, y))


@aten("masked_fill.Scalar", "masked_fill.Tensor", means=p.where, promote=[0, 2], widen=False)
def masked_fill(x: Value, mask: Value, value: Value) -> Value:
    return where(mask, value, x)


@aten("nan_to_num")
def nan_to_num(x: Value, nan: float | None, high: float | None, low: float | None) -> Value:
    if not x.dtype.is_float:
        return x
    largest = float(x.dtype.finfo.max)
    finite = where(x == math.inf, largest if high is None else high, x)
    return where(isnan(x), nan or 0, where(x == -math.inf, -largest if low is None else low, finite))
