"""Reading and writing by integer tensors and masks."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import primitives as p
from decomp import ops
from decomp.frontends.torch.table import aten
from decomp.frontends.torch.translation import promote
from decomp.ops.indexing import wrap_negative
from decomp.ops.resampling import clamp_index, spread_index
from decomp.ops.segments import bounds_passed
from primitives import DType, Value
from primitives.arrays import along, full, pad_axis, zeros
from primitives.checks import expect_shape, same_shape
from primitives.movement import with_size
from shape_infer import Shape, Size, UnsupportedOpError, maximum

Indices = Sequence[Value | None]


def reduction_name(name: str) -> str:
    return {"amax": "max", "amin": "min", "add": "sum", "multiply": "prod"}.get(name, name)


def _corner(x: Value, shape: Sequence[Size]) -> Value:
    """PyTorch lets an index be smaller than the tensors beside it, and uses their leading part."""
    return x if same_shape(x.shape, tuple(shape)) else p.slice(x, [0] * x.ndim, shape)


@aten("gather", at_least_1d=True)
def gather(x: Value, axis: int, index: Value, *, sparse_grad: bool) -> Value:
    if index.size == 0:  # it may then have any rank and dtype
        return zeros(index.shape, x.dtype)
    return p.gather(_corner(x, with_size(index.shape, axis, x.shape[axis])), index, axis)


def _scattered(write: Callable[..., Value], x: Value, axis: int, index: Value, source: Value) -> Value:
    if index.size == 0:
        return x
    part = _corner(x, with_size(index.shape, axis, x.shape[axis]))
    written = write(part, index, _corner(source, index.shape), axis=axis)
    if part is x:
        return written
    none, rest = [0] * x.ndim, [whole - size for whole, size in zip(x.shape, part.shape)]
    return p.where(p.pad(full(part.shape, True, DType.BOOL), none, rest), p.pad(written, none, rest), x)


@aten("scatter.src", "scatter.reduce", at_least_1d=True)
def scatter(x: Value, axis: int, index: Value, source: Value, *, reduce: str | None = None) -> Value:
    write = ops.scatter if reduce is None else partial(ops.scatter_reduce, reduce=reduction_name(reduce))
    return _scattered(write, x, axis, index, source)


@aten("scatter.value", "scatter.value_reduce", at_least_1d=True)
def scatter_value(x: Value, axis: int, index: Value, value: Any, *, reduce: str | None = None) -> Value:
    fill = promote(value, x.dtype)
    if reduce is not None:
        return scatter(x, axis, index, p.broadcast(fill, index.shape), reduce=reduce)
    # All writers agree, so there is no need to find the last.
    is_hit = scatter_add(zeros(x.shape, DType.I32), axis, index, full(index.shape, 1, DType.I32)) > 0
    return p.where(is_hit, fill, x)


@aten("scatter_add", at_least_1d=True)
def scatter_add(x: Value, axis: int, index: Value, source: Value) -> Value:
    return _scattered(p.scatter_add, x, axis, index, source)


@aten("scatter_reduce.two", at_least_1d=True)
def scatter_reduce(x: Value, axis: int, index: Value, source: Value, reduce: str, *, include_self: bool) -> Value:
    write = partial(ops.scatter_reduce, reduce=reduction_name(reduce), include_self=include_self)
    return _scattered(write, x, axis, index, source)


@aten("index_select", at_least_1d=True)
def index_select(x: Value, axis: int, index: Value) -> Value:
    return ops.index_select(x, index, axis=axis)


@aten("index_add", promote=[0, 3], at_least_1d=True)
def index_add(x: Value, axis: int, index: Value, source: Value, *, alpha: Any) -> Value:
    is_scaled = isinstance(alpha, Value) or alpha != 1
    return ops.index_add(x, index, source * promote(alpha, x.dtype) if is_scaled else source, axis=axis)


@aten("index_copy", at_least_1d=True)
def index_copy(x: Value, axis: int, index: Value, source: Value) -> Value:
    return ops.index_copy(x, index, source, axis=axis)


@aten("index_fill.int_Scalar", "index_fill.int_Tensor", promote=[3], widen=False, at_least_1d=True)
def index_fill(x: Value, axis: int, index: Value, value: Value) -> Value:
    return ops.index_put(x, value, index, axes=[axis])


@aten("index_reduce", at_least_1d=True)
def index_reduce(x: Value, axis: int, index: Value, source: Value, reduce: str, *, include_self: bool) -> Value:
    places = spread_index(index, x, axis)
    return ops.scatter_reduce(x, places, source, axis=axis, reduce=reduction_name(reduce), include_self=include_self)


@aten("take")
def take(x: Value, index: Value) -> Value:
    return ops.index(x.reshape(x.size), index)


@aten("put")
def put(x: Value, index: Value, source: Value, accumulate: bool) -> Value:
    return ops.index_put(x.reshape(x.size), source.reshape(index.shape), index, accumulate=accumulate).reshape(x.shape)


def is_mask(index: Value | None) -> bool:
    return index is not None and index.dtype in (DType.BOOL, DType.U8)


def _by_axis(x: Value, indices: Indices) -> dict[int, Value]:
    """The integer tensor for each indexed axis. A mask that is the same in every run stands for its true positions."""
    positions: list[Value | None] = []
    for index in indices:
        if index is None or not is_mask(index):
            positions.append(index)
        elif index.node is not None and index.node.op is p.constant and index.ndim:
            expect_shape(index, x.shape[len(positions) :][: index.ndim], "The mask")
            positions += map(p.constant, index.node.attrs["value"].nonzero())
        else:
            raise UnsupportedOpError("How many elements a mask selects depends on data. Use torch.where instead.")
    return {axis: position for axis, position in enumerate(positions) if position is not None}


@aten("index.Tensor", "_unsafe_index.Tensor")
def index(x: Value, indices: Indices) -> Value:
    by_axis = _by_axis(x, indices)
    return ops.index(x, *by_axis.values(), axes=tuple(by_axis))


@aten("index_put", "_unsafe_index_put", "_index_put_impl", promote=[2], widen=False)
def index_put(x: Value, indices: Indices, values: Value, accumulate: bool, unsafe: bool = False) -> Value:
    given = [(axis, index) for axis, index in enumerate(indices) if index is not None]
    if len(given) == 1 and is_mask(given[0][1]):
        return _put_under_mask(x, *given[0], values, accumulate)
    by_axis = _by_axis(x, indices)
    return ops.index_put(x, values, *by_axis.values(), axes=tuple(by_axis), accumulate=accumulate)


def _put_under_mask(x: Value, axis: int, mask: Value, values: Value, accumulate: bool) -> Value:
    """`x[..., mask] = values`, where `values` has one slice for all the places picked, or one for each."""
    before, after = x.shape[:axis], x.shape[axis + mask.ndim :]
    expect_shape(mask, x.shape[axis : axis + mask.ndim], "The mask")
    rows, picked = x.reshape(*before, mask.size, *after), mask.astype(DType.BOOL).reshape(mask.size)
    values = values.reshape(((1,) * rows.ndim + values.shape)[-rows.ndim :])
    if values.shape[axis] != 1:
        turn = p.where(picked, p.where(p.dim(values.shape[axis]) == 1, 1, p.cumsum(picked.astype(DType.I64), 0)), 0)
        values = ops.index_select(pad_axis(values, axis, 1, 0), turn, axis=axis)
    values = p.broadcast(values, rows.shape)
    return p.where(along(picked, axis, rows.ndim), rows + values if accumulate else values, rows).reshape(x.shape)


def _clamped(x: Value, indices: Indices) -> list[Value | None]:
    pairs = zip(indices, x.shape)
    return [None if each is None else clamp_index(wrap_negative(each, extent), extent) for each, extent in pairs]


@aten("_unsafe_masked_index", promote=[3], widen=False)
def masked_index(x: Value, mask: Value, indices: Indices, fill: Value) -> Value:
    if x.size == 0:
        x = zeros(
            [maximum(size, 1) if axis in _by_axis(x, indices) else size for axis, size in enumerate(x.shape)], x.dtype
        )
    return p.where(mask, index(x, _clamped(x, indices)), fill)


@aten("_unsafe_masked_index_put_accumulate")
def masked_index_put(x: Value, mask: Value, indices: Indices, values: Value) -> Value:
    return x if x.size == 0 else index_put(x, _clamped(x, indices), p.where(mask, values, 0), accumulate=True)


@aten("masked_scatter")
def masked_scatter(x: Value, mask: Value, source: Value) -> Value:
    return ops.masked_scatter(x, mask, source)


@aten("masked_scatter_backward")
def masked_scatter_backward(grad: Value, mask: Value, shape: Shape) -> Value:
    return ops.masked_scatter_grad(mask, grad, source_shape=shape)


@aten("repeat_interleave.Tensor")
def repeat_interleave(counts: Value, *, output_size: Size | None) -> Value:
    if output_size is None:
        raise UnsupportedOpError("The size of its result depends on data. Pass output_size.")
    return bounds_passed(p.cumsum(counts, 0), output_size).astype(counts.dtype)
