"""Triangular systems, and Cholesky's factorisation.

A matrix lies in the last two axes, and any axes before those are a batch.
"""

from collections.abc import Sequence

from decomp.language.composite import op
from decomp.language.gradients import gradient_of
from decomp.language.spec import checked
from decomp.ops.formulas import expect_like, masked
from decomp.ops.matrix_parts import (
    columns_at,
    corner,
    diagonal_of,
    draw_definite,
    draw_dominant,
    expect_as_many_rows,
    expect_square,
    failure_code,
    in_one_batch,
    on_diagonal,
    rows_at,
)
from decomp.ops.structure import tril, triu
from primitives import Value, flow, iota, sqrt, where
from primitives.arrays import move_axis, sum_to
from shape_infer import Size, minimum

#: Both go through a matrix in blocks of this many rows. An inner loop finishes one block row by row, and one matrix
#: product then takes that block out of all the others. Every trip has the same shapes, so finished rows
#: are updated too, and never read again.
_BLOCK = 32


def _blocks(side: Size) -> tuple[Size, Size]:
    """How many blocks cover `side` rows, and the rows in each."""
    return (side + _BLOCK - 1) // _BLOCK, minimum(side, _BLOCK)


def _stacked_rows(stack: Value) -> Value:
    """Matrices from the blocks of rows that a loop has stacked."""
    count, *batch, rows, columns = stack.shape
    return move_axis(stack, 0, -3).reshape(*batch, count * rows, columns)


def _substitute(a: Value, b: Value, upper: bool, unit_diagonal: bool) -> Value:
    def solve_row(rest: Value, at: Value) -> tuple[Value, Value]:
        column, row = columns_at(a, at[None]), rows_at(rest, at[None])
        if not unit_diagonal:
            row = row / rows_at(column, at[None])
        return rest - column * row, row

    side = a.shape[-1]
    return _stacked_rows(flow.loop(solve_row, side, [b], [iota(side)], reverse=upper)[1])


@checked(
    dict(a="f32[N, N]", b="f32[N, K]"),
    dict(a="f32[B, N, N]", b="f32[N, 2]", upper=True, unit_diagonal=True),
    reference=lambda torch, a, b, upper, unit_diagonal: torch.linalg.solve_triangular(
        a, b, upper=upper, unitriangular=unit_diagonal
    ),
    draw=dict(a=lambda rng, a: draw_dominant(rng, a.shape)),
    departs=["results", "gradients"],
    conventions="Only the named triangle is read, and has a gradient. A zero on the diagonal gives infinities or NaN.",
)
@op
def solve_triangular(a: Value, b: Value, *, upper: bool = False, unit_diagonal: bool = False) -> Value:
    """The x for which `a @ x` is b, where a is lower or upper triangular. The batches broadcast."""
    expect_square(a, "a")
    expect_as_many_rows(a, b)
    a, b = in_one_batch(a, b)
    side, columns = b.shape[-2:]
    count, block = _blocks(side)
    padded = count * block
    a = where(on_diagonal(padded, padded) & (iota(padded) >= side), 1, corner(a, padded, padded))

    def solve_block(rest: Value, places: Value) -> tuple[Value, Value]:
        panel = columns_at(a, places)
        rows = _substitute(rows_at(panel, places), rows_at(rest, places), upper, unit_diagonal)
        return rest - panel @ rows, rows

    places = iota(padded).reshape(count, block)
    _, blocks = flow.loop(solve_block, count, [corner(b, padded, columns)], [places], reverse=upper)
    return corner(_stacked_rows(blocks), side, columns)


@gradient_of(solve_triangular)
def solve_triangular_grad(
    a: Value,
    b: Value,
    out: Value,
    out_grad: Value,
    *,
    upper: bool = False,
    unit_diagonal: bool = False,
    output_mask: Sequence[bool] = (True, True),
) -> tuple[Value | None, ...]:
    """b's gradient solves the transposed system. a's is minus its product with the solution, on a's triangle."""
    expect_square(a, "a")
    expect_as_many_rows(a, b)
    expect_like(out_grad, out)
    b_grad = solve_triangular(a.mT, out_grad, upper=not upper, unit_diagonal=unit_diagonal)
    whole, gap = -(b_grad @ out.mT), int(unit_diagonal)
    a_grad = triu(whole, offset=gap) if upper else tril(whole, offset=-gap)
    return masked(output_mask, sum_to(a_grad, a.shape), sum_to(b_grad, b.shape))


def _factor_rows(panel: Value, places: Value) -> Value:
    """The rows of the upper factor at `places`, from those rows of what is left of the matrix."""
    columns = iota(panel.shape[-1])

    def factor_row(rest: Value, within: Value, at: Value) -> tuple[Value, Value]:
        row = rows_at(rest, within[None])
        pivot = columns_at(row, at[None])
        root = sqrt(pivot)
        beyond = where((columns > at) & (pivot > 0), row / root, 0)
        finished = where(columns == at, where(pivot > 0, root, pivot), beyond)
        return rest - columns_at(beyond, places).mT * beyond, finished

    block = places.shape[0]
    return _stacked_rows(flow.loop(factor_row, block, [panel], [iota(block), places])[1])


def cholesky_info(factor: Value) -> Value:
    """The order of the first leading minor that is not positive definite, or 0."""
    return failure_code(~(diagonal_of(factor) > 0))


@checked(
    dict(x="f32[N, N]"),
    dict(x="f32[B, N, N]", upper=True),
    reference=lambda torch, x, upper: torch.linalg.cholesky(x, upper=upper),
    draw=dict(x=lambda rng, x: draw_definite(rng, x.shape)),
    symmetric=["x"],
    conventions="Only the factor's triangle of x is read, but the gradient is symmetric. A matrix that is not positive "
    "definite is an error; without `check_errors`, its factor has a diagonal element that is not positive.",
)
@op
def cholesky(x: Value, *, upper: bool = False, check_errors: bool = True) -> Value:
    """The lower triangular L for which `L @ L.mT` is the symmetric x; with `upper`, its transpose."""
    expect_square(x)
    side = x.shape[-1]
    count, block = _blocks(side)
    padded = count * block

    def factor_block(rest: Value, places: Value) -> tuple[Value, Value]:
        rows = _factor_rows(rows_at(rest, places), places)
        return rest - rows.mT @ rows, rows

    start = corner(x if upper else x.mT, padded, padded)
    _, blocks = flow.loop(factor_block, count, [start], [iota(padded).reshape(count, block)])
    factor = corner(_stacked_rows(blocks), side, side)
    if check_errors:
        failure = "The matrix is not positive definite, so it has no Cholesky factor. Add to its diagonal."
        factor = flow.checked(factor, diagonal_of(factor) > 0, failure)
    return factor if upper else factor.mT


@gradient_of(cholesky)
def cholesky_grad(out: Value, out_grad: Value, *, upper: bool = False) -> Value:
    """The symmetric `inv(L).mT @ S @ inv(L)`, where S mirrors half of the lower triangle of `L.mT @ out_grad`."""
    expect_square(out, "out")
    expect_like(out_grad, out)
    transposed, lower_grad = (out, out_grad.mT) if upper else (out.mT, out_grad)
    inner = tril(transposed @ tril(lower_grad))
    symmetric = (inner + tril(inner, offset=-1).mT) / 2
    return solve_triangular(transposed, solve_triangular(transposed, symmetric, upper=True).mT, upper=True)


def cholesky_solve(factor: Value, b: Value, *, upper: bool) -> Value:
    """The solution of the system whose matrix has this Cholesky factor."""
    lower = factor.mT if upper else factor
    return solve_triangular(lower.mT, solve_triangular(lower, b), upper=True)
