"""Reductions. An empty list of axes means all of them."""

import math
from collections.abc import Callable
from typing import Any

from decomp import ops
from decomp.frontends.common.table import Ints
from decomp.frontends.paddle.table import paddle_op
from decomp.ops.extrema import reduced_shape, reduction_axes
from primitives import DType, Value, broadcast, reshape, where
from primitives.arrays import sum_to
from primitives.checks import expect_shape
from primitives.ops.operands import lift
from shape_infer import product

Reduction = Callable[..., Value]

_NO_DTYPE = "Undefined(ALL_DTYPE)"


def _axes(axis: Ints, reduce_all: bool) -> Ints | None:
    return None if reduce_all or not axis else axis


def _reduction(reduce: Reduction) -> Reduction:
    def entry(x: Value, axis: Ints = (), *, keepdim: bool = False, reduce_all: bool = False) -> Value:
        return reduce(x, axis=_axes(axis, reduce_all), keepdim=keepdim)

    return entry


def _mean(x: Value, *, axis: Ints | None, keepdim: bool) -> Value:
    """That of integers is rounded toward zero."""
    if x.dtype.is_float:
        return ops.mean(x, axis=axis, keepdim=keepdim)
    count = product(x.shape[each] for each in reduction_axes(x, axis))
    return ops.trunc_divide(ops.sum(x, axis=axis, keepdim=keepdim), lift(count, DType.I64)).astype(x.dtype)


def _extreme_grad(gradient: Reduction) -> Reduction:
    def entry(x: Value, out: Value, g: Value, axis: Ints = (), *, keepdim: bool, reduce_all: bool = False) -> Value:
        return gradient(x, out, g, axis=_axes(axis, reduce_all), keepdim=keepdim)

    return entry


paddle_op("amax", "max", means=ops.amax)(_reduction(ops.amax))
paddle_op("amin", "min", means=ops.amin)(_reduction(ops.amin))
paddle_op("amax_grad", "max_grad", means=ops.amax_grad)(_extreme_grad(ops.amax_grad))
paddle_op("amin_grad", "min_grad", means=ops.amin_grad)(_extreme_grad(ops.amin_grad))
paddle_op("mean", means=ops.mean, grad="x g axis")(_reduction(_mean))
paddle_op("mean_all", means=ops.mean, grad="x g")(_reduction(ops.mean))
paddle_op("prod", grad="x _ g axis")(_reduction(ops.prod))
paddle_op("logsumexp", grad="x _ g")(_reduction(ops.logsumexp))
paddle_op("all")(_reduction(ops.all))
paddle_op("any")(_reduction(ops.any))


@paddle_op("sum")
def sum_(x: Value, axis: Ints, *, keepdim: bool, result: DType, dtype: str = _NO_DTYPE) -> Value:
    if dtype == _NO_DTYPE and x.dtype.is_float:
        result = x.dtype  # after the `log` of integers, the program states an integer type for floats
    return ops.sum(x.astype(result), axis=axis or None, keepdim=keepdim).astype(result)


@paddle_op("sum_grad")
def sum_grad(x: Value, g: Value, axis: Ints, *, keepdim: bool, reduce_all: bool) -> Value:
    axes = reduction_axes(x, _axes(axis, reduce_all))
    expect_shape(g, reduced_shape(x, axes, keepdim), "out_grad", "the forward result")
    return broadcast(reshape(g.astype(x.dtype), reduced_shape(x, axes, keepdim=True)), x.shape)


def _position(find: Reduction) -> Reduction:
    def entry(x: Value, axis: int, *, keepdims: bool, flatten: bool, result: DType) -> Value:
        return find(x, axis=None if flatten else axis, keepdim=keepdims).astype(result)

    return entry


paddle_op("argmax")(_position(ops.argmax))
paddle_op("argmin")(_position(ops.argmin))


@paddle_op("var", grad="x g")
def variance(x: Value, *, axis: Ints, keepdim: bool, unbiased: bool, correction: float) -> Value:
    return ops.var(x, axis=axis or None, correction=correction, keepdim=keepdim)


@paddle_op("p_norm", means=ops.vector_norm)
def p_norm(x: Value, *, porder: float, axis: int, epsilon: Any, keepdim: bool, asvector: bool) -> Value:
    return ops.vector_norm(x, p=porder, axis=None if asvector else axis, keepdim=keepdim)


@paddle_op("p_norm_grad", means=ops.vector_norm_grad)
def p_norm_grad(
    x: Value, out: Value, g: Value, *, porder: float, axis: int, epsilon: Any, keepdim: bool, asvector: bool
) -> Value:
    return _norm_grad(x, out, g, porder, None if asvector else axis, keepdim)


def _norm_grad(x: Value, out: Value, g: Value, p: float, axis: int | None, keepdim: bool) -> Value:
    """For an infinite p, each of the elements that tie gets the whole gradient. In PyTorch they share it."""
    if not math.isinf(p):
        return ops.vector_norm_grad(x, out, g, p=p, axis=axis, keepdim=keepdim)
    shape = reduced_shape(x, reduction_axes(x, axis), keepdim=True)
    return where(abs(x) == reshape(out, shape), ops.sign(x) * reshape(g, shape), 0)


@paddle_op("frobenius_norm", means=ops.vector_norm, grad="x _ g axis")
def frobenius_norm(x: Value, axis: Ints, *, keep_dim: bool, reduce_all: bool) -> Value:
    return ops.vector_norm(x, axis=_axes(axis, reduce_all), keepdim=keep_dim)


@paddle_op("dist")
def distance(x: Value, y: Value, *, p: float) -> Value:
    return ops.vector_norm(x - y, p=p)


@paddle_op("dist_grad")
def distance_grad(x: Value, y: Value, out: Value, g: Value, *, p: float) -> tuple[Value, Value]:
    gap_grad = _norm_grad(x - y, out, g, p, None, False)
    return sum_to(gap_grad, x.shape), -sum_to(gap_grad, y.shape)


@paddle_op("squared_l2_norm", grad="x g")
def squared_norm(x: Value) -> Value:
    return ops.sum(x * x).reshape(1)
