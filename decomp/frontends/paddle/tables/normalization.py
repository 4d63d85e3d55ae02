"""Normalization layers."""

from decomp import ops
from decomp.frontends.common.importer import importer
from decomp.frontends.common.table import Ints
from decomp.frontends.paddle.layouts import channel_axis, channels_first
from decomp.frontends.paddle.table import paddle_op
from primitives import Value, reshape
from shape_infer import normalize_axis


def _is_training(*, is_test: bool, use_global_stats: bool, trainable_statistics: bool) -> bool:
    return not (use_global_stats or (is_test and not trainable_statistics))


@paddle_op("batch_norm", overwrites=[None, 1, 2])
def batch_norm(
    x: Value,
    mean: Value,
    variance: Value,
    weight: Value | None,
    bias: Value | None,
    *,
    momentum: float,
    epsilon: float,
    data_format: str,
    **mode: bool,
) -> tuple[Value | None, ...]:
    importer().freeze(mean, variance)
    training = _is_training(**mode)
    out, saved_mean, rstd, *running = ops.batch_norm(
        x, weight, bias, mean, variance, training=training, momentum=1 - momentum, eps=epsilon,
        axis=channel_axis(x, data_format), correction=0,
    )  # fmt: skip
    return out, *(running if training else (mean, variance)), saved_mean, rstd


@paddle_op("batch_norm_grad")
def batch_norm_grad(
    x: Value,
    weight: Value | None,
    bias: Value | None,
    running_mean: Value | None,
    running_variance: Value | None,
    mean: Value,
    rstd: Value,
    workspace: Value | None,
    g: Value,
    *,
    momentum: float,
    epsilon: float,
    data_format: str,
    **mode: bool,
) -> tuple[Value | None, ...]:
    return ops.batch_norm_grad(
        x, weight, mean, rstd, g, training=_is_training(**mode), axis=channel_axis(x, data_format)
    )


@paddle_op("layer_norm", grad="x weight bias _ _ g")
def layer_norm(x: Value, weight: Value | None, bias: Value | None, *, epsilon: float, begin_norm_axis: int) -> Value:
    first = normalize_axis(begin_norm_axis, x.ndim)
    factors = (None if each is None else reshape(each, x.shape[first:]) for each in (weight, bias))
    return ops.layer_norm(x, *factors, axis=range(first, x.ndim), eps=epsilon)[0]


@paddle_op("rms_norm", grad="x weight _ g")
def rms_norm(x: Value, weight: Value | None, *, normalized_shape: Ints, epsilon: float) -> Value:
    return ops.rms_norm(x, weight, axis=range(x.ndim - len(normalized_shape), x.ndim), eps=epsilon)[0]


@paddle_op("group_norm", grad="x weight bias _ _ _ g")
def group_norm(
    x: Value, weight: Value | None, bias: Value | None, *, epsilon: float, groups: int, data_format: str
) -> Value:
    x, restore = channels_first(x, data_format)
    return restore(ops.group_norm(x, weight, bias, groups=groups, eps=epsilon)[0])


@paddle_op("instance_norm", grad="x weight bias _ _ g")
def instance_norm(x: Value, weight: Value | None, bias: Value | None, *, epsilon: float) -> Value:
    return ops.instance_norm(x, weight, bias, eps=epsilon)[0]
