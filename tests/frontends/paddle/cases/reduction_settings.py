"""Reductions, rearrangements and products, with the settings that other modules leave at their defaults."""

import numpy as np

from tests.frontends.paddle.cases import DIVIDES_BY_ZERO, F, case, named
from tests.frontends.paddle.programs import paddle

C = paddle._C_ops


def reductions():
    norm = paddle.linalg.vector_norm
    for p in (0, 0.5, 1, 2, 3, -1, np.inf, -np.inf):
        norms = case(
            f"vector_norm-{p}",
            lambda x, p=p: [norm(x, p), norm(x, p, 1), norm(x, p, -1, True), norm(x, p, [0, 2])],
            "N 3 W",
        )
        distance = case(f"dist-{p}", lambda x, y, p=p: paddle.dist(x, y, p), "N W", "W")
        for each in (norms, distance):
            yield each.but_for_nans(DIVIDES_BY_ZERO) if p in (0.5, -1) else each
    for p in ("fro", 1, -1, np.inf):
        yield case(f"matrix_norm-{p}", lambda x, p=p: paddle.linalg.matrix_norm(x, p, keepdim=True), "N 3 W")
    yield from named(
        {
            "norm-of-zeros": lambda x: norm(x * 0, 2, 1),
            "frobenius-of-zeros": lambda x: paddle.linalg.matrix_norm(x * 0),
            "dist-of-zeros": lambda x: paddle.dist(x, x * 1),
            "normalize": lambda x: [F.normalize(x * 0), F.normalize(x, 1, -1)],
            "keepdim": lambda x: [
                f(x, keepdim=True) for f in (paddle.sum, paddle.mean, paddle.max, paddle.logsumexp, paddle.argmax)
            ],
            "no axes": lambda x: [
                f(x.sum())
                for f in (
                    paddle.sum,
                    paddle.mean,
                    paddle.max,
                    paddle.prod,
                    paddle.logsumexp,
                    paddle.argmax,
                    paddle.cumsum,
                )
            ],
            "axis of no axes": lambda x: [
                f(x.sum(), -1) for f in (paddle.sum, paddle.mean, paddle.max, paddle.argmax, paddle.cumsum, paddle.sort)
            ],
            "empty list": lambda x: [paddle.sum(x, []), paddle.mean(x, []), paddle.max(x, [])],
            "sum-dtype": lambda x: [x.sum(1, "float32").astype("float64"), x.detach().sum(0, "int64")],
            "var": lambda x: [x.var(1, False), x.std([0, 1], False, True)],
            "var-op": lambda x: C.var(x, [1], False, True, 1),
            "var-op-biased": lambda x: C.var(x, [1, 2], True, False, 0),
            "squared_l2_norm": C.squared_l2_norm,
            "mean_all": C.mean_all,
            "argmax": lambda x: [x.argmax(1, dtype="int32"), x.argmin(), x.argmin(0, True)],
            "cumprod": lambda x: [
                paddle.cumprod(x, -1),
                C.cumprod(x, 1, True, False),
                C.cumprod(x, 2, False, True),
                C.cumprod(x, 2, True, True),
            ],
            "cumsum": lambda x: [C.cumsum(x, 1, False, True, False), C.cumsum(x, 2, False, True, True)],
            "logcumsumexp": lambda x: C.logcumsumexp(x, 2, False, False, True),
            "sort-stable": lambda x: [
                x.sort(stable=True),
                x.argsort(stable=True),
                x.sort(1, True, True),
                x.argsort(1, True, True),
            ],
            "sort": lambda x: [x.sort(), x.argsort(), x.sort(1, True), x.argsort(1, True)],
            "topk-tensor": lambda x: paddle.topk(x, paddle.shape(x)[1] - 1, 1),
            "trace": lambda x: [paddle.trace(x, -1, 2, 0), paddle.diagonal(x, -1, -1, 1)],
            "unstack": lambda x: paddle.unstack(x, 1),
            "roll": lambda x: [x.roll(100, 0), x.roll([1, 1], [2, 2]), x.roll(-1, -1)],
            "tril": lambda x: [x.tril(-2), x.triu(100), x.triu(-1)],
            "split": lambda x: [*paddle.split(x, 3, -2), paddle.split(x, [0, 3], 1)[1]],
            "concat-empty": lambda x: paddle.concat([x[:, :0], x], 1),
            "squeeze": lambda x: [x.squeeze(1), x.unsqueeze([1, 1]), x.sum().unsqueeze(0), x.sum().flatten()],
            "like": lambda x: [
                paddle.full_like(x, 2.7, "int32"),
                paddle.zeros_like(x, "bool"),
                x.numel(),
                paddle.full([2], x[0, 0, 0].detach(), "float64"),
            ],
            "ranges": lambda x: [
                paddle.arange(5, 0, -2),
                paddle.arange(0, 1, 0.3),
                paddle.linspace(0, 10, 4, "int32"),
                paddle.linspace(2, 3, 1),
                paddle.eye(3, dtype="int64"),
                x,
            ],
        },
        "N 3 W",
    )
    yield case("mv", paddle.mv, "H W", "W")
    yield case(
        "vectors", lambda x, y: [x @ y, paddle.matmul(x, y, True, True), paddle.dot(x, y), paddle.outer(x, y)], "W", "W"
    )
    yield case("matmul-broadcast", paddle.matmul, "2 1 H W", "3 W 2").by_differences(
        "Eager Paddle's gradient kernel fails."
    )
    yield case("linear_v2", lambda x, y, z: C.linear_v2(x, y, z, False), "N H 3", "3 2", "2")
    yield case("linear_v2-transposed", lambda x, y, z: C.linear_v2(x, y, z, True), "N 3", "2 3", "2")
    yield case("addmm-broadcast", paddle.addmm, "2", "4 3", "3 2")
    for equation in ("ij,jk", "...j,jk->...k", "ii,ik->k", "ij,jk->", "ij,kl->ljik"):
        yield case(f"einsum-{equation}", lambda x, y, equation=equation: paddle.einsum(equation, x, y), "H H", "H W")


CASES = list(reductions())
QUICK = {"vector_norm-inf", "dist-inf"}
