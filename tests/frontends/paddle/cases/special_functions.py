"""The rarer functions of one or two elements."""

import numpy as np

from tests.frontends.paddle.cases import case, chances, classes, normal, on_kinks, single, unary
from tests.frontends.paddle.programs import paddle


def not_finite(rng, shape):
    return rng.choice([np.nan, np.inf, -np.inf, 0.0, -0.0, 1.0, 1.000001, -2.0], shape)


def small_integers(rng, shape):
    return rng.integers(-9, 10, shape).astype(np.int32)


def counts(rng, shape):
    return rng.choice([0, 1, 2, 5, 31, 32, 40, -1], shape).astype(np.int32)


def spread(rng, shape):
    return rng.choice([0.01, 0.5, 1.0, 2.5, 7.0, 30.0, 90.0], shape) * rng.uniform(0.9, 1.1, shape)


def shifts(x, y):
    functions = paddle.bitwise_left_shift, paddle.bitwise_right_shift
    return [shift(x, y, is_arithmetic) for shift in functions for is_arithmetic in (True, False)]


def closeness(x, y):
    return [
        paddle.isclose(x, y),
        paddle.isclose(x, y, 0.5, 0.0, equal_nan=True),
        paddle.allclose(x, y),
        paddle.allclose(x, x, equal_nan=True),
    ]


CASES = [
    *(unary(name, owner=paddle) for name in ("angle", "i0", "i0e", "i1", "i1e")),
    case("angle-not-finite", paddle.angle, "N H W", draw=not_finite),
    case("rint", paddle._C_ops.rint, "N H W", draw=on_kinks),
    case("heaviside", paddle.heaviside, "N H W", "H 1", draw=on_kinks),
    case("heaviside-not-finite", paddle.heaviside, "N H W", "N H W", draw=not_finite),
    case("heaviside-integers", paddle.heaviside, "N W", "W", draw=classes),
    case("copysign", paddle.copysign, "N H W", "H 1"),
    case("copysign-number", lambda x: [paddle.copysign(x, -1.0), paddle.copysign(x, 2.0)], "N W"),
    case("nextafter", lambda x, y: (paddle.nextafter(x, y) - x).detach() * 1e6, "N W", "N W", draw=single),
    case("trunc_divide", lambda x, y: paddle._C_ops.trunc_divide(x * 9, y + 7).detach(), "N W", "W"),
    case("shifts", shifts, "N H W", draw=small_integers, y=(counts, "N H W")),
    case("gammaln", lambda x: paddle.gammaln(x * 9), "N W", draw=chances),
    case("digamma", lambda x: paddle.digamma(x * 9 - 2.1), "N W", draw=chances).by_differences(
        "Paddle's trigamma has six digits below 0."
    ),
    case("polygamma", lambda x: [paddle.polygamma(x * 9, n) for n in (0, 1, 3)], "N W", draw=chances),
    case("erfinv", lambda x: paddle.erfinv(2 * x - 1), "N W", draw=chances),
    case("gammaincc", lambda y, a: paddle._C_ops.gammaincc(a, y), "N H W", draw=spread, fixed=(spread, "N H W")),
    case(
        "gammaincc-large",
        lambda y, a: paddle._C_ops.gammaincc(a + 3000, 40 * y + 3000),
        fixed_y=(normal, "N W"),
        fixed=(spread, "N W"),
    ),
    case(
        "equal_all",
        lambda x, y: [paddle.equal_all(x, each) for each in (x, x + 1, y, x[:, :4], x[0])],
        "N W",
        "N 4",
        draw=classes,
    ),
    case("isclose", closeness, "N H W", "N H W", draw=not_finite),
    case("is_empty", lambda x: [paddle.is_empty(x), paddle.is_empty(x[:, 5:])], "N W"),
]
QUICK = {"angle", "heaviside"}
