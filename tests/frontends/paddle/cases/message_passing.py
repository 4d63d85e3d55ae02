"""The ops of `paddle.geometric`."""

import itertools

import numpy as np

from tests.frontends.paddle.cases import case, classes
from tests.frontends.paddle.programs import paddle

G = paddle.geometric
REDUCTIONS = ("sum", "mean", "max", "min")
EDGES = dict(i=(classes, "H"), j=(classes, "H"))


def segments(rng, shape):
    return np.sort(rng.choice([0, 1, 3, 4], shape)).astype(np.int32)


def messages():
    for reduction in REDUCTIONS:
        yield case(
            f"send_u_recv-{reduction}",
            lambda x, i, j, r=reduction: [G.send_u_recv(x, i, j, r), G.send_u_recv(x, i, j, r, 6)],
            "4 W",
            **EDGES,
        )
        pool = getattr(G, f"segment_{reduction}")
        yield case(f"segment_{reduction}", pool, "H W", i=(segments, "H"))
    for message, reduction in itertools.product(("add", "mul"), REDUCTIONS):
        yield case(
            f"send_ue_recv-{message}-{reduction}",
            lambda x, y, i, j, m=message, r=reduction: G.send_ue_recv(x, y, i, j, m, r),
            "4 2 3",
            "H 1 3",
            **EDGES,
        )


CASES = [
    case("send_ue_recv-ranks", G.send_ue_recv, "4 2 3", "H 3", **EDGES).not_at(
        "static", why="Paddle reshapes y to a dynamic size, which it then rejects."
    ),
    *messages(),
    case(
        "send_u_recv-sized",
        lambda x, i, j: G.send_u_recv(x, i, j, "sum", (j.max() + 1).astype("int32")),
        "4 W",
        **EDGES,
    ),
    case("send_u_recv-integers", lambda x, i, j: G.send_u_recv(x - 1, i, j, "mean"), "4 W", draw=classes, **EDGES),
    case("send_uv", lambda x, y, i, j: [G.send_uv(x, y, i, j, m) for m in ("add", "mul")], "4 2 3", "4 1 3", **EDGES),
]
