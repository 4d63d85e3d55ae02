"""The primitives that work on each element alone.

Their constructors accept scalars and unequal shapes, and record the `constant` and `broadcast` nodes that this takes.
The node itself always has operands of one shape.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from primitives.checks import check, expect_dtype, expect_float
from primitives.ir.builder import record
from primitives.ir.node import Operand, Value
from primitives.ir.op import Trait
from primitives.ir.primitive import Primitive, primitive
from primitives.ir.types import BOOL, Array, DType
from primitives.ops.operands import broadcast_together, lift_together


def _float_function(name: str, doc: str, meaning: Callable[[Array], Any], *traits: Trait) -> Primitive[[Value]]:
    def constructor(x: Value, /) -> Value:
        expect_float(x)
        return record(op, [x], x.dtype, x.shape)

    constructor.__name__, constructor.__doc__ = name, doc
    op: Primitive[[Value]] = primitive(Trait.ELEMENTWISE, Trait.ARITHMETIC, *traits)(constructor)
    op.meaning(meaning)
    return op


exp = _float_function("exp", "e to the power x.", np.exp, Trait.COSTLY)
log = _float_function("log", "The natural logarithm.", np.log, Trait.COSTLY)
sqrt = _float_function("sqrt", "The square root.", np.sqrt, Trait.COSTLY)
tanh = _float_function("tanh", "The hyperbolic tangent.", np.tanh, Trait.COSTLY)
sin = _float_function("sin", "The sine of radians.", np.sin, Trait.COSTLY)
cos = _float_function("cos", "The cosine of radians.", np.cos, Trait.COSTLY)
atan = _float_function("atan", "The inverse tangent.", np.arctan, Trait.COSTLY)
floor = _float_function("floor", "The largest whole number that is not above x.", np.floor)
erf = _float_function("erf", "The error function.", np.vectorize(math.erf, otypes=[np.float64]), Trait.COSTLY)


@primitive(Trait.ELEMENTWISE)
def cast(x: Value, /, dtype: DType | str) -> Value:
    """Convert: to bool by `x != 0`, float to integer toward zero, integers wrapping, to f16 and bf16 through f32."""
    dtype = DType.of(dtype)
    return x if x.dtype is dtype else record(cast, [x], dtype, x.shape, dtype=dtype)


@cast.meaning
def _(x: Array, dtype: DType) -> Array:
    return x.astype(np.int64) if dtype.is_integer else x


@primitive(Trait.ELEMENTWISE, Trait.MOVEMENT, Trait.VIEW)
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


@primitive(Trait.ELEMENTWISE, Trait.ARITHMETIC, Trait.COMMUTATIVE)
def add(x: Operand, y: Operand, /) -> Value:
    """x + y. Integers wrap; on bool it is "or"."""
    return _binary(add, x, y, takes_bool=True)


add.meaning(np.add)


@primitive(Trait.ELEMENTWISE, Trait.ARITHMETIC)
def sub(x: Operand, y: Operand, /) -> Value:
    """x - y. Integers wrap."""
    return _binary(sub, x, y, takes_bool=False)


sub.meaning(np.subtract)


@primitive(Trait.ELEMENTWISE, Trait.ARITHMETIC, Trait.COMMUTATIVE)
def mul(x: Operand, y: Operand, /) -> Value:
    """x * y. Integers wrap; on bool it is "and"."""
    return _binary(mul, x, y, takes_bool=True)


mul.meaning(np.multiply)


@primitive(Trait.ELEMENTWISE, Trait.ARITHMETIC, Trait.COSTLY)
def div(x: Operand, y: Operand, /) -> Value:
    """x / y. On integers it rounds down, and is 0 where y is 0."""
    return _binary(div, x, y, takes_bool=False)


div.meaning(lambda x, y: x / y if x.dtype.kind == "f" else x // y)


@primitive(Trait.ELEMENTWISE, Trait.ARITHMETIC, Trait.COSTLY)
def pow(x: Operand, y: Operand, /) -> Value:
    """x to the power y, as in C. A negative power of an integer is 0, unless x is 1 or -1."""
    return _binary(pow, x, y, takes_bool=False)


@pow.meaning
def _(x: Array, y: Array) -> Array:
    if x.dtype.kind == "f":
        # NumPy takes a square root for a uniform power of 0.5, which differs from C at -inf and -0.0.
        return np.where((y == 0.5) & ((x == -np.inf) | (x == 0)), np.abs(x), np.power(x, y))
    return np.where((y < 0) & (np.abs(x) != 1), 0, np.power(x, np.where(y < 0, y & 1, y)))


@primitive(Trait.ELEMENTWISE, Trait.COMPARISON)
def less(x: Operand, y: Operand, /) -> Value:
    """x < y; false where either is NaN."""
    return _binary(less, x, y, takes_bool=True, result=BOOL)


less.meaning(np.less)


@primitive(Trait.ELEMENTWISE, Trait.COMPARISON, Trait.COMMUTATIVE)
def equal(x: Operand, y: Operand, /) -> Value:
    """x == y; false where either is NaN."""
    return _binary(equal, x, y, takes_bool=True, result=BOOL)


equal.meaning(np.equal)


@primitive(Trait.ELEMENTWISE)
def where(condition: Value, x: Operand, y: Operand, /) -> Value:
    """x where the bool `condition` holds, else y."""
    expect_dtype(condition, BOOL, "condition")
    operands = broadcast_together(condition, *lift_together(x, y))
    return record(where, operands, operands[1].dtype, operands[1].shape)


where.meaning(np.where)
