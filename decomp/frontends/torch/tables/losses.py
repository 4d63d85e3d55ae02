"""Losses. ATen numbers the reductions."""

from typing import Any

from decomp import ops
from decomp.frontends.torch.table import aten
from decomp.frontends.torch.tables.spellings import UNREDUCED
from decomp.ops.classification import Labels, label_counts
from decomp.ops.losses import REDUCTIONS
from primitives import Value, broadcast, reduce_sum
from primitives.arrays import zeros
from primitives.ops.operands import broadcast_together
from shape_infer import Size

Optional = Value | None


def _forward(loss: Any, *settings: str) -> Any:
    """The entry for a loss whose arguments are x, target, the reduction, and then these settings."""

    def entry(x: Value, target: Value, reduction: int, *values: float) -> Any:
        return loss(*broadcast_together(x, target), reduction=REDUCTIONS[reduction], **dict(zip(settings, values)))

    return entry


def _backward(gradient: Any, *settings: str) -> Any:
    """Likewise, with the gradient first. Autograd's second derivatives pass one per element, whatever the reduction."""

    def entry(grad: Value, x: Value, target: Value, reduction: int, *values: float) -> Any:
        x, target = broadcast_together(x, target)
        grad, name = _per_loss(grad, x, reduction)
        return gradient(x, target, grad, reduction=name, **dict(zip(settings, values)))

    return entry


def _per_loss(grad: Value, x: Value, reduction: int) -> tuple[Value, str]:
    if grad.ndim == 0 and reduction != UNREDUCED:
        return grad, REDUCTIONS[reduction]
    return broadcast(grad / x.size if REDUCTIONS[reduction] == "mean" else grad, x.shape), "none"


aten("mse_loss", promote=2, widen=False)(_forward(ops.mse_loss))
aten("huber_loss", promote=2, widen=False)(_forward(ops.huber_loss, "delta"))
aten("smooth_l1_loss", promote=2, widen=False)(_forward(ops.smooth_l1_loss, "beta"))
aten("soft_margin_loss", promote=2, widen=False)(_forward(ops.soft_margin_loss))
aten("mse_loss_backward", promote=3)(_backward(ops.mse_loss_grad))
aten("huber_loss_backward", promote=3)(_backward(ops.huber_loss_grad, "delta"))
aten("smooth_l1_loss_backward", promote=3)(_backward(ops.smooth_l1_loss_grad, "beta"))
aten("soft_margin_loss_backward", promote=3)(_backward(ops.soft_margin_loss_grad))


@aten("binary_cross_entropy", promote=3)
def binary_cross_entropy(x: Value, target: Value, weight: Optional, reduction: int) -> Value:
    return ops.binary_cross_entropy(x, target, weight, reduction=REDUCTIONS[reduction])


@aten("binary_cross_entropy_backward", promote=4)
def binary_cross_entropy_backward(grad: Value, x: Value, target: Value, weight: Optional, reduction: int) -> Value:
    grad, name = _per_loss(grad, x, reduction)
    return ops.binary_cross_entropy_grad(x, target, weight, grad, reduction=name)


@aten("binary_cross_entropy_with_logits", promote=4)
def binary_cross_entropy_with_logits(
    x: Value, target: Value, weight: Optional, boost: Optional, reduction: int
) -> Value:
    return ops.binary_cross_entropy_with_logits(x, target, weight, boost, reduction=REDUCTIONS[reduction])


def _one_per_sample(values: Value, x: Value) -> Value:
    """For a single sample, ATen takes a scalar or a vector of one element."""
    return values.reshape() if x.ndim == 1 else values


@aten("nll_loss_forward", "nll_loss2d_forward")
def nll_loss(x: Value, target: Value, weight: Optional, reduction: int, ignore_index: Size) -> tuple[Value, Value]:
    target = _one_per_sample(target, x)
    out = ops.nll_loss(x, target, weight, reduction=REDUCTIONS[reduction], ignore_index=ignore_index)
    if reduction == UNREDUCED and x.ndim > 1:
        return out, zeros((), x.dtype)
    weights = Labels.of(x, target, ignore_index).weights(weight, x.dtype)
    return out, reduce_sum(weights.astype(x.dtype.compute))


@aten("nll_loss_backward", "nll_loss2d_backward")
def nll_loss_backward(
    grad: Value, x: Value, target: Value, weight: Optional, reduction: int, ignore_index: Size, total_weight: Value
) -> Value:
    name, target = REDUCTIONS[reduction], _one_per_sample(target, x)
    grad = _one_per_sample(grad, x) if reduction == UNREDUCED else grad.reshape()
    # A total that was rounded to f16 or bf16 may have overflowed, so it is taken again.
    total = total_weight.reshape() if name == "mean" and x.dtype is x.dtype.compute else None
    classes = Labels.of(x, target).classes
    return ops.nll_loss_grad(target, weight, grad, total, classes=classes, reduction=name, ignore_index=ignore_index)


def _as_samples(x: Value, target: Value) -> tuple[Value, Value]:
    """A single sample is a batch of one, if its target is a vector."""
    return (x, target.reshape(x.shape[0])) if x.ndim == 2 else (x.reshape(*target.shape, x.size), target)


@aten("multi_margin_loss")
def multi_margin_loss(x: Value, target: Value, p: float, margin: float, weight: Optional, reduction: int) -> Value:
    return ops.multi_margin_loss(*_as_samples(x, target), weight, p=p, margin=margin, reduction=REDUCTIONS[reduction])


@aten("multi_margin_loss_backward")
def multi_margin_loss_backward(
    grad: Value, x: Value, target: Value, p: float, margin: float, weight: Optional, reduction: int
) -> Value:
    scores, target = _as_samples(x, target)
    grad = grad.reshape(target.shape if reduction == UNREDUCED else ())
    settings: dict[str, Any] = dict(p=p, margin=margin, reduction=REDUCTIONS[reduction])
    return ops.multi_margin_loss_grad(scores, target, weight, grad, **settings).reshape(x.shape)


@aten("multilabel_margin_loss_forward", at_least_1d=True)
def multilabel_margin_loss(x: Value, target: Value, reduction: int) -> tuple[Value, Value]:
    is_target = (label_counts(x, target) > 0).astype(x.dtype)
    return ops.multilabel_margin_loss(x, target, reduction=REDUCTIONS[reduction]), is_target


@aten("multilabel_margin_loss_backward", at_least_1d=True)
def multilabel_margin_loss_backward(grad: Value, x: Value, target: Value, reduction: int, is_target: Value) -> Value:
    grad = grad.reshape(x.shape[:-1] if reduction == UNREDUCED else ())
    return ops.multilabel_margin_loss_grad(x, target, grad, reduction=REDUCTIONS[reduction])
