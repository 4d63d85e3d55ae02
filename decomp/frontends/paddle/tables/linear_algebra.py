"""Factorisations and solves. Paddle counts pivots from 1."""

import functools
import operator

from decomp import ops
from decomp.frontends.common import matrices
from decomp.frontends.common.importer import importer
from decomp.frontends.common.table import choose, supported
from decomp.frontends.paddle.table import paddle_op
from decomp.ops.elimination import lu_info, permutation_matrix, triangles
from decomp.ops.matrix_parts import corner, expect_square, identity_like, mirrored
from decomp.ops.spectra import are_significant
from decomp.ops.triangular import cholesky_solve
from primitives import DType, Value, broadcast, concat, reduce_sum
from primitives.arrays import narrow, zeros_like
from primitives.checks import require
from primitives.ops.operands import lift
from shape_infer import le, ne

_IS_UPPER = {"L": False, "U": True}


@paddle_op("cholesky")
def cholesky(x: Value, *, upper: bool) -> Value:
    return ops.cholesky(x, upper=upper)


@paddle_op("cholesky_grad")
def cholesky_grad(out: Value, g: Value, *, upper: bool) -> Value:
    return ops.cholesky_grad(out, g, upper=upper)


@paddle_op("cholesky_solve", grad="b factor _ g")
def solve_with_factor(b: Value, factor: Value, *, upper: bool) -> Value:
    return cholesky_solve(factor, b, upper=upper)


paddle_op("triangular_solve", means=ops.solve_triangular, grad="a b _ g")(matrices.triangular_solve)


@paddle_op("solve", grad="a b _ g")
def solve(a: Value, b: Value) -> Value:
    if b.ndim == 1:
        return ops.solve(a, b[:, None])[..., 0]
    if b.ndim == a.ndim - 1:
        differs = functools.reduce(operator.or_, map(ne, b.shape, a.shape))
        reason = "Paddle's kernel would take b for a vector for each matrix, but its program takes b for a matrix."
        require(differs, f"{reason} Give b as many axes as a.")
    return ops.solve(a, b)


@paddle_op("inverse", means=ops.inv)
def inverse(x: Value) -> Value:
    return ops.inv(x)


@paddle_op("inverse_grad", means=ops.inv_grad)
def inverse_grad(out: Value, g: Value) -> Value:
    return ops.inv_grad(out, g)


@paddle_op("matrix_power", grad="x _ g")
def matrix_power(x: Value, *, n: int) -> Value:
    expect_square(x)
    if n == 0:
        return broadcast(identity_like(x), x.shape)
    base = power = ops.inv(x) if n < 0 else x
    for bit in f"{abs(n):b}"[1:]:
        power = power @ power @ base if bit == "1" else power @ power
    return power


@paddle_op("multi_dot", grad="operands g")
def multi_dot(operands: list[Value]) -> Value:
    return functools.reduce(operator.matmul, operands)


@paddle_op("det", grad="x _ g")
def det(x: Value) -> Value:
    return ops.det(x)


@paddle_op("slogdet", grad="x _ g")
def stacked_slogdet(x: Value) -> Value:
    return concat(*(each[None] for each in ops.slogdet(x)), axis=0)


@paddle_op("slogdet_v2", means=ops.slogdet, grad="x _ _ _ g", of_result=1)
def slogdet(x: Value) -> tuple[Value, Value]:
    return ops.slogdet(x)


@paddle_op("lu", means=ops.lu_factor, grad="x _ _ g")
def lu(x: Value, *, pivot: bool) -> tuple[Value, Value, Value]:
    supported(pivot, "pivot=False")
    factors, pivots = ops.lu_factor(x)
    return factors, (pivots + 1).astype(DType.I32), lu_info(factors).astype(DType.I32)


@paddle_op("lu_unpack")
def lu_unpack(factors: Value, pivots: Value, *, unpack_ludata: bool, unpack_pivots: bool) -> tuple[Value | None, ...]:
    permutation = permutation_matrix(pivots - 1, factors.shape[-2], factors.dtype) if unpack_pivots else None
    return permutation, *(triangles(factors) if unpack_ludata else (None, None))


@paddle_op("lu_unpack_grad")
def lu_unpack_grad(
    factors: Value,
    pivots: Value,
    lower: Value,
    upper: Value,
    permutation: Value | None,
    lower_grad: Value,
    upper_grad: Value,
    *,
    unpack_ludata: bool,
    unpack_pivots: bool,
) -> Value:
    rows, columns = factors.shape[-2:]
    return corner(ops.tril(lower_grad, offset=-1), rows, columns) + corner(ops.triu(upper_grad), rows, columns)


@paddle_op("lu_solve", grad="b factors pivots _ g")
def lu_solve(b: Value, factors: Value, pivots: Value, *, trans: str) -> Value:
    transposed = choose({"N": False, "T": True, "C": True}, trans, "trans")
    return ops.lu_solve(factors, pivots - 1, b, transposed=transposed)


@paddle_op("qr")
def qr(x: Value, *, mode: str) -> tuple[Value | None, Value]:
    q, r = matrices.qr(x, complete=mode == "complete")
    return choose({"complete": q, "reduced": q, "r": None}, mode, "mode"), r


@paddle_op("qr_grad")
def qr_grad(x: Value, q: Value | None, r: Value, q_grad: Value | None, r_grad: Value | None, *, mode: str) -> Value:
    supported(mode != "r", 'The gradient for mode="r"')
    q, r = ops.qr(x)
    if mode == "complete":
        require(le(*x.shape[-2:]), 'mode="complete" has no gradient for more rows than columns.')
    return ops.qr_grad(q, r, zeros_like(q) if q_grad is None else q_grad, zeros_like(r) if r_grad is None else r_grad)


def _unless_zeros(gradient: Value | None) -> Value | None:
    """Paddle fills in zeros for vectors that nothing uses. Over the gap between equal values, those would be NaN."""
    if gradient is None:
        return None
    node = gradient.node
    fill = importer().peek_constant(node.operands[0] if node is not None and node.op is broadcast else gradient)
    return None if fill is not None and not fill.any() else gradient


@paddle_op("eigh")
def eigh(x: Value, *, UPLO: str) -> tuple[Value, Value]:
    return ops.eigh(x, upper=choose(_IS_UPPER, UPLO, "UPLO"))


@paddle_op("eigh_grad")
def eigh_grad(values: Value, vectors: Value, values_grad: Value | None, vectors_grad: Value | None) -> Value:
    return ops.eigh_grad(values, vectors, values_grad, _unless_zeros(vectors_grad))


@paddle_op("eigvalsh", means=ops.eigh)
def eigvalsh(x: Value, *, uplo: str, is_test: bool) -> tuple[Value, Value]:
    return eigh(x, UPLO=uplo)


@paddle_op("eigvalsh_grad")
def eigvalsh_grad(vectors: Value, g: Value, *, uplo: str, is_test: bool) -> Value:
    return (vectors * g[..., None, :]) @ vectors.mT


paddle_op("svd")(matrices.svd)


@paddle_op("svd_grad")
def svd_grad(
    x: Value,
    u: Value,
    vt: Value,
    values: Value,
    u_grad: Value | None,
    vt_grad: Value | None,
    values_grad: Value | None,
    *,
    full_matrices: bool,
) -> Value:
    """The further vectors of `full_matrices` pass no gradient."""
    count, u_grad, vt_grad = values.shape[-1], _unless_zeros(u_grad), _unless_zeros(vt_grad)
    u_grad = None if u_grad is None else narrow(u_grad, -1, 0, count)
    vt_grad = None if vt_grad is None else narrow(vt_grad, -2, 0, count)
    return ops.svd_grad(narrow(u, -1, 0, count), values, narrow(vt, -2, 0, count), u_grad, values_grad, vt_grad)


@paddle_op("svdvals", means=ops.svd, grad="x g")
def singular_values(x: Value) -> Value:
    return ops.svd(x)[1]


@paddle_op("matrix_rank_atol_rtol")
def rank_within(x: Value, atol: Value | None, rtol: Value | None, *, hermitian: bool) -> Value:
    values = singular_values(mirrored(x, upper=False) if hermitian else x)
    return reduce_sum(are_significant(values, x, atol, rtol).astype(DType.I64), -1)


@paddle_op("matrix_rank_tol")
def rank_above(x: Value, tol: Value, *, use_default_tol: bool, hermitian: bool) -> Value:
    atol, rtol = (None, None) if use_default_tol else (tol, lift(0, x.dtype))
    return rank_within(x, atol, rtol, hermitian=hermitian)


@paddle_op("matrix_rank")
def rank(x: Value, *, tol: float, use_default_tol: bool, hermitian: bool) -> Value:
    return rank_above(x, lift(tol, x.dtype), use_default_tol=use_default_tol, hermitian=hermitian)
