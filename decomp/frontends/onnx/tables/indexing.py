"""Reading and writing at computed positions, padding, sorting and scanning."""

from functools import partial
from typing import Any

from decomp import ops
from decomp.frontends.common.branches import on_axes
from decomp.frontends.common.importer import importer
from decomp.frontends.common.indexing import coordinates, leading_part, padded, padded_from, scanned, with_leading_part
from decomp.frontends.common.table import Integer, Integers, Ints, Offsets, Sizes, choose
from decomp.frontends.onnx.table import onnx_op
from decomp.frontends.onnx.tables.matrices import explicit_padding
from decomp.ops.indexing import wrap_negative
from primitives import Value, broadcast, cumprod, cumsum, gather, iota, pad, scatter_add, where
from primitives.arrays import along, expand_dims, full, narrow, positions, squeeze
from primitives.checks import expect_shape, require
from primitives.ir.types import I64
from primitives.ops.movement import with_size
from primitives.ops.operands import lift
from primitives.subscripts import from_either_end
from shape_infer import Size, ge, lt, maximum, minimum, normalize_axis, product

_REDUCTIONS = {"add": "sum", "mul": "prod", "max": "max", "min": "min", "mean": "mean"}


@onnx_op("Gather", means=ops.index_select)
def gather_(x: Value, index: Value, *, axis: int) -> Value:
    axis = normalize_axis(axis, x.ndim)
    extent, settled = x.shape[axis], importer().peek(index) if index.size == 1 else None
    if settled is not None and settled.dtype == object:
        # ONNX has no assertion, so exporters write one as a Gather that nothing reads.
        for condition in (ge(settled.item(), -extent), lt(settled.item(), extent)):
            require(condition, f"Its index should lie within axis {axis} of {x.type}.")
    elif settled is not None and index.ndim == 0:
        return squeeze(narrow(x, axis, from_either_end(int(settled), extent), 1), axis)
    return ops.index_select(x, wrap_negative(index, extent), axis=axis)


def _reachable(x: Value, index: Value, axis: int) -> Value:
    """The corner of x that `index` spans, which off `axis` may be smaller than x."""
    return leading_part(x, with_size(index.shape, axis, x.shape[normalize_axis(axis, x.ndim)]))


@onnx_op("GatherElements", means=gather)
def gather_elements(x: Value, index: Value, *, axis: int) -> Value:
    return gather(_reachable(x, index, axis), wrap_negative(index, x.shape[axis]), axis)


@onnx_op("GatherND", means=ops.index)
def gather_nd(x: Value, tuples: Value, *, batch_dims: int = 0) -> Value:
    batch = [positions(tuples.shape[:-1], axis) for axis in range(min(batch_dims, tuples.ndim))]
    expect_shape(tuples, (*x.shape[:batch_dims], *tuples.shape[batch_dims:]), "indices", "with the batch axes of data")
    return ops.index(x, *batch, *coordinates(tuples))


def _scattered(x: Value, index: Value, updates: Value, axis: int, reduction: str) -> Value:
    if reduction == "none":
        return ops.scatter(x, index, updates, axis=axis)
    if reduction == "add":
        return scatter_add(x, index, updates, axis)
    return ops.scatter_reduce(x, index, updates, axis=axis, reduce=choose(_REDUCTIONS, reduction, "reduction"))


@onnx_op("Scatter")
@onnx_op("ScatterElements", means=[ops.scatter, scatter_add, ops.scatter_reduce])
def scatter_elements(x: Value, index: Value, updates: Value, *, axis: int, reduction: str = "none") -> Value:
    corner = _reachable(x, index, axis)
    return with_leading_part(x, _scattered(corner, wrap_negative(index, x.shape[axis]), updates, axis, reduction))


@onnx_op("ScatterND", means=ops.index_put)
def scatter_nd(x: Value, tuples: Value, updates: Value, *, reduction: str = "none") -> Value:
    places = coordinates(tuples)
    if places and reduction in ("none", "add"):
        return ops.index_put(x, updates, *places, accumulate=reduction == "add")
    rows, width, count = product(x.shape[: len(places)]), product(x.shape[len(places) :]), product(tuples.shape[:-1])
    row = ops.index(iota(rows).reshape(x.shape[: len(places)]), *places) if places else full((count,), 0, I64)
    index = broadcast(row.reshape(count, 1), (count, width))
    return _scattered(x.reshape(rows, width), index, updates.reshape(count, width), 0, reduction).reshape(x.shape)


@onnx_op("TensorScatter")
def tensor_scatter(cache: Value, update: Value, starts: Value | None, *, mode: str, axis: int) -> Value:
    index = positions(update.shape, axis) + (0 if starts is None else along(starts, 0, update.ndim))
    if choose({"linear": False, "circular": True}, mode, "mode"):
        index = index % lift(cache.shape[axis])
    return ops.scatter(cache, broadcast(index, update.shape), update, axis=axis)


@onnx_op("ReverseSequence")
def reverse_sequence(x: Value, lengths: Value, *, batch_axis: int, time_axis: int) -> Value:
    time, length = positions(x.shape, time_axis), along(lengths, batch_axis, x.ndim)
    return gather(x, broadcast(where(time < length, length - 1 - time, time), x.shape), time_axis)


@onnx_op("OneHot")
def one_hot(index: Value, depth: Size, values: Value, *, axis: int, version: int) -> Value:
    classes = index.astype(I64) if version < 11 else wrap_negative(index.astype(I64), depth)
    return where(expand_dims(classes, axis) == along(iota(depth), axis, index.ndim + 1), values[1], values[0])


@onnx_op("Pad", means=[pad, ops.reflection_pad, ops.replication_pad, ops.circular_pad])
def pad_(x: Value, pads: Offsets, value: Any = 0, axes: Integers | None = None, *, mode: str) -> Value:
    chosen = range(x.ndim) if axes is None else axes
    return on_axes(chosen, x.ndim, partial(_padded_along, x, pads, value, mode), ordered=True)


def _padded_along(x: Value, pads: Sizes, value: Any, mode: str, axes: Ints) -> Value:
    axes = [normalize_axis(axis, x.ndim) for axis in axes]
    by_axis = dict(zip(axes, explicit_padding(pads, len(axes))))
    pairs = [by_axis.get(axis, (0, 0)) for axis in range(x.ndim)]
    if mode != "constant":  # what is cropped is not there to be mirrored or repeated
        cropped = padded(x, [(minimum(low, 0), minimum(high, 0)) for low, high in pairs], "constant")
        return padded(cropped, [(maximum(low, 0), maximum(high, 0)) for low, high in pairs], mode)
    if isinstance(value, Value):
        settled = importer().peek_constant(value)
        if settled is None:
            return padded_from(x, pairs, value.reshape())
        value = settled.item() if settled.size else 0
    return padded(x, pairs, mode, value)


@onnx_op("TopK")
def top_k(x: Value, k: Size, *, axis: int, largest: bool = True, sorted: bool = True) -> tuple[Value, Value]:
    return ops.topk(x, k=k, axis=axis, largest=largest)


@onnx_op("CumSum")
def cumulative_sum(x: Value, axis: Integer, *, exclusive: bool, reverse: bool) -> Value:
    return on_axes([axis], x.ndim, lambda axes: scanned(cumsum, x, axes[0], 0, exclusive=exclusive, reverse=reverse))


@onnx_op("CumProd")
def cumulative_product(x: Value, axis: Integer, *, exclusive: bool, reverse: bool) -> Value:
    return on_axes([axis], x.ndim, lambda axes: scanned(cumprod, x, axes[0], 1, exclusive=exclusive, reverse=reverse))


@onnx_op("LogCumSumExp")
def log_cumulative_sum(x: Value, *, axis: int) -> Value:
    return ops.logcumsumexp(x, axis=axis)
