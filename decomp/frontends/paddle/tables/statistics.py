"""Sorting, order statistics, running extremes, and the rarer reductions."""

from collections.abc import Callable
from functools import partial

from decomp import ops
from decomp.frontends.common.elementwise import divide
from decomp.frontends.common.table import Ints, choose
from decomp.frontends.paddle.quickselect import selected
from decomp.frontends.paddle.table import dtype_of, paddle_op, pull_back
from decomp.ops.extrema import reduced_shape, reduction_axes
from primitives import DType, Value, gather, reduce_sum, reshape, scatter_add, transpose, where
from primitives.arrays import full_like, isnan, larger, pad_axis, positions, squeeze, zeros_like
from primitives.checks import require
from primitives.ops.movement import with_size
from primitives.ops.operands import lift
from shape_infer import Size, ge, product

Finder = Callable[..., tuple[Value, Value]]


def _found(find: Finder, x: Value, **settings: int) -> tuple[Value, Value]:
    """Paddle takes a scalar for a vector of one element."""
    values, indices = find(x if x.ndim else x.reshape(1), **settings)
    return (values, indices) if x.ndim else (values.reshape(), indices.reshape())


@paddle_op("argsort", means=ops.sort, grad="_ x g")
def argsort(x: Value, *, axis: int, descending: bool, stable: bool = False) -> tuple[Value, Value]:
    return _found(ops.sort, x, axis=axis, descending=descending)


@paddle_op("topk", means=ops.topk)
def topk(x: Value, k: Size, *, axis: int, largest: bool, sorted: bool) -> tuple[Value, Value]:
    find = partial(ops.topk, k=k, axis=axis, largest=largest)
    return _found(lambda x: selected(find, x, axis, k - 1, largest=largest, is_sorted=sorted), x)


@paddle_op("topk_grad")
def topk_grad(x: Value, indices: Value, g: Value, k: Size, *, axis: int, largest: bool, sorted: bool) -> Value:
    return to_the_indices(x, indices, g, axis=axis)


@paddle_op("kthvalue")
def kthvalue(x: Value, *, k: int, axis: int, keepdim: bool) -> tuple[Value, Value]:
    find = partial(ops.kthvalue, k=k, axis=axis, keepdim=True)
    value, index = _found(lambda x: selected(find, x, axis, k - 1), x)
    return (value, index) if keepdim or not x.ndim else (squeeze(value, axis), squeeze(index, axis))


@paddle_op("mode")
def mode(x: Value, *, axis: int, keepdim: bool) -> tuple[Value, Value]:
    return _found(ops.mode, x, axis=axis, keepdim=keepdim)


@paddle_op("kthvalue_grad", "mode_grad")
def to_the_found(x: Value, indices: Value, g: Value, *, axis: int, keepdim: bool, k: int = 1) -> Value:
    if not x.ndim:
        return g
    shape = with_size(x.shape, axis, 1)
    return where(positions(x.shape, axis) == reshape(indices, shape), reshape(g, shape), 0)


def _running(find: Finder) -> Finder:
    def entry(x: Value, *, axis: int, dtype: str) -> tuple[Value, Value]:
        values, indices = _found(find, x, axis=axis)
        return values, indices.astype(dtype_of(dtype))

    return entry


paddle_op("cummax")(_running(ops.cummax))
paddle_op("cummin")(_running(ops.cummin))


@paddle_op("cummax_grad", "cummin_grad")
def to_the_indices(x: Value, indices: Value, g: Value, *, axis: int) -> Value:
    return scatter_add(zeros_like(x), indices.astype(DType.I64), g, axis) if x.ndim else g


def _as_rows(x: Value, axis: Ints) -> Value:
    """A matrix with a row for each result of reducing along `axis`."""
    reduced = reduction_axes(x, axis or None)
    kept = [each for each in range(x.ndim) if each not in reduced]
    sizes = (product(x.shape[each] for each in axes) for axes in (kept, reduced))
    return transpose(x, [*kept, *reduced]).reshape(*sizes)


def _middles(rows: Value, *, skip_nan: bool) -> tuple[Value, Value]:
    """Where the lower and the upper middle element of each row are. The first NaN is both, unless it is skipped."""
    require(ge(rows.shape[1], 1), "A median needs at least one element.")
    numbers = reduce_sum((~isnan(rows)).astype(DType.I64), 1)[:, None]
    is_nan = numbers == 0 if skip_nan else numbers < rows.shape[1]
    # To skip NaN, Paddle selects as many elements of each row as the fullest has.
    last_rank = ops.amax(pad_axis(numbers, 0, 0, 1)) - 1 if skip_nan else rows.shape[1] // 2
    _, order = selected(partial(ops.sort, axis=1), rows, 1, last_rank)
    first_nan = ops.argmax(isnan(rows).astype(DType.I32), axis=1, keepdim=True)
    lower, upper = (gather(order, rank, 1) for rank in (larger(numbers - 1, 0) // 2, numbers // 2))
    return where(is_nan, first_nan, lower), where(is_nan, first_nan, upper)


def _define_median(name: str, *, skip_nan: bool) -> None:
    @paddle_op(name, means=[])
    def median(x: Value, *, axis: Ints, keepdim: bool, mode: str) -> tuple[Value, Value | None]:
        rows, shape = _as_rows(x, axis), reduced_shape(x, reduction_axes(x, axis or None), keepdim)
        lower, upper = _middles(rows, skip_nan=skip_nan)
        low, high = gather(rows, lower, 1), gather(rows, upper, 1)
        if choose({"avg": True, "min": False}, mode, "mode"):
            return reshape(where(lower == upper, low, divide(low + high, full_like(low, 2))), shape), None
        return reshape(low, shape), reshape(where(isnan(low), -1, lower) if skip_nan else lower, shape)

    @paddle_op(f"{name}_grad")
    def median_grad(
        x: Value, out: Value, indices: Value | None, g: Value, *, axis: Ints, keepdim: bool, mode: str
    ) -> tuple[Value, ...]:
        """The elements that equal the median share its gradient. If there are none, the two middle ones do."""
        rows = _as_rows(x, axis)
        out, g = out.reshape(out.size, 1), g.reshape(g.size, 1)
        lower, upper = (positions(rows.shape, 1) == each for each in _middles(rows, skip_nan=skip_nan))
        if mode == "min" and len(axis) == 1:
            shares = lower
        else:
            shares = where(ops.any(rows == out, axis=1, keepdim=True), rows == out, lower | upper)
        if skip_nan:
            shares = shares & ~isnan(rows)
        count = larger(ops.sum(shares, axis=1, keepdim=True), 1).astype(g.dtype)
        return pull_back(lambda x: _as_rows(x, axis), [x], where(shares, g / count, 0))


_define_median("median", skip_nan=False)
_define_median("nanmedian", skip_nan=True)


@paddle_op("nansum", means=ops.sum)
def nansum(x: Value, axis: Ints, *, keepdim: bool, result: DType) -> Value:
    return ops.sum(where(isnan(x), 0, x).astype(result), axis=axis or None, keepdim=keepdim).astype(result)


@paddle_op("nansum_grad")
def nansum_grad(x: Value, g: Value, axis: Ints, *, keepdim: bool, reduce_all: bool) -> tuple[Value, ...]:
    return pull_back(lambda x: nansum(x, () if reduce_all else axis, keepdim=keepdim, result=g.dtype), [x], g)


@paddle_op("std", grad="x _ g")
def std(x: Value, *, axis: Ints, keepdim: bool, unbiased: bool, correction: float) -> Value:
    return ops.std(x, axis=axis or None, correction=correction, keepdim=keepdim)


@paddle_op("variance", means=ops.var)
def variance(x: Value, *, axis: Ints, keepdim: bool) -> Value:
    return ops.var(x, axis=axis or None, correction=0, keepdim=keepdim)


@paddle_op("l1_norm", grad="x g")
def l1_norm(x: Value) -> Value:
    return ops.sum(abs(x))


@paddle_op("accuracy")
def accuracy(scores: Value, best: Value, label: Value) -> tuple[Value, Value, Value]:
    """The share and the number of rows whose label is among their `best`, and the number of rows."""
    correct = ops.sum(ops.any(best == label.reshape(best.shape[0], 1), axis=1))
    total = lift(best.shape[0], DType.I32)
    return correct.astype(DType.F32) / larger(total, 1).astype(DType.F32), correct.astype(DType.I32), total


@paddle_op("searchsorted")
def searchsorted(boundaries: Value, x: Value, *, out_int32: bool, right: bool) -> Value:
    common = x.dtype if x.dtype is boundaries.dtype else DType.F64
    places = ops.searchsorted(boundaries.astype(common), x.astype(common), right=right)
    return places.astype(DType.I32 if out_int32 else DType.I64)
