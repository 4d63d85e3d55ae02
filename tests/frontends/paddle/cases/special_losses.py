"""The rarer losses."""

import numpy as np

from tests.frontends.paddle.cases import F, case, chances, classes, single
from tests.frontends.paddle.programs import paddle


def coins(rng, shape):
    return rng.integers(0, 2, shape)


def paths(rng, shape):
    return np.where(np.arange(shape[1]) < rng.integers(1, shape[1] + 1, (shape[0], 1)), rng.integers(0, 4, shape), -1)


def transducer(blank, fastemit):
    def loss(x, labels, shortfalls):
        frames = (paddle.shape(x)[1] - shortfalls).astype("int32")
        frames = paddle.concat([frames[:1] * 0 + paddle.shape(x)[1].astype("int32"), frames[1:]])
        lengths = paddle.concat([shortfalls[:1] * 0 + 3, shortfalls[1:]]).astype("int32")
        return F.rnnt_loss(F.log_softmax(x), labels.astype("int32") + 1, frames, lengths, blank, fastemit, "none")

    return case(
        f"rnnt_loss-{blank}-{fastemit}", loss, "3 H 4 5", labels=(classes, "3 3"), shortfalls=(classes, "3")
    ).not_at("ones", why="A sample would have no frames, and Paddle reads out of bounds.")


def true_boxes(rng, shape):
    """Some are empty, and the grid is coarse enough for several to share a cell."""
    return rng.uniform(0.05, 0.95, shape) * (rng.random((*shape[:2], 1)) < 0.8)


def yolo(name, shape, **settings):
    def loss(x, boxes, labels, scores=None):
        anchors = [10, 13, 30, 61, 62, 45, 20, 80]
        return paddle.vision.ops.yolo_loss(
            x, boxes, labels.astype("int32"), anchors, [2, 1], 3, 0.3, 32, scores, **settings
        )

    scores = dict(fixed_scores=(chances, "N H")) if settings else {}
    return case(f"yolo_loss-{name}", loss, shape, fixed=(true_boxes, "N H 4"), labels=(classes, "N H"), **scores)


CASES = [
    yolo("plain", "N 16 2 2"),
    yolo("scored", "N 16 D D", use_label_smooth=False, scale_x_y=1.25),
    case("identity_loss", lambda x: [paddle.incubate.identity_loss(x, how) for how in ("sum", "mean", "none")], "N W"),
    case(
        "hinge_loss",
        lambda x, i: paddle._C_ops.hinge_loss(x, i.astype("float32")),
        "H 1",
        draw=single,
        i=(coins, "H 1"),
    ),
    case(
        "hsigmoid_loss", lambda x, w, b, i: F.hsigmoid_loss(x, i * 2, 5, w, b), "H 3", "4 3", "4 1", i=(classes, "H 1")
    ),
    case("hsigmoid_loss-large", lambda x, w, i: F.hsigmoid_loss(x * 30, i, 4, w), "H 3", "3 3", i=(classes, "H 1")),
    case(
        "hsigmoid_loss-custom",
        lambda x, w, b, i, path, code: F.hsigmoid_loss(x, i, 4, w, b, path, code),
        "H 3",
        "4 3",
        "4 1",
        i=(classes, "H 1"),
        path=(paths, "H 3"),
        code=(coins, "H 3"),
    ),
    transducer(0, 0.0),
    transducer(4, 0.25),
]
