"""Reading and writing at indices."""

from tests.frontends.paddle.cases import F, case, classes
from tests.frontends.paddle.programs import paddle


def indexing():
    yield case(
        "gather", lambda x, i: [paddle.gather(x, i, 1), paddle.index_select(x, i, -1)], "N H W", i=(classes, "D")
    )
    yield case("gather_nd", paddle.gather_nd, "H W 2", i=(classes, "N 2"))
    yield case("subscript", lambda x, i: x[i], "H W", i=(classes, "N"))
    yield case("take_along_axis", lambda x, i: paddle.take_along_axis(x, i, 1), "2 5", i=(classes, "2 4"))
    yield case("index_sample", paddle.index_sample, "N W", i=(classes, "N 2"))
    yield case(
        "put_along_axis", lambda x, y, i: paddle.put_along_axis(x, i, y, 1, "add"), "2 5", "2 4", i=(classes, "2 4")
    )
    yield case(
        "scatter",
        lambda x, y, i: [paddle.scatter(x, i, y, each) for each in (True, False)],
        "H 2",
        "D 2",
        i=(classes, "D"),
    )
    yield case("scatter_nd_add", lambda x, y, i: paddle.scatter_nd_add(x, i, y), "H 2", "D 2", i=(classes, "D 1"))
    yield case("index_add", lambda x, y, i: paddle.index_add(x, i, 0, y), "H 2", "D 2", i=(classes, "D"))
    yield case("index_put", lambda x, y, i: paddle.index_put(x, (i,), y, True), "H 2", "D 2", i=(classes, "D"))
    yield case(
        "embedding", lambda x, i: [F.embedding(i, x), F.embedding(i, x, 1), F.one_hot(i, 4)], "5 3", i=(classes, "N W")
    )


CASES = [*indexing()]
QUICK = {each.name for each in CASES}
