"""Normalisation and losses."""

from tests.frontends.paddle.cases import F, case, chances, classes, normal


def normalizations():
    def batch_norm(x, y, z, fixed_mean, fixed_variance, **settings):
        return F.batch_norm(x, fixed_mean, fixed_variance, y, z, **settings)

    statistics = dict(fixed_mean=(normal, "3"), fixed_variance=(chances, "3"))
    for name, shape, settings in (
        ("training", "N 3 H W", dict(training=True)),
        ("last", "N H W 3", dict(training=True, data_format="NHWC")),
        ("rows", "H 3", dict(training=True, data_format="NC")),
        ("frozen", "N 3 H W", dict(training=False)),
    ):
        yield case(
            f"batch_norm-{name}", lambda *inputs, s=settings: batch_norm(*inputs, **s), shape, "3", "3", **statistics
        )
    yield case("layer_norm", lambda x, y, z: [F.layer_norm(x, [3, 2], y, z), F.layer_norm(x, 2)], "N 3 2", "6", "6")
    yield case("group_norm", lambda x, y, z: F.group_norm(x, 2, 1e-3, y, z), "N 4 H W", "4", "4")
    yield case("instance_norm", lambda x, y, z: F.instance_norm(x, weight=y, bias=z), "N 3 H W", "3", "3")
    yield case(
        "dropout-off",
        lambda x: [F.dropout(x, 0.3, training=False), F.dropout(x, 0.3, training=False, mode="downscale_in_infer")],
        "N W",
    )


def losses():
    yield case(
        "cross_entropy",
        lambda x, i: [F.cross_entropy(x, i), F.cross_entropy(x, i, ignore_index=1)],
        "H 4",
        i=(classes, "H"),
    )
    yield case(
        "cross_entropy-axis",
        lambda x, i: F.cross_entropy(x, i, axis=1, reduction="none"),
        "N 4 W",
        i=(classes, "N 1 W"),
    )
    yield case(
        "cross_entropy-weighted",
        lambda x, i, w: F.cross_entropy(x, i, w),
        "H 4",
        i=(classes, "H 1"),
        fixed=(chances, "4"),
    )
    yield case("cross_entropy-soft", lambda x, t: F.cross_entropy(x, t, soft_label=True), "H 4", fixed=(chances, "H 4"))
    yield case(
        "cross_entropy-chances",
        lambda x, i: F.cross_entropy(x, i, use_softmax=False),
        "H 4",
        draw=chances,
        i=(classes, "H 1"),
    )
    # For rows with an ignored label, Paddle's kernel writes past the end of a reduced result. Images are safe.
    yield case("nll_loss", F.nll_loss, "H 4", i=(classes, "H"))
    yield case("label_smooth", F.label_smooth, "N 4")
    for name in (
        "mse_loss",
        "l1_loss",
        "smooth_l1_loss",
        "binary_cross_entropy",
        "binary_cross_entropy_with_logits",
        "kl_div",
    ):
        yield case(name, getattr(F, name), "N W", draw=chances, fixed=(chances, "N W"))


CASES = [*normalizations(), *losses()]
QUICK = {each.name for each in CASES}
