"""Losses that compare each element with its own target. `reduction` is "none", "mean" or "sum"."""

from typing import Any

from decomp.language.composite import op
from decomp.language.gradients import gradient_of
from decomp.language.spec import checked
from decomp.ops.exponentials import log1p
from decomp.ops.formulas import expect_like, expect_option, times
from decomp.ops.rounding import sign
from decomp.ops.smooth_activations import log_sigmoid, sigmoid
from primitives import Value, broadcast, log, reduce_sum
from primitives.arrays import larger, smaller
from primitives.checks import check, expect_float, expect_shape
from shape_infer import Shape, product

REDUCTIONS = "none", "mean", "sum"
_EMPTY = "The mean of no losses is NaN."
_NO_OVERFLOW = f"A finite x gives a finite loss and gradient, however large it is. {_EMPTY}"


def reduce_losses(losses: Value, reduction: str, divisor: Value | None = None) -> Value:
    """The losses, their sum, or their mean: the sum over `divisor`, which is their number by default."""
    expect_option(reduction, REDUCTIONS, "reduction")
    if reduction == "mean":
        return reduce_sum(losses) / (losses.size if divisor is None else divisor)
    return reduce_sum(losses) if reduction == "sum" else losses


def grad_of_each(out_grad: Value, shape: Shape, reduction: str, divisor: Value | None = None) -> Value:
    """The gradient of each of the losses, which have `shape`, before `reduce_losses`."""
    expect_option(reduction, REDUCTIONS, "reduction")
    expect_float(out_grad, "out_grad")
    expect_shape(out_grad, shape if reduction == "none" else (), "out_grad", f"the result for reduction={reduction}")
    if reduction == "mean":
        out_grad = out_grad / (product(shape) if divisor is None else divisor)
    return broadcast(out_grad, shape)


def reduced_in_torch(losses: Any, reduction: str) -> Any:
    return losses if reduction == "none" else getattr(losses, reduction)()


def _examples(**arguments: Any) -> list[dict[str, Any]]:
    return [dict(x="f32[N, C]", target="f32[N, C]", reduction=reduction, **arguments) for reduction in REDUCTIONS]


def _error(x: Value, target: Value) -> Value:
    expect_like(target, x, "target")
    return x - target


def _fitted(weight: Value | None, x: Value) -> Value | None:
    return None if weight is None else broadcast(weight, x.shape)


@checked(
    *_examples(),
    reference=lambda torch, x, target, reduction: torch.nn.functional.mse_loss(x, target, reduction=reduction),
    conventions=_EMPTY,
)
@op
def mse_loss(x: Value, target: Value, *, reduction: str = "mean") -> Value:
    """The squared error."""
    error = _error(x, target)
    return reduce_losses(error * error, reduction)


@gradient_of(mse_loss, wrt="x")
def mse_loss_grad(x: Value, target: Value, out_grad: Value, *, reduction: str = "mean") -> Value:
    """Twice the error, times the gradient."""
    return _error(x, target) * grad_of_each(2 * out_grad, x.shape, reduction)


def _held_within(error: Value, delta: float) -> Value:
    check(delta > 0, f"delta should be positive, but is {delta}.")
    return smaller(larger(error, -delta), delta)


@checked(
    *_examples(delta=0.5),
    reference=lambda torch, x, target, delta, reduction: torch.nn.functional.huber_loss(x, target, reduction, delta),
    conventions=f"An error of exactly `delta` has the second derivative of the quadratic part. {_EMPTY}",
)
@op
def huber_loss(x: Value, target: Value, *, delta: float = 1, reduction: str = "mean") -> Value:
    """Half the squared error up to `delta`, and a straight line beyond."""
    error = _error(x, target)
    held = _held_within(error, delta)
    return reduce_losses(held * (error - 0.5 * held), reduction)


@gradient_of(huber_loss, wrt="x")
def huber_loss_grad(x: Value, target: Value, out_grad: Value, *, delta: float = 1, reduction: str = "mean") -> Value:
    """The error, held within `delta` of 0, times the gradient."""
    return _held_within(_error(x, target), delta) * grad_of_each(out_grad, x.shape, reduction)


@checked(
    *_examples(beta=0.5),
    dict(x="f32[N]", target="f32[N]", beta=0),
    reference=lambda torch, x, target, beta, reduction: torch.nn.functional.smooth_l1_loss(
        x, target, reduction=reduction, beta=beta
    ),
    departs=["gradients"],
    conventions="With beta=0 it is the absolute error, whose gradient is 0 at 0.",
)
@op
def smooth_l1_loss(x: Value, target: Value, *, beta: float = 1, reduction: str = "mean") -> Value:
    """The absolute error, rounded off within `beta` of 0."""
    check(beta >= 0, f"beta cannot be negative, but is {beta}.")
    if beta == 0:
        return reduce_losses(abs(_error(x, target)), reduction)
    return huber_loss(x, target, delta=beta, reduction=reduction) / beta


@gradient_of(smooth_l1_loss, wrt="x")
def smooth_l1_loss_grad(x: Value, target: Value, out_grad: Value, *, beta: float = 1, reduction: str = "mean") -> Value:
    """The error over `beta`, held within 1 of 0, times the gradient."""
    check(beta >= 0, f"beta cannot be negative, but is {beta}.")
    if beta == 0:
        return sign(_error(x, target)) * grad_of_each(out_grad, x.shape, reduction)
    return huber_loss_grad(x, target, out_grad / beta, delta=beta, reduction=reduction)


@checked(
    *_examples(),
    reference=lambda torch, x, target, reduction: reduced_in_torch(
        torch.logaddexp(torch.zeros_like(x), -target * x), reduction
    ),
    conventions=_NO_OVERFLOW,
)
@op
def soft_margin_loss(x: Value, target: Value, *, reduction: str = "mean") -> Value:
    """`log(1 + exp(-target * x))`, for targets of -1 and 1."""
    expect_like(target, x, "target")
    return reduce_losses(-log_sigmoid(target * x), reduction)


@gradient_of(soft_margin_loss, wrt="x")
def soft_margin_loss_grad(x: Value, target: Value, out_grad: Value, *, reduction: str = "mean") -> Value:
    """`-target * sigmoid(-target * x)`, times the gradient."""
    expect_like(target, x, "target")
    return -target * sigmoid(-target * x) * grad_of_each(out_grad, x.shape, reduction)


#: PyTorch's floors, which keep the loss and its gradient finite at probabilities of 0 and 1.
_LOWEST_LOG, _LOWEST_VARIANCE = -100, 9.999999960041972e-13  # its 1e-12 is an f32, in every dtype


def _binary_cross_entropy_in_torch(torch: Any, x: Any, target: Any, weight: Any, reduction: str) -> Any:
    losses = torch.nn.functional.binary_cross_entropy(x, target, reduction="none")
    return reduced_in_torch(times(losses, weight), reduction)


@checked(
    *_examples(weight="f32[C]"),
    dict(x="f32[N]", target="f32[N]"),
    reference=_binary_cross_entropy_in_torch,
    domain=dict(x=(0, 1), target=(0, 1)),
    departs=["gradients"],
    conventions="Logarithms are held above -100, and the gradient's divisor above 1e-12, as in PyTorch. An x outside "
    "[0, 1] gives NaN.",
)
@op
def binary_cross_entropy(x: Value, target: Value, weight: Value | None = None, *, reduction: str = "mean") -> Value:
    """`-target * log(x) - (1 - target) * log(1 - x)`, for probabilities x."""
    expect_like(target, x, "target")
    losses = (target - 1) * larger(log1p(-x), _LOWEST_LOG) - target * larger(log(x), _LOWEST_LOG)
    return reduce_losses(times(losses, _fitted(weight, x)), reduction)


@gradient_of(binary_cross_entropy, wrt="x")
def binary_cross_entropy_grad(
    x: Value, target: Value, weight: Value | None, out_grad: Value, *, reduction: str = "mean"
) -> Value:
    """`(x - target) / (x * (1 - x))`, times the gradient."""
    slope = _error(x, target) / larger(x * (1 - x), _LOWEST_VARIANCE)
    return times(slope, _fitted(weight, x)) * grad_of_each(out_grad, x.shape, reduction)


def _with_logits_in_torch(torch: Any, x: Any, target: Any, weight: Any, positive_weight: Any, reduction: str) -> Any:
    def loss(label: float) -> Any:
        return torch.nn.functional.binary_cross_entropy_with_logits(x, torch.full_like(x, label), reduction="none")

    return reduced_in_torch(times(times(target * loss(1), positive_weight) + (1 - target) * loss(0), weight), reduction)


@checked(
    *_examples(weight="f32[N, 1]", positive_weight="f32[C]"),
    dict(x="f32[N]", target="f32[N]"),
    reference=_with_logits_in_torch,
    domain=dict(target=(0, 1)),
    departs=["NaN results", "NaN gradients", "extreme gradients"],
    conventions=_NO_OVERFLOW,
)
@op
def binary_cross_entropy_with_logits(
    x: Value,
    target: Value,
    weight: Value | None = None,
    positive_weight: Value | None = None,
    *,
    reduction: str = "mean",
) -> Value:
    """`binary_cross_entropy` of `sigmoid(x)`, without overflow. `positive_weight` scales the term for a target of 1."""
    expect_like(target, x, "target")
    losses = (target - 1) * log_sigmoid(-x) - times(target, _fitted(positive_weight, x)) * log_sigmoid(x)
    return reduce_losses(times(losses, _fitted(weight, x)), reduction)


@gradient_of(binary_cross_entropy_with_logits, wrt="x")
def binary_cross_entropy_with_logits_grad(
    x: Value,
    target: Value,
    weight: Value | None,
    positive_weight: Value | None,
    out_grad: Value,
    *,
    reduction: str = "mean",
) -> Value:
    """`(1 - target) * sigmoid(x) - positive_weight * target * sigmoid(-x)`, times the gradient."""
    expect_like(target, x, "target")
    slope = (1 - target) * sigmoid(x) - times(target, _fitted(positive_weight, x)) * sigmoid(-x)
    return times(slope, _fitted(weight, x)) * grad_of_each(out_grad, x.shape, reduction)
