"""Reductions, scans and matrix products."""

import itertools

from tests.frontends.paddle.cases import DIVIDES_BY_ZERO, F, case, normal, on_kinks
from tests.frontends.paddle.programs import paddle


def extremes():
    for name, (axis, keepdim) in itertools.product(
        ("amax", "amin", "max", "min"), [(None, False), ([0, -1], True), (1, False)]
    ):
        function = getattr(paddle, name)
        yield case(f"{name}-{axis}", lambda x, f=function, a=axis, k=keepdim: f(x, a, k), "N 3 H W", draw=on_kinks)


def reductions():
    for name in ("sum", "mean", "prod", "logsumexp", "var", "std"):
        function = getattr(paddle, name)
        reduced = case(name, lambda x, f=function: [f(x), f(x, [0, 2]), f(x, -1, keepdim=True)], "N 3 W")
        yield reduced.but_for_nans(DIVIDES_BY_ZERO) if name == "prod" else reduced
    yield case("argmax", lambda x: [x.argmax(), x.argmax(1, True), x.argmin(-1), (x > 0).any(1), (x > 0).all()], "N W")
    yield case(
        "norm",
        lambda x: [paddle.norm(x), paddle.norm(x, 1, 1), paddle.norm(x, 3, -1), paddle.norm(x, "fro", [0, 1])],
        "N W",
    )
    yield case("dist", paddle.dist, "N W", "N W")
    yield case("cumsum", lambda x: [x.cumsum(), x.cumsum(1), paddle.cumprod(x, 0)], "N W")
    yield case("logcumsumexp", lambda x: [paddle.logcumsumexp(x), paddle.logcumsumexp(x, 1)], "N W")
    yield case("trace", lambda x: [paddle.trace(x), paddle.trace(x, 1, 1, 2)], "N H W")
    yield case("reduce_as", paddle.reduce_as, "N H W", fixed=(normal, "1 W"))
    yield case("topk", lambda x: [*x.topk(2), *x.topk(1, 0, False), x.sort(1, True), x.argsort(0)], "N W")


def matrices():
    yield case("matmul", lambda x, y: paddle.matmul(x, y, True, True), "N W 3", "4 W")
    yield case("matmul-vector", paddle.matmul, "N H W", "W")
    yield case("bmm", paddle.bmm, "N H W", "N W 2")
    yield case("linear", F.linear, "N H 3", "3 2", "2")
    yield case("addmm", lambda x, y, z: paddle.addmm(x, y, z, 0.5, 2.0), "N 2", "N 3", "3 2")
    yield case("dot", paddle.dot, "N W", "N W")
    yield case("einsum", lambda x, y: paddle.einsum("nhw,nvw->hv", x, y), "N H W", "N 2 W")


CASES = [*extremes(), *reductions(), *matrices()]
QUICK = {each.name for each in CASES}
