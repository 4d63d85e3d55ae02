"""Order statistics, running extremes, and the rarer reductions."""

import numpy as np

from tests.frontends.paddle.cases import case, classes, normal, on_kinks, single
from tests.frontends.paddle.programs import paddle

ops = paddle._C_ops
LONG_ROWS = "Which of equal elements Paddle takes is followed only in short rows."


def with_nan(rng, shape):
    return np.where(rng.random(shape) < 0.3, np.nan, rng.standard_normal(shape))


def with_a_number(rng, shape):
    """For a row of nothing but NaN, the gradient kernel of the mean writes out of bounds."""
    return np.concatenate([normal(rng, shape)[:, :1], with_nan(rng, shape)[:, 1:]], 1)


def rising(rng, shape):
    return np.sort(on_kinks(rng, shape))


def kth(x):
    return [*paddle.kthvalue(x, 2), *paddle.kthvalue(x, 1, 0, True), *paddle.kthvalue(x, 3, 1)]


def selections(x):
    return [*x.topk(4), *x.topk(2, largest=False), *x.median(1, mode="min"), *x.topk(5, sorted=False)]


def medians(function):
    axes = [None, 1, -1, *([[0, 2]] if function is paddle.nanmedian else [])]
    for axis in axes:
        name = f"{function.__name__}-{axis}"
        mean = case(name, lambda x, a=axis: [function(x, a), function(x, a, True)], "N H W")
        yield mean.not_at("ties", why=LONG_ROWS) if axis is None else mean
        yield case(f"{name}-odd", lambda x, a=axis: function(x, a), "3 5 7", draw=on_kinks)
        yield case(f"{name}-min", lambda x, a=axis: function(x, a, mode="min"), "N H W")


def running(function):
    return lambda x: [*function(x), *function(x, 0), *function(x, -1, "int32")]


CASES = [
    case("kthvalue", kth, "N 4 W"),
    case("kthvalue-ties", lambda x: paddle.kthvalue(x, 3), "40 W", draw=on_kinks),
    *(case(f"ties-among-{width}", selections, f"40 {width}", draw=on_kinks) for width in (5, 12, 32)),
    case("ties-with-nan", lambda x: [*selections(x), *paddle.nanmedian(x, 1, mode="min")], fixed=(with_nan, "40 H")),
    case("long-rows", lambda x: [*selections(x.flatten()[None])[:6], *paddle.kthvalue(x.flatten(), 9)], "N H W").not_at(
        "ties", why=LONG_ROWS
    ),
    case("kthvalue-scalar", lambda x: paddle.kthvalue(x, 1), ""),
    case("mode", lambda x: [*paddle.mode(x), *paddle.mode(x, 1, True)], "N H W", draw=on_kinks),
    *medians(paddle.median),
    *medians(paddle.nanmedian),
    case("median-nan", lambda x: paddle.median(x, 1, mode="min"), "H 3", draw=with_nan),
    case("nanmedian-nan", lambda x: paddle.nanmedian(x, 1, mode="min"), "N H 2", draw=with_nan),
    case("nanmedian-nan-avg", lambda x: paddle.nanmedian(x, 1), "N H 2", draw=with_a_number),
    case("nanmedian-all-nan", lambda x: paddle.nanmedian(x, 2, mode="min"), "N H 2", draw=with_nan),
    case("median-integers", lambda x: [paddle.median(x, 1), paddle.median(x, mode="min")], "N W", draw=classes),
    case("nanmedian-integers", lambda x: paddle.nanmedian(x * 3 - 4, 1), "H W", draw=classes),
    case("cummax", running(paddle.cummax), "H W"),
    case("cummin", running(paddle.cummin), "H W"),
    case("cummax-nan", running(paddle.cummax), "H W", draw=with_nan),
    case(
        "nansum", lambda x: [ops.nansum(x, a, x.dtype, k) for a, k in (([], False), ([1], True))], "N W", draw=with_nan
    ),
    case("std", lambda x: [ops.std(x, [], False, True, 1.0), ops.std(x, [1], True, False, 0.0)], "N H W"),
    case("variance", lambda x: [ops.variance(x, [1], True), ops.variance(x, [0, 2], False)], fixed=(normal, "N H W")),
    case("accuracy", lambda x, i: paddle.metric.accuracy(x, i, 2), fixed=(single, "H 4"), i=(classes, "H 1")),
    case("l1_norm", ops.l1_norm, "N W", draw=single),
    case(
        "searchsorted",
        lambda b, x: [paddle.searchsorted(b, x), paddle.searchsorted(b, x, True, True), paddle.bucketize(x, b[0])],
        fixed=(rising, "N H"),
        fixed_x=(on_kinks, "N W"),
    ),
]
QUICK = {"kthvalue-ties"}
