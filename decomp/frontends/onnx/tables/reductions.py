"""Reductions, normalizations and losses."""

from collections.abc import Callable
from functools import partial
from typing import Any

from decomp import ops
from decomp.frontends.common.branches import on_axes
from decomp.frontends.common.importer import importer
from decomp.frontends.common.table import Integers, Ints
from decomp.frontends.onnx.table import dtype_of, onnx_op
from primitives import Value, broadcast, exp, log, pad, reshape, sqrt, stop_gradient, where
from primitives.arrays import along, positions
from primitives.checks import simplified
from primitives.ir.results import as_results
from primitives.ir.types import F64, I64
from shape_infer import maximum, normalize_axes, normalize_axis, product

Reduction = Callable[..., Value]


def _in_floats(reduce: Reduction, x: Value, **over: object) -> Value:
    return reduce(x if x.dtype.is_float else x.astype(F64), **over).astype(x.dtype)


def _extreme(reduce: Reduction, x: Value, axis: tuple[int, ...], keepdim: bool) -> Value:
    """The extreme of nothing is the dtype's opposite one."""
    filler = [maximum(1 - size, 0) if at in axis else 0 for at, size in enumerate(x.shape)]
    opposite = x.dtype.lowest if reduce is ops.amax else x.dtype.highest
    return reduce(pad(x, [0] * x.ndim, list(map(simplified, filler)), opposite), axis=axis, keepdim=keepdim)


def _reduction(reduce: Reduction) -> Reduction:
    def entry(x: Value, axes: Integers = (), *, keepdims: bool, noop_with_empty_axes: bool = False) -> Value:
        def reduced(chosen: Ints) -> Value:
            return reduce(x, axis=normalize_axes(chosen, x.ndim), keepdim=keepdims).astype(x.dtype)

        return on_axes(axes if axes or noop_with_empty_axes else range(x.ndim), x.ndim, reduced)

    return entry


onnx_op("ReduceSum", means=ops.sum)(_reduction(ops.sum))
onnx_op("ReduceProd", means=ops.prod)(_reduction(ops.prod))
onnx_op("ReduceMax", means=ops.amax)(_reduction(partial(_extreme, ops.amax)))
onnx_op("ReduceMin", means=ops.amin)(_reduction(partial(_extreme, ops.amin)))
onnx_op("ReduceMean", means=ops.mean)(_reduction(partial(_in_floats, ops.mean)))
onnx_op("ReduceL2", means=ops.vector_norm)(_reduction(partial(_in_floats, ops.vector_norm)))
onnx_op("ReduceLogSumExp", means=ops.logsumexp)(_reduction(partial(_in_floats, ops.logsumexp)))
onnx_op("ReduceL1")(_reduction(lambda x, **over: ops.sum(abs(x), **over)))
onnx_op("ReduceSumSquare")(_reduction(lambda x, **over: ops.sum(x * x, **over)))
onnx_op("ReduceLogSum")(_reduction(partial(_in_floats, lambda x, **over: log(ops.sum(x, **over)))))


@onnx_op("ArgMax")
def argmax(x: Value, *, axis: int, keepdims: bool, select_last_index: bool = False) -> Value:
    return ops.argmax(x, axis=axis, keepdim=keepdims, last=select_last_index)


@onnx_op("ArgMin")
def argmin(x: Value, *, axis: int, keepdims: bool, select_last_index: bool = False) -> Value:
    return ops.argmin(x, axis=axis, keepdim=keepdims, last=select_last_index)


@onnx_op("GlobalAveragePool", means=ops.mean)
def global_average_pool(x: Value) -> Value:
    return ops.mean(x, axis=range(2, x.ndim), keepdim=True)


@onnx_op("GlobalMaxPool", means=ops.amax)
def global_max_pool(x: Value) -> Value:
    return ops.amax(x, axis=range(2, x.ndim), keepdim=True)


@onnx_op("GlobalLpPool", means=ops.vector_norm)
def global_lp_pool(x: Value, *, p: int) -> Value:
    return ops.vector_norm(x, p=p, axis=range(2, x.ndim), keepdim=True)


def _along_rows(function: Reduction) -> Reduction:
    def entry(x: Value, *, axis: int, version: int) -> Value:
        """Before opset 13, a row is everything from `axis` on."""
        axis = normalize_axis(axis, x.ndim)
        rows = x if version >= 13 else x.reshape(*x.shape[:axis], product(x.shape[axis:]))
        return reshape(function(rows, axis=axis), x.shape)

    return entry


def _hardmax(x: Value, axis: int) -> Value:
    return (positions(x.shape, axis) == ops.argmax(x, axis=axis, keepdim=True)).astype(x.dtype)


def _log_softmax(x: Value, axis: int) -> Value:
    """ONNX wants the logarithm of a chance near 1 to be exact too, so it is taken again from the other chances."""
    out = ops.log_softmax(x, axis=axis)
    is_near_one = out > -0.01
    others = ops.sum(where(is_near_one, 0, exp(out)), axis=axis, keepdim=True)
    return out + stop_gradient(where(is_near_one, ops.log1p(-others) - out, 0))


onnx_op("Softmax")(_along_rows(ops.softmax))
onnx_op("LogSoftmax")(_along_rows(_log_softmax))
onnx_op("Hardmax")(_along_rows(_hardmax))


@onnx_op("LpNormalization")
def lp_normalization(x: Value, *, p: int, axis: int) -> Value:
    norm = ops.vector_norm(x, p=p, axis=axis, keepdim=True)
    return where(norm == 0, 0, x / where(norm == 0, 1, norm))


@onnx_op("BatchNormalization", means=ops.batch_norm)
def batch_norm(
    x: Value,
    weight: Value,
    bias: Value,
    mean: Value,
    variance: Value,
    *,
    epsilon: float,
    momentum: float,
    training_mode: bool = False,
) -> tuple[Value | None, ...]:
    if not importer().freeze(mean, variance) and not training_mode:
        # These statistics come from data, so they need a gradient, which our op gives to none.
        wide = (along(each.astype(x.dtype.compute), 1, x.ndim) for each in (weight, bias, mean, variance))
        scale, shift, centre, spread = wide
        return (((x.astype(scale.dtype) - centre) / sqrt(spread + epsilon) * scale + shift).astype(x.dtype),)
    out, _, _, *running = ops.batch_norm(
        x, weight, bias, mean, variance, training=training_mode, momentum=1 - momentum, eps=epsilon, correction=0
    )
    return (out, *running) if training_mode else (out,)


@onnx_op("InstanceNormalization", means=ops.instance_norm)
def instance_norm(x: Value, weight: Value, bias: Value, *, epsilon: float) -> Value:
    return ops.instance_norm(x, weight, bias, eps=epsilon)[0]


def normalized(norm: Callable[..., Any], x: Value, factors: list[Value], axis: int, epsilon: float) -> list[Value]:
    """The results of `norm` over the axes from `axis` on. `factors`, a scale and perhaps a bias, broadcast to x."""
    axes = range(normalize_axis(axis, x.ndim), x.ndim)
    row = x.shape[axes.start :]
    if all(set(each.shape[: -len(row)]) <= {1} for each in factors):
        in_rows = (broadcast(each.reshape(each.shape[-len(row) :]), row) for each in factors)
        return list(norm(x, *in_rows, axis=axes, eps=epsilon))
    out, *statistics = norm(x, axis=axes, eps=epsilon)
    scale, *shift = (broadcast(each, x.shape) for each in factors)
    return [sum(shift, start=out.astype(scale.dtype) * scale), *statistics]


@onnx_op("LayerNormalization", means=ops.layer_norm)
def layer_norm(
    x: Value, weight: Value, bias: Value | None, *, axis: int, epsilon: float, stash_type: int
) -> tuple[Value, ...]:
    factors = [weight] if bias is None else [weight, bias]
    out, mean, rstd = normalized(ops.layer_norm, x, factors, axis, epsilon)
    return out, mean.astype(dtype_of(stash_type)), rstd.astype(dtype_of(stash_type))


@onnx_op("RMSNormalization", means=ops.rms_norm)
def rms_norm(x: Value, weight: Value, *, axis: int, epsilon: float, stash_type: int) -> Value:
    return normalized(ops.rms_norm, x, [weight], axis, epsilon)[0].astype(weight.dtype)


@onnx_op("NegativeLogLikelihoodLoss", means=ops.nll_loss)
def nll_loss(x: Value, target: Value, weight: Value | None, *, reduction: str, ignore_index: int = -(2**31)) -> Value:
    results = ops.nll_loss(x, target.astype(I64), weight, reduction=reduction, ignore_index=ignore_index)
    loss: Value = as_results(results)[0]
    return loss


@onnx_op("SoftmaxCrossEntropyLoss")
def cross_entropy(
    x: Value, target: Value, weight: Value | None, *, reduction: str, ignore_index: int = -(2**31)
) -> tuple[Value, Value]:
    log_chances = _log_softmax(x, 1)
    return nll_loss(log_chances, target, weight, reduction=reduction, ignore_index=ignore_index), log_chances
