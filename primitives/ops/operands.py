"""Making operands fit one another: scalars become tensors, and shapes are broadcast."""

from collections.abc import Sequence
from numbers import Integral, Real
from typing import Any

import numpy as np

from primitives.checks import expect_value_of, require, same_size, simplified
from primitives.ir.node import Value
from primitives.ir.types import BOOL, F32, I64, DType
from primitives.ops.movement import broadcast
from primitives.ops.sources import constant, dim
from shape_infer import Shape, ShapeError, Size, Sym, eq, format_shape
from shape_infer.size import broadcast_size


def lift(operand: Any, dtype: DType | None = None) -> Value:
    """A scalar, size or array as a value. A scalar takes `dtype`, if that loses nothing but precision."""
    if isinstance(operand, Value):
        return operand
    if isinstance(operand, Sym):
        return dim(operand).astype(dtype or I64)
    if isinstance(operand, np.ndarray):
        return constant(operand)
    if not isinstance(operand, Real | np.bool_):
        raise ShapeError(f"Expected a symbolic tensor or a number, but got {operand!r}.")
    dtype = dtype or _own_dtype(operand)
    expect_value_of(dtype, operand)
    return constant(float(operand) if dtype.is_float else operand, dtype)


def _own_dtype(number: object) -> DType:
    if isinstance(number, bool | np.bool_):
        return BOOL
    return I64 if isinstance(number, Integral) else F32


def lift_together(*operands: Any) -> list[Value]:
    """Values of one dtype: that of the tensors among `operands`, which must agree."""
    dtype = next((operand.dtype for operand in operands if isinstance(operand, Value)), None)
    if dtype is None and any(isinstance(operand, float) for operand in operands):
        dtype = F32
    values = [lift(operand, dtype) for operand in operands]
    if any(value.dtype is not values[0].dtype for value in values):
        types = " and ".join(str(value.type) for value in values)
        raise ShapeError(f"The operands should have one dtype, but are {types}. Cast one of them.")
    return values


def broadcast_shapes(*shapes: Sequence[Size]) -> Shape:
    """The shape that all of `shapes` broadcast to. Unrelated dynamic sizes are settled when the graph runs."""
    result: list[Size] = [1] * max(map(len, shapes), default=0)
    for shape in shapes:
        for axis, size in enumerate(shape, len(result) - len(shape)):
            so_far = result[axis]
            if so_far == 1:
                result[axis] = size
            elif size != 1 and not same_size(so_far, size):
                reason = f"The shapes {' and '.join(map(format_shape, shapes))} should broadcast together."
                require(eq(so_far, size) | eq(so_far, 1) | eq(size, 1), reason)
                result[axis] = simplified(broadcast_size(simplified(so_far), simplified(size)))
    return tuple(result)


def broadcast_together(*values: Value) -> list[Value]:
    shapes = {value.shape for value in values if value.shape}
    shape = shapes.pop() if len(shapes) == 1 else broadcast_shapes(*(value.shape for value in values))
    return [value if value.shape == shape else broadcast(value, shape) for value in values]
