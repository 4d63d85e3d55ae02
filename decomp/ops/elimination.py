"""Gaussian elimination with row exchanges, and what follows from it: solutions, inverses and determinants.

A matrix lies in the last two axes, and any axes before those are a batch.
"""

import math
from collections.abc import Sequence
from typing import Any

from decomp.language.composite import op
from decomp.language.gradients import gradient_of
from decomp.language.spec import checked
from decomp.ops.formulas import expect_index, expect_like, masked
from decomp.ops.matrix_parts import (
    REGULAR,
    columns_at,
    corner,
    diagonal_of,
    draw_dominant,
    draw_regular,
    elements_at,
    expect_as_many_rows,
    expect_matrices,
    expect_square,
    failure_code,
    first_true,
    identity_like,
    in_one_batch,
    on_diagonal,
    rows_at,
)
from decomp.ops.reductions import prod
from decomp.ops.structure import tril, triu
from decomp.ops.triangular import solve_triangular
from primitives import DType, Value, argsort, broadcast, flow, iota, log, reduce_max, reduce_sum, where
from primitives.arrays import full, isnan, move_axis, sum_to, zeros_like
from primitives.checks import expect_dtype, expect_shape
from shape_infer import Size, minimum

_SQUARES = dict(x="f32[N, N]"), dict(x="f32[B, N, N]")
_SINGULAR = "A pivot of exactly 0 is an error; without `check_errors` it gives infinities or NaN."


def _exchanging(places: Value, first: Value, second: Value) -> Value:
    return where(places == first, second, where(places == second, first, places))


def row_order(pivots: Value, rows: Size) -> Value:
    """Which row of a matrix each row of its LU factors belongs to."""
    places, steps = iota(rows), pivots.shape[-1]

    def exchange(order: Value, at: Value, pivot: Value) -> list[Value]:
        return [elements_at(order, _exchanging(places, at, pivot[..., None]))]

    start = broadcast(places, (*pivots.shape[:-1], rows))
    return flow.loop(exchange, steps, [start], [iota(steps), move_axis(pivots.astype(DType.I64), -1, 0)])[0]


def permutation_matrix(pivots: Value, rows: Size, dtype: DType) -> Value:
    """The P for which the matrix is `P @ L @ U`."""
    return (iota(rows)[:, None] == row_order(pivots, rows)[..., None, :]).astype(dtype)


def triangles(factors: Value) -> tuple[Value, Value]:
    """L and U, from the one matrix that holds both."""
    rows, columns = factors.shape[-2:]
    steps = minimum(rows, columns)
    lower = where(on_diagonal(rows, steps), 1, tril(corner(factors, rows, steps)))
    return lower, triu(corner(factors, steps, columns))


def lu_info(factors: Value) -> Value:
    """The first pivot that is 0, counted from 1, or 0."""
    return failure_code(diagonal_of(factors) == 0)


def _unless_singular(x: Value, factors: Value) -> Value:
    failure = "The matrix is singular: a pivot of its LU factorisation is 0. Add to its diagonal, or use pinv."
    return flow.checked(x, diagonal_of(factors) != 0, failure)


def _lu_in_torch(torch: Any, x: Any) -> Any:
    factors, pivots = torch.linalg.lu_factor(x)
    return factors, pivots.long() - 1


@checked(
    dict(x="f32[N, N]"),
    dict(x="f32[B, N, M]"),
    reference=_lu_in_torch,
    draw=REGULAR,
    conventions="The pivot is the first of the largest magnitudes in its column. A pivot of exactly 0 is an error with "
    "`check_errors`; without, the factors are still right, but have no finite gradient.",
)
@op(outputs=("out", "pivots"))
def lu_factor(x: Value, *, check_errors: bool = False) -> tuple[Value, Value]:
    """The LU factorisation with partial pivoting, as one matrix that holds both factors, and the i64 pivots.

    L lies below the diagonal, and U on and above it. Step i exchanged row i with row `pivots[i]`, counted from 0.
    """
    expect_matrices(x)
    rows, columns = map(iota, x.shape[-2:])
    steps = minimum(*x.shape[-2:])

    def eliminate(rest: Value, at: Value) -> tuple[Value, Value]:
        candidates = columns_at(rest, at[None])[..., 0]
        sizes = where(rows < at, -1, abs(candidates))
        chosen = first_true((sizes == reduce_max(sizes, -1)[..., None]) | isnan(sizes))
        order = _exchanging(rows, at, chosen[..., None])
        pivot_row = rows_at(rest, chosen[..., None])
        pivot = columns_at(pivot_row, at[None])
        multipliers = elements_at(candidates, order)[..., None] / where(pivot == 0, 1, pivot)
        exchanged = rows_at(rest, order)
        reduced = where(columns == at, multipliers, exchanged - multipliers * pivot_row)
        return where((rows[:, None] > at) & (columns >= at), reduced, exchanged), chosen

    factors, pivots = flow.loop(eliminate, steps, [x], [iota(steps)])
    return _unless_singular(factors, factors) if check_errors else factors, move_axis(pivots, 0, -1)


@gradient_of(lu_factor)
def lu_factor_grad(out: Value, pivots: Value, out_grad: Value) -> Value:
    """Two triangular solves with the factors' square corner. The rows or columns beyond it need one each."""
    expect_matrices(out, "out")
    expect_like(out_grad, out)
    rows, columns = out.shape[-2:]
    steps = minimum(rows, columns)
    expect_index(pivots, "pivots")
    expect_shape(pivots, (*out.shape[:-2], steps), "pivots")
    square, square_grad = corner(out, steps, steps), corner(out_grad, steps, steps)
    lower, upper = triangles(square)
    is_below, is_beside = iota(rows)[:, None] >= steps, iota(columns) >= steps
    below, below_grad = (corner(where(is_below, each, 0), rows, steps) for each in (out, out_grad))
    beside, beside_grad = (corner(where(is_beside, each, 0), steps, columns) for each in (out, out_grad))
    inner = tril(lower.mT @ square_grad - beside_grad @ beside.mT, offset=-1)
    inner += triu(square_grad @ upper.mT - below.mT @ below_grad)
    top = solve_triangular(square.mT, corner(inner, steps, columns) + beside_grad, upper=True, unit_diagonal=True)
    left = solve_triangular(square, (corner(corner(top, steps, steps), rows, steps) + below_grad).mT, upper=True).mT
    exchanged = where(is_beside, corner(top, rows, columns), corner(left, rows, columns))
    return rows_at(exchanged, argsort(row_order(pivots, rows), -1))


@checked(
    dict(factors="f32[N, N]", pivots="i64[N]", b="f32[N, K]"),
    dict(factors="f32[B, N, N]", pivots="i64[B, N]", b="f32[N, 2]", transposed=True),
    reference=lambda torch, factors, pivots, b, transposed: torch.linalg.lu_solve(
        factors, pivots.int() + 1, b, adjoint=transposed
    ),
    draw=dict(
        factors=lambda rng, factors: draw_dominant(rng, factors.shape),
        pivots=lambda rng, pivots: rng.integers(range(pivots.shape[-1]), pivots.shape[-1], pivots.shape),
    ),
    departs=["results", "gradients"],
    conventions="A pivot of 0 gives infinities or NaN. A row number outside the matrix is an error.",
)
@op
def lu_solve(factors: Value, pivots: Value, b: Value, *, transposed: bool = False) -> Value:
    """The x for which `a @ x`, or `a.mT @ x`, is b, from `lu_factor(a)`. The batches broadcast."""
    expect_square(factors, "factors")
    expect_index(pivots, "pivots")
    expect_shape(pivots, factors.shape[:-1], "pivots")
    expect_as_many_rows(factors, b)
    order = row_order(pivots, factors.shape[-1])
    if transposed:
        exchanged = solve_triangular(factors.mT, solve_triangular(factors.mT, b), upper=True, unit_diagonal=True)
        return rows_at(exchanged, argsort(order, -1))
    exchanged = rows_at(in_one_batch(factors, b)[1], order)
    return solve_triangular(factors, solve_triangular(factors, exchanged, unit_diagonal=True), upper=True)


@checked(
    dict(a="f32[N, N]", b="f32[N, K]"),
    dict(a="f32[N, N]", b="f32[B, N, 2]"),
    reference=lambda torch, a, b: torch.linalg.solve(a.expand(*b.shape[:-1], a.shape[-1]), b),
    draw=dict(a=lambda rng, a: draw_regular(rng, a.shape)),
    departs=["results", "gradients"],
    conventions=_SINGULAR,
)
@op
def solve(a: Value, b: Value, *, check_errors: bool = True) -> Value:
    """The x for which `a @ x` is the matrix b. The batches broadcast."""
    expect_square(a, "a")
    factors, pivots = lu_factor(a)
    solution = lu_solve(factors, pivots, b)
    return _unless_singular(solution, factors) if check_errors else solution


@gradient_of(solve)
def solve_grad(
    a: Value,
    b: Value,
    out: Value,
    out_grad: Value,
    *,
    check_errors: bool = True,
    output_mask: Sequence[bool] = (True, True),
) -> tuple[Value | None, ...]:
    """b's gradient solves the transposed system, and a's is minus its product with the solution."""
    expect_square(a, "a")
    expect_as_many_rows(a, b)
    expect_like(out_grad, out)
    factors, pivots = lu_factor(a)
    b_grad = lu_solve(factors, pivots, out_grad, transposed=True)
    b_grad = _unless_singular(b_grad, factors) if check_errors else b_grad
    return masked(output_mask, sum_to(-(b_grad @ out.mT), a.shape), sum_to(b_grad, b.shape))


@checked(*_SQUARES, reference=lambda torch, x: torch.linalg.inv(x), draw=REGULAR, conventions=_SINGULAR)
@op
def inv(x: Value, *, check_errors: bool = True) -> Value:
    """The inverse of each matrix."""
    expect_square(x)
    return solve(x, identity_like(x), check_errors=check_errors)


@gradient_of(inv)
def inv_grad(out: Value, out_grad: Value) -> Value:
    """`-out.mT @ out_grad @ out.mT`."""
    expect_square(out, "out")
    expect_like(out_grad, out)
    return -(out.mT @ out_grad @ out.mT)


def _parity(flags: Value, dtype: DType) -> Value:
    """-1 where an odd number hold along the last axis, else 1."""
    return (1 - 2 * (reduce_sum(flags.astype(DType.I64), -1) % 2)).astype(dtype)


def _sign_of_exchanges(pivots: Value, dtype: DType) -> Value:
    return _parity(pivots != iota(pivots.shape[-1]), dtype)


def _for_each_matrix(gradient: Value, x: Value, name: str) -> Value:
    expect_square(x)
    expect_dtype(gradient, x.dtype, name)
    expect_shape(gradient, x.shape[:-2], name, "the forward result")
    return gradient[..., None, None]


@checked(
    *_SQUARES,
    reference=lambda torch, x: torch.linalg.det(x),
    draw=REGULAR,
    conventions="A matrix with no rows gives 1. A singular one gives 0, and has a gradient, but no second derivative.",
)
@op
def det(x: Value) -> Value:
    """The determinant of each matrix."""
    expect_square(x)
    factors, pivots = lu_factor(x)
    return prod(diagonal_of(factors), axis=-1) * _sign_of_exchanges(pivots, x.dtype) + 0.0  # never -0.0


def _triangular_adjugate(upper: Value) -> Value:
    """`det(upper) * inv(upper)`, with no division.

    It grows a column at a time: that of `[[T, u], [0, d]]` is `[[d*adj(T), -adj(T) @ u], [0, det(T)]]`.
    """
    places = iota(upper.shape[-1])

    def grow(adjugate: Value, determinant: Value, at: Value) -> tuple[Value, Value]:
        column = columns_at(upper, at[None])
        pivot = rows_at(column, at[None])
        last = where(places[:, None] == at, determinant, -(adjugate @ column))
        return where(places == at, last, adjugate * pivot), determinant * pivot

    start = zeros_like(upper), full((*upper.shape[:-2], 1, 1), 1, upper.dtype)
    return flow.loop(grow, upper.shape[-1], start, [places])[0]


@gradient_of(det)
def det_grad(x: Value, out_grad: Value) -> Value:
    """`out_grad` times the cofactors, which a singular matrix has too."""
    weight = _for_each_matrix(out_grad, x, "out_grad")
    factors, pivots = lu_factor(x)
    exchanged = solve_triangular(factors.mT, _triangular_adjugate(triu(factors)).mT, upper=True, unit_diagonal=True)
    cofactors = rows_at(exchanged, argsort(row_order(pivots, x.shape[-1]), -1))
    return weight * _sign_of_exchanges(pivots, x.dtype)[..., None, None] * cofactors


@checked(
    *_SQUARES,
    reference=lambda torch, x: tuple(torch.linalg.slogdet(x)),
    draw=REGULAR,
    conventions="A singular matrix gives 0 and -inf, and a gradient of infinities or NaN.",
)
@op(outputs=("sign", "out"))
def slogdet(x: Value) -> tuple[Value, Value]:
    """The sign of each matrix's determinant, and the logarithm of its magnitude."""
    expect_square(x)
    factors, pivots = lu_factor(x)
    diagonal = diagonal_of(factors)
    sign = _parity(diagonal < 0, x.dtype) * _sign_of_exchanges(pivots, x.dtype)
    has_no_sign = reduce_sum((diagonal == 0) | isnan(diagonal), -1)
    return where(has_no_sign, 0, sign), reduce_sum(log(abs(diagonal)), -1)


@gradient_of(slogdet)
def slogdet_grad(x: Value, sign_grad: Value | None = None, out_grad: Value | None = None) -> Value:
    """`out_grad` times the transposed inverse. The sign passes no gradient."""
    if out_grad is None:
        expect_square(x)
        return zeros_like(x)
    return _for_each_matrix(out_grad, x, "out_grad") * inv(x, check_errors=False).mT


@checked(
    *_SQUARES,
    reference=lambda torch, x: torch.logdet(x),
    draw=dict(x=lambda rng, x: draw_dominant(rng, x.shape)),
    conventions="A singular matrix gives -inf. A negative determinant gives NaN, and the gradient 0.",
)
@op
def logdet(x: Value) -> Value:
    """The logarithm of each matrix's determinant."""
    sign, logarithm = slogdet(x)
    return where(sign < 0, math.nan, logarithm)
