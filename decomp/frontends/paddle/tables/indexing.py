"""Slices, reading and writing at computed positions, sorting and scanning."""

from typing import Any

import numpy as np

import primitives
from decomp import ops
from decomp.frontends.common.indexing import coordinates, scanned
from decomp.frontends.common.shapes import slice_axes, slice_bounds
from decomp.frontends.common.table import Ints, Sizes, choose, supported
from decomp.frontends.paddle.table import paddle_op, pull_back
from decomp.ops.indexing import wrap_negative
from primitives import DType, Value, broadcast, constant, cumprod, cumsum, gather, iota, reshape, where
from primitives.arrays import expand_dims, narrow, squeeze, zeros
from primitives.subscripts import from_either_end
from shape_infer import Size, normalize_axis


@paddle_op("slice", grad="x g starts ends")
def slice_(x: Value, starts: Sizes, ends: Sizes, *, axes: Ints, infer_flags: Ints, decrease_axis: Ints) -> Value:
    """An axis in `decrease_axis` was indexed, so `x[-1]` may come as `-1:0`."""
    for axis, start, end in zip(axes, starts, ends, strict=True):
        if axis in decrease_axis:
            x = narrow(x, axis, from_either_end(start, x.shape[axis]), 1)
        else:
            x = slice_axes(x, [axis], [start], [end], [1])
    return squeeze(x, decrease_axis)


@paddle_op("strided_slice", means=primitives.slice, grad="x g starts ends strides")
def strided_slice(x: Value, starts: Sizes, ends: Sizes, strides: Ints, *, axes: Ints) -> Value:
    return slice_axes(x, axes, starts, ends, strides)


def _assigned(x: Value, part: Value, axes: Ints, starts: Sizes, ends: Sizes, steps: Ints) -> Value:
    """x, with `part` broadcast to a slice of it."""
    if not axes:
        return broadcast(part, x.shape)
    start, length = slice_bounds(starts[0], ends[0], steps[0], x.shape[axes[0]])
    inner = _assigned(narrow(x, axes[0], start, length, steps[0]), part, axes[1:], starts[1:], ends[1:], steps[1:])
    return ops.narrow_update(x, inner, axis=axes[0], start=start, length=length, step=steps[0])


@paddle_op("set_value_with_tensor", means=ops.narrow_update)
def set_value_with_tensor(
    x: Value,
    values: Value,
    starts: Sizes,
    ends: Sizes,
    steps: Ints,
    *,
    axes: Ints,
    decrease_axes: Ints,
    none_axes: Ints,
) -> Value:
    supported(not none_axes, "Assigning through a new axis")
    rank = x.ndim - len(decrease_axes)
    extra = values.ndim - rank
    part = expand_dims(reshape(values, (*[1] * -extra, *values.shape[max(extra, 0) :])), decrease_axes)
    ends = [2**62 if axis in decrease_axes and start == -1 else end for axis, start, end in zip(axes, starts, ends)]
    return _assigned(x, part.astype(x.dtype), axes, starts, ends, steps)


@paddle_op("set_value", means=ops.narrow_update)
def set_value(
    x: Value, starts: Sizes, ends: Sizes, steps: Ints, *, shape: Ints, values: Any, **where_to: Ints
) -> Value:
    part = constant(np.array(values, x.dtype.numpy).reshape(shape))
    return set_value_with_tensor(x, part, starts, ends, steps, **where_to)


@paddle_op("set_value_with_tensor_grad")
def set_value_grad(
    values: Value, g: Value, starts: Sizes, ends: Sizes, steps: Ints, **where_to: Ints
) -> tuple[Any, ...]:
    """The op is linear, so g can stand in for the tensor that was assigned to."""
    return pull_back(lambda x, part: set_value_with_tensor(x, part, starts, ends, steps, **where_to), [g, values], g)


@paddle_op("gather", means=ops.index_select, grad="x index g axis")
@paddle_op("index_select", grad="x index g")
def index_select(x: Value, index: Value, axis: int) -> Value:
    index = index.reshape(index.size) if index.ndim == 2 else index
    return ops.index_select(x, wrap_negative(index, x.shape[normalize_axis(axis, x.ndim)]), axis=axis)


@paddle_op("gather_nd", means=ops.index, grad="x tuples g")
def gather_nd(x: Value, tuples: Value) -> Value:
    return ops.index(x, *coordinates(tuples))


@paddle_op("take_along_axis", "index_sample", means=gather, grad="x index g")
def take_along_axis(x: Value, index: Value, *, axis: int = 1) -> Value:
    return gather(x, wrap_negative(index, x.shape[normalize_axis(axis, x.ndim)]), axis)


@paddle_op("put_along_axis", means=[ops.scatter, ops.scatter_reduce], grad="x index values _ g")
def put_along_axis(x: Value, index: Value, values: Value, *, axis: int, reduce: str, include_self: bool) -> Value:
    index = wrap_negative(index, x.shape[normalize_axis(axis, x.ndim)])
    if reduce == "assign":
        return ops.scatter(x, index, values, axis=axis)
    ways = {"add": "sum", "mul": "prod", "multiply": "prod", "mean": "mean", "amax": "max", "amin": "min"}
    return ops.scatter_reduce(
        x, index, values, axis=axis, reduce=choose(ways, reduce, "reduce"), include_self=include_self
    )


@paddle_op("scatter", means=ops.index_put)
def scatter(x: Value, index: Value, updates: Value, *, overwrite: bool) -> Value:
    index = index.reshape(updates.shape[: updates.ndim - x.ndim + 1])
    if overwrite:
        return ops.index_put(x, updates, index)
    return ops.index_put(ops.index_put(x, zeros((), x.dtype), index), updates, index, accumulate=True)


@paddle_op("scatter_grad")
def scatter_grad(index: Value, updates: Value, g: Value, *, overwrite: bool) -> tuple[Value, Value]:
    index = index.reshape(updates.shape[: updates.ndim - g.ndim + 1])
    return ops.index_put(g, zeros((), g.dtype), index), ops.index(g, index)


@paddle_op("scatter_nd_add")
def scatter_nd_add(x: Value, tuples: Value, updates: Value) -> Value:
    return ops.index_put(x, updates, *coordinates(tuples), accumulate=True)


@paddle_op("scatter_nd_add_grad")
def scatter_nd_add_grad(tuples: Value, updates: Value, g: Value) -> tuple[Value, Value]:
    return g, gather_nd(g, tuples)


@paddle_op("index_add")
def index_add(x: Value, index: Value, updates: Value, *, axis: int) -> Value:
    return ops.index_add(x, index, updates, axis=axis)


@paddle_op("index_add_grad")
def index_add_grad(index: Value, updates: Value, g: Value, *, axis: int) -> tuple[Value, Value]:
    return g, ops.index_select(g, index, axis=axis)


@paddle_op("index_put", grad="x indices updates g")
def index_put(x: Value, indices: list[Value], updates: Value, *, accumulate: bool) -> Value:
    supported(all(index.dtype.is_integer for index in indices), "A mask as an index")
    return ops.index_put(x, updates, *indices, accumulate=accumulate)


@paddle_op("embedding", grad="index weight g")
def embedding(index: Value, weight: Value, *, padding_idx: int, sparse: bool = False) -> Value:
    """Unlike PyTorch's, it gives zeros for the padding."""
    if padding_idx == -1:
        return ops.embedding(weight, index)
    return where(expand_dims(index == padding_idx, -1), 0, ops.embedding(weight, index))


@paddle_op("one_hot")
def one_hot(index: Value, num_classes: Size, *, result: DType) -> Value:
    checked = ops.index_select(iota(num_classes), index, axis=0)  # a class out of range is an error
    return (expand_dims(checked, -1) == iota(num_classes)).astype(result)


@paddle_op("topk", grad="x _ g k")
def topk(x: Value, k: Size, *, axis: int, largest: bool, sorted: bool) -> tuple[Value, Value]:
    return ops.topk(x, k=k, axis=axis, largest=largest)


@paddle_op("argsort", means=ops.sort, grad="_ x g")
def argsort(x: Value, *, axis: int, descending: bool, stable: bool = False) -> tuple[Value, Value]:
    return ops.sort(x, axis=axis, descending=descending)


@paddle_op("cumsum", grad="x g axis")
def cumulative_sum(x: Value, axis: int, *, flatten: bool, exclusive: bool, reverse: bool) -> Value:
    return scanned(cumsum, x.reshape(x.size) if flatten else x, axis, 0, exclusive=exclusive, reverse=reverse)


@paddle_op("cumprod", grad="x _ g")
def cumulative_product(x: Value, *, dim: int, exclusive: bool = False, reverse: bool = False) -> Value:
    return scanned(cumprod, x, dim, 1, exclusive=exclusive, reverse=reverse)


@paddle_op("logcumsumexp", grad="x _ g")
def log_cumulative_sum(x: Value, *, axis: int, flatten: bool, exclusive: bool, reverse: bool) -> Value:
    def scan(rows: Value, along: int) -> Value:
        return ops.logcumsumexp(rows, axis=along)

    return scanned(scan, x.reshape(x.size) if flatten else x, axis, -np.inf, exclusive=exclusive, reverse=reverse)
