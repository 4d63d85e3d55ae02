"""Sorting along an axis, and what follows from it: top-k, order statistics, the mode and searching."""

from typing import Any

from decomp.language.composite import op
from decomp.language.spec import checked
from decomp.ops.reductions import argmax
from decomp.ops.resampling import occurrences
from primitives import Value, argsort, cumsum, gather, reduce_sum, reshape, where
from primitives.arrays import expand_dims, flip, full, isnan, narrow, pad_axis, positions, squeeze, zeros
from primitives.checks import as_size, check, expect_dtype, expect_shape, known, require
from primitives.ir.types import I64
from shape_infer import Size, ge, le, normalize_axis

_ORDER = "The sort is stable, and NaN is the largest value."
_RESULTS = ("out", "indices")
#: The longest axis that is searched or scanned. Each takes a number of steps that is fixed while tracing.
LONGEST_AXIS = 2**32 - 1


def falling_order(x: Value, axis: int) -> Value:
    """The positions that sort x from the largest down, NaN first, with equal elements in their order."""
    return (x.shape[axis] - 1) - flip(argsort(flip(x, axis), axis), axis)


def ends_run(ordered: Value, axis: int) -> Value:
    """Whether each element is the last of a run of equal ones."""
    is_last = positions(ordered.shape, axis) == ordered.shape[axis] - 1
    return is_last | (ordered != pad_axis(ordered, axis, -1, 1))


def reaches(radix: int, extent: Size) -> list[int]:
    """1, radix, radix**2 and so on, as far as they may be below `extent`."""
    require(le(extent, LONGEST_AXIS + 1), f"An axis of size {extent} is too long to be searched or scanned.")
    powers = [1]
    while not known(le(extent, powers[-1])):
        powers.append(powers[-1] * radix)
    return powers[:-1]


def _selected(x: Value, indices: Value, axis: int, keepdim: bool = True) -> tuple[Value, Value]:
    values = gather(x, indices, axis)
    return (values, indices) if keepdim else (squeeze(values, axis), squeeze(indices, axis))


def _require_elements(x: Value, axis: int) -> int:
    axis = normalize_axis(axis, x.ndim)
    require(ge(x.shape[axis], 1), f"Axis {axis} of x, {x.type}, should not be empty.")
    return axis


def _sorted_in_torch(x: Any, axis: int, descending: bool, start: int, length: int, keepdim: bool = True) -> Any:
    parts = (each.narrow(axis, start, length) for each in x.sort(dim=axis, descending=descending, stable=True))
    return tuple(each if keepdim else each.squeeze(axis) for each in parts)


@checked(
    dict(x="f32[N, C]"),
    dict(x="f32[N, C, 2]", axis=1, descending=True),
    dict(x="i64[N]", descending=True),
    reference=lambda torch, x, axis, descending: tuple(x.sort(dim=axis, descending=descending, stable=True)),
    conventions=_ORDER,
)
@op(outputs=_RESULTS, widen=False)
def sort(x: Value, *, axis: int = -1, descending: bool = False) -> tuple[Value, Value]:
    """The elements in order along `axis`, and their indices."""
    axis = normalize_axis(axis, x.ndim)
    return _selected(x, falling_order(x, axis) if descending else argsort(x, axis), axis)


@checked(
    dict(x="f32[N, C]", k=2),
    dict(x="f32[N, C]", k=1, axis=0, largest=False),
    reference=lambda torch, x, k, axis, largest: _sorted_in_torch(x, axis, largest, 0, k),
    conventions=f"{_ORDER} PyTorch does not say which of equal elements it takes.",
)
@op(outputs=_RESULTS, widen=False)
def topk(x: Value, *, k: Size, axis: int = -1, largest: bool = True) -> tuple[Value, Value]:
    """The `k` largest or smallest elements along `axis`, the most extreme first, and their indices."""
    _, order = sort(x, axis=axis, descending=largest)
    require(le(as_size(k, "k"), x.shape[axis]), f"Axis {axis} of x, {x.type}, should have at least k={k} elements.")
    return _selected(x, narrow(order, axis, 0, k), axis)


@checked(
    dict(x="f32[N, C]", k=2),
    dict(x="f32[N, C]", k=1, axis=0, keepdim=True),
    reference=lambda torch, x, k, axis, keepdim: _sorted_in_torch(x, axis, False, k - 1, 1, keepdim),
    conventions=f"{_ORDER} PyTorch does not say which of equal elements it takes.",
)
@op(outputs=_RESULTS, widen=False)
def kthvalue(x: Value, *, k: Size, axis: int = -1, keepdim: bool = False) -> tuple[Value, Value]:
    """The `k`-th smallest element along `axis`, counting from 1, and its index."""
    order = argsort(x, axis)
    for condition in (ge(as_size(k, "k"), 1), le(k, x.shape[axis])):
        require(condition, f"k={k} should lie between 1 and the size of axis {axis} of x, {x.type}.")
    return _selected(x, narrow(order, axis, k - 1, 1), axis, keepdim)


@checked(
    dict(x="f32[N, C]"),
    dict(x="f32[N, C]", axis=0, keepdim=True, skip_nan=True),
    reference=lambda torch, x, axis, keepdim, skip_nan: tuple((x.nanmedian if skip_nan else x.median)(axis, keepdim)),
    conventions="Of an even number, the lower middle one, by a stable sort. A row's first NaN wins, unless `skip_nan`.",
)
@op(outputs=_RESULTS, widen=False)
def median(x: Value, *, axis: int = -1, keepdim: bool = False, skip_nan: bool = False) -> tuple[Value, Value]:
    """The middle element along `axis`, and its index."""
    axis = _require_elements(x, axis)
    numbers = expand_dims(reduce_sum((~isnan(x)).astype(I64), axis), axis)
    first_nan_wins = numbers == 0 if skip_nan else numbers < x.shape[axis]
    rank = where(first_nan_wins, numbers, (numbers - 1) // 2)
    return _selected(x, gather(argsort(x, axis), rank, axis), axis, keepdim)


def _mode_in_torch(torch: Any, x: Any, axis: int, keepdim: bool) -> Any:
    """PyTorch's `mode` does not say which of the equal elements it takes."""
    matches = x == x.mode(axis, keepdim=True).values
    indices = x.shape[axis] - 1 - matches.flip(axis).int().argmax(axis, keepdim=True)
    return tuple(each if keepdim else each.squeeze(axis) for each in (x.gather(axis, indices), indices))


@checked(
    dict(x="f32[N, C]"),
    dict(x="i64[N, C]", axis=0, keepdim=True),
    reference=_mode_in_torch,
    departs=["results", "gradients"],
    conventions="The smallest of equally common values, at its last position. Each NaN is a value of its own.",
)
@op(outputs=_RESULTS, widen=False)
def mode(x: Value, *, axis: int = -1, keepdim: bool = False) -> tuple[Value, Value]:
    """The most common element along `axis`, and its index."""
    axis = _require_elements(x, axis)
    ordered, order = sort(x, axis=axis)
    ends = ends_run(ordered, axis).astype(I64)
    run = cumsum(ends, axis) - ends
    length = ends * gather(occurrences(run, axis, x.shape[axis]), run, axis)
    return _selected(x, gather(order, argmax(length, axis=axis, keepdim=True), axis), axis, keepdim)


@checked(
    dict(boundaries="f32[K]", x="f32[N, C]"),
    dict(boundaries="f32[N, 5]", x="f32[N, C]", right=True),
    reference=lambda torch, boundaries, x, right: torch.searchsorted(boundaries, x, right=right),
    draw=dict(boundaries=lambda rng, boundaries: rng.integers(0, 2, boundaries.shape).cumsum(-1) - 2),
    conventions="NaN goes at the end.",
)
@op(widen=False)
def searchsorted(boundaries: Value, x: Value, *, right: bool = False) -> Value:
    """How many of the sorted `boundaries` are below each element, or with `right` not above it.

    `boundaries` is a vector, or has a row for each of x's rows.
    """
    expect_dtype(x, boundaries.dtype, "x")
    check(boundaries.ndim in (1, x.ndim or 1), f"boundaries should have rank 1 or {x.ndim}, but is {boundaries.type}.")
    rows = reshape(x, [x.size]) if boundaries.ndim == 1 else x
    extent = boundaries.shape[-1]
    expect_shape(boundaries, (*rows.shape[:-1], extent), "boundaries", "a row for each of x's")
    guarded = pad_axis(boundaries, -1, 0, 1)
    low, high = zeros(rows.shape, I64), full(rows.shape, extent, I64)
    for _ in reaches(2, extent + 1):
        middle = (low + high) // 2
        probe = gather(guarded, middle, -1)
        is_left = (low == high) | (probe > rows if right else probe >= rows)
        low, high = where(is_left, low, middle + 1), where(is_left, middle, high)
    return reshape(low, x.shape)
