"""Looking up the rows of a table, one by one or in bags. An index out of range is an error."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from decomp.language.composite import op
from decomp.language.gradients import gradient_of
from decomp.language.spec import checked
from decomp.ops.formulas import expect_index, expect_option
from decomp.ops.indexing import index_select
from decomp.ops.resampling import occurrences, spread_index, sum_into_rows, take_rows
from decomp.ops.scattering import largest_writers, written_by
from decomp.ops.segments import bounds_passed, draw_offsets
from primitives import Value, gather, reduce_sum, reshape, scatter_add, stop_gradient, where
from primitives.arrays import full, larger, pad_axis, zeros
from primitives.checks import check, expect_float, expect_shape, require
from primitives.ir.types import BOOL
from primitives.subscripts import from_either_end
from shape_infer import ShapeError, Size, ge, lt


def _is_padding(indices: Value, num_weights: Size, padding_idx: Size | None) -> Value:
    if padding_idx is None:
        return full(indices.shape, False, BOOL)
    row = from_either_end(padding_idx, num_weights)
    for condition in (ge(row, 0), lt(row, num_weights)):
        require(condition, f"padding_idx={padding_idx} should be one of the table's {num_weights} rows.")
    return indices == row


def _by_frequency(rows: Value, indices: Value, num_weights: Size) -> Value:
    """Divide each row by how often its index occurs."""
    flat = reshape(indices, [indices.size])
    counts = gather(occurrences(flat, 0, num_weights), flat, 0)
    return rows / reshape(counts.astype(rows.dtype), (*indices.shape, 1))


def _check_table(weight: Value) -> None:
    check(weight.ndim == 2, f"weight should be [rows, width], but is {weight.type}.")


_LOOKUP = dict(weight="f32[V, D]", indices="i64[N, T]")
_FACTS = dict(
    domain=dict(indices=lambda weight: (0, weight.shape[0])),
    kinks=dict(indices=lambda weight, padding_idx: [] if padding_idx is None else [padding_idx % weight.shape[0]]),
    surrogate=lambda scale_grad_by_freq: scale_grad_by_freq,
)


@checked(
    _LOOKUP,
    dict(_LOOKUP, padding_idx=1),
    dict(weight="f32[V, D]", indices="i32[N]", padding_idx=-1, scale_grad_by_freq=True),
    reference=lambda torch, weight, indices, padding_idx, scale_grad_by_freq: torch.nn.functional.embedding(
        indices, weight, padding_idx, scale_grad_by_freq=scale_grad_by_freq
    ),
    conventions="The row at `padding_idx` is read as usual, and gets no gradient.",
    **_FACTS,
)
@op(widen=False)
def embedding(
    weight: Value, indices: Value, *, padding_idx: Size | None = None, scale_grad_by_freq: bool = False
) -> Value:
    """The rows of `weight` at `indices`. `scale_grad_by_freq` divides a row's gradient by how often it is read."""
    _check_table(weight)
    rows = index_select(weight, indices, axis=0)
    if scale_grad_by_freq:
        rows = _with_gradient_of(_by_frequency(rows, indices, weight.shape[0]), rows)
    if padding_idx is None:
        return rows
    return where(_is_padding(indices, weight.shape[0], padding_idx)[..., None], stop_gradient(rows), rows)


def _with_gradient_of(stand_in: Value, x: Value) -> Value:
    """`x`, differentiated as if it were `stand_in`."""
    nothing = stand_in - stop_gradient(stand_in)
    return stop_gradient(x) + where(nothing == 0, nothing, 0)


@gradient_of(embedding, wrt="weight", num_weights=lambda weight: weight.shape[0])
def embedding_grad(
    indices: Value,
    out_grad: Value,
    *,
    num_weights: Size,
    padding_idx: Size | None = None,
    scale_grad_by_freq: bool = False,
) -> Value:
    """Sum the gradients of each row's copies, into a table of `num_weights` rows."""
    expect_index(indices, "indices")
    expect_float(out_grad, "out_grad")
    check(out_grad.ndim >= 1, f"out_grad should have a row for each index, but is {out_grad.type}.")
    expect_shape(out_grad, (*indices.shape, out_grad.shape[-1]), "out_grad", "a row for each index")
    if scale_grad_by_freq:
        out_grad = _by_frequency(out_grad, indices, num_weights)
    if padding_idx is not None:
        out_grad = where(_is_padding(indices, num_weights, padding_idx)[..., None], 0, out_grad)
    return sum_into_rows(reshape(out_grad, (indices.size, out_grad.shape[-1])), indices, 0, num_weights)


@dataclass(frozen=True)
class _Bags:
    #: For each index, 1 + the number of its bag; 0 if it is in none.
    slot: Value
    count: Size

    @property
    def sizes(self) -> Value:
        """`[count, 1]`."""
        return occurrences(self.slot, 0, self.count + 1)[1:, None]

    def sums(self, rows: Value) -> Value:
        return sum_into_rows(rows, self.slot, 0, self.count + 1)[1:]

    def for_each_index(self, rows: Value) -> Value:
        """The adjoint of `sums`."""
        return take_rows(pad_axis(rows, 0, 1, 0), self.slot, 0)

    def winners(self, rows: Value) -> Value:
        """For each bag and column, 1 + the position of the largest row; 0 if the bag is empty."""
        return largest_writers(spread_index(self.slot, rows, 0), rows, 0, self.count + 1)[1:]


def _bags(
    indices: Value, offsets: Value, num_weights: Size, padding_idx: Size | None, include_last_offset: bool
) -> _Bags:
    for name, value in (("indices", indices), ("offsets", offsets)):
        expect_index(value, name)
        check(value.ndim == 1, f"{name} should be a vector, but is {value.type}.")
    count = offsets.size - 1 if include_last_offset else offsets.size
    require(ge(count, 0), "With include_last_offset, offsets should not be empty.")
    slot = bounds_passed(offsets, indices.size)
    return _Bags(where(_is_padding(indices, num_weights, padding_idx) | (slot > count), 0, slot), count)


def _check_mode(mode: str, indices: Value, per_sample_weights: Value | None) -> None:
    expect_option(mode, ("sum", "mean", "max"), "mode")
    if per_sample_weights is not None:
        check(mode == "sum", f"per_sample_weights needs mode='sum', but it is {mode!r}.")
        expect_shape(per_sample_weights, indices.shape, "per_sample_weights", "one for each index")


def _bag_in_torch(
    torch: Any, weight: Any, indices: Any, offsets: Any, per_sample_weights: Any, mode: str, padding_idx: Any,
    include_last_offset: bool, scale_grad_by_freq: bool,
) -> Any:  # fmt: skip
    """From single rows, since PyTorch's own kernel takes the frequency of the wrong index."""
    rows = torch.nn.functional.embedding(indices, weight, scale_grad_by_freq=scale_grad_by_freq)
    rows = rows if per_sample_weights is None else rows * per_sample_weights[:, None]
    is_kept = indices != (-1 if padding_idx is None else padding_idx % len(weight))
    bounds = offsets.tolist() if include_last_offset else [*offsets.tolist(), len(indices)]
    results = [rows[:0]]
    for start, end in pairwise(bounds):
        bag = rows[start:end][is_kept[start:end]]
        reduced = getattr(bag, mode if len(bag) else "sum")(0, keepdim=True)
        results.append(reduced if torch.is_tensor(reduced) else reduced.values)
    return torch.cat(results)


_BAGS = dict(weight="f32[V, D]", indices="i64[L]", offsets="i64[B]")
_DRAW = dict(offsets=lambda rng, indices, offsets: draw_offsets(rng, offsets.shape, indices.shape[0]))


@checked(
    dict(_BAGS, mode="sum", per_sample_weights="f32[L]", padding_idx=0),
    dict(_BAGS, mode="mean", padding_idx=-1, include_last_offset=True),
    dict(_BAGS, mode="mean", scale_grad_by_freq=True),
    dict(_BAGS, mode="max", padding_idx=1),
    reference=_bag_in_torch,
    draw=_DRAW,
    conventions="`padding_idx` is left out of its bag, and an empty bag gives 0. The first of equal maxima wins. "
    "That the offsets rise is not checked.",
    departs=["NaN gradients"],
    **_FACTS,
)
@op
def embedding_bag(
    weight: Value,
    indices: Value,
    offsets: Value,
    per_sample_weights: Value | None = None,
    *,
    mode: str = "mean",
    padding_idx: Size | None = None,
    include_last_offset: bool = False,
    scale_grad_by_freq: bool = False,
) -> Value:
    """The sum, mean or max of the rows at `indices[offsets[i]:offsets[i + 1]]`, for each i.

    The last bag runs to the end of `indices`, unless `include_last_offset` says that `offsets` holds its end too.
    """
    _check_mode(mode, indices, per_sample_weights)
    expect_float(weight, "weight")
    rows = embedding(weight, indices, scale_grad_by_freq=scale_grad_by_freq and mode != "max")
    bags = _bags(indices, offsets, weight.shape[0], padding_idx, include_last_offset)
    if mode == "max":
        return written_by(bags.winners(rows), rows, 0)
    sums = bags.sums(rows if per_sample_weights is None else rows * per_sample_weights[:, None])
    return sums if mode == "sum" else sums / larger(bags.sizes, 1).astype(sums.dtype)


def _winning_rows_in_torch(torch: Any, weight: Any, indices: Any, offsets: Any) -> Any:
    parts = [indices[start:end] for start, end in pairwise([*offsets.tolist(), len(indices)])]
    blank = indices.new_zeros(1, weight.shape[1])
    return torch.cat([blank[:0], *(bag[weight[bag].argmax(0)][None] if len(bag) else blank for bag in parts)])


@checked(
    _BAGS, reference=_winning_rows_in_torch, draw=_DRAW, domain=_FACTS["domain"], conventions="An empty bag gives 0."
)
@op(widen=False)
def embedding_bag_indices(
    weight: Value, indices: Value, offsets: Value, *, padding_idx: Size | None = None, include_last_offset: bool = False
) -> Value:
    """For each bag and column, the row of `weight` that `embedding_bag` finds largest."""
    rows = embedding(weight, indices)
    winners = _bags(indices, offsets, weight.shape[0], padding_idx, include_last_offset).winners(rows)
    return written_by(winners, spread_index(indices, rows, 0), 0)


def _max_indices(
    weight: Value, indices: Value, offsets: Value, mode: str, padding_idx: Any, include_last_offset: bool
) -> Any:
    if mode != "max":
        return None
    return embedding_bag_indices(
        weight, indices, offsets, padding_idx=padding_idx, include_last_offset=include_last_offset
    )


@gradient_of(embedding_bag, wrt="weight", max_indices=_max_indices, num_weights=lambda weight: weight.shape[0])
def embedding_bag_grad(
    indices: Value,
    offsets: Value,
    out_grad: Value,
    per_sample_weights: Value | None = None,
    max_indices: Value | None = None,
    *,
    num_weights: Size,
    mode: str = "mean",
    padding_idx: Size | None = None,
    include_last_offset: bool = False,
    scale_grad_by_freq: bool = False,
) -> Value:
    """The gradient of a table of `num_weights` rows. Mode max needs `max_indices`, from `embedding_bag_indices`."""
    _check_mode(mode, indices, per_sample_weights)
    bags = _bags(indices, offsets, num_weights, padding_idx, include_last_offset)
    expect_shape(out_grad, (bags.count, *out_grad.shape[-1:]), "out_grad", "a row for each bag")
    if mode == "max":
        if max_indices is None:
            raise ShapeError("mode='max' needs max_indices.")
        blank = zeros((num_weights, out_grad.shape[1]), out_grad.dtype)
        return scatter_add(blank, max_indices, where(bags.sizes > 0, out_grad, 0), 0)
    shares = bags.for_each_index(out_grad if mode == "sum" else out_grad / larger(bags.sizes, 1).astype(out_grad.dtype))
    if per_sample_weights is not None:
        shares = where(bags.slot[:, None] > 0, shares * per_sample_weights[:, None], 0)
    return embedding_grad(indices, shares, num_weights=num_weights, scale_grad_by_freq=scale_grad_by_freq)


def _weights_grad_in_torch(torch: Any, weight: Any, indices: Any, offsets: Any, out_grad: Any) -> Any:
    bag = torch.searchsorted(offsets, torch.arange(len(indices)), right=True)
    return (torch.nn.functional.pad(out_grad, (0, 0, 1, 0))[bag] * weight[indices]).sum(1)


@checked(
    dict(_BAGS, out_grad="f32[B, D]"),
    reference=_weights_grad_in_torch,
    draw=_DRAW,
    domain=_FACTS["domain"],
    departs=["NaN results", "NaN gradients"],
    conventions="An index that is `padding_idx`, or in no bag, gets 0.",
)
@op
def embedding_bag_weights_grad(
    weight: Value,
    indices: Value,
    offsets: Value,
    out_grad: Value,
    *,
    padding_idx: Size | None = None,
    include_last_offset: bool = False,
) -> Value:
    """The gradient of `embedding_bag`'s `per_sample_weights`."""
    rows = embedding(weight, indices)
    bags = _bags(indices, offsets, weight.shape[0], padding_idx, include_last_offset)
    expect_shape(out_grad, (bags.count, weight.shape[1]), "out_grad", "a row for each bag")
    return where(bags.slot > 0, reduce_sum(bags.for_each_index(out_grad) * rows, 1), 0)
