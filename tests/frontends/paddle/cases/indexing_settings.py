"""Scatters and gathers, with the settings and the shapes that `indexing.py` leaves out."""

import itertools

from tests.frontends.paddle.cases import (
    DIVIDES_BY_ZERO,
    F,
    case,
    classes,
    single,
)
from tests.frontends.paddle.programs import paddle


def scatters():
    for reduce, include_self in itertools.product(("assign", "add", "mul", "mean", "amax", "amin"), (True, False)):
        put = case(
            f"put_along_axis-{reduce}-{include_self}",
            lambda x, y, i, r=reduce, s=include_self: paddle.put_along_axis(x, i, y, 1, r, s, False),
            "N 4",
            "N 5",
            i=(classes, "N 5"),
        )
        if reduce in ("amax", "amin") and not include_self:
            put = put.not_at("ties", why="Paddle counts the element that it excludes among the ties.")
        yield put.but_for_nans(DIVIDES_BY_ZERO) if reduce == "mul" else put
    yield case(
        "put_along_axis-number",
        lambda x, i: paddle.put_along_axis(x, i, 2.0, 1),
        "2 4",
        draw=single,
        i=(classes, "1 2"),
    )
    yield case(
        "put_along_axis-smaller",
        lambda x, y, i: paddle.put_along_axis(x, i, y, 1, "add", broadcast=False),
        "3 4",
        "2 2",
        i=(classes, "2 2"),
    )
    yield case(
        "take_along_axis-broadcast", lambda x, i: paddle.take_along_axis(x, i - 1, -1), "2 5", i=(classes, "1 4")
    )
    yield case(
        "take_along_axis-smaller", lambda x, i: paddle.take_along_axis(x, i, 1, False), "3 5", i=(classes, "2 4")
    )
    yield case("take_along_axis-dynamic", lambda x, i: paddle.take_along_axis(x, i, 1), "N W", i=(classes, "N H"))
    yield case(
        "gather-forms",
        lambda x, i: [paddle.gather(x, i[0]), paddle.gather(x, i[:, None], -1), paddle.gather(x, i - 1, 1)],
        "H W",
        i=(classes, "D"),
    )
    yield case(
        "gather_nd-forms",
        lambda x, i: [paddle.gather_nd(x, i - 1), paddle.gather_nd(x, i[0]), paddle.gather_nd(x, i[:, :1])],
        "H W",
        i=(classes, "D 2"),
    )
    yield case(
        "scatter-forms",
        lambda x, y, i: [
            paddle.scatter(x, i[0], y[0]),
            paddle.scatter(x, i[:, None], y),
            paddle.scatter(x, i - 1, y, False),
        ],
        "H 2",
        "D 2",
        i=(classes, "D"),
    )
    yield case("scatter_nd", lambda x, i: paddle.scatter_nd(i, x, [3, 4]), "D", i=(classes, "D 2"))
    yield case("index_add-negative", lambda x, y, i: paddle.index_add(x, i - 1, -1, y), "N H", "N D", i=(classes, "D"))
    yield case(
        "embedding-padding", lambda x, i: [F.embedding(i, x, -3), F.embedding(i, x, 0)], "5 3", i=(classes, "N W")
    )


CASES = list(scatters())
QUICK = {"take_along_axis-smaller"}
