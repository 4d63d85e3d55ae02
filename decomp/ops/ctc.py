"""Connectionist temporal classification: the likelihood of a target, summed over its alignments with the frames.

An alignment is a path through *states*: the target's labels, with a blank before, between and after them. In each
frame it stays, moves on by one, or skips a blank between two different labels. Probabilities are kept as logs.
"""

import math
from typing import Any

from decomp.language.composite import op
from decomp.language.gradients import gradient_of
from decomp.language.spec import checked
from decomp.ops.formulas import expect_index
from decomp.ops.losses import grad_of_each, reduce_losses
from primitives import (
    Value,
    broadcast,
    cumsum,
    exp,
    flow,
    gather,
    iota,
    log,
    reduce_sum,
    scatter_add,
    stop_gradient,
    where,
)
from primitives.arrays import full, larger, narrow, pad_axis, positions, spread, zeros_like
from primitives.checks import check, expect_dtype, expect_float, expect_shape, require
from primitives.ir.types import I64
from shape_infer import Size, le, lt, minimum

_NEVER = -math.inf


def _log_of_sum(*logs: Value) -> Value:
    """Its derivatives are 0, not NaN, where all are -inf."""
    peak = logs[0]
    for each in logs[1:]:
        peak = larger(peak, each)
    is_never = peak == _NEVER
    shift = stop_gradient(where(is_never | (peak == math.inf), 0, peak))
    first, *others = (exp(each - shift) for each in logs)
    return where(is_never, _NEVER, log(where(is_never, 1, sum(others, first))) + shift)


def _log_of_product(so_far: Value, emitted: Value) -> Value:
    """A state that no path has reached does not read its frame."""
    return where(so_far == _NEVER, _NEVER, so_far + emitted)


def _shifted(logs: Value, by: int) -> Value:
    """Each state has the value of the one that is `by` before it."""
    return narrow(pad_axis(logs, 1, max(by, 0), max(-by, 0), _NEVER), 1, max(-by, 0), logs.shape[1])


class _Lattice:
    def __init__(self, log_probs: Value, targets: Value, input_lengths: Value, target_lengths: Value, blank: Size):
        _check_tensors(log_probs, targets, input_lengths, target_lengths, blank)
        self.frames, _, classes = log_probs.shape
        input_lengths, self._lengths = input_lengths.astype(I64), target_lengths.astype(I64)[:, None]
        rows, lengths_fit = _padded(targets.astype(I64), self._lengths, self.frames)
        is_class = (rows >= 0) & (rows < classes)
        is_label = positions(rows.shape, 1) < self._lengths
        self._checks = {
            "An input length should lie between 0 and the number of frames.": (input_lengths >= 0)
            & (input_lengths <= self.frames),
            "Target lengths should not be negative, and should fit the rows of targets, or add up to its length if "
            "it is a vector.": lengths_fit & (self._lengths >= 0),
            "A target's label should be one of the classes.": is_class | ~is_label,
        }
        labels = pad_axis(spread(where(is_label & is_class, rows - blank, 0), 1, 2), 1, 1, 0) + blank
        self._state = positions(labels.shape, 1)
        self._may_skip = labels != gather(labels, broadcast(larger(self._state - 2, 0), labels.shape), 1)
        #: `[T, B, 1]`: whether a frame is one of its sample's.
        self.is_live = positions(log_probs.shape, 0) < input_lengths[:, None]
        self.labels = broadcast(labels, (self.frames, *labels.shape))
        is_reachable = self.is_live & (self._state <= 2 * self._lengths)
        self._emissions = where(is_reachable, gather(log_probs, self.labels, 2), _NEVER)
        self._certain = full(labels.shape, 0, log_probs.dtype)
        self.divisors = larger(target_lengths, 1).astype(log_probs.dtype)

    def forward(self) -> tuple[Value, Value]:
        """Each sample's log-likelihood; and for each frame and state, that of the paths that have got there."""

        def step(before: Value, emitted: Value, is_live: Value) -> list[Value]:
            skipped = where(self._may_skip, _shifted(before, 2), _NEVER)
            after = _log_of_product(_log_of_sum(before, _shifted(before, 1), skipped), emitted)
            return [where(is_live, after, before), after]

        start = where(self._state == 0, self._certain, _NEVER)
        last, arrivals = flow.loop(step, self.frames, [start], [self._emissions, self.is_live])
        endings = (self._state == 2 * self._lengths - back for back in (0, 1))
        total = _log_of_sum(*(_pick(last, is_ending) for is_ending in endings))
        for failure, is_fine in self._checks.items():
            total = flow.checked(total, is_fine, failure)
        return total, arrivals

    def backward(self) -> Value:
        """For each frame and state, the log-probability of the later frames, over the paths that go on from it."""

        def step(after: Value, emitted: Value, is_live: Value) -> list[Value]:
            onward = after + emitted
            skipping = _shifted(where(self._may_skip, onward, _NEVER), -2)
            return [where(is_live, _log_of_sum(onward, _shifted(onward, -1), skipping), after), after]

        is_ending = (self._state == 2 * self._lengths) | (self._state == 2 * self._lengths - 1)
        end = where(is_ending, self._certain, _NEVER)
        return flow.loop(step, self.frames, [end], [self._emissions, self.is_live], reverse=True)[1]


def _pick(logs: Value, is_chosen: Value) -> Value:
    """The one chosen element of each row, or -inf if there is none."""
    return where(reduce_sum(is_chosen, 1), reduce_sum(where(is_chosen, logs, 0), 1), _NEVER)


def _padded(targets: Value, lengths: Value, frames: Size) -> tuple[Value, Value]:
    """A row of labels for each sample, and whether the lengths fit. No more labels than frames can be aligned."""
    if targets.ndim == 2:
        return targets, lengths <= targets.shape[1]
    count = targets.shape[0]
    places = cumsum(lengths, 0) - lengths + iota(minimum(count, frames))
    inside = where((places >= 0) & (places < count), places, count).reshape(places.size)
    return gather(pad_axis(targets, 0, 0, 1), inside, 0).reshape(places.shape), reduce_sum(lengths) == count


def _check_tensors(log_probs: Value, targets: Value, input_lengths: Value, target_lengths: Value, blank: Size) -> None:
    expect_float(log_probs, "log_probs")
    check(log_probs.ndim == 3, f"log_probs should be [frames, batch, classes], but is {log_probs.type}.")
    _, batch, classes = log_probs.shape
    for condition in (le(0, blank), lt(blank, classes)):
        require(condition, f"blank should be one of the {classes} classes, but is {blank}.")
    expect_index(targets, "targets")
    check(targets.ndim in (1, 2), f"targets should be a vector, or have a row for each sample, but is {targets.type}.")
    if targets.ndim == 2:
        expect_shape(targets, (batch, targets.shape[1]), "targets", "a row for each sample")
    for name, lengths in (("input_lengths", input_lengths), ("target_lengths", target_lengths)):
        expect_index(lengths, name)
        expect_shape(lengths, (batch,), name, "one for each sample")


def _in_torch(
    torch: Any, log_probs: Any, targets: Any, input_lengths: Any, target_lengths: Any, blank: int, reduction: str,
    zero_infinity: bool, through_softmax: bool,
) -> Any:  # fmt: skip
    if not log_probs.numel():
        raise NotImplementedError("PyTorch refuses an empty input.")
    losses = torch.nn.functional.ctc_loss(log_probs, targets, input_lengths, target_lengths, blank, "none", True)
    is_possible = torch.ctc_loss(log_probs, targets, input_lengths, target_lengths, blank, 0) < math.inf
    if not through_softmax:
        is_counted = (torch.arange(len(log_probs))[:, None] < input_lengths) & is_possible
        surplus = log_probs.where(is_counted[..., None], _NEVER).exp().sum((0, 2))
        losses = losses - (surplus - surplus.detach())
    losses = losses if zero_infinity else losses.where(is_possible, math.inf)
    if reduction == "mean":
        return (losses / target_lengths.clamp(min=1)).mean()
    return losses.sum() if reduction == "sum" else losses


def _draw_target_lengths(rng: Any, targets: Any, target_lengths: Any) -> Any:
    (batch,) = target_lengths.shape
    if targets.ndim == 2:
        return rng.integers(0, targets.shape[1] + 1, batch)
    return rng.multinomial(targets.shape[0], [1 / batch] * batch)


_LENGTHS = dict(input_lengths="i64[B + 1]", target_lengths="i64[B + 1]", zero_infinity=True)


@checked(
    dict(_LENGTHS, log_probs="f32[T + 1, B + 1, C + 2]", targets="i64[B + 1, S]"),
    dict(_LENGTHS, log_probs="f32[T + 1, B + 1, 3]", targets="i32[S]", reduction="none"),
    dict(_LENGTHS, log_probs="f32[T + 1, B + 1, 4]", targets="i64[B + 1, 2]", reduction="sum", through_softmax=True),
    reference=_in_torch,
    domain=dict(
        log_probs=(-8, 0),
        targets=lambda log_probs: (1, log_probs.shape[2]),
        input_lengths=lambda log_probs: (0, log_probs.shape[0] + 1),
    ),
    draw=dict(target_lengths=_draw_target_lengths),
    surrogate=lambda through_softmax: through_softmax,
    departs=["NaN results", "NaN gradients", "extremes", "extreme gradients"],
    conventions="A target that cannot be aligned has an infinite loss and a NaN gradient; with `zero_infinity` both "
    "are 0. Padding is never read. With `through_softmax` the gradient is PyTorch's: the derivative plus "
    "`exp(log_probs)`, which cancels behind a `log_softmax`.",
)
@op
def ctc_loss(
    log_probs: Value,
    targets: Value,
    input_lengths: Value,
    target_lengths: Value,
    *,
    blank: int = 0,
    reduction: str = "mean",
    zero_infinity: bool = False,
    through_softmax: bool = False,
) -> Value:
    """The negative log-likelihood of each target, given `log_probs` of shape `[frames, batch, classes]`.

    `targets` has a padded row for each sample, or is all the targets joined in one vector. A mean first divides each
    loss by its target's length.
    """
    lattice = _Lattice(log_probs, targets, input_lengths, target_lengths, blank)
    total, _ = lattice.forward()
    losses = where(total == _NEVER, 0, -total) if zero_infinity else -total
    return reduce_losses(losses / lattice.divisors if reduction == "mean" else losses, reduction)


@gradient_of(ctc_loss, wrt="log_probs")
def ctc_loss_grad(
    log_probs: Value,
    targets: Value,
    input_lengths: Value,
    target_lengths: Value,
    out_grad: Value,
    *,
    blank: int = 0,
    reduction: str = "mean",
    zero_infinity: bool = False,
    through_softmax: bool = False,
) -> Value:
    """Minus the share of the alignments that have each class in each frame. It shares the forward op's loop."""
    lattice = _Lattice(log_probs, targets, input_lengths, target_lengths, blank)
    total, arrivals = lattice.forward()
    expect_dtype(out_grad, log_probs.dtype, "out_grad")
    weights = broadcast(grad_of_each(out_grad, total.shape, reduction), total.shape)
    weights = (weights / lattice.divisors if reduction == "mean" else weights)[:, None]
    is_possible = (total != _NEVER)[:, None]
    shares = exp(arrivals + lattice.backward() - where(is_possible, total[:, None], 0))
    start = exp(where(lattice.is_live, log_probs, 0)) if through_softmax else zeros_like(log_probs)
    grad = scatter_add(start, lattice.labels, -shares, 2) * weights
    return where(lattice.is_live, where(is_possible, grad, 0 if zero_infinity else math.nan), 0)
