"""Normalization layers."""

from collections.abc import Sequence
from typing import Any

from decomp import ops
from decomp.frontends.common.importer import importer
from decomp.frontends.common.table import Ints
from decomp.frontends.paddle.layouts import channel_axis, channels_first
from decomp.frontends.paddle.table import paddle_op
from primitives import Value, dim, reshape, sqrt, where
from primitives.checks import known
from primitives.ops.movement import with_size
from shape_infer import ne, normalize_axis, product


def is_training(*, is_test: bool, use_global_stats: bool, trainable_statistics: bool) -> bool:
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
    training = is_training(**mode)
    out, saved_mean, rstd, *running = ops.batch_norm(
        x, weight, bias, mean, variance, training=training, momentum=1 - momentum, eps=epsilon,
        axis=channel_axis(x, data_format), correction=0,
    )  # fmt: skip
    if not training:
        return out, mean, variance, saved_mean, rstd
    return *_unless_lone(x, data_format, [out, *running], [x, mean, variance]), saved_mean, rstd


def _unless_lone(x: Value, data_format: str, results: Sequence[Any], otherwise: Sequence[Any]) -> list[Any]:
    """Paddle's kernels pass a batch through as it is if each channel has a single element."""
    count = product(with_size(x.shape, channel_axis(x, data_format)))
    if known(ne(count, 1)):
        return list(results)
    return [each if each is None else where(dim(count) == 1, other, each) for each, other in zip(results, otherwise)]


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
    training = is_training(**mode)
    gradients = ops.batch_norm_grad(x, weight, mean, rstd, g, training=training, axis=channel_axis(x, data_format))
    return tuple(_unless_lone(x, data_format, gradients, [g, 0, 0])) if training else gradients


def _moments(rows: Value) -> tuple[Value, Value]:
    """The mean and variance along the last axis. Only a gradient that Paddle has decomposed itself reads them."""
    rows = rows.astype(rows.dtype.compute)
    return ops.mean(rows, axis=-1), ops.var(rows, axis=-1, correction=0)


@paddle_op("layer_norm", grad="x weight bias _ _ g")
def layer_norm(
    x: Value, weight: Value | None, bias: Value | None, *, epsilon: float, begin_norm_axis: int
) -> tuple[Value, ...]:
    first = normalize_axis(begin_norm_axis, x.ndim)
    factors = (None if each is None else reshape(each, x.shape[first:]) for each in (weight, bias))
    out = ops.layer_norm(x, *factors, axis=range(first, x.ndim), eps=epsilon)[0]
    return out, *_moments(x.reshape(*x.shape[:first], product(x.shape[first:])))


@paddle_op("rms_norm", grad="x weight _ g")
def rms_norm(x: Value, weight: Value | None, *, normalized_shape: Ints, epsilon: float) -> Value:
    return ops.rms_norm(x, weight, axis=range(x.ndim - len(normalized_shape), x.ndim), eps=epsilon)[0]


@paddle_op("group_norm", grad="x weight bias _ _ _ g")
def group_norm(
    x: Value, weight: Value | None, bias: Value | None, *, epsilon: float, groups: int, data_format: str
) -> tuple[Value, ...]:
    x, restore = channels_first(x, data_format)
    out = restore(ops.group_norm(x, weight, bias, groups=groups, eps=epsilon)[0])
    return out, *_moments(x.reshape(x.shape[0], groups, x.shape[1] // groups * product(x.shape[2:])))


@paddle_op("instance_norm", grad="x weight bias _ _ g")
def instance_norm(x: Value, weight: Value | None, bias: Value | None, *, epsilon: float) -> tuple[Value, ...]:
    out = ops.instance_norm(x, weight, bias, eps=epsilon)[0]
    mean, variance = _moments(x.reshape(product(x.shape[:2]), product(x.shape[2:])))
    return out, mean, 1 / sqrt(variance + epsilon)
