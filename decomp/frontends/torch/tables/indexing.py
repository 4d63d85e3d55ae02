"""Reading and writing by integer tensors and masks."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

import primitives as p
from decomp import ops
from decomp.frontends.common.indexing import leading_part, with_leading_part
from decomp.frontends.torch.recorder import Recorder
from decomp.frontends.torch.sizes.symbolic import from_torch_size
from decomp.frontends.torch.substitutes import substitute_for
from decomp.frontends.torch.table import aten
from decomp.frontends.torch.tables.arithmetic import scaled
from decomp.frontends.torch.tables.selection import MASK_DTYPES, masks_as_positions
from decomp.frontends.torch.translation import promote
from decomp.ops.indexing import wrap_negative
from decomp.ops.resampling import clamp_index, spread_index
from primitives import DType, Value
from primitives.arrays import full, zeros
from primitives.checks import expect_shape
from primitives.ops.movement import with_size
from shape_infer import Shape, UnsupportedOpError, maximum

Indices = Sequence[Value | None]


def reduction_name(name: str) -> str:
    return {"amax": "max", "amin": "min", "add": "sum", "multiply": "prod"}.get(name, name)


@aten("gather", at_least_1d=True)
def gather(x: Value, axis: int, index: Value, *, sparse_grad: bool) -> Value:
    if index.size == 0:  # it may then have any rank and dtype
        return zeros(index.shape, x.dtype)
    return p.gather(leading_part(x, with_size(index.shape, axis, x.shape[axis])), index, axis)


@substitute_for("gather")
def gather_densely(recorder: Recorder, original: Any, *args: Any, sparse_grad: bool = False) -> Any:
    return original(*args)


@substitute_for("take_along_dim")
def take_along(recorder: Recorder, original: Any, x: Tensor, index: Tensor, axis: int | None = None) -> Any:
    """PyTorch's own takes static sizes only."""
    if axis is None:
        return x.flatten().gather(0, index.flatten())
    if not 0 < x.dim() == index.dim():
        return original(x, index, axis)
    shape = list(torch.broadcast_tensors(*(each.detach().sum(axis, keepdim=True) for each in (x, index)))[0].shape)
    shape[axis] = -1
    return x.expand(shape).gather(axis, index.expand(shape) % x.shape[axis])


def _scattered(write: Callable[..., Value], x: Value, axis: int, index: Value, source: Value) -> Value:
    if index.size == 0:
        return x
    part = leading_part(x, with_size(index.shape, axis, x.shape[axis]))
    return with_leading_part(x, write(part, index, leading_part(source, index.shape), axis=axis))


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
    return ops.index_add(x, index, scaled(source, alpha), axis=axis)


@aten("index_copy", at_least_1d=True)
def index_copy(x: Value, axis: int, index: Value, source: Value) -> Value:
    return ops.index_copy(x, index, source, axis=axis)


@aten("index_fill.int_Scalar", "index_fill.int_Tensor", means=ops.index_put, promote=[3], widen=False, at_least_1d=True)
def index_fill(x: Value, axis: int, index: Value, value: Value) -> Value:
    return ops.index_put(x, value, index, axes=[axis])


@substitute_for("index_fill.int_Tensor", "index_fill_.int_Tensor")
def fill_by_mask(recorder: Recorder, original: Any, x: Tensor, axis: int, index: Tensor, value: Tensor) -> Any:
    """PyTorch's gradient for `value` lists the distinct indices, whose number depends on data."""
    if not value.requires_grad or value.dim():
        return original(x, axis, index, value)
    is_filled = torch.zeros_like(x, dtype=torch.bool).index_fill(axis, index, True)
    return _in_place_if_asked(original, x, torch.where(is_filled, value.to(x.dtype), x))


def _in_place_if_asked(original: Any, x: Tensor, result: Tensor) -> Tensor:
    return x.copy_(result) if original.__name__.endswith("_") else result


@aten("index_reduce", means=ops.scatter_reduce, at_least_1d=True)
def index_reduce(x: Value, axis: int, index: Value, source: Value, reduce: str, *, include_self: bool) -> Value:
    places = spread_index(index, x, axis)
    return ops.scatter_reduce(x, places, source, axis=axis, reduce=reduction_name(reduce), include_self=include_self)


@aten("take")
def take(x: Value, index: Value) -> Value:
    return ops.index(x.reshape(x.size), index)


@aten("put", means=ops.index_put)
def put(x: Value, index: Value, source: Value, accumulate: bool) -> Value:
    return ops.index_put(x.reshape(x.size), source.reshape(index.shape), index, accumulate=accumulate).reshape(x.shape)


def _by_axis(x: Value, indices: Indices) -> dict[int, Value]:
    """The integer tensor for each indexed axis. A mask that is the same in every run stands for its true positions."""
    positions: list[Value | None] = []
    for index in indices:
        if index is None or index.dtype not in (DType.BOOL, DType.U8):
            positions.append(index)
        elif index.node is not None and index.node.op is p.constant and index.ndim:
            expect_shape(index, x.shape[len(positions) :][: index.ndim], "The mask")
            positions += map(p.constant, index.node.attrs["value"].nonzero())
        else:
            raise UnsupportedOpError("This form of it takes no mask. Pass mask.nonzero(as_tuple=True) instead.")
    return {axis: position for axis, position in enumerate(positions) if position is not None}


@aten("index.Tensor", "_unsafe_index.Tensor", means=ops.index)
def index(x: Value, indices: Indices) -> Value:
    by_axis = _by_axis(x, indices)
    return ops.index(x, *by_axis.values(), axes=tuple(by_axis))


@aten("index_put", "_unsafe_index_put", "_index_put_impl", means=ops.index_put, promote=[2], widen=False)
def index_put(x: Value, indices: Indices, values: Value, accumulate: bool, unsafe: bool = False) -> Value:
    by_axis = _by_axis(x, indices)
    return ops.index_put(x, values, *by_axis.values(), axes=tuple(by_axis), accumulate=accumulate)


@substitute_for("index_put", "index_put_")
def put_under_mask(
    recorder: Recorder,
    original: Any,
    x: Tensor,
    indices: Sequence[Tensor | None],
    values: Tensor,
    accumulate: bool = False,
) -> Any:
    """`x[..., mask] = values` has no size that depends on data, but the gradient that PyTorch gives it does."""
    (axis, mask), *others = [(axis, index) for axis, index in enumerate(indices) if index is not None]
    is_mask = mask.dtype in MASK_DTYPES and mask.dim() > 0
    if others or not is_mask or mask.shape != x.shape[axis : axis + mask.dim()] or values.dtype != x.dtype:
        return original(x, masks_as_positions(x, indices), values, accumulate)
    rows, picked = x.flatten(axis, axis + mask.dim() - 1), mask.flatten().bool()
    values = values.reshape(((1,) * rows.dim() + values.shape)[-rows.dim() :])
    count = values.shape[axis]
    if from_torch_size(count) != 1:  # a slice for each place picked, or one for all; any other number is out of range
        shared = torch.where(torch.full((), count) == 1, picked.long(), -1)
        turn = torch.where(picked.sum() == count, picked.cumsum(0) * picked, shared)
        values = F.pad(values, [0, 0] * (rows.dim() - axis - 1) + [1, 0]).index_select(axis, turn)
    picked = picked.reshape(*picked.shape, *[1] * (rows.dim() - axis - 1))
    result = torch.where(picked, rows + values if accumulate else values.expand_as(rows), rows)
    return _in_place_if_asked(original, x, result.reshape(x.shape))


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
