"""Multiplying each run of rows by a matrix of its own, as a mixture of experts does.

The lengths of the runs are data, and the graph's sizes do not depend on them: each product is padded and masked.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

from decomp.language.composite import op
from decomp.language.gradients import gradient_of
from decomp.language.spec import checked
from decomp.ops.formulas import expect_index, masked
from decomp.ops.resampling import take_rows
from decomp.ops.segments import bounds_passed, draw_offsets
from primitives import Value, cumsum, flow, gather, iota, where
from primitives.arrays import pad_axis, smaller, squeeze, zeros
from primitives.checks import check, expect_dtype, expect_float, expect_shape, require
from primitives.ir.types import I64
from shape_infer import Size, ceil_divide, ge, maximum, minimum

#: For its weight's gradient, a group is padded to the first of these numbers of blocks that holds it, or to all rows.
_CAPACITIES = (1, 2, 8)


class _Groups:
    def __init__(self, x: Value, weight: Value, offsets: Value, transposed: bool) -> None:
        expect_float(x)
        expect_dtype(weight, x.dtype, "weight")
        expect_index(offsets, "offsets")
        check(x.ndim == 2, f"x should be a matrix, but is {x.type}.")
        check(weight.ndim == 3, f"weight should have a matrix for each group, but is {weight.type}.")
        self.rows, self.count, self.columns = x.shape[0], weight.shape[0], weight.shape[1 if transposed else 2]
        matrix = (self.columns, x.shape[1]) if transposed else (x.shape[1], self.columns)
        expect_shape(weight, (self.count, *matrix), "weight", f"to fit x, {x.type}")
        expect_shape(offsets, (self.count,), "offsets", "one for each matrix")
        require(ge(self.count, 1), "weight should have at least one matrix.")
        offsets = offsets.astype(I64)
        self._is_valid = (offsets >= pad_axis(offsets, 0, 1, -1)) & (offsets <= self.rows)
        self.ends = self.checked(offsets)
        self.starts = pad_axis(self.ends, 0, 1, -1)
        #: A quarter above the mean, so that most groups of a balanced routing fit one block.
        self.block = ceil_divide(5 * self.rows, 4 * maximum(self.count, 1))

    def checked(self, x: Value) -> Value:
        failure = "The offsets of groups should not fall, and should lie between 0 and the number of rows."
        return flow.checked(x, self._is_valid, failure)


def _rows_from(x: Value, start: Value, length: Value, capacity: Size) -> tuple[Value, Value]:
    """`length` rows of x, and then zeros; and the mask of the former."""
    is_real = iota(capacity) < length
    rows = take_rows(x, where(is_real, start + iota(capacity), 0), 0)
    return where(is_real[:, None], rows, 0), is_real[:, None]


def _multiply(x: Value, weight: Value, groups: _Groups, transposed: bool) -> Value:
    """Each group is cut into blocks, and a loop takes one block in each trip. It skips those that are left over."""
    block, step = groups.block, maximum(groups.block, 1)
    # The rows fill at most 4/5 of a block for each group, and each group may end in a block that is not full.
    most_blocks = groups.count + 4 * groups.count // 5
    blocks = (groups.ends - groups.starts + (step - 1)) // step
    block_ends = cumsum(blocks, 0)
    # With one more group for the blocks that are left over, and for the rows past the last offset.
    shifts = pad_axis((block_ends - blocks) * block - groups.starts, 0, 0, 1)
    owners = bounds_passed(block_ends, most_blocks)
    starts = iota(most_blocks) * block - gather(shifts, owners, 0)
    lengths = smaller(gather(pad_axis(groups.ends, 0, 0, 1), owners, 0) - starts, block)

    def trip(owner: Value, start: Value, length: Value) -> Sequence[Value]:
        def product() -> list[Value]:
            rows, is_real = _rows_from(x, start, length, block)
            matrix = squeeze(take_rows(weight, owner, 0), 0)
            return [where(is_real, rows @ (matrix.T if transposed else matrix), 0)]

        return flow.branch(length > 0, product, lambda: [zeros((block, groups.columns), x.dtype)])

    (products,) = flow.loop(trip, most_blocks, [], [owners, starts, lengths])
    row_owners = bounds_passed(groups.ends, groups.rows)
    is_owned = row_owners < groups.count
    places = where(is_owned, iota(groups.rows) + gather(shifts, row_owners, 0), 0)
    out = take_rows(products.reshape(most_blocks * block, groups.columns), places, 0)
    return groups.checked(where(is_owned[:, None], out, 0))


def _sums_of_outer_products(a: Value, b: Value, groups: _Groups) -> Value:
    """`a[rows].T @ b[rows]` for each group. A trip takes a whole group, at the least capacity that holds it."""

    def trip(start: Value, length: Value) -> Sequence[Value]:
        def product(capacity: Size) -> list[Value]:
            left, right = (_rows_from(each, start, length, capacity)[0] for each in (a, b))
            return [left.T @ right]

        def tightest(multiples: Sequence[int]) -> Sequence[Value]:
            if not multiples or (isinstance(groups.count, int) and multiples[0] >= groups.count):
                return product(groups.rows)
            capacity = minimum(multiples[0] * groups.block, groups.rows)
            return flow.branch(length <= capacity, lambda: product(capacity), lambda: tightest(multiples[1:]))

        return tightest(_CAPACITIES)

    return flow.loop(trip, groups.count, [], [groups.starts, groups.ends - groups.starts])[0]


def _in_torch(torch: Any, x: Any, weight: Any, offsets: Any, transposed: bool) -> Any:
    matrices, bounds = weight.mT if transposed else weight, [0, *offsets.tolist()]
    parts = [x[start:end] @ matrix for (start, end), matrix in zip(pairwise(bounds), matrices)]
    return torch.cat([*parts, x.new_zeros(len(x) - bounds[-1], matrices.shape[2])])


@checked(
    dict(x="f32[N, K]", weight="f32[3, K, M]", offsets="i64[3]"),
    dict(x="f32[N, 2]", weight="f32[E + 1, 3, 2]", offsets="i32[E + 1]", transposed=True),
    reference=_in_torch,
    draw=dict(offsets=lambda rng, x, offsets: draw_offsets(rng, offsets.shape, x.shape[0])),
    conventions="Rows past the last offset give zeros. The matrix of an empty group is not read.",
)
@op
def grouped_matmul(x: Value, weight: Value, offsets: Value, *, transposed: bool = False) -> Value:
    """`x[offsets[i - 1]:offsets[i]] @ weight[i]` for each i, joined. The first group starts at row 0.

    With `transposed` each matrix is `[out, in]`. The cost follows the rows of x, however many groups there are.
    """
    return _multiply(x, weight, _Groups(x, weight, offsets, transposed), transposed)


@gradient_of(grouped_matmul, wrt=("x", "weight"))
def grouped_matmul_grad(
    x: Value,
    weight: Value,
    offsets: Value,
    out_grad: Value,
    *,
    transposed: bool = False,
    output_mask: tuple[bool, ...] = (True, True),
) -> tuple[Value | None, ...]:
    """The gradients of x and weight."""
    groups = _Groups(x, weight, offsets, transposed)
    expect_dtype(out_grad, x.dtype, "out_grad")
    expect_shape(out_grad, (groups.rows, groups.columns), "out_grad", "the forward result")
    x_grad = grouped_matmul(out_grad, weight, offsets, transposed=not transposed)
    factors = (out_grad, x) if transposed else (x, out_grad)
    return masked(output_mask, x_grad, _sums_of_outer_products(*factors, groups))
