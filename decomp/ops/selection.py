"""Results whose size comes from data: masks, distinct elements, counts and repeats.

`ops.nonzero`, `masked_select`, `unique`, `bincount` and `repeat_interleave` are plain functions. Each finds the size of
its result with `read_size`, and passes it to the op `<name>_static`. Call that op yourself to choose the `size`: it
cuts or pads its result to fit.
"""

from typing import Any, NamedTuple

from decomp.language.composite import op
from decomp.language.control import read_size
from decomp.language.spec import checked
from decomp.ops.formulas import expect_index
from decomp.ops.resampling import occurrences, sum_into_rows, take_rows
from decomp.ops.segments import bounds_passed
from decomp.support.callers import at_callers_line
from primitives import Value, argsort, broadcast, concat, cumsum, flow, gather, iota, reduce_max, reduce_sum, where
from primitives.arrays import larger, move_axis, pad_axis, smaller, zeros
from primitives.checks import as_shape, as_size, check, expect_dtype, expect_shape
from primitives.ir.types import BOOL, I32, I64
from primitives.ops.movement import with_size
from primitives.ops.operands import lift
from shape_infer import Size, maximum, normalize_axis, product


def count_true(mask: Value) -> Size:
    """A new size: how many elements of `mask` are not zero."""
    mask = lift(mask)
    return read_size(reduce_sum(mask.astype(BOOL).astype(I64)), at_most=mask.size)


def _one_based_positions(mask: Value, size: Size) -> Value:
    """1 + the flat position of each of the first `size` true elements, and then zeros."""
    (size,) = as_shape([size], "size")
    picked = mask.reshape(mask.size)
    turn = cumsum(picked.astype(I64), 0)
    return sum_into_rows(iota(mask.size) + 1, where(picked & (turn <= size), turn, 0), 0, size + 1)[1:]


def _rows_or_zeros(x: Value, one_based: Value, axis: int) -> Value:
    return take_rows(pad_axis(x, axis, 1, 0), one_based, axis)


def _fitted_in_torch(torch: Any, x: Any, size: int, axis: int = 0, fill: int = 0) -> Any:
    return torch.cat([x, x.new_full(with_size(x.shape, axis, size), fill)], axis).narrow(axis, 0, size)


def nonzero(x: Value) -> Value:
    """The coordinates of the elements that are not zero, a row for each, in reading order."""
    return nonzero_static(x, size=count_true(x))


@checked(
    dict(x="bool[N, C]", size=3),
    dict(x="i64[N]", size=7, fill=0),
    reference=lambda torch, x, size, fill: _fitted_in_torch(torch, x.nonzero(), size, fill=fill),
    conventions="NaN is not zero.",
)
@op(widen=False)
def nonzero_static(x: Value, *, size: Size, fill: int = -1) -> Value:
    """The coordinates of the first `size` elements that are not zero, a row for each, and then rows of `fill`."""
    one_based = _one_based_positions(x.astype(BOOL), size).reshape(size, 1)
    rest, columns = one_based - 1, []
    for extent in reversed(x.shape[1:]):
        columns.append(rest % maximum(extent, 1))
        rest = rest // maximum(extent, 1)
    coordinates = concat([rest, *reversed(columns)], axis=1) if x.ndim else zeros((size, 0), I64)
    return where(one_based > 0, coordinates, fill)


def masked_select(x: Value, mask: Value, *, axis: int = 0) -> Value:
    """NumPy's `x[mask]`. The mask covers x's axes from `axis` on, as many as it has, and one axis takes their place."""
    return masked_select_static(x, mask, size=count_true(mask), axis=axis)


@checked(
    dict(x="f32[N, C]", mask="bool[N, C]", size=3),
    dict(x="f32[N, C, 2]", mask="bool[C]", size=2, axis=1),
    reference=lambda torch, x, mask, size, axis: _fitted_in_torch(torch, x[(*[slice(None)] * axis, mask)], size, axis),
    conventions="What is not selected gets a gradient of 0.",
)
@op(widen=False)
def masked_select_static(x: Value, mask: Value, *, size: Size, axis: int = 0) -> Value:
    """The first `size` slices of x at which `mask` holds, and then zeros. The mask covers axes from `axis` on."""
    expect_dtype(mask, BOOL, "mask")
    axis = normalize_axis(axis, max(x.ndim, 1))
    end = axis + mask.ndim
    expect_shape(mask, x.shape[axis:end], "mask", f"to match {x.type} from axis {axis}")
    rows = x.reshape(*x.shape[:axis], mask.size, *x.shape[end:])
    return _rows_or_zeros(rows, _one_based_positions(mask, size), axis)


class Unique(NamedTuple):
    values: Value
    #: For each element or slice of x, its position in `values`.
    inverse: Value
    counts: Value
    #: Where each of `values` first is in x.
    first: Value


def _runs(x: Value, axis: int | None, consecutive: bool) -> tuple[Value, Value]:
    """An order of x's slices that puts equal ones together, and whether each slice in that order starts a run."""
    slices = x.reshape(x.size) if axis is None else move_axis(x, axis, 0)
    count, width = slices.shape[0], product(slices.shape[1:])
    rows = slices.reshape(count, width).astype(I32 if x.dtype is BOOL else x.dtype)
    if consecutive:
        order = iota(count)
    elif width == 1:
        order = argsort(rows.reshape(count), 0)
    else:  # a stable sort by each column, from the last, gives the order of a dictionary
        (order,) = flow.loop(_sorted_by_column, width, [iota(count)], [rows.T], reverse=True)
    ordered = rows if consecutive else take_rows(rows, order, 0)
    return order, (iota(count) == 0) | reduce_sum(ordered != pad_axis(ordered, 0, 1, -1), 1)


def _sorted_by_column(order: Value, column: Value) -> list[Value]:
    return [gather(order, argsort(gather(column, order, 0), 0), 0)]


def unique(x: Value, *, axis: int | None = None, consecutive: bool = False) -> Unique:
    """The distinct elements, or slices along `axis`, in rising order. With `consecutive`, the first of each run."""
    size = count_true(_runs(lift(x), axis, consecutive)[1])
    return Unique(*unique_static(x, size=size, axis=axis, consecutive=consecutive))


def _unique_in_torch(torch: Any, x: Any, size: int, axis: int | None, consecutive: bool) -> Any:
    slices, along = (x.flatten(), 0) if axis is None else (x, axis)
    if axis is not None and (not x.numel() or x.isnan().any()):
        raise NotImplementedError("PyTorch gives no order to slices that are empty or hold NaN.")
    find = torch.unique_consecutive if consecutive else torch.unique
    _, inverse, counts = find(x.detach(), return_inverse=True, return_counts=True, dim=axis)
    positions = torch.arange(inverse.numel())
    first = torch.zeros_like(counts).scatter_reduce(0, inverse.flatten(), positions, "amin", include_self=False)
    values = _fitted_in_torch(torch, slices.index_select(along, first), size, along)
    return values, inverse, _fitted_in_torch(torch, counts, size), _fitted_in_torch(torch, first, size, fill=-1)


@checked(
    dict(x="i64[N, C]", size=4),
    dict(x="f32[N]", size=3, consecutive=True),
    dict(x="i64[2, N]", size=3, axis=1),
    reference=_unique_in_torch,
    conventions="Each NaN is a value of its own, and comes last. The first of equal elements gets the gradient.",
)
@op(outputs=Unique._fields, widen=False)
def unique_static(
    x: Value, *, size: Size, axis: int | None = None, consecutive: bool = False
) -> tuple[Value, Value, Value, Value]:
    """The first `size` distinct elements of x, or slices along `axis`, in rising order, and then zeros.

    It also returns the `inverse`, which is the place of each of x's among all the distinct ones; the `counts`; and the
    position in x at which each is `first`, or -1. With `consecutive`, only equal neighbours are merged, unsorted.
    """
    order, starts = _runs(x, axis, consecutive)
    run = cumsum(starts.astype(I64), 0) - 1
    first = _rows_or_zeros(order + 1, _one_based_positions(starts, size), 0)
    values = _rows_or_zeros(x.reshape(x.size), first, 0) if axis is None else _rows_or_zeros(x, first, axis)
    inverse = run if consecutive else sum_into_rows(run, order, 0, order.size)
    counts = bincount_static(run, size=size)
    return values, inverse.reshape(x.shape) if axis is None else inverse, counts, first - 1


def bincount(x: Value, weights: Value | None = None, *, minlength: Size = 0) -> Value:
    """How often each of 0, 1, ..., max(x) is in x, or the sum of its `weights`, in at least `minlength` bins."""
    x = lift(x)
    check(x.dtype.is_integer, f"x should hold integers, but is {x.type}.")
    largest = larger(reduce_max(x.astype(I64)), -1)
    with at_callers_line():
        return bincount_static(x, weights, size=read_size(larger(largest + 1, as_size(minlength, "minlength"))))


@checked(
    dict(x="i64[N]", size=4),
    dict(x="i32[N]", weights="f32[N]", size=3),
    reference=lambda torch, x, weights, size: (
        x.bincount(minlength=size) if weights is None else weights.new_zeros(size + 5).index_add(0, x, weights)
    )[:size],
    domain=dict(x=(0, 5)),
    conventions="A negative element is an error.",
)
@op
def bincount_static(x: Value, weights: Value | None = None, *, size: Size) -> Value:
    """How often each of 0, 1, ..., size - 1 is in x, or the sum of its `weights`."""
    check(x.dtype.is_integer, f"x should hold integers, but is {x.type}.")
    (size,) = as_shape([size], "size")
    bins = smaller(x.astype(I64).reshape(x.size), size)
    if weights is None:
        return occurrences(bins, 0, size + 1)[:-1]
    expect_shape(weights, x.shape, "weights", "one for each element of x")
    return sum_into_rows(weights.reshape(x.size), bins, 0, size + 1)[:-1]


def _repeats_for(x: Value, repeats: Value, axis: int) -> Value:
    expect_index(repeats, "repeats")
    check(repeats.ndim <= 1, f"repeats should be a vector, or one number, but is {repeats.type}.")
    each = broadcast(repeats.astype(I64), [x.shape[normalize_axis(axis, x.ndim)]])
    return flow.checked(each, each >= 0, "repeats cannot be negative.")


def repeat_interleave(x: Value, repeats: Value, *, axis: int = 0) -> Value:
    """Each slice of x along `axis`, as many times in a row as its entry of `repeats` says."""
    with at_callers_line():
        size = read_size(reduce_sum(_repeats_for(lift(x), lift(repeats), axis)))
    return repeat_interleave_static(x, lift(repeats), size=size, axis=axis)


@checked(
    dict(x="f32[N, C]", repeats="i64[N]", size=6),
    dict(x="f32[N, C]", repeats="i32[]", size=5, axis=1),
    reference=lambda torch, x, repeats, size, axis: _fitted_in_torch(
        torch, x.repeat_interleave(repeats, axis), size, axis
    ),
    domain=dict(repeats=(0, 4)),
    conventions="A negative repeat is an error. The gradients of the copies add up.",
)
@op(widen=False)
def repeat_interleave_static(x: Value, repeats: Value, *, size: Size, axis: int = 0) -> Value:
    """The first `size` slices, when each of x's along `axis` is repeated as `repeats` says, and then zeros."""
    (size,) = as_shape([size], "size")
    ends = smaller(cumsum(_repeats_for(x, repeats, axis), 0), size)
    return take_rows(pad_axis(x, axis, 0, 1), bounds_passed(ends, size), axis)
