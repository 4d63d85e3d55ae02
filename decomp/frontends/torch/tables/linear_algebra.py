"""Factorisations and solves. PyTorch counts pivots from 1."""

import functools
import operator
from collections.abc import Sequence
from typing import Any

from decomp import ops
from decomp.frontends.common import matrices
from decomp.frontends.torch.table import aten
from decomp.frontends.torch.tables.views import AtExample
from decomp.ops import matrix_parts as parts
from decomp.ops.elimination import lu_info, permutation_matrix, triangles
from decomp.ops.reflections import householder
from decomp.ops.spectra import are_significant
from decomp.ops.triangular import cholesky_info, cholesky_solve
from primitives import DType, Value, broadcast, flow, reduce_sum, stop_gradient
from primitives.arrays import zeros
from primitives.checks import expect_shape, require
from primitives.ops.operands import lift
from shape_infer import gt, le, ne


def _nothing(like: Value) -> Value:
    """What PyTorch returns for a result that was not asked for."""
    return zeros([0], like.dtype)


@aten("linalg_solve_triangular", means=ops.solve_triangular)
def solve_triangular(a: Value, b: Value, *, upper: bool, left: bool, unitriangular: bool) -> Value:
    if left:
        return ops.solve_triangular(a, b, upper=upper, unit_diagonal=unitriangular)
    return ops.solve_triangular(a.mT, b.mT, upper=not upper, unit_diagonal=unitriangular).mT


@aten("triangular_solve")
def triangular_solve(b: Value, a: Value, upper: bool, transpose: bool, unitriangular: bool) -> tuple[Value, Value]:
    solution = matrices.triangular_solve(a, b, upper=upper, transpose=transpose, unitriangular=unitriangular)
    return solution, parts.in_one_batch(a, b)[0]


@aten("linalg_cholesky_ex", means=ops.cholesky)
def cholesky_with_info(x: Value, *, upper: bool, check_errors: bool) -> tuple[Value, Value]:
    factor = ops.cholesky(x, upper=upper, check_errors=check_errors)
    return factor, cholesky_info(factor)


aten("cholesky_solve")(lambda b, factor, upper: cholesky_solve(factor, b, upper=upper))


@aten("cholesky_inverse")
def cholesky_inverse(factor: Value, upper: bool) -> Value:
    inverse = cholesky_solve(factor, parts.identity_like(factor), upper=upper)
    return flow.checked(inverse, parts.diagonal_of(factor) != 0, "The factor is singular: its diagonal has a 0.")


@aten("linalg_lu_factor_ex", means=ops.lu_factor)
def lu_factor(x: Value, *, check_errors: bool) -> tuple[Value, Value, Value]:
    factors, pivots = ops.lu_factor(x, check_errors=check_errors)
    return factors, pivots + 1, lu_info(factors)


@aten("linalg_lu")
def lu(x: Value) -> tuple[Value, ...]:
    factors, pivots = ops.lu_factor(x)
    return permutation_matrix(pivots, x.shape[-2], x.dtype), *triangles(factors)


@aten("lu_unpack")
def lu_unpack(factors: Value, pivots: Value, gives_triangles: bool, gives_permutation: bool) -> tuple[Value, ...]:
    nothing = _nothing(factors)
    permutation = permutation_matrix(pivots - 1, factors.shape[-2], factors.dtype) if gives_permutation else nothing
    return permutation, *(triangles(factors) if gives_triangles else (nothing, nothing))


@aten("linalg_lu_solve", means=ops.lu_solve)
def lu_solve(factors: Value, pivots: Value, b: Value, *, left: bool, adjoint: bool) -> Value:
    if left:
        return ops.lu_solve(factors, pivots - 1, b, transposed=adjoint)
    return ops.lu_solve(factors, pivots - 1, b.mT, transposed=not adjoint).mT


def _is_vectors(a: Value, b: Value, at_example: AtExample) -> bool:
    """PyTorch takes b for a batch of vectors if it has a's shape without the columns."""
    if b.ndim == 1 or b.ndim != a.ndim - 1:
        return b.ndim == 1
    pairs = list(zip(b.shape, a.shape))
    if all(at_example(size) == at_example(other) for size, other in pairs):
        expect_shape(b, a.shape[:-1], "B", "a vector for each matrix")
        return True
    differs = functools.reduce(operator.or_, (ne(size, other) for size, other in pairs))
    require(differs, f"PyTorch would take B, {b.type}, for one vector for each matrix of {a.type}.")
    return False


@aten("_linalg_solve_ex", means=ops.solve)
def solve(a: Value, b: Value, *, left: bool, check_errors: bool, at_example: AtExample) -> tuple[Value, ...]:
    solved = functools.partial(ops.solve, check_errors=check_errors)
    if _is_vectors(a, b, at_example):
        solution = solved(a, b[..., None])[..., 0] if left else solved(a.mT, b[..., None, :])[..., 0, :]
    else:
        solution = solved(a, b) if left else solved(a.mT, b.mT).mT
    return solution, *lu_factor(a, check_errors=False)


@aten("linalg_inv_ex", means=ops.inv)
def inverse(x: Value, *, check_errors: bool) -> tuple[Value, Value]:
    return ops.inv(x, check_errors=check_errors), lu_info(ops.lu_factor(x)[0])


# Whether PyTorch keeps the factors of x or of its transpose for these two depends on how x lies in memory.
aten("_linalg_det", means=ops.det)(lambda x: (ops.det(x), None, None))
aten("_linalg_slogdet", means=ops.slogdet)(lambda x: (*ops.slogdet(x), None, None))
aten("linalg_matrix_exp")(ops.matrix_exp)
aten("geqrf")(householder)


@aten("linalg_qr", means=ops.qr)
def qr(x: Value, mode: str) -> tuple[Value, Value]:
    q, r = matrices.qr(x, complete=mode == "complete")
    return _nothing(x) if mode == "r" else q, r


@aten("linalg_householder_product")
def householder_product(vectors: Value, tau: Value) -> Value:
    require(le(vectors.shape[-1], vectors.shape[-2]), f"{vectors.type} should have no more columns than rows.")
    return ops.reflect(vectors, tau, parts.identity_like(vectors))


@aten("ormqr", means=ops.reflect)
def reflect(vectors: Value, tau: Value, b: Value, left: bool, transpose: bool) -> Value:
    if left:
        return ops.reflect(vectors, tau, b, transposed=transpose)
    return ops.reflect(vectors, tau, b.mT, transposed=not transpose).mT


@aten("_linalg_eigh", means=ops.eigh)
def eigh(x: Value, triangle: str, gives_vectors: bool) -> tuple[Value, Value]:
    values, vectors = ops.eigh(x, upper=triangle.upper() == "U")
    return values, vectors if gives_vectors else _nothing(x)


@aten("_linalg_svd", means=ops.svd)
def svd(x: Value, full_matrices: bool, gives_vectors: bool) -> tuple[Value, Value, Value]:
    if gives_vectors:
        return matrices.svd(x, full_matrices=full_matrices)
    return _nothing(x), ops.svd(x)[1], _nothing(x)


@aten("linalg_pinv.atol_rtol_tensor", means=ops.pinv)
def pinv(x: Value, *, atol: Value | None, rtol: Value | None, hermitian: bool) -> Value:
    tolerances = (None if each is None else each.astype(x.dtype) for each in (atol, rtol))
    return ops.pinv(parts.mirrored(x, upper=False) if hermitian else x, *tolerances)


@aten("linalg_lstsq")
def least_squares(
    a: Value,
    b: Value,
    rcond: float | None,
    *,
    driver: str | None,
    at_example: AtExample,
    result_shapes: Sequence[Sequence[int]],
) -> Any:
    """Every driver is the pseudo-inverse here. They differ in what else they return."""
    driver = (driver or "gelsy").lower()
    is_vectors = _is_vectors(a, b, at_example)
    b = b[..., None] if is_vectors else b
    rcond = 0 if driver == "gels" else rcond
    rtol = None if rcond is None or rcond < 0 else lift(rcond, a.dtype)
    solution, values = ops.pinv(a, None, rtol) @ b, ops.svd(stop_gradient(a))[1]
    values = broadcast(values, (*solution.shape[:-2], values.shape[-1]))
    counts = are_significant(values, a, None, rtol)
    if driver == "gels":
        solution = flow.checked(solution, counts, "The driver gels needs a matrix of full rank. Use gelsd.")
    residuals: Value | None = _nothing(a)
    if driver != "gelsy":
        rows, columns = a.shape[-2:]
        is_tall = at_example(rows) > at_example(columns)
        require((gt if is_tall else le)(rows, columns), "lstsq gives residuals only for more rows than columns.")
        if is_tall and tuple(result_shapes[1]) != (0,):
            failure = "The matrix lacks full rank, so PyTorch would give no residuals, as it did for the example."
            residuals = flow.checked(reduce_sum((a @ solution - b) ** 2, -2), counts, failure)
        elif is_tall and at_example(a.size * b.size):
            residuals = None  # the example lacks full rank, and an empty result could not check that other data does
    return (
        solution[..., 0] if is_vectors else solution,
        residuals,
        zeros([0], DType.I64) if driver == "gels" else reduce_sum(counts.astype(DType.I64), -1),
        values if driver in ("gelsd", "gelss") else _nothing(a),
    )
