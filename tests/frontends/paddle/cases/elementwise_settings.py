"""Activations and arithmetic: unusual settings, integers, and values at the ends of a range."""

import numpy as np

from tests.frontends.paddle.cases import F, case, named, on_kinks
from tests.frontends.paddle.programs import paddle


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


CASES = list(activations())
QUICK = {"rpow"}
