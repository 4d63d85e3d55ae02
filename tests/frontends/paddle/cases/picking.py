"""The rarer ops that move, pick or make elements."""

import numpy as np

from tests.frontends.paddle.cases import F, case, classes, single
from tests.frontends.paddle.programs import paddle

ops = paddle._C_ops


def choices(rng, shape):
    return rng.integers(0, 2, shape).astype(np.int32)


def triangles(i):
    sizes = [(3, 5, 0), (5, 3, 1), (4, 4, -2), (5, 2, -1)]
    return [
        i,
        *(function(*each) for each in sizes for function in (paddle.tril_indices, paddle.triu_indices)),
        paddle.tril_indices(2, 3, 7),
    ]


def shifted(x):
    return [F.temporal_shift(x, 3, 0.25), F.temporal_shift(x, 2, 0.3), F.temporal_shift(x, 3, 0.2, data_format="NHWC")]


CASES = [
    case("fill", lambda x: ops.fill(x, 2.5), "N W"),
    case("logspace", lambda x: [paddle.logspace(-1, 2, 5, 3.0), paddle.logspace(0, 4, 1, dtype="float64"), x], "N"),
    case("sequence_mask", lambda i: [F.sequence_mask(i), F.sequence_mask(i, 4, "float32")], i=(classes, "N W")),
    case("triangle_indices", triangles, i=(classes, "N")),
    case("shard_index", lambda i: paddle.shard_index(i * 3, 7, 2, 1, -5), i=(classes, "H 1")),
    case("broadcast_tensors", lambda *parts: paddle.broadcast_tensors(parts), "N 1 W", "H 1", "1 1 1"),
    case("crop", lambda x: [paddle.crop(x, [1, 2, 3], [0, 1, 1]), paddle.crop(x, [1, -1, 2], [0, 2, 0])], "N H W"),
    case("reverse", lambda x: ops.reverse(x, [0, -1]), "N H W"),
    case("trans_layout", lambda x: ops.trans_layout(x, [0, 2, 3, 1]), "N 2 H W"),
    case("index_select_strided", lambda x: ops.index_select_strided(x, 1, 1), "N H W"),
    case("as_strided", lambda x: ops.as_strided(x, [2, 3], [1, 4], 16), "6 7"),
    case("as_strided-overlapping", lambda x: ops.as_strided(x, [3, 4], [2, 1], 0), "6 7"),
    case("multiplex", lambda x, y, i: paddle.multiplex([x, y], i), "H W", "H W", i=(choices, "H 1")),
    case("shuffle_channel", lambda x: ops.shuffle_channel(x, 2), "N 6 H W", draw=single),
    case("temporal_shift", shifted, "6 10 H W"),
    case(
        "embedding-by-frequency",
        lambda x, i: [F.embedding(i, x, padding, scale_grad_by_freq=True) for padding in (None, 1)],
        "5 3",
        i=(classes, "N W"),
    ),
    case("c_embedding", lambda x, i: ops.c_embedding(x, i * 2, 1, 6), "3 2", i=(classes, "N W")).by_differences(
        "The gradient kernel adds to memory that it has not cleared."
    ),
]
