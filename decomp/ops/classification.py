"""Losses whose targets are class numbers. `reduction` is "none", "mean" or "sum"."""

from typing import Any

from decomp.language.composite import op
from decomp.language.gradients import gradient_of
from decomp.language.spec import checked
from decomp.ops.formulas import times
from decomp.ops.losses import REDUCTIONS, grad_of_each, reduce_losses, reduced_in_torch
from decomp.ops.softmaxes import log_softmax, log_softmax_grad
from decomp.rewrite.rules import built_in, rule
from primitives import DType, Value, argsort, cumsum, exp, gather, reduce_sum, scatter_add, where
from primitives.arrays import along, expand_dims, full, isnan, pad_axis, positions, squeeze, zeros
from primitives.checks import check, expect_dtype, expect_float, expect_shape
from primitives.ops.movement import with_size
from shape_infer import Size


def _class_numbers(target: Value) -> Value:
    check(target.dtype.is_integer, f"target should hold class numbers, but is {target.type}.")
    return target.astype(DType.I64)


class Labels:
    """Each sample's class. The class axis is axis 1 of the scores, or the only axis of a single sample's."""

    def __init__(self, target: Value, classes: Size, ignore_index: Size | None = None) -> None:
        target = _class_numbers(target)
        self.axis, self.classes = min(target.ndim, 1), classes
        self.counted = full(target.shape, True, DType.BOOL) if ignore_index is None else target != ignore_index
        self._index = where(self.counted, target, 0)

    @staticmethod
    def of(x: Value, target: Value, ignore_index: Size | None = None) -> "Labels":
        expect_float(x)
        check(x.ndim > 0, f"x should have a class axis, but is {x.type}.")
        axis = min(x.ndim - 1, 1)
        expect_shape(target, with_size(x.shape, axis), "target", f"a class for each sample of x, {x.type}")
        return Labels(target, x.shape[axis], ignore_index)

    def pick(self, scores: Value) -> Value:
        """Each sample's score for its own class."""
        return squeeze(gather(scores, self.spread(self._index), self.axis), self.axis)

    def spread(self, per_sample: Value) -> Value:
        return expand_dims(per_sample, self.axis)

    def is_own(self) -> Value:
        """For each score, whether it is for its sample's own class."""
        index = self.spread(self._index)
        return positions(with_size(index.shape, self.axis, self.classes), self.axis) == index

    def weights(self, weight: Value | None, dtype: DType) -> Value:
        """The weight of each sample's class; 0 if it is ignored. Looking it up checks the class's range."""
        weight = full([self.classes], 1, dtype) if weight is None else weight
        expect_dtype(weight, dtype, "weight")
        expect_shape(weight, [self.classes], "weight", "one for each class")
        looked_up = gather(weight, self._index.reshape(self._index.size), 0)
        return where(self.counted, looked_up.reshape(self._index.shape), 0)


def _nll_loss_in_torch(torch: Any, x: Any, target: Any, weight: Any, reduction: str, ignore_index: int) -> Any:
    def picked(scores: Any) -> Any:
        return torch.nn.functional.nll_loss(scores, target.long(), reduction="none", ignore_index=ignore_index)

    per_class = 1 if weight is None else weight.reshape(-1, *[1] * (x.dim() - 2))
    losses, weights = picked(x * per_class), picked(-torch.ones_like(x) * per_class)
    return losses.sum() / weights.sum() if reduction == "mean" else reduced_in_torch(losses, reduction)


_SAMPLES: dict[str, Any] = dict(x="f32[N, C + 1]", target="i64[N]")
_LABELLED: tuple[dict[str, Any], ...] = (
    *(dict(_SAMPLES, weight="f32[C + 1]", reduction=reduction) for reduction in REDUCTIONS),
    dict(x="f32[N, 3, H + 1]", target="i32[N, H + 1]", ignore_index=1),
    dict(x="f32[C + 1]", target="i64[]", reduction="sum"),
    dict(x="f32[N, 1]", target="i64[N]", reduction="none"),
)
_CLASSES: dict[str, Any] = dict(
    kinks=dict(target=lambda ignore_index: [ignore_index]),
    domain=dict(weight=(0.25, 2)),
    conventions="A mean divides by the total weight of the samples that are not ignored. If all are ignored, it is NaN "
    "and its gradient is 0.",
)


@checked(*_LABELLED, reference=_nll_loss_in_torch, departs=["NaN gradients"], **_CLASSES)
@op
def nll_loss(
    x: Value, target: Value, weight: Value | None = None, *, reduction: str = "mean", ignore_index: Size = -100
) -> Value:
    """Minus each sample's log-probability for its class. x is `[N, C, ...]` or `[C]`; target lacks the class axis."""
    labels = Labels.of(x, target, ignore_index)
    weights = labels.weights(weight, x.dtype)
    return reduce_losses(where(labels.counted, -labels.pick(x), 0) * weights, reduction, reduce_sum(weights))


def _own_class_grad(
    labels: Labels, weight: Value | None, out_grad: Value, total_weight: Value | None, reduction: str
) -> Value:
    """The one element of each sample's gradient that is not 0, ready to broadcast along the class axis."""
    weights = labels.weights(weight, out_grad.dtype)
    total = reduce_sum(weights) if total_weight is None else total_weight
    expect_shape(total, (), "total_weight")
    return labels.spread(where(labels.counted, -weights * grad_of_each(out_grad, weights.shape, reduction, total), 0))


@gradient_of(nll_loss, wrt="x", classes=lambda x: x.shape[min(x.ndim - 1, 1)])
def nll_loss_grad(
    target: Value,
    weight: Value | None,
    out_grad: Value,
    total_weight: Value | None = None,
    *,
    classes: Size,
    reduction: str = "mean",
    ignore_index: Size = -100,
) -> Value:
    """Minus the gradient at each sample's class, and 0 elsewhere. `total_weight` is the mean's divisor, if known."""
    labels = Labels(target, classes, ignore_index)
    return where(labels.is_own(), _own_class_grad(labels, weight, out_grad, total_weight, reduction), 0)


@built_in
@rule(
    lambda out, target, weight, grad, total_weight: log_softmax_grad(
        out,
        nll_loss_grad(target, weight, grad, total_weight),  # type: ignore[call-arg]  # a pattern binds the rest
    ),
    when=lambda out, axis: out.ndim > 1 and axis in (1, 1 - out.ndim),
)
def cross_entropy_shortcut(
    out: Value,
    target: Value,
    weight: Value | None,
    grad: Value,
    total_weight: Value | None,
    classes: Size,
    reduction: str,
    ignore_index: Size,
) -> Value:
    """A row of nll_loss_grad has one element that is not 0, so its sum takes no pass over the classes."""
    labels = Labels(target, classes, ignore_index)
    weight, total_weight = (x if x is None else x.astype(x.dtype.compute) for x in (weight, total_weight))
    own = _own_class_grad(labels, weight, grad.astype(grad.dtype.compute), total_weight, reduction)
    return (where(labels.is_own(), own, 0) - exp(out.astype(own.dtype)) * own).astype(out.dtype)


def _cross_entropy_in_torch(
    torch: Any, x: Any, target: Any, weight: Any, reduction: str, ignore_index: int, smoothing: float
) -> Any:
    if weight is not None:  # PyTorch has no gradient for it
        return _nll_loss_in_torch(torch, x.log_softmax(1), target, weight, reduction, ignore_index)
    options = dict(reduction=reduction, ignore_index=ignore_index, label_smoothing=smoothing)
    return torch.nn.functional.cross_entropy(x, target.long(), **options)


@checked(
    *_LABELLED, dict(_SAMPLES, smoothing=0.25), reference=_cross_entropy_in_torch, departs=["NaN gradients"], **_CLASSES
)
@op
def cross_entropy(
    x: Value,
    target: Value,
    weight: Value | None = None,
    *,
    reduction: str = "mean",
    ignore_index: Size = -100,
    smoothing: float = 0,
) -> Value:
    """`nll_loss` of `log_softmax(x)`. The share `smoothing` of each target is spread evenly over all classes."""
    check(0 <= smoothing <= 1, f"smoothing should lie between 0 and 1, but is {smoothing}.")
    labels = Labels.of(x, target, ignore_index)
    scores = log_softmax(x, axis=labels.axis)
    sharp = nll_loss(scores, target, weight, reduction=reduction, ignore_index=ignore_index)
    if not smoothing:
        return sharp
    totals = reduce_sum(times(scores, None if weight is None else along(weight, labels.axis, x.ndim)), labels.axis)
    even = reduce_losses(where(labels.counted, -totals, 0), reduction, reduce_sum(labels.weights(weight, x.dtype)))
    return (1 - smoothing) * sharp + smoothing * even / labels.classes


def _shortfalls(x: Value, labels: Labels, p: float, margin: float) -> Value:
    """How far the own class's lead over each other class falls short of the margin."""
    check(x.ndim <= 2, f"x should have one axis or two, but is {x.type}.")
    check(p in (1, 2), f"p should be 1 or 2, but is {p}.")
    shortfall = margin - labels.spread(labels.pick(x)) + x
    return where((shortfall > 0) & ~labels.is_own(), shortfall, 0)


def _multi_margin_in_torch(torch: Any, x: Any, target: Any, weight: Any, p: int, margin: float, reduction: str) -> Any:
    losses = torch.nn.functional.multi_margin_loss(x, target, p, margin, reduction="none")
    return reduced_in_torch(losses if weight is None else losses * weight[target], reduction)


@checked(
    dict(_SAMPLES, weight="f32[C + 1]", reduction="none"),
    dict(_SAMPLES, p=2, margin=0.5),
    dict(x="f32[C + 1]", target="i64[]", reduction="sum"),
    reference=_multi_margin_in_torch,
    departs=["NaN gradients"],
    conventions="The gradient is 0 where the target's score exceeds another by exactly the margin.",
)
@op
def multi_margin_loss(
    x: Value, target: Value, weight: Value | None = None, *, p: float = 1, margin: float = 1, reduction: str = "mean"
) -> Value:
    """The mean over classes of `max(0, margin - x[target] + x) ** p`, leaving out the target itself."""
    labels = Labels.of(x, target)
    shortfalls = _shortfalls(x, labels, p, margin)
    totals = reduce_sum(shortfalls if p == 1 else shortfalls * shortfalls, -1)
    return reduce_losses(totals * labels.weights(weight, x.dtype) / labels.classes, reduction)


@gradient_of(multi_margin_loss, wrt="x")
def multi_margin_loss_grad(
    x: Value,
    target: Value,
    weight: Value | None,
    out_grad: Value,
    *,
    p: float = 1,
    margin: float = 1,
    reduction: str = "mean",
) -> Value:
    """Each class within the margin is pushed down, and the own class up by as much in all."""
    labels = Labels.of(x, target)
    shortfalls = _shortfalls(x, labels, p, margin)
    share = labels.spread(grad_of_each(out_grad, target.shape, reduction) * labels.weights(weight, x.dtype))
    pushes = where(shortfalls > 0, times(share / labels.classes, None if p == 1 else 2 * shortfalls), 0)
    return where(labels.is_own(), -labels.spread(reduce_sum(pushes, -1)), pushes)


def label_counts(x: Value, target: Value) -> Value:
    """How often each class is listed in its row of `target`, before the first negative entry."""
    check(x.ndim in (1, 2), f"x should have one axis or two, but is {x.type}.")
    expect_float(x)
    expect_shape(target, x.shape, "target")
    target = _class_numbers(target)
    listed = cumsum((target < 0).astype(DType.I64), -1) == 0
    return scatter_add(zeros(x.shape, x.dtype), where(listed, target, 0), listed.astype(x.dtype), -1)


class _Margins:
    """The scores of the unlisted classes, and the bars 1 below the listed ones, in one rising row.

    Each score above a bar costs its distance from it. Sorting counts those pairs without forming them.
    """

    def __init__(self, x: Value, target: Value) -> None:
        counts = label_counts(x, target)
        marks = where(counts > 0, x - 1, x)
        # The sort is stable, so with the scores first, one that equals a bar is not above it.
        by_kind = argsort(counts, -1)
        self.order = gather(by_kind, argsort(gather(marks, by_kind, -1), -1), -1)
        self.marks, counts = gather(marks, self.order, -1), gather(counts, self.order, -1)
        self.bars = where(isnan(self.marks), 0, counts)
        self.scores = (~isnan(self.marks) & (counts == 0)).astype(x.dtype)
        self.bars_so_far = cumsum(self.bars, -1)
        self.scores_to_come = reduce_sum(self.scores, -1)[..., None] - cumsum(self.scores, -1)


@checked(
    *(dict(x="f32[N, C + 1]", target="i64[N, C + 1]", reduction=reduction) for reduction in REDUCTIONS),
    dict(x="f32[4]", target="i64[4]"),
    reference=lambda torch, x, target, reduction: reduced_in_torch(
        torch.nn.functional.multilabel_margin_loss(x, target, reduction="none"), reduction
    ),
    kinks=dict(target=(-1,)),
    conventions="A row of target ends at its first negative entry. The gradient is 0 where `x[i] - x[j]` is 1.",
)
@op
def multilabel_margin_loss(x: Value, target: Value, *, reduction: str = "mean") -> Value:
    """The sum of `max(0, 1 - x[i] + x[j])`, for listed classes i and unlisted ones j, over the number of classes."""
    row = _Margins(x, target)
    following, pairs_across = pad_axis(row.marks, -1, -1, 1), row.bars_so_far * row.scores_to_come
    gaps = following - row.marks
    totals = reduce_sum(where((pairs_across > 0) & ~isnan(gaps), gaps, 0) * pairs_across, -1)
    return reduce_losses(totals / x.shape[-1], reduction)


@gradient_of(multilabel_margin_loss, wrt="x")
def multilabel_margin_loss_grad(x: Value, target: Value, out_grad: Value, *, reduction: str = "mean") -> Value:
    """Each pair within the margin pushes its listed class up, and its unlisted class down."""
    row = _Margins(x, target)
    pushes = row.scores * row.bars_so_far - row.bars * row.scores_to_come
    share = grad_of_each(out_grad, x.shape[:-1], reduction) / x.shape[-1]
    return scatter_add(zeros(x.shape, x.dtype), row.order, pushes, -1) * share[..., None]
