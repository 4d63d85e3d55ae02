"""Products other than the plain one of matrices, and diagonals."""

from tests.frontends.paddle.cases import F, case, classes, normal
from tests.frontends.paddle.programs import paddle

ops = paddle._C_ops


def filled(wrap):
    return lambda x: [ops.fill_diagonal(x, 2.5, offset, wrap) for offset in (0, 1, -2)]


CASES = [
    case("baddbmm", lambda x, y, z: paddle.baddbmm(x, y, z, beta=0.5, alpha=2.0), "N H 2", "N H W", "N W 2"),
    case("baddbmm-broadcast", lambda x, y, z: paddle.baddbmm(x, y, z, beta=0.0), "1 3 1", "2 3 W", "2 W 2"),
    case("matmul_with_flatten", lambda x, y: ops.matmul_with_flatten(x, y, 2, 2), "N H 2 3", "3 2 4").by_executor(
        "Eager Paddle lacks it."
    ),
    case("kron", paddle.kron, "N H", "D W"),
    case("kron-ranks", lambda x, y: [paddle.kron(x, y), paddle.kron(y, x)], "N 2 H", "W"),
    case("kron-scalar", paddle.kron, "N W", ""),
    case("kron-integers", paddle.kron, "N 2", "3 W", draw=classes),
    case("bilinear", lambda x, y, z, b: F.bilinear(x, y, z, b), "N 3", "N 2", "4 3 2", b=(normal, "1 4")),
    case("bilinear-unbiased", F.bilinear, "N 3", "N 2", "4 3 2"),
    case("cross", lambda x, y: [paddle.cross(x, y, -1), paddle.cross(x, y, 1)], "N 3 3", "N 3 3"),
    case("cross-first", paddle.cross, "2 3 3 W", "2 3 3 W"),
    case("cross-first-sized", paddle.cross, "N 3 W", "N 3 W"),
    case("diag-vector", lambda x: [paddle.diag(x), paddle.diag(x, 2), paddle.diag(x, -1, 1.5)], "5"),
    case("diag-vector-sized", lambda x: [(paddle.diag(x, at, 1.5).cumsum(0) ** 2).sum() for at in (0, 2)], "W"),
    case("diag-matrix", lambda x: [paddle.diag(x), paddle.diag(x, 2), paddle.diag(x, -3, 1.5)], "H W"),
    case("diagflat", lambda x: paddle.diagflat(x, 1), "2 3"),
    case("diag_embed", lambda x: [paddle.diag_embed(x), paddle.diag_embed(x, -1, 2, 0)], fixed=(classes, "N W")),
    case("fill_diagonal", filled(False), "H W"),
    case("fill_diagonal-wrap", filled(True), "H 2"),
    case("fill_diagonal-cube", filled(True), "W W W"),
    case("fill_diagonal_tensor", lambda x, y: ops.fill_diagonal_tensor(x, y, 1, 2, 0), "4 2 5", fixed=(normal, "2 3")),
]
QUICK = {"kron", "baddbmm", "diag-vector"}
