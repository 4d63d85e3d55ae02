"""Losses."""

from decomp import ops
from decomp.frontends.paddle.table import paddle_op
from decomp.ops.losses import reduce_losses
from primitives import DType, Value, exp, log, reshape, where
from primitives.arrays import full_like, larger, move_axis, positions, zeros_like
from primitives.checks import expect_shape
from primitives.ir.results import as_results
from primitives.ops.movement import with_size
from primitives.ops.operands import lift

#: What Paddle's cross entropy puts in the place of -inf.
_LOG_OF_ZERO = -1e20


def _labels_beside(label: Value, x: Value, axis: int) -> Value:
    """Hard labels, with size 1 on x's class axis."""
    shape = with_size(x.shape, axis, 1)
    expect_shape(label, shape if label.ndim == x.ndim else with_size(x.shape, axis), "label", "one for each row")
    return reshape(label, shape).astype(DType.I64)


@paddle_op("cross_entropy_with_softmax")
def cross_entropy(
    x: Value,
    label: Value,
    *,
    soft_label: bool,
    use_softmax: bool,
    numeric_stable_mode: bool,
    ignore_index: int,
    axis: int,
) -> tuple[Value, Value]:
    if use_softmax:
        chances, logs = ops.softmax(x, axis=axis), ops.log_softmax(x, axis=axis)
    else:
        chances, logs = x, where(x == 0, _LOG_OF_ZERO, log(x))
    if soft_label:
        expect_shape(label, x.shape, "label")
        return chances, -ops.sum(where(label == 0, 0, label * logs), axis=axis, keepdim=True)
    label = _labels_beside(label, x, axis)
    rows = move_axis(logs, axis, -1).reshape(label.size, x.shape[axis])
    losses = as_results(ops.nll_loss(rows, label.reshape(label.size), reduction="none", ignore_index=ignore_index))[0]
    return chances, reshape(losses, label.shape)


@paddle_op("cross_entropy_with_softmax_grad")
def cross_entropy_grad(
    label: Value,
    chances: Value,
    g: Value,
    *,
    soft_label: bool,
    use_softmax: bool,
    numeric_stable_mode: bool,
    ignore_index: int,
    axis: int,
) -> Value:
    if not soft_label:
        label = _labels_beside(label, chances, axis)
        label, g = (positions(chances.shape, axis) == label).astype(g.dtype), where(label == ignore_index, 0, g)
    return g * (chances - label) if use_softmax else where(label == 0, 0, -g * label / chances)


@paddle_op("nll_loss", grad="x label weight _ g")
def nll_loss(x: Value, label: Value, weight: Value | None, *, ignore_index: int, reduction: str) -> Value:
    """A mean over no weight at all is 0, where PyTorch's is NaN."""

    def loss(x: Value, reduction: str) -> Value:
        return ops.nll_loss(x, label, weight, reduction=reduction, ignore_index=ignore_index)

    if reduction != "mean":
        return loss(x, reduction)
    total_weight = loss(full_like(x, -1), "sum")
    return loss(x, "sum") / where(total_weight == 0, 1, total_weight)


@paddle_op("bce_loss", means=ops.binary_cross_entropy, grad="x label g")
def binary_cross_entropy(x: Value, label: Value) -> Value:
    return ops.binary_cross_entropy(x, label, reduction="none")


@paddle_op("sigmoid_cross_entropy_with_logits", means=ops.binary_cross_entropy_with_logits, grad="x label weight g")
def binary_cross_entropy_with_logits(
    x: Value, label: Value, weight: Value | None, *, normalize: bool, ignore_index: int
) -> Value:
    """The weight is not the caller's `pos_weight`, but `1 + label * (pos_weight - 1)`."""
    if weight is None:
        losses = ops.binary_cross_entropy_with_logits(x, label, reduction="none")
    else:
        losses = -(1 - label) * ops.log_sigmoid(-x) - (weight - (1 - label)) * ops.log_sigmoid(x)
    counted = label != ignore_index
    losses = where(counted, losses, 0)
    return losses / larger(ops.sum(counted).astype(x.dtype), 1e-5) if normalize else losses


@paddle_op("log_loss", grad="x label g")
def log_loss(x: Value, label: Value, *, epsilon: float) -> Value:
    return -label * log(x + epsilon) - (1 - label) * log(1 - x + epsilon)


@paddle_op("huber_loss")
def huber_loss(x: Value, label: Value, *, delta: float) -> tuple[Value, Value]:
    return ops.huber_loss(x, label, delta=delta, reduction="none"), label - x


@paddle_op("huber_loss_grad")
def huber_loss_grad(residual: Value, g: Value, *, delta: float) -> tuple[Value, Value]:
    label_grad = ops.huber_loss_grad(residual, zeros_like(residual), g, delta=delta, reduction="none")
    return -label_grad, label_grad


@paddle_op("kldiv_loss", grad="x label g")
def kl_divergence(x: Value, label: Value, *, reduction: str, log_target: bool = False) -> Value:
    losses = exp(label) * (label - x) if log_target else where(label <= 0, 0, label * (log(larger(label, 0)) - x))
    if reduction == "batchmean":
        return ops.sum(losses) / lift(x.shape[0], x.dtype)
    return reduce_losses(losses, reduction)


@paddle_op("label_smooth")
def label_smooth(label: Value, prior: Value | None, *, epsilon: float) -> Value:
    even = 1 / lift(label.shape[-1], label.dtype)
    return (1 - epsilon) * label + epsilon * (even if prior is None else prior.reshape(label.shape[-1]))


@paddle_op("label_smooth_grad")
def label_smooth_grad(g: Value, *, epsilon: float) -> Value:
    return (1 - epsilon) * g
