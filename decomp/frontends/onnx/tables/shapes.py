"""Sizes, constants, and ops that only rearrange."""

from functools import partial
from typing import Any

import numpy as np

from decomp import ops
from decomp.frontends.common import shapes
from decomp.frontends.common.branches import on_axes
from decomp.frontends.common.importer import importer
from decomp.frontends.common.limits import MAX_REPEATS, within
from decomp.frontends.common.table import Integer, Integers, Ints, Sizes, choose, supported
from decomp.frontends.onnx.table import Unsigned32, constant_of, dtype_of, onnx_op
from primitives import Value, broadcast, concat, constant, dim, iota, reshape, transpose, where
from primitives.arrays import expand_dims, larger, positions, squeeze, zeros, zeros_like
from primitives.checks import check, known, require, simplified
from primitives.ir.types import F32, I64
from primitives.ops.operands import broadcast_shapes, lift
from shape_infer import Size, ceil_divide, eq, maximum, ne, normalize_axes, normalize_axis, product


@onnx_op("Constant")
def constant_(**attributes: Any) -> Value | Unsigned32:
    check(len(attributes) == 1, f"It should have one attribute, but has {len(attributes)}.")
    ((kind, value),) = attributes.items()
    dtypes = {"value_int": I64, "value_ints": I64, "value_float": F32, "value_floats": F32}
    return constant_of(value) if kind == "value" else constant(value, choose(dtypes, kind, "attribute"))


@onnx_op("ConstantOfShape")
def constant_of_shape(shape: Sizes, *, value: Any = None) -> Value:
    return zeros(shape, F32) if value is None else broadcast(constant(value.reshape(())), shape)


@onnx_op("Shape")
def shape(x: Value, *, start: int = 0, end: int | None = None) -> Value:
    return shapes.size_vector(x.shape[start:end])


@onnx_op("Size")
def size(x: Value) -> Value:
    return dim(x.size)


@onnx_op("Range")
def range_(start: Value, limit: Value, delta: Value) -> Value:
    return shapes.progression(start, limit, delta)


@onnx_op("EyeLike")
def eye_like(x: Value, *, k: int, dtype: int | None = None) -> Value:
    rows, columns = x.shape
    return (iota(rows)[:, None] + k == iota(columns)).astype(x.dtype if dtype is None else dtype_of(dtype))


@onnx_op("Reshape")
def reshape_(x: Value, shape: Integers, *, allowzero: bool = False) -> Value:
    return shapes.reshaped(x, shape, zero_copies=not allowzero)


@onnx_op("Flatten", means=reshape)
def flatten(x: Value, *, axis: int) -> Value:
    check(abs(axis) <= x.ndim, f"Axis {axis} is out of range for {x.type}.")
    return x.reshape(product(x.shape[:axis]), product(x.shape[axis:]))


@onnx_op("Squeeze")
def squeeze_(x: Value, axes: Integers | None) -> Value:
    if axes is None:
        axes = [axis for axis, size in enumerate(x.shape) if known(eq(size, 1))]
        for size in squeeze(x, axes).shape:
            require(ne(size, 1), f"Without axes, the rank of the result would depend on the sizes of {x.type}.")
    return on_axes(axes, x.ndim, partial(_squeezed, x))


def _squeezed(x: Value, axes: Ints) -> Value:
    for axis in normalize_axes(axes, x.ndim):
        require(eq(x.shape[axis], 1), f"Axis {axis} of {x.type} should have size 1.")
    return squeeze(x, axes)


@onnx_op("Unsqueeze")
def unsqueeze(x: Value, axes: Integers) -> Value:
    return on_axes(axes, x.ndim + len(axes), partial(expand_dims, x))


@onnx_op("Transpose")
def transpose_(x: Value, *, perm: Ints | None = None) -> Value:
    return x.T if perm is None else transpose(x, perm)


@onnx_op("Expand", means=broadcast)
def expand(x: Value, shape: Sizes) -> Value:
    return broadcast(x, broadcast_shapes(x.shape, shape))


@onnx_op("Tile")
def tile(x: Value, repeats: Sizes) -> Value:
    return ops.tile(x, counts=repeats)


@onnx_op("Concat")
def concat_(*parts: Value, axis: int) -> Value:
    return concat(parts, axis=axis)


@onnx_op("Split")
def split(
    x: Value, split: Sizes | None, *, axis: int, outputs: int, num_outputs: int | None = None
) -> tuple[Value, ...]:
    within(MAX_REPEATS, outputs, "results")
    check(num_outputs in (None, outputs), f"num_outputs is {num_outputs}, but the node has {outputs} outputs.")
    extent = x.shape[normalize_axis(axis, x.ndim)]
    length = ceil_divide(extent, outputs)
    return tuple(shapes.split(x, split or [*[length] * (outputs - 1), extent - length * (outputs - 1)], axis))


@onnx_op("Slice")
def slice_(
    x: Value, starts: Integers, ends: Integers, axes: Integers | None, steps: Integers | None, *, is_ours: bool
) -> Value:
    if is_ours:  # we never count a dynamic position from the end: a negative one belongs to an empty slice
        starts, ends = ([_not_negative(at) for at in side] for side in (starts, ends))
    strides = steps or [1] * len(starts)

    def along(chosen: Ints) -> Value:
        extents = [x.shape[normalize_axis(axis, x.ndim)] for axis in chosen]
        firsts = [_start(*each) for each in zip(starts, strides, extents, strict=True)]
        return shapes.slice_axes(x, chosen, firsts, ends, strides)

    return on_axes(range(len(starts)) if axes is None else axes, x.ndim, along, ordered=True)


def _not_negative(position: Integer) -> Integer:
    if isinstance(position, int):
        return position
    return larger(position, 0) if isinstance(position, Value) else maximum(position, 0)


def _start(start: Integer, step: Integer, extent: Size) -> Integer:
    """Unlike Python's, a backward slice that starts before the first element still takes that one."""
    if isinstance(start, Value) or not isinstance(step, int):
        return larger(lift(start, I64), -extent)
    return simplified(maximum(start + extent, 0)) if step < 0 and isinstance(start, int) and start < -1 else start


@onnx_op("Trilu", means=[ops.tril, ops.triu])
def trilu(x: Value, k: Value | None, *, upper: bool) -> Value:
    settled = np.zeros((), np.int64) if k is None else importer().peek(k)
    if settled is not None:
        return (ops.triu if upper else ops.tril)(x, offset=settled.item())
    assert k is not None
    diagonal = positions(x.shape, -1) - positions(x.shape, -2)
    return where(diagonal >= k.reshape() if upper else diagonal <= k.reshape(), x, zeros_like(x))


@onnx_op("DepthToSpace")
def depth_to_space(x: Value, *, blocksize: int, mode: str = "DCR") -> Value:
    return shapes.depth_to_space(x, blocksize, channel_first=_is_channel_first(mode))


@onnx_op("SpaceToDepth")
def space_to_depth(x: Value, *, blocksize: int, mode: str = "DCR") -> Value:
    return shapes.space_to_depth(x, blocksize, channel_first=_is_channel_first(mode))


def _is_channel_first(mode: str) -> bool:
    supported(mode in ("DCR", "CRD"), f"mode={mode!r}")
    return mode == "CRD"
