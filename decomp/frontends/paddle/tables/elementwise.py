"""Arithmetic, comparisons and functions of one element."""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import primitives as p
from decomp import ops
from decomp.frontends.common.elementwise import (
    divide,
    expect_full_slices,
    fmax,
    fmin,
    logarithm,
    logical,
    round_to_decimals,
    sign_or_nan,
)
from decomp.frontends.common.table import supported
from decomp.frontends.paddle.table import GIVE_F32_FOR_INTEGERS, paddle_op
from decomp.ops.formulas import isfinite, isinf
from primitives import DType, Value, where
from primitives.arrays import isnan, zeros_like
from primitives.ir.op import Op

Unary = Callable[[Value], Value]
Binary = Callable[[Value, Value], Value]

#: Paddle gives the gradient op of each of these the forward op's input.
_UNARY: dict[str, Unary] = {
    "abs": abs, "acos": ops.acos, "acosh": ops.acosh, "asin": ops.asin, "asinh": ops.asinh, "atan": p.atan,
    "atanh": ops.atanh, "cos": p.cos, "cosh": ops.cosh, "erf": p.erf, "log": p.log, "log1p": ops.log1p,
    "log2": partial(logarithm, base=2), "log10": partial(logarithm, base=10), "sin": p.sin,
    "sinh": ops.sinh, "square": lambda x: x * x, "tan": ops.tan, "lgamma": ops.lgamma,
}  # fmt: skip
#: And these it gives the result: the function, and its gradient from that result and the result's gradient.
_BY_RESULT: dict[str, tuple[Unary, Binary]] = {
    "exp": (p.exp, lambda out, g: g * out),
    "expm1": (ops.expm1, lambda out, g: g * (out + 1)),
    "reciprocal": (lambda x: 1 / x, lambda out, g: -g * out * out),
    "relu": (ops.relu, ops.relu_grad),
    "relu6": (partial(ops.activation, kind="relu6"), partial(ops.activation_grad, kind="relu6")),
    "rsqrt": (lambda x: 1 / p.sqrt(x), lambda out, g: -0.5 * g * out * out * out),
    "sigmoid": (ops.sigmoid, ops.sigmoid_grad),
    "sqrt": (p.sqrt, lambda out, g: 0.5 * g / out),
    "tanh": (p.tanh, ops.tanh_grad),
}
_STEPS: dict[str, Unary] = {"ceil": ops.ceil, "floor": lambda x: x // 1, "trunc": ops.trunc}
_TESTS: dict[str, Unary] = {"isfinite": isfinite, "isinf": isinf, "isnan": isnan, "logical_not": lambda x: x == 0}


_BINARY: dict[str, Binary] = {
    "add": p.add, "subtract": p.sub, "multiply": p.mul, "elementwise_pow": p.pow, "remainder": ops.remainder,
    "maximum": ops.maximum, "minimum": ops.minimum, "atan2": ops.atan2, "fmax": fmax, "fmin": fmin,
}  # fmt: skip
_BINARY_STEPS: dict[str, Binary] = {
    "floor_divide": ops.floor_divide, "equal": operator.eq, "not_equal": operator.ne, "less_than": operator.lt,
    "less_equal": operator.le, "greater_than": operator.gt, "greater_equal": operator.ge,
    "logical_and": partial(logical, operator.and_), "logical_or": partial(logical, operator.or_),
    "logical_xor": partial(logical, operator.xor),
    "bitwise_and": ops.bitwise_and, "bitwise_or": ops.bitwise_or, "bitwise_xor": ops.bitwise_xor,
}  # fmt: skip


def _unary(name: str, function: Unary) -> Callable[..., Value]:
    def entry(x: Value, *, result: DType | None = None) -> Value:
        if name in GIVE_F32_FOR_INTEGERS and not x.dtype.is_float:
            result = DType.F32
        return function(x.astype(result) if result is not None and result.is_float else x)

    return entry


def _binary(function: Binary) -> Callable[..., Value]:
    def entry(x: Value, y: Value, *, axis: int = -1) -> Value:
        supported(axis == -1, f"Broadcasting from axis={axis}")
        expect_full_slices(x, y)
        return function(x, y)

    return entry


for _name, _function in _UNARY.items():
    paddle_op(_name, grad="x g")(_unary(_name, _function))
for _name, (_function, _gradient) in _BY_RESULT.items():
    _op, _gradient_op = (each.func if isinstance(each, partial) else each for each in (_function, _gradient))
    paddle_op(_name, means=_op if isinstance(_op, Op) else None)(_unary(_name, _function))
    paddle_op(f"{_name}_grad", means=_gradient_op if isinstance(_gradient_op, Op) else [])(_binary(_gradient))
for _name, _function in (_STEPS | _TESTS).items():
    paddle_op(_name)(_unary(_name, _function))
for _name, _combine in _BINARY.items():
    paddle_op(_name, means=_combine, grad="x y g")(_binary(_combine))
for _name, _combine in _BINARY_STEPS.items():
    paddle_op(_name)(_binary(_combine))
paddle_op("divide", means=p.div, grad="x y _ g")(_binary(divide))
paddle_op("sign")(sign_or_nan)
paddle_op("round")(round_to_decimals)


@paddle_op("round_grad", "sign_grad", *(f"{name}_grad" for name in _STEPS))
def step_grad(*operands: Value) -> Value:
    return zeros_like(operands[-1])


@paddle_op("bitwise_not")
def bitwise_not(x: Value) -> Value:
    return ops.bitwise_not(x)


def _scalar(given: Any, dtype: DType) -> Value:
    """A number that is an attribute, or a tensor of one element."""
    return given.reshape().astype(dtype) if isinstance(given, Value) else p.constant(given, dtype)


@paddle_op("scale", "scale_grad")
def scale(x: Value, scale: Any, *, bias: Any = 0, bias_after_scale: bool = True) -> Value:
    factor = _scalar(scale, x.dtype)
    if bias == 0:
        return x * factor
    return x * factor + _scalar(bias, x.dtype) if bias_after_scale else (x + _scalar(bias, x.dtype)) * factor


@paddle_op("increment")
def increment(x: Value, *, value: float) -> Value:
    return x + value


@paddle_op("pow", grad="x g")
def power(x: Value, *, y: float) -> Value:
    return x**y


@paddle_op("clip", means=ops.clamp, grad="x g min max")
def clip(x: Value, min: Any, max: Any) -> Value:
    return ops.clamp(x, _scalar(min, x.dtype), _scalar(max, x.dtype))


@paddle_op("lerp", grad="x y weight _ g")
def lerp(x: Value, y: Value, weight: Value) -> Value:
    return x + weight * (y - x)


@paddle_op("where", grad="condition x y g")
def where_(condition: Value, x: Value, y: Value) -> Value:
    expect_full_slices(condition, x, y)
    return where(condition, x, y)


@paddle_op("masked_fill", means=p.where, grad="x mask value g")
def masked_fill(x: Value, mask: Value, value: Value) -> Value:
    return where_(mask, value, x)
