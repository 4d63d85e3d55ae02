"""Losses and normalisation, with the settings that `layers.py` leaves at their defaults."""

import itertools

import numpy as np

from tests.frontends.paddle.cases import (
    WRONG_AT_ZERO,
    F,
    case,
    chances,
    classes,
    normal,
)
from tests.frontends.paddle.programs import paddle

C = paddle._C_ops


def zero_or_one(rng, shape):
    return rng.choice([0.0, 0.5, 1.0], shape)


def losses():
    def ignored(rng, shape):
        return np.ones(shape, np.int64)

    for reduction, (name, labels) in itertools.product(
        ("mean", "sum", "none"), dict(some=classes, all=ignored).items()
    ):
        settings = dict(ignore_index=1, reduction=reduction)
        yield case(
            f"cross_entropy-{reduction}-{name}",
            lambda x, i, w, s=settings: [F.cross_entropy(x, i, **s), F.cross_entropy(x, i, w, **s)],
            "H 4",
            i=(labels, "H"),
            fixed=(chances, "4"),
        )
    yield case(
        "nll_loss-rows", lambda x, i: F.nll_loss(x, i, ignore_index=1, reduction="none"), "H 4", i=(classes, "H")
    )
    yield case(
        "cross_entropy-smoothed", lambda x, i: F.cross_entropy(x, i, label_smoothing=0.1), "H 4", i=(classes, "H")
    )
    yield case("cross_entropy-large", lambda x, i: F.cross_entropy(x * 6, i, reduction="none"), "H 4", i=(classes, "H"))
    yield case(
        "cross_entropy-soft-chances",
        lambda x, t: F.cross_entropy(x, t, soft_label=True, use_softmax=False),
        "H 4",
        draw=chances,
        fixed=(zero_or_one, "H 4"),
    )
    yield case(
        "cross_entropy-zero-chances",
        lambda x, i: F.cross_entropy(x, i, use_softmax=False, reduction="none"),
        "H 4",
        draw=zero_or_one,
        i=(classes, "H 1"),
    )
    yield case(
        "softmax_with_cross_entropy",
        lambda x, i: F.softmax_with_cross_entropy(x, i, return_softmax=True),
        "H 4",
        i=(classes, "H 1"),
    )
    logits = F.binary_cross_entropy_with_logits
    yield case(
        "pos_weight",
        lambda x, t, w: [logits(x, t, pos_weight=w), logits(x, t, w, "none", w)],
        "N W",
        fixed=(chances, "N W"),
        fixed_weight=(chances, "N W"),
    )
    yield case(
        "pos_weight-broadcast",
        lambda x, t, w: logits(x, t, pos_weight=w),
        "N 3",
        fixed=(zero_or_one, "N 3"),
        fixed_weight=(chances, "3"),
    )
    yield case(
        "sigmoid_cross_entropy-ignored",
        lambda x, t: C.sigmoid_cross_entropy_with_logits(x, t, None, True, 1),
        "H W",
        fixed=(zero_or_one, "H W"),
    ).not_at("ties", why=WRONG_AT_ZERO)
    yield case(
        "bce-ends",
        lambda x, t: F.binary_cross_entropy(x, t, reduction="none"),
        "H W",
        draw=zero_or_one,
        fixed=(zero_or_one, "H W"),
    )
    yield case(
        "log_loss",
        F.log_loss,
        "H 1",
        draw=lambda rng, shape: np.float32(chances(rng, shape)),
        fixed=(lambda rng, shape: np.float32(chances(rng, shape)), "H 1"),
    )
    yield case(
        "huber",
        lambda x, y: [F.smooth_l1_loss(x, y, "none", 0.5), F.smooth_l1_loss(x, y, "sum", 2.0), F.l1_loss(x, y)],
        "N W",
        "N W",
    )
    for reduction in ("batchmean", "sum", "none"):
        yield case(
            f"kl_div-{reduction}",
            lambda x, t, r=reduction: [F.kl_div(x, t, r), F.kl_div(x, t, r, True)],
            "3 W",
            fixed=(normal, "3 W"),
        )
    yield case("label_smooth-prior", lambda x, prior: F.label_smooth(x, prior, 0.2), "N 4", fixed=(chances, "1 4"))
    yield case("group_norm-last", lambda x, y, z: F.group_norm(x, 2, 1e-3, y, z, "NHWC"), "N H W 4", "4", "4")
    yield case(
        "norms-plain", lambda x: [F.group_norm(x, 2), F.instance_norm(x), F.layer_norm(x, [3])], "N 4 H 3"
    ).by_differences("Without a weight, Paddle's `group_norm_grad` is not the derivative.")
    yield case(
        "norms-constant",
        lambda x: [F.group_norm(x * 0, 2), F.instance_norm(x * 0), F.layer_norm(x * 0, [3])],
        "N 4 H 3",
    )
    yield case(
        "batch_norm-global",
        lambda x, y, m, v: F.batch_norm(x, m, v, y, y, True, use_global_stats=True),
        "N 3 H",
        "3",
        fixed=(normal, "3"),
        fixed_variance=(chances, "3"),
    )
    yield case(
        "batch_norm-plain",
        lambda x, m, v: F.batch_norm(x, m, v, None, None, True),
        "N 3 H",
        fixed=(normal, "3"),
        fixed_variance=(chances, "3"),
    )


CASES = list(losses())
QUICK = {"pos_weight", "batch_norm-plain"}
