"""Reductions, statistics, norms of vectors, and distances."""

from collections.abc import Callable
from typing import Any

from decomp import ops
from decomp.frontends.torch.table import aten
from decomp.ops.rows import Rows
from primitives import DType, Value, broadcast, gather, sqrt, where
from primitives.arrays import isnan
from shape_infer import normalize_axis

#: To most of these ops an empty tuple means every axis, as None does.
Dims = tuple[int, ...] | None


@aten("sum", "sum.dim_IntList", promote=1, widen=False)
def total(x: Value, axes: Dims = None, keepdim: bool = False, *, result_dtype: DType) -> Value:
    return ops.sum(x, axis=axes or None, keepdim=keepdim).astype(result_dtype)


@aten("nansum", promote=1, widen=False)
def nansum(x: Value, axes: Dims, keepdim: bool) -> Value:
    return ops.sum(where(isnan(x), 0, x), axis=axes or None, keepdim=keepdim)


@aten("mean", "mean.dim", promote=1, widen=False)
def mean(x: Value, axes: Dims = None, keepdim: bool = False) -> Value:
    return ops.mean(x, axis=axes or None, keepdim=keepdim)


@aten("prod", "prod.dim_int", promote=1, widen=False)
def prod(x: Value, axis: int | None = None, keepdim: bool = False, *, result_dtype: DType) -> Value:
    return ops.prod(x, axis=axis, keepdim=keepdim).astype(result_dtype)


@aten("logsumexp", promote=1, widen=False)
def logsumexp(x: Value, axes: Dims, keepdim: bool) -> Value:
    return ops.logsumexp(x, axis=axes or None, keepdim=keepdim)


@aten("count_nonzero", "count_nonzero.dim_IntList")
def count_nonzero(x: Value, axes: Dims | int) -> Value:
    return ops.sum(x != 0, axis=None if axes == () else axes)


@aten("any", "any.dim", "any.dims", "_is_any_true")
def any_true(x: Value, axes: Dims | int = None, keepdim: bool = False, *, result_dtype: DType) -> Value:
    return ops.any(x, axis=axes, keepdim=keepdim).astype(result_dtype)


@aten("all", "all.dim", "all.dims", "_is_all_true")
def all_true(x: Value, axes: Dims | int = None, keepdim: bool = False, *, result_dtype: DType) -> Value:
    return ops.all(x, axis=axes, keepdim=keepdim).astype(result_dtype)


aten("max")(ops.amax)
aten("min")(ops.amin)
aten("argmax")(lambda x, axis, keepdim: ops.argmax(x, axis=axis, keepdim=keepdim))
aten("argmin")(lambda x, axis, keepdim: ops.argmin(x, axis=axis, keepdim=keepdim))


def _first_extreme(find: Callable[..., Value], x: Value, axis: int, keepdim: bool) -> tuple[Value, Value]:
    """Gathering the value sends the whole gradient to the one element that the index names."""
    index, rows = find(x, axis=axis, keepdim=True), Rows(x, axis, keepdim)
    return rows.finish(gather(x, index, axis)), rows.finish(index)


aten("max.dim", at_least_1d=True)(lambda x, axis, keepdim: _first_extreme(ops.argmax, x, axis, keepdim))
aten("min.dim", at_least_1d=True)(lambda x, axis, keepdim: _first_extreme(ops.argmin, x, axis, keepdim))


@aten("var.correction")
def var(x: Value, axes: Dims, *, correction: float | None, keepdim: bool) -> Value:
    return ops.var(x, axis=axes or None, correction=1 if correction is None else correction, keepdim=keepdim)


@aten("std.correction")
def std(x: Value, axes: Dims, *, correction: float | None, keepdim: bool) -> Value:
    return ops.std(x, axis=axes or None, correction=1 if correction is None else correction, keepdim=keepdim)


@aten("var_mean.correction", means=[ops.var, ops.mean])
def var_mean(x: Value, axes: Dims, *, correction: float | None, keepdim: bool) -> tuple[Value, Value]:
    return var(x, axes, correction=correction, keepdim=keepdim), mean(x, axes, keepdim)


@aten("std_mean.correction", means=[ops.std, ops.mean])
def std_mean(x: Value, axes: Dims, *, correction: float | None, keepdim: bool) -> tuple[Value, Value]:
    return std(x, axes, correction=correction, keepdim=keepdim), mean(x, axes, keepdim)


@aten(
    "linalg_vector_norm", "norm.Scalar", "norm.ScalarOpt_dim", "norm.ScalarOpt_dtype", "norm.ScalarOpt_dim_dtype",
    means=ops.vector_norm, promote=1, widen=False,
)  # fmt: skip
def norm(x: Value, p: float | None, axes: Dims = None, keepdim: bool = False) -> Value:
    return ops.vector_norm(x, p=2 if p is None else p, axis=axes or None, keepdim=keepdim)


aten("dist", promote=2)(lambda x, y, p: ops.vector_norm(x - y, p=p))


@aten("renorm", promote=1)
def renorm(x: Value, p: float, axis: int, limit: float) -> Value:
    others = [each for each in range(x.ndim) if each != normalize_axis(axis, x.ndim)]
    lengths = ops.vector_norm(x, p=p, axis=others, keepdim=True)
    return x * where(lengths > limit, limit / (lengths + 1e-7), 1)


@aten("_euclidean_dist", promote=2)
def euclidean_distances(x: Value, y: Value) -> Value:
    """The form of cdist that trades the digits of small distances for the speed of a matrix product."""
    x_squares, y_squares = (ops.sum(each * each, axis=-1, keepdim=True) for each in (x, y))
    squares = x_squares + y_squares.mT - 2 * (x @ y.mT)
    return where(squares <= 0, 0, sqrt(where(squares <= 0, 1, squares)))


aten("_cdist_forward")(lambda x, y, p, method: ops.cdist(x, y, p=p))
aten("_pdist_forward")(lambda x, p: ops.pdist(x, p=p))
aten("_pdist_backward")(lambda grad, x, p, out: ops.pdist_grad(x, out, grad, p=p))


@aten("_cdist_backward")
def cdist_backward(grad: Value, x: Value, y: Value, p: float, out: Value) -> Any:
    """Unless it is empty, the kernel leaves the gradient unsummed over the batch axes that x was broadcast along."""
    if 0 not in (*out.shape, x.shape[-1]):
        x = broadcast(x, (*out.shape[:-2], *x.shape[-2:]))
    return ops.cdist_grad(x, y, out, grad, p=p, output_mask=(True, False))[0]
