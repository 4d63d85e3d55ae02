"""Sorting, searching, and running sums and extremes."""

import math
from typing import Any

import torch

import primitives as p
from decomp import ops
from decomp.foreign.torch_internals import below_autograd
from decomp.frontends.torch.recorder import Recorder
from decomp.frontends.torch.substitutes import substitute_for
from decomp.frontends.torch.table import aten
from decomp.frontends.torch.translation import promote
from primitives import DType, Value
from primitives.arrays import isnan, pad_axis
from shape_infer import Size, minimum

Pair = tuple[Value, Value]


@aten("sort", at_least_1d=True)
def sort(x: Value, axis: int, descending: bool) -> Pair:
    return ops.sort(x, axis=axis, descending=descending)


@aten("sort.stable", at_least_1d=True)
def stable_sort(x: Value, *, stable: bool | None, dim: int, descending: bool) -> Pair:
    return ops.sort(x, axis=dim, descending=descending)


@aten("topk", at_least_1d=True)
def topk(x: Value, k: Size, axis: int, largest: bool, in_order: bool) -> Pair:
    return ops.topk(x, k=k, axis=axis, largest=largest)


@aten("kthvalue", at_least_1d=True)
def kthvalue(x: Value, k: Size, axis: int, keepdim: bool) -> Pair:
    return ops.kthvalue(x, k=k, axis=axis, keepdim=keepdim)


@aten("mode", at_least_1d=True)
def mode(x: Value, axis: int, keepdim: bool) -> Pair:
    return ops.mode(x, axis=axis, keepdim=keepdim)


@aten("median.dim", at_least_1d=True)
def median(x: Value, axis: int, keepdim: bool) -> Pair:
    return ops.median(x, axis=axis, keepdim=keepdim)


@aten("nanmedian.dim", means=ops.median, at_least_1d=True)
def nanmedian(x: Value, axis: int, keepdim: bool) -> Pair:
    return ops.median(x, axis=axis, keepdim=keepdim, skip_nan=True)


def _flat_or_nan(x: Value) -> Value:
    """The median of no floats is NaN."""
    return pad_axis(x.reshape(x.size), 0, 0, 1 - minimum(x.size, 1) if x.dtype.is_float else 0, math.nan)


@aten("median")
def median_of_all(x: Value) -> Value:
    return ops.median(_flat_or_nan(x))[0]


@aten("nanmedian", means=ops.median)
def nanmedian_of_all(x: Value) -> Value:
    return ops.median(_flat_or_nan(x), skip_nan=True)[0]


def _comparable(*operands: Any) -> list[Value]:
    """Tensors or numbers in one dtype that keeps their order. A number takes a float tensor's dtype, as in PyTorch."""
    dtypes = {each.dtype for each in operands if isinstance(each, Value)}
    floats = {dtype for dtype in dtypes if dtype.is_float}
    if floats:
        common = floats.pop() if len(floats) == 1 else DType.F64
    else:
        common = DType.F32 if any(isinstance(each, float) for each in operands) else DType.I64
    return [promote(each, common) for each in operands]


@aten("searchsorted.Tensor", "searchsorted.Scalar")
def searchsorted(
    boundaries: Value, x: Any, *, out_int32: bool, right: bool, side: str | None, sorter: Value | None
) -> Value:
    ordered = boundaries if sorter is None else p.gather(boundaries, sorter, -1)
    return ops.searchsorted(*_comparable(ordered, x), right=right or side == "right")


@aten("bucketize.Tensor", "bucketize.Scalar", means=ops.searchsorted)
def bucketize(x: Any, boundaries: Value, *, out_int32: bool, right: bool) -> Value:
    return ops.searchsorted(*_comparable(boundaries, x), right=right)


@aten("isin.Tensor_Tensor", "isin.Tensor_Scalar", "isin.Scalar_Tensor")
def isin(elements: Any, members: Any, *, assume_unique: bool, invert: bool) -> Value:
    x, table = _comparable(elements, members)
    ordered, _ = ops.sort(table.reshape(table.size))
    place = ops.searchsorted(p.where(isnan(ordered), x.dtype.highest, ordered), x)  # NaN would mislead the search
    found = (place < table.size) & (ops.index_select(pad_axis(ordered, 0, 0, 1), place, axis=0) == x)
    return ~found if invert else found


@aten("cumsum", promote=1, at_least_1d=True)
def cumsum(x: Value, axis: int) -> Value:
    return p.cumsum(x, axis)


@aten("cumprod", means=ops.cumulative_prod, promote=1, at_least_1d=True)
def cumprod(x: Value, axis: int) -> Value:
    return ops.cumulative_prod(x, axis=axis)


@substitute_for("cumprod_backward")
def keep_whole(recorder: Recorder, original: Any, *args: Any) -> Any:
    """PyTorch would loop over the axis, in quadratic time. Only that loop can be differentiated by PyTorch again."""
    if torch.is_grad_enabled():
        return original(*args)
    with below_autograd():
        return original(*args)


@aten("cumprod_backward", means=ops.cumulative_prod_grad, at_least_1d=True)
def cumprod_backward(grad: Value, x: Value, axis: int, out: Value) -> Value:
    return ops.cumulative_prod_grad(x.astype(grad.dtype), grad, axis=axis)


@aten("cummax", at_least_1d=True)
def cummax(x: Value, axis: int) -> Pair:
    return ops.cummax(x, axis=axis)


@aten("cummin", at_least_1d=True)
def cummin(x: Value, axis: int) -> Pair:
    return ops.cummin(x, axis=axis)


@aten("logcumsumexp", "_logcumsumexp", at_least_1d=True)
def logcumsumexp(x: Value, axis: int) -> Value:
    return ops.logcumsumexp(x, axis=axis)
