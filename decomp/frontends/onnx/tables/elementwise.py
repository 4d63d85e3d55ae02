"""Arithmetic, comparisons and activations."""

import math
import operator
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import primitives as p
from decomp import ops
from decomp.foreign.onnx_types import UINT32
from decomp.frontends.common.elementwise import divide, expect_full_slices, sign_or_nan
from decomp.frontends.common.importer import importer
from decomp.frontends.common.table import choose, read_as
from decomp.frontends.onnx.table import Unsigned32, dtype_of, onnx_op
from primitives import Value, where
from primitives.arrays import isnan
from primitives.ir.types import F64, I64

_UNARY: dict[str, Callable[[Value], Value]] = {
    "Abs": abs, "Acos": ops.acos, "Acosh": ops.acosh, "Asin": ops.asin, "Asinh": ops.asinh, "Atan": p.atan,
    "Atanh": ops.atanh, "BitwiseNot": ops.bitwise_not, "Ceil": ops.ceil, "Cos": p.cos, "Cosh": ops.cosh, "Erf": p.erf,
    "Exp": p.exp, "Expm1": ops.expm1, "Floor": p.floor, "HardSwish": ops.hardswish, "IsNaN": isnan, "Log": p.log,
    "Log1p": ops.log1p, "Mish": ops.mish, "Neg": operator.neg, "Not": operator.invert,
    "Reciprocal": partial(operator.truediv, 1), "Relu": ops.relu, "Round": ops.round, "Sigmoid": ops.sigmoid,
    "Sign": sign_or_nan, "Sin": p.sin, "Sinh": ops.sinh, "Softplus": partial(ops.softplus, threshold=math.inf),
    "Sqrt": p.sqrt, "Tan": ops.tan, "Tanh": p.tanh,
}  # fmt: skip


#: Those of these that ONNX gives more than two operands are folded from the left.
_BINARY: dict[str, Callable[[Value, Value], Value]] = {
    "Add": p.add, "Sum": p.add, "Sub": p.sub, "Mul": p.mul, "Div": divide, "Max": ops.maximum, "Min": ops.minimum,
    "Equal": p.equal, "Less": operator.lt, "LessOrEqual": operator.le, "Greater": operator.gt,
    "GreaterOrEqual": operator.ge, "And": operator.and_, "Or": operator.or_, "Xor": operator.xor,
    "BitwiseAnd": ops.bitwise_and, "BitwiseOr": ops.bitwise_or, "BitwiseXor": ops.bitwise_xor,
}  # fmt: skip


def _unary(function: Callable[[Value], Value]) -> Callable[[Value], Value]:
    def entry(x: Value) -> Value:
        return function(x)

    return entry


def _folded(function: Callable[[Value, Value], Value]) -> Callable[..., Value]:
    def entry(*operands: Value) -> Value:
        expect_full_slices(*operands)
        return reduce(function, operands)

    return entry


for _name, _function in _UNARY.items():
    onnx_op(_name)(_unary(_function))
for _name, _combine in _BINARY.items():
    onnx_op(_name, means=_combine)(_folded(_combine))


@onnx_op("Mean", means=[])
def mean(*operands: Value) -> Value:
    return reduce(p.add, operands) / len(operands)


@onnx_op("Pow")
def power(x: Value, y: Value) -> Value:
    if importer().is_frozen(y) and y.size == 1:  # as a constant, an exponent such as 2 becomes a product
        importer().settle(y)
    if (x.dtype.is_float and y.dtype in (x.dtype, x.dtype.compute)) or x.dtype is y.dtype:
        return (x.astype(y.dtype) ** y).astype(x.dtype)
    wide = F64 if x.dtype.is_float or y.dtype.is_float else I64
    return (x.astype(wide) ** y.astype(wide)).astype(x.dtype)


@onnx_op("Mod", means=[ops.fmod, ops.remainder])
def mod(x: Value, y: Value, *, fmod: bool) -> Value:
    return ops.fmod(x, y) if fmod else ops.remainder(x, y)


@onnx_op("BitShift", means=[ops.shift_left, ops.shift_right])
def shift(x: Any, count: Any, *, direction: str) -> Value | Unsigned32:
    step = choose({"LEFT": ops.shift_left, "RIGHT": ops.shift_right}, direction, "direction")
    if isinstance(x, Unsigned32):
        return Unsigned32.of(step(x.wide, count.wide))
    return step(read_as(Value, x, "X"), read_as(Value, count, "Y"))


@onnx_op("IsInf")
def is_infinite(x: Value, *, detect_negative: bool, detect_positive: bool) -> Value:
    return (x == -math.inf) & detect_negative | (x == math.inf) & detect_positive


@onnx_op("Where")
def where_(condition: Value, x: Value, y: Value) -> Value:
    expect_full_slices(condition, x, y)
    return where(condition, x, y)


@onnx_op("Cast")
def cast(x: Any, *, to: int, saturate: Any = True) -> Value | Unsigned32:
    value: Value = x.wide if isinstance(x, Unsigned32) else read_as(Value, x, "input")
    return Unsigned32.of(value) if to == UINT32 else value.astype(dtype_of(to))


@onnx_op("CastLike", means=p.cast)
def cast_like(x: Value, model: Value, *, saturate: Any = True) -> Value:
    return x.astype(model.dtype)


@onnx_op("Clip", means=ops.clamp)
def clip(x: Value, min: Any = None, max: Any = None) -> Value:
    """The bounds are attributes until opset 11."""
    low, high = (bound.reshape() if isinstance(bound, Value) else bound for bound in (min, max))
    return x if low is None and high is None else ops.clamp(x, low, high)


@onnx_op("PRelu")
def prelu(x: Value, slope: Value) -> Value:
    slope = slope.reshape(*[1] * (x.ndim - slope.ndim), *slope.shape)
    if x.ndim > 1 and all(size == 1 for axis, size in enumerate(slope.shape) if axis != 1):
        slope = slope.reshape(slope.shape[1])
    return ops.prelu(x, slope)


@onnx_op("LeakyRelu")
def leaky_relu(x: Value, *, alpha: float) -> Value:
    return ops.leaky_relu(x, slope=alpha)


@onnx_op("ThresholdedRelu")
def thresholded_relu(x: Value, *, alpha: float) -> Value:
    return where(x > alpha, x, 0)


@onnx_op("Elu", "Selu", means=ops.elu)
def elu(x: Value, *, alpha: float, gamma: float = 1) -> Value:
    return ops.elu(x, alpha=alpha, scale=gamma)


@onnx_op("Celu", means=ops.elu)
def celu(x: Value, *, alpha: float) -> Value:
    return ops.elu(x, alpha=alpha, input_scale=1 / alpha)


@onnx_op("HardSigmoid")
def hardsigmoid(x: Value, *, alpha: float, beta: float) -> Value:
    return ops.hardsigmoid(x, slope=alpha, offset=beta)


@onnx_op("Gelu")
def gelu(x: Value, *, approximate: str) -> Value:
    return ops.gelu(x, approximate=approximate)


@onnx_op("Swish", means=ops.silu)
def swish(x: Value, *, alpha: float) -> Value:
    return ops.silu(x) if alpha == 1 else x * ops.sigmoid(alpha * x)
