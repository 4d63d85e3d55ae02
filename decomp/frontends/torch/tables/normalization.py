"""Batch, layer, group, RMS and weight norm."""

from typing import Any

from decomp import ops
from decomp.frontends.torch.table import aten
from decomp.ops.extrema import reduced_shape
from decomp.ops.standardizing import inverse_deviation
from decomp.rewrite.algebra import operands_of
from primitives import Value, cast
from primitives.arrays import full_like, zeros
from primitives.checks import expect_shape
from shape_infer import Shape, Size

Mask = tuple[bool, ...]
Optional = Value | None


def _unrounded(statistic: Value, shape: Shape) -> Value:
    """PyTorch rounds the statistics that it saves to f16 or bf16. Where the forward op is at hand, use its own."""
    unrounded = [x for x in operands_of(cast, statistic) if x.dtype is statistic.dtype.compute]
    return (unrounded[0] if unrounded else statistic).reshape(shape)


def _trailing(x: Value, shape: Shape) -> tuple[int, ...]:
    expect_shape(x, (*x.shape[: x.ndim - len(shape)], *shape), "x", "to end in the normalized shape")
    return tuple(range(-len(shape), 0))


def _saved(x: Value, shape: Shape, *statistics: Value) -> list[Value]:
    kept = reduced_shape(x, tuple(range(x.ndim - len(shape), x.ndim)), keepdim=True)
    return [_unrounded(each, kept) for each in statistics]


@aten("native_layer_norm")
def layer_norm(x: Value, shape: Shape, weight: Optional, bias: Optional, eps: float) -> Any:
    return ops.layer_norm(x, weight, bias, axis=_trailing(x, shape), eps=eps)


@aten("native_layer_norm_backward")
def layer_norm_backward(
    grad: Value, x: Value, shape: Shape, mean: Value, rstd: Value, weight: Optional, bias: Optional, mask: Mask
) -> Any:
    if weight is None and bias is not None and bias.dtype is not x.dtype:
        weight = full_like(bias, 1)  # gives the bias's gradient its dtype
    mean, rstd = _saved(x, shape, mean, rstd)
    return ops.layer_norm_grad(x, weight, mean, rstd, grad, axis=_trailing(x, shape), output_mask=mask)


@aten("_fused_rms_norm", means=ops.rms_norm)
def rms_norm(x: Value, shape: Shape, weight: Optional, eps: float | None) -> Any:
    eps = float(x.dtype.compute.finfo.eps) if eps is None else eps
    return ops.rms_norm(x, weight, axis=_trailing(x, shape), eps=eps)


@aten("_fused_rms_norm_backward", means=ops.rms_norm_grad)
def rms_norm_backward(grad: Value, x: Value, shape: Shape, rstd: Value, weight: Optional, mask: Mask) -> Any:
    (rstd,) = _saved(x, shape, rstd)
    return ops.rms_norm_grad(x, weight, rstd, grad, axis=_trailing(x, shape), output_mask=mask)


@aten("native_group_norm")
def group_norm(
    x: Value, weight: Optional, bias: Optional, batch: Size, channels: Size, area: Size, groups: int, eps: float
) -> Any:
    return ops.group_norm(x, weight, bias, groups=groups, eps=eps)


@aten("native_group_norm_backward")
def group_norm_backward(grad: Value, x: Value, mean: Value, rstd: Value, weight: Optional, *settings: Any) -> Any:
    *_, groups, mask = settings
    mean, rstd = (_unrounded(each, (x.shape[0], groups)) for each in (mean, rstd))
    return ops.group_norm_grad(x, weight, mean, rstd, grad, groups=groups, output_mask=mask)


@aten("native_batch_norm", "_native_batch_norm_legit", means=ops.batch_norm, updates=[3, 4])
def batch_norm(x: Value, weight: Optional, bias: Optional, mean: Optional, var: Optional, *settings: Any) -> Any:
    training, momentum, eps = settings
    results = ops.batch_norm(x, weight, bias, mean, var, training=training, momentum=momentum, eps=eps)
    if training:
        return results
    nothing = zeros([0], results[1].dtype)  # outside training, PyTorch saves no statistics
    return results[0], nothing, nothing, None, None


@aten("_native_batch_norm_legit.no_stats", means=ops.batch_norm)
def batch_norm_without_running(x: Value, weight: Optional, bias: Optional, *settings: Any) -> Any:
    return batch_norm(x, weight, bias, None, None, *settings)[:3]


@aten("_native_batch_norm_legit_no_training", means=ops.batch_norm)
def batch_norm_outside_training(*arguments: Any) -> Any:
    return batch_norm(*arguments[:5], False, *arguments[5:])[:3]


@aten("_native_batch_norm_legit_functional", means=ops.batch_norm)
def batch_norm_returning_running(*arguments: Any) -> Any:
    *results, mean, var = batch_norm(*arguments)
    return (*results, *(arguments[3:5] if mean is None else (mean, var)))


@aten("_batch_norm_with_update", means=ops.batch_norm, updates=[3, 4])
@aten("_batch_norm_with_update_functional", means=ops.batch_norm)
def batch_norm_with_reserve(*arguments: Any) -> Any:
    """The fourth result is a GPU library's scratch space."""
    results = batch_norm(*arguments[:5], True, *arguments[5:])
    return *results[:3], zeros([0], "u8"), *results[3:]


@aten("_batch_norm_no_update", means=ops.batch_norm)
def batch_norm_with_reserve_outside_training(*arguments: Any) -> Any:
    return *batch_norm_outside_training(*arguments), zeros([0], "u8")


@aten("native_batch_norm_backward", "batch_norm_backward")
def batch_norm_backward(
    grad: Value, x: Value, weight: Optional, running_mean: Value, running_var: Value, mean: Value, rstd: Value,
    training: bool, eps: float, mask: Mask, reserve: Optional = None,
) -> Any:  # fmt: skip
    if training:
        mean, rstd = (_unrounded(each, x.shape[1:2]) for each in (mean, rstd))
    else:
        mean, rstd = running_mean, inverse_deviation(running_var.astype(x.dtype.compute), eps)
    return ops.batch_norm_grad(x, weight, mean, rstd, grad, training=training, output_mask=mask)


def _per_slice(x: Value, values: Value, axis: int) -> Value:
    return values.reshape([size if each == axis else 1 for each, size in enumerate(x.shape)])


@aten("_weight_norm_interface", means=ops.weight_norm, promote=2)
def weight_norm(x: Value, gain: Value, axis: int) -> tuple[Value, Value]:
    out, norm = ops.weight_norm(x, _per_slice(x, gain, axis), axis=axis)
    return out, norm.reshape(gain.shape)


@aten("_weight_norm_interface_backward", means=ops.weight_norm_grad, promote=4)
def weight_norm_backward(grad: Value, x: Value, gain: Value, norm: Value, axis: int) -> tuple[Value, Value]:
    x_grad, gain_grad = ops.weight_norm_grad(x, _per_slice(x, gain, axis), _per_slice(x, norm, axis), grad, axis=axis)
    return x_grad, gain_grad.reshape(gain.shape)
