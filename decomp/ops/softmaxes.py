"""Softmax, its logarithm, and the logarithm of its denominator."""

import math
from typing import Any

from decomp.language.composite import op
from decomp.language.gradients import gradient_of
from decomp.language.spec import checked
from decomp.ops.formulas import expect_like, isinf
from decomp.ops.rows import Rows
from primitives import Value, exp, log, stop_gradient, where
from shape_infer import Axes

_EXAMPLES = dict(x="f32[N, C]"), dict(x="f32[N, C, H]", axis=1), dict(x="f32[]", axis=0)


def _softmax_in_torch(torch: Any, x: Any, axis: int, safe: bool) -> Any:
    return (torch.ops.aten._safe_softmax if safe else torch.softmax)(x, axis)


@checked(
    *_EXAMPLES,
    dict(x="f32[N, C]", safe=True),
    reference=_softmax_in_torch,
    kinks=dict(x=(-math.inf,)),
    conventions="A row that is all -inf gives NaN; with safe=True it gives zeros, and a zero gradient. One NaN or "
    "+inf makes its whole row NaN.",
)
@op
def softmax(x: Value, *, axis: Axes = -1, safe: bool = False) -> Value:
    """`exp(x)`, scaled to sum to 1 along `axis`."""
    rows = Rows(x, axis)
    peak = stop_gradient(rows.max(x))
    is_masked = peak == -math.inf
    powers = exp(x - (where(is_masked, 0, peak) if safe else peak))
    total = rows.sum(powers)
    return powers * (1 / (where(is_masked, 1, total) if safe else total))


@gradient_of(softmax)
def softmax_grad(out: Value, out_grad: Value, *, axis: Axes = -1) -> Value:
    """`out * (out_grad - sum(out * out_grad))`."""
    expect_like(out_grad, out)
    return out * (out_grad - Rows(out, axis).sum(out * out_grad))


@checked(
    *_EXAMPLES,
    reference=lambda torch, x, axis: x.log_softmax(axis),
    conventions="A row that is all -inf, or holds NaN or +inf, gives NaN.",
)
@op
def log_softmax(x: Value, *, axis: Axes = -1) -> Value:
    """The logarithm of softmax, exact where softmax itself would vanish."""
    rows = Rows(x, axis)
    shifted = x - stop_gradient(rows.max(x))
    return shifted - log(rows.sum(exp(shifted)))


@gradient_of(log_softmax)
def log_softmax_grad(out: Value, out_grad: Value, *, axis: Axes = -1) -> Value:
    """`out_grad - exp(out) * sum(out_grad)`."""
    expect_like(out_grad, out)
    return out_grad - exp(out) * Rows(out, axis).sum(out_grad)


def _finite_peak(x: Value, rows: Rows) -> Value:
    peak = stop_gradient(rows.max(x))
    return where(isinf(peak), 0, peak)


@checked(
    dict(x="f32[N, C]", axis=1),
    dict(x="f32[N, C, H]", axis=(0, -1), keepdim=True),
    reference=lambda torch, x, axis, keepdim: x.logsumexp(axis, keepdim),
    departs=["extreme gradients"],
    conventions="An empty row gives -inf. So does a row that is all -inf, whose gradient is NaN.",
)
@op
def logsumexp(x: Value, *, axis: Axes = None, keepdim: bool = False) -> Value:
    """`log(sum(exp(x)))` along `axis`, without overflow."""
    rows = Rows(x, axis, keepdim)
    shift = _finite_peak(x, rows)
    return rows.finish(shift + log(rows.sum(exp(x - shift))))


@gradient_of(logsumexp)
def logsumexp_grad(x: Value, out_grad: Value, *, axis: Axes = None, keepdim: bool = False) -> Value:
    """The softmax of x, times the gradient. It does not read the result, which has lost digits where x is large."""
    rows = Rows(x, axis, keepdim)
    powers = exp(x - _finite_peak(x, rows))
    return powers * (rows.restore(out_grad) / rows.sum(powers))
