"""Sums, means, products, `any`, `all`, `argmax` and `argmin`. `axis` is an axis, a tuple, or None for all of them."""

from typing import Any

from decomp.language.composite import op
from decomp.language.gradients import gradient_of
from decomp.language.spec import checked
from decomp.ops.extrema import amax, reverse_order
from decomp.ops.rows import Rows
from primitives import DType, Value, broadcast, cumprod, iota, stop_gradient, where
from primitives.arrays import flip, isnan, narrow, pad_axis
from shape_infer import Axes, normalize_axes

EXAMPLES: tuple[dict[str, Any], ...] = (
    dict(x="f32[N, C]", axis=1),
    dict(x="f32[N, C, H]", axis=(0, -1), keepdim=True),
    dict(x="f32[N, C]"),
)


def _countable(x: Value) -> Value:
    return x.astype(DType.I64) if x.dtype is DType.BOOL else x


@checked(
    *EXAMPLES,
    dict(x="bool[N, C]", axis=0),
    reference=lambda torch, x, axis, keepdim: x.sum(axis, keepdim),
    conventions="An empty row gives 0. Integers keep their dtype, and wrap. An empty tuple of axes reduces nothing.",
)
@op
def sum(x: Value, *, axis: Axes = None, keepdim: bool = False) -> Value:
    """The sum along `axis`. Bools are counted, as i64."""
    rows = Rows(x, axis, keepdim)
    return rows.finish(rows.sum(_countable(x)))


@checked(
    *EXAMPLES,
    reference=lambda torch, x, axis, keepdim: x.mean(axis, keepdim),
    conventions="An empty row gives NaN.",
)
@op
def mean(x: Value, *, axis: Axes = None, keepdim: bool = False) -> Value:
    """The mean along `axis`."""
    rows = Rows(x, axis, keepdim)
    return rows.finish(rows.mean(x))


@gradient_of(mean)
def mean_grad(x: Value, out_grad: Value, *, axis: Axes = None, keepdim: bool = False) -> Value:
    """Share each output's gradient evenly along its row. Only x's shape matters."""
    rows = Rows(x, axis, keepdim)
    return broadcast(rows.restore(out_grad) / rows.length, x.shape)


def _products_before(flat: Value) -> Value:
    """For each place along the last axis, and one past its end, the product of the elements before it."""
    return cumprod(pad_axis(flat, -1, 1, 0, value=1), -1)


def _prod_in_torch(torch: Any, x: Any, axis: Any, keepdim: bool) -> Any:
    for each in reversed(normalize_axes(axis, x.dim())):
        x = x.prod(each, keepdim)
    return x


@checked(
    *EXAMPLES,
    reference=_prod_in_torch,
    kinks=dict(x=(0.0,)),
    domain=dict(x=(-2, 2)),
    departs=["NaN gradients", "extremes"],
    conventions="An empty row gives 1. The gradient has no division, so it is right where elements are 0.",
)
@op
def prod(x: Value, *, axis: Axes = None, keepdim: bool = False) -> Value:
    """The product along `axis`."""
    rows = Rows(x, axis, keepdim)
    return rows.finish(narrow(_products_before(rows.flatten(_countable(x))), -1, rows.length, 1))


@gradient_of(prod)
def prod_grad(x: Value, out_grad: Value, *, axis: Axes = None, keepdim: bool = False) -> Value:
    """The product of the row's other elements, times the gradient."""
    rows = Rows(x, axis, keepdim)
    flat = rows.flatten(x)
    before, after = (narrow(_products_before(each), -1, 0, rows.length) for each in (flat, flip(flat, -1)))
    return rows.restore(out_grad) * rows.unflatten(before * flip(after, -1))


_TRUTHS = dict(x="bool[N, C]", axis=1), dict(x="f32[N, C, 2]", axis=(0, -1), keepdim=True)


@checked(
    *_TRUTHS,
    reference=lambda torch, x, axis, keepdim: x.any(axis, keepdim),
    conventions="NaN counts as true. An empty row gives False.",
)
@op(widen=False)
def any(x: Value, *, axis: Axes = None, keepdim: bool = False) -> Value:
    """Whether some element along `axis` is not 0."""
    rows = Rows(x, axis, keepdim)
    return rows.finish(rows.max(x.astype(DType.BOOL)))


@checked(
    *_TRUTHS,
    reference=lambda torch, x, axis, keepdim: x.all(axis, keepdim),
    conventions="NaN counts as true. An empty row gives True.",
)
@op(widen=False)
def all(x: Value, *, axis: Axes = None, keepdim: bool = False) -> Value:
    """Whether no element along `axis` is 0."""
    return ~any(x == 0, axis=axis, keepdim=keepdim)


_PLACES = dict(x="f32[N, C]", axis=1), dict(x="i32[N, C]", axis=0, keepdim=True, last=True), dict(x="f32[N, C]")
_FIRST_WINS = "NaN counts as the extreme. A tie goes to the first, or with last=True to the last."


def _argmax_in_torch(x: Any, axis: int | None, keepdim: bool, last: bool) -> Any:
    return x.shape[axis] - 1 - x.flip(axis).argmax(axis, keepdim) if last else x.argmax(axis, keepdim)


@checked(
    *_PLACES,
    reference=lambda torch, x, axis, keepdim, last: _argmax_in_torch(x, axis, keepdim, last),
    conventions=_FIRST_WINS,
)
@op(widen=False)
def argmax(x: Value, *, axis: Axes = None, keepdim: bool = False, last: bool = False) -> Value:
    """The i64 position of the largest element along `axis`. Several axes count as one, in row-major order."""
    rows = Rows(x, axis, keepdim)
    x = stop_gradient(x)
    winners = (x == amax(x, axis=axis, keepdim=True)) | isnan(x)
    places = iota(rows.length).reshape([size if each in rows.axes else 1 for each, size in enumerate(x.shape)])
    if last:
        return rows.finish(rows.max(where(winners, places, 0)))
    return rows.finish(-rows.max(where(winners, -places, -rows.length)))


@checked(
    *_PLACES,
    reference=lambda torch, x, axis, keepdim, last: _argmax_in_torch(-x.double(), axis, keepdim, last),
    conventions=_FIRST_WINS,
)
@op(widen=False)
def argmin(x: Value, *, axis: Axes = None, keepdim: bool = False, last: bool = False) -> Value:
    """The i64 position of the smallest element along `axis`. Several axes count as one, in row-major order."""
    return argmax(reverse_order(x), axis=axis, keepdim=keepdim, last=last)
