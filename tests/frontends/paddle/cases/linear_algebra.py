"""Factorisations and solves."""

from dataclasses import replace

from decomp.ops.matrix_parts import draw_definite, draw_dominant, draw_regular
from tests.frontends.paddle.cases import case, normal
from tests.frontends.paddle.programs import paddle

linalg = paddle.linalg
UNWRITTEN = "For a batch of one, Paddle's gradient holds memory that its kernel never wrote."


def system(name, function, a="N D D", b="N D 2", draw=draw_dominant):
    return case(name, function, a, draw=draw, b=(normal, b))


def factored(name, function, shape="N D D"):
    return case(name, function, shape, draw=draw_regular)


def definite(name, function):
    return case(name, function, "N D D", draw=draw_definite)


def eigenpairs(x, triangle):
    """Squares do not depend on the vectors' signs."""
    values, vectors = linalg.eigh(x, triangle)
    return values, vectors * vectors


def singular_triples(x, full_matrices=False):
    u, values, vt = linalg.svd(x, full_matrices)
    u, vt = u[..., :3], vt[..., :3, :]
    return u * u, values, vt * vt, u @ vt


def ranks(x):
    deficient = x @ x.mT
    tolerance = paddle.full([], 2.5, "float64")
    return [
        linalg.matrix_rank(deficient),
        linalg.matrix_rank(deficient, tol=2.5, hermitian=True),
        linalg.matrix_rank(x, tol=tolerance),
        linalg.matrix_rank(x, atol=1.5),
        paddle._C_ops.matrix_rank_atol_rtol(x, tolerance / 10, tolerance / 3, False),
    ]


CASES = [
    definite("cholesky", linalg.cholesky),
    definite("cholesky-upper", lambda x: linalg.cholesky(x, upper=True)),
    system("cholesky_solve", lambda x, b: linalg.cholesky_solve(b, x.tril())),
    system("cholesky_solve-upper", lambda x, b: linalg.cholesky_solve(b, x.triu(), upper=True), a="D D").not_at(
        "one row", "ones", why=UNWRITTEN
    ),
    system("triangular_solve", linalg.triangular_solve),
    system("triangular_solve-transposed", lambda x, b: linalg.triangular_solve(x, b, False, True), b="D 2").not_at(
        "one row", "ones", why=UNWRITTEN
    ),
    system("triangular_solve-unit", lambda x, b: linalg.triangular_solve(x, b, unitriangular=True)),
    system("solve", linalg.solve, draw=draw_regular),
    system("solve-shared", linalg.solve, a="D D", draw=draw_regular),
    system("solve-vector", linalg.solve, a="D D", b="D", draw=draw_regular),
    system("solve-one-matrix", linalg.solve, a="2 3 3", b="3 2", draw=draw_regular),
    system("solve-dynamic-one-matrix", linalg.solve, a="N D D", b="D H", draw=draw_regular),
    system("lu_solve", lambda x, b: linalg.lu_solve(b, *linalg.lu(x)), "2 3 3", "2 3 2", draw_regular),
    factored("inverse", linalg.inv),
    *(factored(f"matrix_power-{n}", lambda x, n=n: linalg.matrix_power(x, n), "2 3 3") for n in (-3, 0, 1, 6)),
    case("multi_dot", lambda *x: linalg.multi_dot(list(x)), "3", "3 4", "4 2"),
    factored("det", linalg.det),
    factored("slogdet", linalg.slogdet),
    factored("slogdet-logarithm", lambda x: linalg.slogdet(x)[1].sum(), "3 3"),
    factored("slogdet_v2", lambda x: tuple(paddle.compat.slogdet(x))).not_at("ones", why=UNWRITTEN),
    factored("lu", lambda x: linalg.lu(x, get_infos=True)),
    factored("lu_unpack-tall", lambda x: linalg.lu_unpack(*linalg.lu(x))[1:], "N 5 3"),
    factored("lu_unpack-wide", lambda x: linalg.lu_unpack(*linalg.lu(x))[1:], "N 3 5"),
    factored("permutation", lambda x: linalg.lu_unpack(*linalg.lu(x.detach()))[0], "N 5 3"),
    factored("qr", linalg.qr, "N H W"),
    factored("qr-complete", lambda x: linalg.qr(x.detach(), "complete"), "N 5 3"),
    factored("qr-complete-wide", lambda x: linalg.qr(x, "complete"), "N 3 5"),
    factored("qr-r", lambda x: linalg.qr(x.detach(), "r"), "N 5 3"),
    factored("eigh", lambda x: eigenpairs(x, "L"), "D D"),
    factored("eigh-upper", lambda x: eigenpairs(x, "U"), "D D"),
    factored("eigvalsh", linalg.eigvalsh, "D D"),
    factored("svd", singular_triples, "N H W"),
    factored("svd-full", lambda x: singular_triples(x, True), "N 5 3"),
    factored("svdvals", linalg.svdvals, "N H W"),
    factored("pinv", linalg.pinv, "2 5 3"),
    factored("matrix_rank", lambda x: ranks(x.detach()), "N 5 3"),
    factored("matrix_exp", lambda x: linalg.matrix_exp(x.detach()), "3 3"),
]
CASES = [replace(each, tolerance=1e-9) for each in CASES]
CASES += [
    each.by_differences("Paddle's gradient kernel disagrees with finite differences of its own results.")
    for each in (
        factored("eigh-batch", lambda x: linalg.eigh(x + x.mT)[0]),
        factored("eigvalsh-batch", lambda x: linalg.eigvalsh(x + x.mT)),
        factored("lu_solve-transposed", lambda x: linalg.lu_solve(x * x, *linalg.lu(x), "T"), "3 3"),
        factored("cholesky_solve-other-triangle", lambda x: linalg.cholesky_solve(x * x, x + 3), "3 3"),
    )
]
QUICK = {
    "cholesky",
    "solve-vector",
    "slogdet",
    "lu_unpack-tall",
    "qr",
    "eigh",
    "matrix_rank",
    "eigh-batch",
    "eigvalsh-batch",
    "lu_solve-transposed",
    "cholesky_solve-other-triangle",
}
