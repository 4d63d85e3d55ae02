"""The primitives that work on each element alone.

Their constructors accept scalars and unequal shapes, and record the `constant` and `broadcast` nodes that this takes.
The node itself always has operands of one shape.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from primitives.builder import record
from primitives.checks import check, expect_dtype, expect_float
from primitives.op import Array, Primitive, primitive
from primitives.operands import broadcast_together, lift_together
from primitives.types import BOOL, DType
from primitives.value import Operand, Value


def _float_function(
    name: str, doc: str, meaning: Callable[[Array], Any], gradient: Callable[[Value, Value, Value], Value] | None
) -> Primitive[[Value]]:
    def constructor(x: Value, /) -> Value:
        expect_float(x)
        return record(op, [x], x.dtype, x.shape)

    constructor.__name__, constructor.__doc__ = name, doc
    op: Primitive[[Value]] = primitive(constructor)
    op.meaning(meaning)
    if gradient is not None:
        op.gradient(gradient)
    return op


_Unary = Primitive[[Value]]
exp: _Unary = _float_function("exp", "e to the power x.", np.exp, lambda g, out, x: g * out)
log: _Unary = _float_function("log", "The natural logarithm.", np.log, lambda g, out, x: g / x)
sqrt: _Unary = _float_function("sqrt", "The square root.", np.sqrt, lambda g, out, x: g / (2 * out))
tanh: _Unary = _float_function("tanh", "The hyperbolic tangent.", np.tanh, lambda g, out, x: g * (1 - out * out))
sin: _Unary = _float_function("sin", "The sine of radians.", np.sin, lambda g, out, x: g * cos(x))
cos: _Unary = _float_function("cos", "The cosine of radians.", np.cos, lambda g, out, x: -g * sin(x))
atan: _Unary = _float_function("atan", "The inverse tangent.", np.arctan, lambda g, out, x: g / (1 + x * x))
floor: _Unary = _float_function("floor", "The largest whole number that is not above x.", np.floor, None)
erf: _Unary = _float_function(
    "erf",
    "The error function.",
    np.vectorize(math.erf, otypes=[np.float64]),
    lambda g, out, x: g * exp(-x * x) * (2 / math.sqrt(math.pi)),
)


@primitive
def cast(x: Value, /, dtype: DType | str) -> Value:
    """Convert: to bool by `x != 0`, float to integer toward zero, integers wrapping, to f16 and bf16 through f32."""
    dtype = DType.of(dtype)
    return x if x.dtype is dtype else record(cast, [x], dtype, x.shape, dtype=dtype)


@cast.meaning
def _(x: Array, dtype: DType) -> Array:
    return x.astype(np.int64) if dtype.is_integer else x


@cast.gradient
def _(g: Value, out: Value, x: Value, dtype: DType) -> Value:
    return cast(g, x.dtype)


@primitive
def stop_gradient(x: Value, /) -> Value:
    """`x` itself, with no gradient."""
    return record(stop_gradient, [x], x.dtype, x.shape)


@stop_gradient.meaning
def _(x: Array) -> Array:
    return x


def _binary(op: Primitive[...], x: Operand, y: Operand, *, takes_bool: bool, result: DType | None = None) -> Value:
    left, right = broadcast_together(*lift_together(x, y))
    check(takes_bool or left.dtype is not BOOL, f"{op.name} does not take bool operands. Cast them first.")
    return record(op, [left, right], result or left.dtype, left.shape)


@primitive
def add(x: Operand, y: Operand, /) -> Value:
    """x + y. Integers wrap; on bool it is "or"."""
    return _binary(add, x, y, takes_bool=True)


add.meaning(np.add)
add.gradient(lambda g, out, x, y: (g, g))


@primitive
def sub(x: Operand, y: Operand, /) -> Value:
    """x - y. Integers wrap."""
    return _binary(sub, x, y, takes_bool=False)


sub.meaning(np.subtract)
sub.gradient(lambda g, out, x, y: (g, -g))


@primitive
def mul(x: Operand, y: Operand, /) -> Value:
    """x * y. Integers wrap; on bool it is "and"."""
    return _binary(mul, x, y, takes_bool=True)


mul.meaning(np.multiply)
mul.gradient(lambda g, out, x, y: (g * y, g * x))


@primitive
def div(x: Operand, y: Operand, /) -> Value:
    """x / y. On integers it rounds down, and is 0 where y is 0."""
    return _binary(div, x, y, takes_bool=False)


div.meaning(lambda x, y: x / y if x.dtype.kind == "f" else x // y)
div.gradient(lambda g, out, x, y: (g / y, -g * (out / y)))


@primitive
def pow(x: Operand, y: Operand, /) -> Value:
    """x to the power y, as in C. A negative power of an integer is 0, unless x is 1 or -1."""
    return _binary(pow, x, y, takes_bool=False)


@pow.meaning
def _(x: Array, y: Array) -> Array:
    if x.dtype.kind == "f":
        # NumPy takes a square root for a uniform power of 0.5, which differs from C at -inf and -0.0.
        return np.where((y == 0.5) & ((x == -np.inf) | (x == 0)), np.abs(x), np.power(x, y))
    return np.where((y < 0) & (np.abs(x) != 1), 0, np.power(x, np.where(y < 0, y & 1, y)))


@pow.gradient
def _(g: Value, out: Value, x: Value, y: Value) -> tuple[Value, Value]:
    # The replaced operands keep 0 * inf out of these gradients and of their own.
    constant_at_zero = (x == 0) & (y >= 0)
    return g * y * pow(x, where((y == 0) & ~(abs(x) > 0), 1, y) - 1), g * out * log(where(constant_at_zero, 1, x))


@primitive
def less(x: Operand, y: Operand, /) -> Value:
    """x < y; false where either is NaN."""
    return _binary(less, x, y, takes_bool=True, result=BOOL)


less.meaning(np.less)


@primitive
def equal(x: Operand, y: Operand, /) -> Value:
    """x == y; false where either is NaN."""
    return _binary(equal, x, y, takes_bool=True, result=BOOL)


equal.meaning(np.equal)


@primitive
def where(condition: Value, x: Operand, y: Operand, /) -> Value:
    """x where the bool `condition` holds, else y."""
    expect_dtype(condition, BOOL, "condition")
    operands = broadcast_together(condition, *lift_together(x, y))
    return record(where, operands, operands[1].dtype, operands[1].shape)


where.meaning(np.where)
where.gradient(lambda g, out, condition, x, y: (None, where(condition, g, 0), where(condition, 0, g)))
