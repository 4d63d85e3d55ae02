"""Writing and reducing elements at computed positions along an axis.

`index` and `updates` have the same shape, and it matches x's on every axis but `axis`. An index that is negative or too
large is an error.
"""

from typing import Any

from decomp.language.backpropagation import pull_back_body
from decomp.language.composite import op
from decomp.language.gradients import gradient_of
from decomp.language.spec import checked
from decomp.ops.cumulative import LookBack, associative_scan
from decomp.ops.extrema import reverse_order
from decomp.ops.formulas import expect_index, expect_like, expect_option
from decomp.ops.resampling import count_at, occurrences
from decomp.ops.sorting import ends_run, falling_order
from primitives import Value, argsort, cumprod, div, gather, scatter_add, where
from primitives.arrays import flip, full, isnan, larger, move_axis, pad_axis, positions, smaller, zeros
from primitives.checks import check, expect_dtype, expect_shape
from primitives.ir.types import BOOL, I64
from primitives.ops.movement import with_size
from shape_infer import Size, normalize_axis

REDUCTIONS = ("sum", "prod", "mean", "max", "min")


def _ends_of_runs(index: Value, order: Value, labels: Value, axis: int, extent: Size) -> Value:
    """For each place, 1 + the label of the last element in `order` to point at it; 0 if none does."""
    places = gather(index, order, axis)
    blank = zeros(with_size(index.shape, axis, extent), I64)
    return scatter_add(blank, places, where(ends_run(places, axis), labels + 1, 0), axis)


def last_writers(index: Value, axis: int, extent: Size) -> Value:
    """For each of `extent` places, 1 + the position of the last element of `index` to point at it; 0 if none does."""
    order = argsort(index, axis)
    return _ends_of_runs(index, order, order, axis, extent)


def largest_writers(index: Value, keys: Value, axis: int, extent: Size) -> Value:
    """Like `last_writers`, but of the elements that point at a place, the first with the largest key wins."""
    by_key = flip(falling_order(keys, axis), axis)
    order = gather(by_key, argsort(gather(index, by_key, axis), axis), axis)
    return _ends_of_runs(index, order, order, axis, extent)


def written_by(writers: Value, updates: Value, axis: int, fill: float = 0) -> Value:
    """What each place's writer holds, and `fill` where it has none."""
    return gather(pad_axis(updates, axis, 1, 0, fill), writers, axis)


def _products(index: Value, updates: Value, axis: int, extent: Size) -> Value:
    """The product of the updates for each place: a running product in sorted order, which restarts with each place."""
    order = argsort(index, axis)
    places = move_axis(gather(index, order, axis), axis, -1)

    def multiply(look_back: LookBack, so_far: Value) -> Value:
        factors = where(look_back(places, -1) == places[..., None, :], look_back(so_far, 1), 1)
        return cumprod(factors, -2)[..., -1, :]

    running = associative_scan(gather(updates, order, axis), axis, multiply)
    return written_by(_ends_of_runs(index, order, positions(index.shape, axis), axis, extent), running, axis, 1)


def _check_operands(x: Value, index: Value, updates: Value, axis: int) -> int:
    axis = normalize_axis(axis, x.ndim)
    expect_index(index)
    check(index.ndim == x.ndim, f"index should have the rank of x, {x.type}, but is {index.type}.")
    expect_shape(index, with_size(x.shape, axis, index.shape[axis]), "index", f"to match x off axis {axis}")
    expect_dtype(updates, x.dtype, "updates")
    expect_shape(updates, index.shape, "updates", "the shape of index")
    return axis


def _scatter_in_torch(torch: Any, x: Any, index: Any, updates: Any, axis: int) -> Any:
    """One slice at a time, since PyTorch would give a gradient to the updates that are overwritten too."""
    for place, update in zip(index.unbind(axis), updates.unbind(axis)):
        x = x.scatter(axis, place.unsqueeze(axis), update.unsqueeze(axis))
    return x


_ALONG_ROWS = dict(x="f32[N, C]", index="i64[N, K]", updates="f32[N, K]", axis=1)
_ALONG_COLUMNS = dict(x="f32[N, C]", index="i64[K, C]", updates="f32[K, C]", axis=0)
_IN_RANGE = dict(index=lambda x, axis: (0, x.shape[axis]))


@checked(
    _ALONG_ROWS,
    _ALONG_COLUMNS,
    reference=_scatter_in_torch,
    domain=_IN_RANGE,
    conventions="Where indices repeat, the last update wins, and it alone gets a gradient.",
)
@op(widen=False)
def scatter(x: Value, index: Value, updates: Value, *, axis: int) -> Value:
    """x, after `x[i, index[i, j]] = updates[i, j]`, for axis 1."""
    axis = _check_operands(x, index, updates, axis)
    nothing = -0.0 if x.dtype.is_float else 0  # adding it changes no number, not even a zero's sign
    if index.shape[axis] != 1:
        order = argsort(index, axis)
        index = gather(index, order, axis)
        updates = where(ends_run(index, axis), gather(updates, order, axis), full((), nothing, x.dtype))
    is_written = scatter_add(zeros(x.shape, BOOL), index, full(index.shape, True, BOOL), axis)
    return scatter_add(where(is_written, full((), nothing, x.dtype), x), index, updates, axis)


def _reduce_in_torch(torch: Any, x: Any, index: Any, updates: Any, axis: int, reduce: str, include_self: bool) -> Any:
    if not include_self:  # PyTorch would count an excluded element of x among the ties
        x = x.scatter(axis, index, {"prod": 1, "max": torch.nan, "min": torch.nan}.get(reduce, 0))
    return x.scatter_reduce(
        axis, index, updates, {"max": "amax", "min": "amin"}.get(reduce, reduce), include_self=include_self
    )


@checked(
    dict(_ALONG_ROWS, reduce="sum", include_self=False),
    dict(_ALONG_COLUMNS, reduce="mean"),
    dict(_ALONG_ROWS, reduce="mean", include_self=False),
    dict(x="f32[3, C]", index="i64[18, C]", updates="f32[18, C]", axis=0, reduce="prod"),
    dict(_ALONG_ROWS, reduce="prod", include_self=False),
    dict(_ALONG_ROWS, reduce="max"),
    dict(_ALONG_COLUMNS, reduce="min", include_self=False),
    reference=_reduce_in_torch,
    domain=_IN_RANGE,
    departs=["gradients", "extremes"],
    conventions="Ties for a maximum or minimum share the gradient evenly, and NaN wins. An integer mean rounds down.",
)
@op
def scatter_reduce(
    x: Value, index: Value, updates: Value, *, axis: int, reduce: str, include_self: bool = True
) -> Value:
    """Combine the updates that point at each element of x, by sum, prod, mean, max or min. The other elements stay."""
    expect_option(reduce, REDUCTIONS, "reduce")
    axis = _check_operands(x, index, updates, axis)
    extent = x.shape[axis]
    if reduce in ("max", "min"):
        writers = largest_writers(index, updates if reduce == "max" else reverse_order(updates), axis, extent)
        best = written_by(writers, updates, axis)
        better = larger if reduce == "max" else smaller
        return where(writers > 0, better(x, best) if include_self else best, x)
    count = occurrences(index, axis, extent)
    start = x if include_self else where(count > 0, int(reduce == "prod"), x)
    if reduce == "prod":
        return start * _products(index, updates, axis, extent)
    total = scatter_add(start, index, updates, axis)
    if reduce == "sum":
        return total
    terms = count + 1 if include_self else larger(count, 1)
    return div(total, terms.astype(x.dtype))


@gradient_of(scatter_reduce, wrt=("x", "updates"))
def scatter_reduce_grad(
    x: Value,
    index: Value,
    updates: Value,
    out: Value,
    out_grad: Value,
    *,
    axis: int,
    reduce: str,
    include_self: bool = True,
) -> tuple[Value | None, Value | None]:
    """The gradients of x and updates."""
    for name, value in (("out", out), ("out_grad", out_grad)):
        expect_like(value, x, name)
    if reduce not in ("max", "min"):
        attrs = scatter_reduce.attributes(dict(axis=axis, reduce=reduce, include_self=include_self))
        x_grad, _, updates_grad = pull_back_body(scatter_reduce, [x, index, updates], attrs, [out_grad], [True] * 3)
        return x_grad, updates_grad
    axis = _check_operands(x, index, updates, axis)
    update_wins = (updates == gather(out, index, axis)) | isnan(updates)
    count = count_at(index, update_wins, axis, x.shape[axis])
    x_wins = (x == out) | isnan(x) if include_self else count == 0
    share = out_grad / (count + x_wins.astype(I64)).astype(x.dtype)
    return where(x_wins, share, 0), where(update_wins, gather(share, index, axis), 0)
