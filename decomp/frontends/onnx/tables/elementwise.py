"""Arithmetic, comparisons and activations."""

import math
import operator
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import primitives as p
from decomp import ops
from decomp.frontends.common.importer import importer
from decomp.frontends.common.shapes import expect_full_slices
from decomp.frontends.common.table import choose
from decomp.frontends.onnx.table import dtype_of, onnx_op
from primitives import Value, constant, where
from primitives.arrays import isnan
from primitives.types import F64, I64, U8

_UNARY: dict[str, Callable[[Value], Value]] = {
    "Abs": abs, "Acos": ops.acos, "Acosh": ops.acosh, "Asin": ops.asin, "Asinh": ops.asinh, "Atan": p.atan,
    "Atanh": ops.atanh, "Ceil": ops.ceil, "Cos": p.cos, "Cosh": ops.cosh, "Erf": p.erf, "Exp": p.exp, "Expm1": ops.expm1,
    "Floor": p.floor, "HardSwish": ops.hardswish, "IsNaN": isnan, "Log": p.log, "Log1p": ops.log1p, "Mish": ops.mish,
    "Neg": operator.neg, "Not": operator.invert, "Reciprocal": partial(operator.truediv, 1), "Relu": ops.relu,
    "Round": ops.round, "Sigmoid": ops.sigmoid, "Sin": p.sin, "Sinh": ops.sinh,
    "Softplus": partial(ops.softplus, threshold=math.inf), "Sqrt": p.sqrt, "Tan": ops.tan, "Tanh": p.tanh,
}  # fmt: skip


def _divide(x: Value, y: Value) -> Value:
    return x / y if x.dtype.is_float else ops.trunc_divide(x, y)


def _bitwise(combine: Callable[[Value, Value], Value], x: Value, y: Value) -> Value:
    """Each bit is combined as a bool, along a new last axis. The weight of a sign bit is negative."""
    bits = 8 * x.dtype.numpy.itemsize
    weights = constant([2**bit for bit in range(bits - 1)] + [x.dtype.lowest or 128], x.dtype)

    def is_set(each: Value) -> Value:
        return where(weights < 0, each[..., None] < 0, each[..., None] // weights % 2 == 1)

    return p.reduce_sum(where(combine(is_set(x), is_set(y)), weights, 0), -1)


#: Those of these that ONNX gives more than two operands are folded from the left.
_BINARY: dict[str, Callable[[Value, Value], Value]] = {
    "Add": p.add, "Sum": p.add, "Sub": p.sub, "Mul": p.mul, "Div": _divide,
    "Max": lambda x, y: ops.maximum(x, y), "Min": lambda x, y: ops.minimum(x, y),
    "Equal": p.equal, "Less": operator.lt, "LessOrEqual": operator.le, "Greater": operator.gt,
    "GreaterOrEqual": operator.ge, "And": operator.and_, "Or": operator.or_, "Xor": operator.xor,
    "BitwiseAnd": partial(_bitwise, operator.and_), "BitwiseOr": partial(_bitwise, operator.or_),
    "BitwiseXor": partial(_bitwise, operator.xor),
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
    onnx_op(_name)(_folded(_combine))


@onnx_op("Mean")
def mean(*operands: Value) -> Value:
    return reduce(p.add, operands) / len(operands)


@onnx_op("Sign")
def sign(x: Value) -> Value:
    return where(isnan(x), x, ops.sign(x))


@onnx_op("Pow")
def power(x: Value, y: Value) -> Value:
    if importer().is_frozen(y) and y.size == 1:  # as a constant, an exponent such as 2 becomes a product
        importer().settle(y)
    if (x.dtype.is_float and y.dtype in (x.dtype, x.dtype.compute)) or x.dtype is y.dtype:
        return (x.astype(y.dtype) ** y).astype(x.dtype)
    wide = F64 if x.dtype.is_float or y.dtype.is_float else I64
    return (x.astype(wide) ** y.astype(wide)).astype(x.dtype)


@onnx_op("Mod")
def mod(x: Value, y: Value, *, fmod: bool) -> Value:
    return ops.fmod(x, y) if fmod else ops.remainder(x, y)


@onnx_op("BitwiseNot")
def bitwise_not(x: Value) -> Value:
    return (255 if x.dtype is U8 else -1) - x


@onnx_op("BitShift")
def shift(x: Value, count: Value, *, direction: str) -> Value:
    """A count that is negative, or not below the number of bits, shifts every bit out."""
    bits, places = 8 * x.dtype.numpy.itemsize, count.astype(I64)
    places = where((places < 0) | (places > bits), bits, places)
    half = places // 2  # in two steps, since 2**64 is not an i64
    step = choose({"LEFT": p.mul, "RIGHT": p.div}, direction, "direction")
    return step(step(x.astype(I64), 2**half), 2 ** (places - half)).astype(x.dtype)


@onnx_op("IsInf")
def is_infinite(x: Value, *, detect_negative: bool, detect_positive: bool) -> Value:
    return (x == -math.inf) & detect_negative | (x == math.inf) & detect_positive


@onnx_op("Where")
def where_(condition: Value, x: Value, y: Value) -> Value:
    expect_full_slices(condition, x, y)
    return where(condition, x, y)


@onnx_op("Cast")
def cast(x: Value, *, to: int, saturate: Any = True) -> Value:
    return x.astype(dtype_of(to))


@onnx_op("CastLike")
def cast_like(x: Value, model: Value, *, saturate: Any = True) -> Value:
    return x.astype(model.dtype)


@onnx_op("Clip")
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


@onnx_op("Elu", "Selu")
def elu(x: Value, *, alpha: float, gamma: float = 1) -> Value:
    return ops.elu(x, alpha=alpha, scale=gamma)


@onnx_op("Celu")
def celu(x: Value, *, alpha: float) -> Value:
    return ops.elu(x, alpha=alpha, input_scale=1 / alpha)


@onnx_op("HardSigmoid")
def hardsigmoid(x: Value, *, alpha: float, beta: float) -> Value:
    return ops.hardsigmoid(x, slope=alpha, offset=beta)


@onnx_op("Gelu")
def gelu(x: Value, *, approximate: str) -> Value:
    return ops.gelu(x, approximate=approximate)


@onnx_op("Swish")
def swish(x: Value, *, alpha: float) -> Value:
    return ops.silu(x) if alpha == 1 else x * ops.sigmoid(alpha * x)
