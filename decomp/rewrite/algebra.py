"""Constant folding, and identities that hold for every value: none changes a NaN, an infinity or the sign of a zero."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import primitives as p
from primitives import DType, Node, TensorType, Value
from primitives.checks import same_shape
from primitives.ir.attributes import Attributes
from primitives.ir.node import Slots
from primitives.ir.op import Op, Trait
from primitives.ir.primitive import IndexOutOfRange, Primitive

#: Constants are folded only where the operands and the result have at most this many elements.
MAX_FOLDED_ELEMENTS = 1024

_IDENTITIES: dict[Op, Callable[..., Value | None]] = {}


def simpler_value(op: Op, slots: Slots, attrs: Attributes, type: TensorType | None) -> Value | None:
    """A simpler value, recorded in the current builder, for what the node would compute; None if there is none."""
    if not isinstance(op, Primitive) or type is None or op is p.constant:
        return None
    inputs = [value for value in slots if value is not None]
    if (folded := _fold(op, inputs, attrs, type)) is not None:
        return folded
    if op in _IDENTITIES and (simpler := _IDENTITIES[op](*inputs, **attrs)) is not None:
        return simpler
    if op.has(Trait.ELEMENTWISE):
        return _before_broadcasting(op, inputs, attrs, type)
    if op.has(Trait.VIEW) and (source := made_by(p.broadcast, inputs[0])) and not source.operands[0].shape:
        return p.broadcast(source.operands[0], type.shape)
    return None


def made_by(op: Op, value: Value) -> Node | None:
    return value.node if value.node is not None and value.node.op is op else None


def operands_of(op: Op, value: Value) -> tuple[Value, ...]:
    """What `op` made `value` from; nothing if another op made it."""
    node = made_by(op, value)
    return node.operands if node else ()


def unbroadcast(value: Value) -> Value:
    node = made_by(p.broadcast, value)
    return node.operands[0] if node else value


def scalar_of(value: Value) -> Any:
    """The Python number that fills `value`, if it is a constant scalar or a broadcast of one; else None."""
    while node := made_by(p.broadcast, value):
        value = node.operands[0]
    node = made_by(p.constant, value)
    return node.attrs["value"].item() if node and node.attrs["value"].size == 1 else None


def is_small(shape: Sequence[Any], most: int = MAX_FOLDED_ELEMENTS) -> bool:
    """Whether the shape is static, and has no more than `most` elements."""
    return all(type(size) is int for size in shape) and math.prod(shape) <= most


def _fold(op: Primitive[...], inputs: Sequence[Value], attrs: Attributes, type: TensorType) -> Value | None:
    arrays = []
    for value in inputs:
        if value.node is None or value.node.op is not p.constant or not is_small(value.shape):
            return None
        arrays.append(value.node.attrs["value"])
    if op is p.broadcast or op is p.iota:
        return None  # they say more to a backend than their elements do
    if not is_small(type.shape) or attrs.is_dynamic:
        return None
    try:
        return p.constant(op.evaluate(arrays, attrs, type.dtype))
    except IndexOutOfRange:
        return None  # it is raised, with its origin, if the node ever runs


def _before_broadcasting(op: Op, inputs: Sequence[Value], attrs: Attributes, type: TensorType) -> Value | None:
    """Where all operands are broadcasts, of scalars or of one shape, work on the small tensors."""
    sources = []
    for value in inputs:
        if value.node is None or value.node.op is not p.broadcast:
            return None
        sources.append(value.node.operands[0])
    if len({source.shape for source in sources if source.shape}) > 1:
        return None
    return p.broadcast(op.build(*sources, **attrs), type.shape)


def _identity(op: Op) -> Callable[[Callable[..., Value | None]], None]:
    def register(function: Callable[..., Value | None]) -> None:
        _IDENTITIES[op] = function

    return register


def _is_zero(value: Value, sign: int) -> bool:
    number = scalar_of(value)
    return bool(number == 0 and (not value.dtype.is_float or math.copysign(1, number) == sign))


@_identity(p.iota)
def _(size: Any) -> Value | None:
    return p.broadcast(p.constant(0, DType.I64), [1]) if size == 1 else None


@_identity(p.add)
def _(x: Value, y: Value) -> Value | None:
    if _is_zero(y, -1):
        return x
    return y if _is_zero(x, -1) else None


@_identity(p.sub)
def _(x: Value, y: Value) -> Value | None:
    return x if _is_zero(y, 1) else None


@_identity(p.mul)
def _(x: Value, y: Value) -> Value | None:
    if not x.dtype.is_float and 0 in (scalar_of(x), scalar_of(y)):
        return x if scalar_of(x) == 0 else y
    if scalar_of(y) == 1:
        return x
    return y if scalar_of(x) == 1 else None


@_identity(p.div)
def _(x: Value, y: Value) -> Value | None:
    return x if scalar_of(y) == 1 else None


@_identity(p.pow)
def _(x: Value, y: Value) -> Value | None:
    power = scalar_of(y)
    if power == 3 and x.dtype.compute is x.dtype:
        return x * x * x
    if power == -1 and x.dtype.is_float:
        return 1 / x
    if power == 2:
        return x * x
    return x if power == 1 else None


@_identity(p.equal)
def _(x: Value, y: Value) -> Value | None:
    inner = made_by(p.equal, x)
    if inner and scalar_of(y) is False and scalar_of(inner.operands[1]) is False:
        return inner.operands[0]
    return None


@_identity(p.where)
def _(condition: Value, x: Value, y: Value) -> Value | None:
    choice = scalar_of(condition)
    if x is y or choice is not None:
        return x if choice else y
    negation = made_by(p.equal, condition)
    return p.where(negation.operands[0], y, x) if negation and scalar_of(negation.operands[1]) is False else None


@_identity(p.cast)
def _(x: Value, dtype: DType) -> Value | None:
    inner = made_by(p.cast, x)
    if inner is None:
        return None
    source = inner.operands[0]
    widened = source.dtype.is_float == x.dtype.is_float and source.dtype.numpy.itemsize < x.dtype.numpy.itemsize
    return p.cast(source, dtype) if source.dtype is DType.BOOL or (widened and dtype is source.dtype) else None


@_identity(p.reshape)
def _(x: Value, shape: Sequence[Any]) -> Value | None:
    if same_shape(x.shape, tuple(shape)):
        return x
    inner = made_by(p.reshape, x)
    return p.reshape(inner.operands[0], shape) if inner else None


@_identity(p.transpose)
def _(x: Value, axes: Sequence[int]) -> Value | None:
    if inner := made_by(p.transpose, x):
        return p.transpose(inner.operands[0], [inner.attrs["axes"][axis] for axis in axes])
    moved = [axis for axis in axes if x.shape[axis] != 1]
    return p.reshape(x, [x.shape[axis] for axis in axes]) if moved == sorted(moved) else None


@_identity(p.broadcast)
def _(x: Value, shape: Sequence[Any]) -> Value | None:
    if same_shape(x.shape, tuple(shape)):
        return x
    if inner := made_by(p.broadcast, x):
        return p.broadcast(inner.operands[0], shape)
    if x.shape and x.size == 1 and x.node is not None and x.node.op in (p.constant, p.reshape):
        scalar = p.reshape(x, ())
        return p.broadcast(scalar, shape)
    return None


@_identity(p.concat)
def _(*parts: Value, axis: int) -> Value | None:
    filled = [part for part in parts if part.shape[axis] != 0]
    return p.concat(filled, axis=axis) if 0 < len(filled) < len(parts) else None
