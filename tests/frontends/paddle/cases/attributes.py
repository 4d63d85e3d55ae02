"""The settings of translated ops that the other modules leave at their defaults, and values at the ends of a range."""

import itertools

import numpy as np

from tests.frontends.paddle.cases import (
    DIVIDES_BY_ZERO,
    WRONG_AT_ZERO,
    F,
    case,
    chances,
    classes,
    named,
    normal,
    on_kinks,
    single,
)
from tests.frontends.paddle.programs import paddle

C = paddle._C_ops


def zero_or_one(rng, shape):
    return rng.choice([0.0, 0.5, 1.0], shape)


def signed(rng, shape):
    return rng.integers(-7, 8, shape)


def special(rng, shape):
    return rng.choice([np.nan, np.inf, -np.inf, 0.0, 1.0, -2.0], shape)


def activations():
    yield from named(
        {
            "leaky_relu": lambda x: [F.leaky_relu(x, 2.0), F.leaky_relu(x, -0.5)],
            "elu": lambda x: [F.elu(x, 0.5), F.celu(x, 2.0), F.selu(x, 1.5, 2.0)],
            "elu-negative": lambda x: F.elu(x, -0.5),
            "celu-negative": lambda x: F.celu(x, -2.0),
            "hardtanh": lambda x: F.hardtanh(x, -0.5, 3.0),
            "hardsigmoid": lambda x: F.hardsigmoid(x, 0.5, 0.5),
            "shrink": lambda x: [F.hardshrink(x, 1.0), F.softshrink(x, 1.0)],
            "hardshrink-0": lambda x: F.hardshrink(x, 0.0),
            "softshrink-0": lambda x: F.softshrink(x, 0.0),
            "thresholded_relu": lambda x: F.thresholded_relu(x, 0.5, 2.0),
            "softplus": lambda x: [F.softplus(x, 2, 1), F.softplus(x, 0.5, 3), F.softplus(x * 30)],
            "large": lambda x: [
                f(x * 200) for f in (F.mish, F.silu, F.sigmoid, F.log_sigmoid, F.gelu, F.softmax, F.elu)
            ],
            "logit": lambda x: paddle.logit(x * 0.5, 0.25),
            "logit-outside": lambda x: paddle.logit(x),
            "clip": lambda x: [x.clip(min=0), x.clip(max=0.5), x.clip(1, 1)],
            "clip-tensors": lambda x: x.clip(x.detach().min() / 2 - 1, x.detach().abs().max() / 2),
            "round": lambda x: [x.round(), (x * 2.5).round(), paddle.round(x / 8, 2), paddle.round(x * 50, -1)],
            "pow": lambda x: [x**2, x**1, x**3],
            "pow-0": lambda x: x**0,
            "pow-negative": lambda x: x**-1,
            "pow-root": lambda x: x.abs() ** 0.5,
            "rpow": lambda x: [2**x, 0.5**x],
            "reflected": lambda x: [
                1 - x,
                2 / (x * x + 1),
                5 // (x * x + 1),
                5 % (x * x + 1),
                -x,
                x / 3,
                x // 2,
                x % 2,
            ],
            "sqrt": lambda x: paddle.sqrt(x),
            "rsqrt": lambda x: paddle.rsqrt(x),
            "log": lambda x: paddle.log(x),
            "log1p": lambda x: paddle.log1p(x),
            "asin": lambda x: paddle.asin(x),
            "acos": lambda x: paddle.acos(x),
            "atanh": lambda x: paddle.atanh(x),
            "acosh": lambda x: paddle.acosh(x * x + 1.5),
            "lgamma": lambda x: paddle.lgamma(x + 0.25),
            "reciprocal": lambda x: paddle.reciprocal(x),
            "softmax-axes": lambda x: [
                F.softmax(x, 0),
                F.log_softmax(x, 1),
                F.softmax(x.sum()),
                F.log_softmax(x.sum()),
            ],
            "softmax-dtype": lambda x: F.softmax(x.astype("float32"), dtype="float64"),
            "scale": lambda x: [paddle.scale(x, 2.0, 1.0, act="relu"), paddle.scale(x, x.detach().max(), 1.0)],
            "dropout": lambda x: [
                F.dropout(x, 0.0) * 1,
                F.dropout(x, 1.0).detach(),
                F.alpha_dropout(x, 0.5, training=False),
            ],
        },
        "N 3 W",
        draw=on_kinks,
    )
    yield from named(
        {
            "divide": paddle.divide,
            "power": lambda x, y: paddle.pow(x.abs(), y),
            "power-negative": lambda x, y: paddle.pow(x, y.detach().round()),
            "remainder": lambda x, y: x % (y + 0.25),
            "floor_divide": lambda x, y: x // (y + 0.25),
            "atan2": lambda x, y: paddle.atan2(x, y.expand_as(x) + 0.25),
            "lerp": lambda x, y: [paddle.lerp(x, y, 0.25), paddle.lerp(y, x, x)],
            "where": lambda x, y: [paddle.where(y > 0, x, y), paddle.where(x > 0, 1.0, x), paddle.where(x > 0, y, 0.0)],
            "masked_fill": lambda x, y: [
                paddle.masked_fill(x, y > 0, y[0].detach()),
                paddle.masked_fill(x, y > 0, -np.inf).exp(),
            ],
        },
        "N 3 W",
        "W",
        draw=on_kinks,
    )
    yield case("masked_fill-value", lambda x, y: paddle.masked_fill(x, x > 0, y), "N W", "").by_differences(
        "Eager Paddle gives the value no gradient."
    )
    yield case(
        "extremes-special",
        lambda x, y: [
            paddle.maximum(x, y).detach(),
            paddle.minimum(x, y).detach(),
            paddle.fmax(x, y),
            paddle.fmin(x, y),
        ],
        "H W",
        "H W",
        draw=special,
    )
    yield case("nan_to_num", lambda x: paddle.nan_to_num(x, 2.0, 5.0, -5.0), "H W", draw=special)
    for name in ("relu6", "abs", "sign", "floor", "sigmoid", "tanh", "isfinite", "isinf", "argsort", "max", "amin"):
        yield case(
            f"{name}-special",
            lambda x, name=name: (getattr(paddle, name, None) or getattr(F, name))(x.detach()),
            "H W",
            draw=special,
        )
    yield from named(
        {
            "integer-divide": lambda i: [i / 2, i / (i * i + 1)],
            "integer-floor_divide": lambda i: [i // -2, i // (i * i + 1), i % -3, i % (i * i + 1)],
            "integer-scale": lambda i: [i * 0.5, i + 0.5, 3 - i, -i],
            "integer-scale-op": lambda i: paddle.scale(i, 2.5, 1.5),
            "integer-pow": lambda i: [i**2, 2 ** i.abs(), i ** i.abs()],
            "integer-bits": lambda i: [i & (i * 3), i | (i + 1), i ^ (i * i), ~i],
            "integer-sum": lambda i: [
                i.sum(),
                i.astype("int32").sum(0),
                (i > 0).sum(1),
                i.prod(0),
                i.cumsum(0),
                i.astype("int32").cumsum(1),
            ],
            "integer-mean": lambda i: [i.mean(), i.mean(1)],
            "integer-extremes": lambda i: [i.max(), i.min(0), i.clip(-2, 3), i.abs(), i.sign(), paddle.maximum(i, -i)],
            "integer-floats": lambda i: [paddle.sin(i)],
            "integer-steps": lambda i: [paddle.floor(i), paddle.ceil(i), paddle.round(i), paddle.trunc(i)],
            "integer-cast": lambda i: [
                i.astype("bool"),
                i.astype("uint8"),
                (i / 2).astype("int32"),
                i.astype("float16"),
            ],
            "integer-matmul": lambda i: i @ i.T,
            "integer-logic": lambda i: [
                paddle.logical_and(i, i + 1),
                paddle.logical_not(i),
                paddle.any(i),
                paddle.all(i, 0),
            ],
        },
        i=(signed, "N W"),
    )


def pools():
    def pool(name, *settings, shape="N 2 H W", **keywords):
        label = "-".join([name, *map(str, [*settings, *(f"{key}={each}" for key, each in keywords.items())])])
        return case(label, lambda x: getattr(F, name)(x, *settings, **keywords), shape)

    paddings = ["SAME", "VALID", 1, [1, 0, 0, 1], [0, 2, 2, 0]]
    for padding, ceil_mode, exclusive in itertools.product(paddings, (False, True), (False, True)):
        if not (ceil_mode and padding in ("VALID", [0, 2, 2, 0])):
            yield pool("avg_pool2d", 3, 2, padding, ceil_mode=ceil_mode, exclusive=exclusive)
            if exclusive:
                yield pool("max_pool2d", 3, 2, padding, ceil_mode=ceil_mode)
    yield pool("avg_pool2d", 2, 2, "SAME", exclusive=False)
    yield pool("avg_pool2d", 2, 2, divisor_override=3)
    yield pool("avg_pool2d", 3, 2, "SAME", exclusive=False, data_format="NHWC", shape="N H W 2")
    yield pool("avg_pool1d", 4, 3, "SAME", exclusive=False, shape="N 2 H")
    yield pool("avg_pool3d", 2, 2, "SAME", exclusive=False, shape="N 2 D H W")
    yield pool("avg_pool3d", 3, 2, 1, ceil_mode=True, exclusive=False, shape="N 2 D H W")
    yield pool("max_pool2d", 3, 2, 1, return_mask=True, ceil_mode=True)
    yield pool("max_pool2d", 2, 2, "SAME", return_mask=True)
    yield pool("max_pool1d", 3, 2, 1, return_mask=True, shape="N 2 H")
    yield pool("max_pool3d", 2, 2, 1, return_mask=True, shape="N 2 D H W")
    for kind in ("avg", "max"):
        yield pool(f"adaptive_{kind}_pool1d", 4, shape="N 2 H")
        yield pool(f"adaptive_{kind}_pool2d", [None, 3])
        yield pool(f"adaptive_{kind}_pool2d", [2, None])
        yield pool(f"adaptive_{kind}_pool2d", [11, 1])
        yield pool(f"adaptive_{kind}_pool3d", [2, None, 3], shape="N 2 D H W")
    yield pool("adaptive_avg_pool2d", [None, 2], data_format="NHWC", shape="N H W 2")
    yield pool("adaptive_max_pool2d", [4, 3], return_mask=True)
    yield pool("pad", [-1, 2, 1, -2])
    yield pool("pad", [1, 2], "replicate", data_format="NCL", shape="N 2 H")
    yield pool("pad", [1, 2, 0, 1, 2, 1], "circular", data_format="NDHWC", shape="N D H W 2")
    yield pool("pad", [1, 2], value=3.0)
    yield pool("pad", [1, 0, 0, 2], pad_from_left_axis=False, shape="H W")
    yield pool("unfold", 2, 1, 1, 2)
    yield pool("fold", [4, 5], 2, 2, 1, 2, shape="2 8 6")
    yield pool("affine_grid", [2, 1, 3, 1], False, shape="2 2 3")
    yield pool("affine_grid", [2, 1, 2, 3, 4], shape="2 3 4")
    yield pool("pixel_shuffle", 2, "NHWC", shape="N H W 8")
    yield pool("channel_shuffle", 3, "NHWC", shape="N H W 6")
    yield case("local_response_norm", lambda x: F.local_response_norm(x, 3), "N 4 6 5", draw=single)
    for mode, padding, corners in itertools.product(
        ("bilinear", "nearest"), ("zeros", "border", "reflection"), (False, True)
    ):
        settings = dict(mode=mode, padding_mode=padding, align_corners=corners)
        yield case(
            f"grid_sample-{mode}-{padding}-{corners}",
            lambda x, y, s=settings: F.grid_sample(x, y, **s),
            "N 2 H W",
            "N 3 4 2",
        )
    yield case("grid_sample-3d", F.grid_sample, "N 2 D H W", "N 2 3 2 3")
    yield case("grid_sample-3d-nearest", lambda x, y: F.grid_sample(x, y, "nearest"), "N 2 D H W", "N 2 3 2 3")
    yield case(
        "unpool-overlapping", lambda x: F.max_unpool2d(*F.max_pool2d(x, 3, 1, return_mask=True), 3, 1), "N 2 4 6"
    )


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


CASES = [*activations(), *pools(), *reductions(), *scatters(), *losses()]
QUICK = {
    "rpow", "pos_weight", "vector_norm-inf", "dist-inf", "avg_pool2d-2-2-SAME-exclusive=False", "batch_norm-plain",
    "adaptive_avg_pool2d-[None, 3]", "unpool-overlapping", "take_along_axis-smaller",
}  # fmt: skip
