"""Slices, reading and writing at computed positions, and scanning."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import primitives
from decomp import ops
from decomp.frontends.common.importer import importer
from decomp.frontends.common.indexing import coordinates, scanned
from decomp.frontends.common.shapes import slice_axes, slice_bounds
from decomp.frontends.common.table import Integer, Integers, Ints, choose
from decomp.frontends.paddle.table import paddle_op, pull_back
from decomp.ops.indexing import wrap_negative
from primitives import DType, Value, broadcast, constant, cumprod, cumsum, gather, iota, reshape, where
from primitives.arrays import expand_dims, flip, narrow, squeeze, zeros
from primitives.checks import expect_shape
from primitives.subscripts import from_either_end
from shape_infer import Size, UnsupportedOpError, maximum, normalize_axis


@paddle_op("slice", grad="x g starts ends")
def slice_(x: Value, starts: Integers, ends: Integers, *, axes: Ints, infer_flags: Ints, decrease_axis: Ints) -> Value:
    """An axis in `decrease_axis` was indexed, so `x[-1]` may come as `-1:0`."""
    for axis, start, end in zip(axes, starts, ends, strict=True):
        if axis in decrease_axis and isinstance(start, Value):
            x = ops.index_select(x, wrap_negative(start, x.shape[axis]).reshape(1), axis=axis)
        elif axis in decrease_axis:
            x = narrow(x, axis, from_either_end(importer().size_of(start), x.shape[axis]), 1)
        else:
            x = slice_axes(x, [axis], [start], [end], [1])
    return squeeze(x, decrease_axis)


@paddle_op("strided_slice", means=primitives.slice, grad="x g starts ends strides")
def strided_slice(x: Value, starts: Integers, ends: Integers, strides: Integers, *, axes: Ints) -> Value:
    return slice_axes(x, axes, starts, ends, strides)


def _assigned(x: Value, part: Value, slices: Sequence[tuple[int, Integer, Integer | None, int]]) -> Value:
    """x, with `part` broadcast to a slice of it. Each of `slices` is an axis, a start, an end and a step.

    An axis with no end is indexed.
    """
    if not slices:
        return broadcast(part, x.shape)
    (axis, start, end, step), *others = slices
    if end is None and isinstance(start, Value):
        index = wrap_negative(start, x.shape[axis]).reshape(1)
        inner = _assigned(ops.index_select(x, index, axis=axis), part, others)
        return ops.scatter(x, broadcast(index, inner.shape), inner, axis=axis)
    length: Size
    if end is None:
        first, length, step = from_either_end(importer().size_of(start), x.shape[axis]), 1, 1
    else:
        first, length = slice_bounds(start, end, step, x.shape[axis])
    inner = _assigned(narrow(x, axis, first, length, step), part, others)
    if step < 0:
        inner, first, step = flip(inner, axis), maximum(first + (length - 1) * step, 0), -step
    return ops.narrow_update(x, inner, axis=axis, start=first, length=length, step=step)


@paddle_op("set_value_with_tensor", means=ops.narrow_update)
def set_value_with_tensor(
    x: Value,
    values: Value,
    starts: Integers,
    ends: Integers,
    steps: Ints,
    *,
    axes: Ints,
    decrease_axes: Ints,
    none_axes: Ints,
) -> Value:
    """`none_axes` count the indexed axes too."""
    extra = values.ndim - (x.ndim - len(decrease_axes) + len(none_axes))
    values = reshape(values, (*[1] * -extra, *values.shape[max(extra, 0) :]))
    own_axes = [axis for axis in range(x.ndim + len(none_axes)) if axis not in none_axes]
    part = squeeze(expand_dims(values, [own_axes[axis] for axis in decrease_axes]), none_axes)
    stops = [None if axis in decrease_axes else end for axis, end in zip(axes, ends, strict=True)]
    return _assigned(x, part.astype(x.dtype), list(zip(axes, starts, stops, steps, strict=True)))


@paddle_op("set_value", means=ops.narrow_update)
def set_value(
    x: Value, starts: Integers, ends: Integers, steps: Ints, *, shape: Ints, values: Any, **where_to: Ints
) -> Value:
    part = constant(np.array(values, x.dtype.numpy).reshape(shape))
    return set_value_with_tensor(x, part, starts, ends, steps, **where_to)


@paddle_op("set_value_grad", means=ops.narrow_update)
def set_value_grad(g: Value, starts: Integers | None, ends: Integers = (), steps: Ints = (), **settings: Any) -> Value:
    """All but g is the forward op's, if `assignments.py` has found that."""
    if starts is None:
        raise UnsupportedOpError(
            "It does not say what was assigned to, and the program has several assignments that it could belong to. "
            "Assign a tensor, or save the forward program and use decomp.grad."
        )
    settings.update(shape=(), values=0)
    return set_value(g, starts, ends, steps, **settings)


@paddle_op("set_value_with_tensor_grad")
def set_value_with_tensor_grad(
    values: Value, g: Value, starts: Integers, ends: Integers, steps: Ints, **where_to: Ints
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
    axis = normalize_axis(axis, x.ndim)
    for each in _partly_covered(x, index, axis):
        x = narrow(x, each, 0, index.shape[each])
    return gather(x, wrap_negative(index, x.shape[axis]), axis)


def _partly_covered(x: Value, index: Value, axis: int | None) -> list[int]:
    """The axes but one on which only the start of x is meant, as the index has a static size that x may exceed."""
    sizes = enumerate(zip(index.shape, x.shape))
    return [at for at, (size, whole) in sizes if at != axis and isinstance(size, int) and size != whole]


@paddle_op("put_along_axis", means=[ops.scatter, ops.scatter_reduce], grad="x index values _ g")
def put_along_axis(x: Value, index: Value, values: Value, *, axis: int, reduce: str, include_self: bool) -> Value:
    axis = normalize_axis(axis, x.ndim)
    for each in _partly_covered(values, index, None):
        values = narrow(values, each, 0, index.shape[each])
    part, cut_axes = x, _partly_covered(x, index, axis)
    for each in cut_axes:
        part = narrow(part, each, 0, index.shape[each])
    index = wrap_negative(index, x.shape[axis])
    if reduce == "assign":
        part = ops.scatter(part, index, values, axis=axis)
    else:
        ways = {"add": "sum", "mul": "prod", "multiply": "prod", "mean": "mean", "amax": "max", "amin": "min"}
        way = choose(ways, reduce, "reduce")
        part = ops.scatter_reduce(part, index, values, axis=axis, reduce=way, include_self=include_self)
    return _assigned(x, part, [(each, 0, index.shape[each], 1) for each in cut_axes])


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
    return ops.index_add(x, wrap_negative(index, x.shape[normalize_axis(axis, x.ndim)]), updates, axis=axis)


@paddle_op("index_add_grad")
def index_add_grad(index: Value, updates: Value, g: Value, *, axis: int) -> tuple[Value, Value]:
    return g, index_select(g, index, axis)


@paddle_op("index_put")
def index_put(x: Value, indices: list[Value], updates: Value, *, accumulate: bool) -> Value:
    if len(indices) == 1 and indices[0].dtype is DType.BOOL and _is_one_row(updates, x.ndim - indices[0].ndim):
        (mask,) = indices  # every place gets the same, so they need not be counted
        expect_shape(mask, x.shape[: mask.ndim], "The mask")
        rows = broadcast(reshape(updates, updates.shape[max(updates.ndim + mask.ndim - x.ndim, 0) :]), x.shape)
        return where(expand_dims(mask, range(mask.ndim, x.ndim)), x + rows if accumulate else rows, x)
    positions: list[Value] = []
    for index in indices:
        if index.dtype is DType.BOOL:
            expect_shape(index, x.shape[len(positions) : len(positions) + index.ndim], "A mask")
            positions += coordinates(ops.nonzero(index))
        else:
            positions.append(index)
    return ops.index_put(x, updates, *positions, accumulate=accumulate)


@paddle_op("index_put_grad")
def index_put_grad(x: Value, indices: list[Value], updates: Value, g: Value, *, accumulate: bool) -> tuple[Value, ...]:
    """At a repeated index every update gets the gradient, as if they were added, also those that are overwritten."""
    x_grad = g if accumulate else index_put(g, indices, zeros((), g.dtype), accumulate=False)
    return x_grad, *pull_back(lambda updates: index_put(x, indices, updates, accumulate=True), [updates], g)


def _is_one_row(updates: Value, row_rank: int) -> bool:
    return all(size == 1 for size in updates.shape[: max(updates.ndim - row_rank, 0)])


def _without_padding(rows: Value, index: Value, padding_idx: int) -> Value:
    """Unlike PyTorch's, an embedding gives zeros for the padding."""
    return rows if padding_idx == -1 else where(expand_dims(index == padding_idx, -1), 0, rows)


@paddle_op("embedding", grad="index weight g")
def embedding(index: Value, weight: Value, *, padding_idx: int, sparse: bool = False) -> Value:
    return _without_padding(ops.embedding(weight, index), index, padding_idx)


@paddle_op("embedding_with_scaled_gradient", means=ops.embedding, grad="index weight g")
def embedding_by_frequency(index: Value, weight: Value, *, padding_idx: int) -> Value:
    return _without_padding(ops.embedding(weight, index, scale_grad_by_freq=True), index, padding_idx)


@paddle_op("one_hot")
def one_hot(index: Value, num_classes: Size, *, result: DType) -> Value:
    classes = ops.index_select(iota(num_classes), index, axis=0)  # a class out of range is an error
    return (expand_dims(classes, -1) == iota(num_classes)).astype(result)


def _scanned(
    scan: Callable[[Value, int], Value], x: Value, axis: int, identity: float, flatten: bool, **how: bool
) -> Value:
    """A tensor of no axes counts as a vector of one element."""
    out = scanned(scan, x.reshape(x.size) if flatten or not x.ndim else x, axis, identity, **how)
    return out if flatten else reshape(out, x.shape)


@paddle_op("cumsum", grad="x g axis")
def cumulative_sum(x: Value, axis: int, *, flatten: bool, exclusive: bool, reverse: bool) -> Value:
    return _scanned(cumsum, x, axis, 0, flatten, exclusive=exclusive, reverse=reverse)


@paddle_op("cumprod", grad="x _ g")
def cumulative_product(x: Value, *, dim: int, exclusive: bool = False, reverse: bool = False) -> Value:
    return _scanned(cumprod, x, dim, 1, False, exclusive=exclusive, reverse=reverse)


@paddle_op("logcumsumexp", grad="x _ g")
def log_cumulative_sum(x: Value, *, axis: int, flatten: bool, exclusive: bool, reverse: bool) -> Value:
    def scan(rows: Value, along: int) -> Value:
        return ops.logcumsumexp(rows, axis=along)

    return _scanned(scan, x, axis, -np.inf, flatten, exclusive=exclusive, reverse=reverse)
