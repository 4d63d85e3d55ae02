"""How far elements lie from their mean, or from 0: variance, standard deviation and vector norms."""

import math

from decomp.language.composite import op
from decomp.language.gradients import gradient_of
from decomp.language.spec import checked
from decomp.ops.formulas import isfinite, magnitude, squaring_scale
from decomp.ops.reductions import EXAMPLES
from decomp.ops.rounding import sign
from decomp.ops.rows import Rows
from primitives import Value, sqrt, stop_gradient, where
from primitives.arrays import larger
from primitives.checks import check, expect_float
from primitives.gradients import share_among_ties
from primitives.ops.operands import lift
from shape_infer import Axes

_SPREADS = *EXAMPLES, dict(x="f32[N, C]", axis=0, correction=0)


def _degrees_of_freedom(x: Value, rows: Rows, correction: float) -> Value:
    return larger(lift(rows.length, x.dtype) - correction, 0)


def _length(x: Value, rows: Rows) -> Value:
    """The root of each row's sum of squares, which themselves may overflow or vanish. Its gradient at 0 is 0."""
    scale = squaring_scale(rows.max(magnitude(x)))
    scaled = x * scale
    total = rows.sum(scaled * scaled)
    return where(total == 0, 0, sqrt(where(total == 0, 1, total))) / scale


@checked(
    *_SPREADS,
    reference=lambda torch, x, axis, correction, keepdim: x.var(axis, correction=correction, keepdim=keepdim),
    departs=["gradients"],
    conventions="A constant row gives exactly 0. A row of no more than `correction` elements gives NaN or infinity.",
)
@op
def var(x: Value, *, axis: Axes = None, correction: float = 1, keepdim: bool = False) -> Value:
    """The sum of squared distances from the mean, over the row's length less `correction`."""
    rows = Rows(x, axis, keepdim)
    centered = rows.centered(x)
    return rows.finish(rows.sum(centered * centered) / _degrees_of_freedom(x, rows, correction))


@gradient_of(var)
def var_grad(x: Value, out_grad: Value, *, axis: Axes = None, correction: float = 1, keepdim: bool = False) -> Value:
    """Twice the distance from the mean, over the degrees of freedom, times the gradient."""
    rows = Rows(x, axis, keepdim)
    return rows.centered(x) * (2 * rows.restore(out_grad) / _degrees_of_freedom(x, rows, correction))


@checked(
    *_SPREADS,
    reference=lambda torch, x, axis, correction, keepdim: x.std(axis, correction=correction, keepdim=keepdim),
    conventions="A constant row gives exactly 0, and has the gradient 0. A row with NaN or an infinity gives NaN.",
)
@op
def std(x: Value, *, axis: Axes = None, correction: float = 1, keepdim: bool = False) -> Value:
    """The square root of `var`, even where that is too small or too large for the dtype."""
    rows = Rows(x, axis, keepdim)
    return rows.finish(_length(rows.centered(x), rows) / sqrt(_degrees_of_freedom(x, rows, correction)))


@gradient_of(std)
def std_grad(
    x: Value, out: Value, out_grad: Value, *, axis: Axes = None, correction: float = 1, keepdim: bool = False
) -> Value:
    """The distance from the mean in deviations, over the degrees of freedom, times the gradient."""
    rows = Rows(x, axis, keepdim)
    out, share = rows.restore(out, "out"), rows.restore(out_grad) / _degrees_of_freedom(x, rows, correction)
    return rows.centered(x) / where(out == 0, 1, out) * where(out == 0, 0, share)


@checked(
    *EXAMPLES,
    *(dict(x="f32[N, C]", p=p, axis=-1) for p in (0, 1, 0.5, 3, -1.5, math.inf, -math.inf)),
    reference=lambda torch, x, p, axis, keepdim: torch.linalg.vector_norm(x, p, axis, keepdim),
    departs=["gradients"],
    conventions="The gradient is 0 at an element that is 0. For an infinite p, ties share it evenly.",
)
@op
def vector_norm(x: Value, *, p: float = 2, axis: Axes = None, keepdim: bool = False) -> Value:
    """`sum(abs(x)**p) ** (1/p)` along `axis`, and its limits: a count for p = 0, and an extreme for an infinite p."""
    expect_float(x)
    check(p == p, "p should not be NaN.")
    rows = Rows(x, axis, keepdim)
    if p == 0:
        return rows.finish(rows.sum((x != 0).astype(x.dtype)))
    if p == 1:
        return rows.finish(rows.sum(abs(x)))
    if p == 2:
        return rows.finish(_length(x, rows))
    extreme = larger(rows.max(abs(x)), 0) if p > 0 else -rows.max(-abs(x))
    if math.isinf(p):
        return rows.finish(extreme)
    unit = stop_gradient(where(isfinite(extreme) & (extreme > 0), extreme, 1))  # keeps the powers in range
    return rows.finish(unit * rows.sum((abs(x) / unit) ** p) ** (1 / p))


@gradient_of(vector_norm)
def vector_norm_grad(
    x: Value, out: Value, out_grad: Value, *, p: float = 2, axis: Axes = None, keepdim: bool = False
) -> Value:
    """`sign(x) * (abs(x) / out) ** (p - 1)`, times the gradient."""
    rows = Rows(x, axis, keepdim)
    out, out_grad = rows.restore(out, "out"), rows.restore(out_grad)
    if p in (0, 1):
        return sign(x) * (out_grad if p else 0)
    if math.isinf(p):
        return sign(x) * share_among_ties(abs(x), out, out_grad, rows.axes)
    ratio = x / where(out == 0, 1, out)
    slope = ratio if p == 2 else sign(x) * abs(where(x == 0, 1, ratio)) ** (p - 1)
    return slope * where(out == 0, 0, out_grad)
