"""Sizes, constants, lists of tensors, and ops that only rearrange."""

from functools import reduce
from typing import Any

import numpy as np

from decomp import ops
from decomp.frontends.common import shapes
from decomp.frontends.common.branches import truth_in
from decomp.frontends.common.importer import importer
from decomp.frontends.common.limits import MAX_REPEATS, within
from decomp.frontends.common.table import Integers, Ints, Offsets, Sizes
from decomp.frontends.paddle.assertions import require_in_run
from decomp.frontends.paddle.table import paddle_op
from primitives import DType, Value, add, broadcast, concat, constant, dim, iota, reshape, stop_gradient, transpose
from primitives.arrays import along, expand_dims, flip, squeeze, sum_to, zeros
from primitives.checks import expect_shape, known, require
from primitives.ir.types import F64
from primitives.ops.movement import with_size
from shape_infer import Size, eq, ne, normalize_axis, product


@paddle_op("builtin.combine")
def combine(*parts: Any) -> list[Any]:
    return list(parts)


@paddle_op("builtin.split")
def unpack(parts: list[Any] | None = None) -> tuple[Any, ...]:
    return tuple(parts or ())


@paddle_op("builtin.slice")
def pick(parts: list[Any], *, index: int) -> Any:
    return parts[index]


@paddle_op("assign", "assign_grad", "assign_out_grad", "conj", "memcpy", "memcpy_d2h", "memcpy_h2d")
def identity(x: Value, *, dst_place_type: int = 0) -> Value:
    return x


@paddle_op("assign_out", overwrites=[1])
def assign_out(x: Value, target: Value) -> Value:
    return x


@paddle_op("assert")
def assert_(condition: Value, shown: Any = None, *, summarize: int) -> None:
    require_in_run(truth_in(condition), "An assertion of the program has failed.")


@paddle_op("share_data")
def detach(x: Value) -> Value:
    return stop_gradient(x)


@paddle_op("cast")
def cast(x: Value, *, result: DType) -> Value:
    return x.astype(result)


@paddle_op("cast_grad")
def cast_grad(x: Value, g: Value) -> Value:
    return g.astype(x.dtype)


@paddle_op("full", "empty")
def full(shape: Sizes, value: Any = 0, *, result: DType) -> Value:
    return broadcast(constant(value, result), shape)


@paddle_op("full_with_tensor")
def full_with_tensor(value: Value, shape: Sizes, *, result: DType) -> Value:
    return broadcast(value.reshape().astype(result), shape)


@paddle_op("full_like")
def full_like(x: Value, value: Value, *, result: DType) -> Value:
    return full_with_tensor(value, x.shape, result=result)


@paddle_op("full_batch_size_like")
def full_batch_size_like(
    x: Value, *, shape: Ints, value: Any, input_dim_idx: int, output_dim_idx: int, result: DType
) -> Value:
    return full(with_size(tuple(shape), output_dim_idx, x.shape[input_dim_idx]), value, result=result)


@paddle_op("empty_like")
def empty_like(x: Value, *, result: DType) -> Value:
    return zeros(x.shape, result)


@paddle_op("full_int_array")
def full_int_array(*, value: Ints, result: DType) -> Value:
    return constant(np.array(value, np.int64), result)


@paddle_op("assign_value")
def assign_value(target: Value | None, *, shape: Ints = (), values: Any = (), result: DType) -> Value:
    return constant(np.array(values, result.numpy).reshape(shape))


@paddle_op("shape", "shape64")
def shape(x: Value, *, result: DType) -> Value:
    return shapes.size_vector(x.shape, result)


@paddle_op("numel")
def numel(x: Value) -> Value:
    return dim(x.size)


@paddle_op("arange")
def arange(start: Value, end: Value, step: Value, *, result: DType) -> Value:
    return shapes.progression(start, end, step, counted_in=start.dtype.compute).astype(result)


@paddle_op("linspace")
def linspace(start: Value, stop: Value, number: Size, *, result: DType) -> Value:
    first, last = (each.reshape().astype(F64) for each in (start, stop))
    gaps = (dim(number - 1) + (dim(number) == 1).astype(DType.I64)).astype(F64)
    return (first + (last - first) * iota(number).astype(F64) / gaps).astype(result)


@paddle_op("eye")
def eye(rows: Size, columns: Size, *, result: DType) -> Value:
    return (iota(rows)[:, None] == iota(rows if columns == -1 else columns)).astype(result)


@paddle_op("reshape")
def reshape_(x: Value, shape: Integers) -> Value:
    return shapes.reshaped(x, shape)


@paddle_op("view_shape", means=reshape)
def view_shape(x: Value, *, dims: Ints) -> Value:
    return shapes.reshaped(x, dims)


@paddle_op("flatten", means=reshape)
def flatten(x: Value, *, start_axis: int, stop_axis: int) -> Value:
    first, last = (normalize_axis(axis, x.ndim or 1) for axis in (start_axis, stop_axis))
    return x.reshape(*x.shape[:first], product(x.shape[first : last + 1]), *x.shape[last + 1 :])


@paddle_op("squeeze")
def squeeze_(x: Value, axis: Ints, *, result_rank: int) -> Value:
    """An axis whose size is not 1 stays. For a dynamic size, the rank of the result tells which Paddle took it for."""
    named = {normalize_axis(each, x.ndim) for each in axis if x.ndim} or range(x.ndim)
    ones = [each for each in named if known(eq(x.shape[each], 1))]
    doubtful = [each for each in named if each not in ones and not known(ne(x.shape[each], 1))]
    are_dropped = x.ndim - len(ones) > result_rank
    for each in doubtful:
        require(
            (eq if are_dropped else ne)(x.shape[each], 1), f"The rank of the result rests on axis {each} of {x.type}."
        )
    return squeeze(x, ones + doubtful if are_dropped else ones)


@paddle_op("unsqueeze")
def unsqueeze(x: Value, axis: Ints) -> Value:
    return reduce(expand_dims, axis, x)


@paddle_op("reshape_grad", "view_shape_grad", "flatten_grad", "squeeze_grad", "unsqueeze_grad")
def reshape_grad(x: Value, g: Value, axis: Any = None, *, dims: Any = ()) -> Value:
    return reshape(g, x.shape)


@paddle_op("transpose")
def transpose_(x: Value, *, perm: Ints) -> Value:
    return transpose(x, perm)


@paddle_op("transpose_grad")
def transpose_grad(g: Value, *, perm: Ints) -> Value:
    return transpose(g, np.argsort([normalize_axis(axis, g.ndim) for axis in perm]).tolist())


@paddle_op("expand", means=broadcast, grad="x g shape")
def expand(x: Value, shape: Integers) -> Value:
    new = max(len(shape) - x.ndim, 0)
    kept = (shapes.with_default(size, -1, own) for size, own in zip(shape[new:], x.shape[x.ndim + new - len(shape) :]))
    return broadcast(x, [importer().size_of(size) for size in (*shape[:new], *kept)])


@paddle_op("expand_as", means=broadcast)
def expand_as(x: Value, y: Value | None, *, target_shape: Ints) -> Value:
    return expand(x, target_shape if y is None else y.shape)


@paddle_op("expand_as_grad")
def expand_as_grad(x: Value, g: Value, *, target_shape: Ints) -> Value:
    return sum_to(g, x.shape)


@paddle_op("tile", grad="x g repeat_times")
def tile(x: Value, repeat_times: Sizes) -> Value:
    return shapes.tiled(x, repeat_times)


@paddle_op("repeat_interleave", grad="x g")
def repeat_interleave(x: Value, *, repeats: int, axis: int, output_size: int = -1) -> Value:
    axis = normalize_axis(axis, x.ndim)
    repeated = broadcast(expand_dims(x, axis + 1), with_size(x.shape, axis, x.shape[axis], repeats))
    return reshape(repeated, with_size(x.shape, axis, x.shape[axis] * repeats))


@paddle_op("meshgrid")
def meshgrid(vectors: list[Value]) -> list[Value]:
    shape = [vector.size for vector in vectors]
    return [broadcast(along(vector, axis, len(shape)), shape) for axis, vector in enumerate(vectors)]


@paddle_op("meshgrid_grad")
def meshgrid_grad(vectors: list[Value], gradients: list[Value]) -> list[Value]:
    pairs = enumerate(zip(vectors, gradients, strict=True))
    return [reshape(sum_to(g, along(vector, axis, g.ndim).shape), vector.shape) for axis, (vector, g) in pairs]


@paddle_op("reduce_as", grad="x target g")
def reduce_as(x: Value, target: Value) -> Value:
    return sum_to(x, target.shape)


@paddle_op("add_n")
def add_n(parts: list[Value]) -> Value:
    for part in parts:
        expect_shape(part, parts[0].shape, "Each term")
    return reduce(add, parts)


@paddle_op("concat", grad="parts g axis")
def concat_(parts: list[Value], axis: int) -> Value:
    return concat(parts, axis=axis)


@paddle_op("stack", grad="parts g")
@paddle_op("unbind_grad", "unstack_grad")
def stack(parts: list[Value], *, axis: int) -> Value:
    return shapes.stack(parts, axis)


@paddle_op("split_grad", "split_with_num_grad")
def split_grad(parts: list[Value], axis: int) -> Value:
    return concat(parts, axis=axis)


@paddle_op("split")
def split(x: Value, sections: Sizes, axis: int) -> list[Value]:
    rest = x.shape[normalize_axis(axis, x.ndim)] - sum(size for size in sections if size != -1)
    return shapes.split(x, [rest if size == -1 else size for size in sections], axis)


@paddle_op("split_with_num")
def split_with_num(x: Value, axis: int, *, num: int) -> list[Value]:
    return shapes.split(x, [x.shape[normalize_axis(axis, x.ndim)] // num] * within(MAX_REPEATS, num, "results"), axis)


@paddle_op("unbind", "unstack")
def unbind(x: Value, *, axis: int, num: int = 0) -> list[Value]:
    return shapes.unstack(x, axis, "results")


@paddle_op("flip", "flip_grad")
def flip_(x: Value, *, axis: Ints) -> Value:
    return flip(x, axis)


@paddle_op("roll", grad="x g shifts")
def roll(x: Value, shifts: Offsets, *, axis: Ints) -> Value:
    return shapes.rolled(x, shifts, axis)


@paddle_op("tril", "tril_grad")
def tril(x: Value, *, diagonal: int) -> Value:
    return ops.tril(x, offset=diagonal)


@paddle_op("triu", "triu_grad")
def triu(x: Value, *, diagonal: int) -> Value:
    return ops.triu(x, offset=diagonal)


@paddle_op("diagonal", grad="x g")
def diagonal(x: Value, *, offset: int, axis1: int, axis2: int) -> Value:
    return ops.diagonal(x, offset=offset, axes=(axis1, axis2))


@paddle_op("trace", grad="x g")
def trace(x: Value, *, offset: int, axis1: int, axis2: int) -> Value:
    return ops.sum(diagonal(x, offset=offset, axis1=axis1, axis2=axis2), axis=-1).astype(x.dtype)
