"""Results in which an error in the last digit, or a NaN that Paddle never reads, becomes a different answer."""

import math

import numpy as np

from tests.frontends.paddle.cases import case
from tests.frontends.paddle.programs import paddle


def powers_of(base, dtype):
    return lambda rng, shape: (float(base) ** np.arange(math.prod(shape))).reshape(shape).astype(dtype)


def halfway(rng, shape):
    """Between the multiples of 100,000."""
    return (np.arange(math.prod(shape)).reshape(shape) + 0.5) * 1e5


def not_finite(rng, shape):
    return rng.choice([np.nan, np.inf], shape)


def whole_logarithms(name, base, dtype, count):
    def rounded(x):
        logarithm = getattr(paddle, name)(x)
        return [logarithm.floor(), logarithm.ceil()]

    return case(f"{name}-{dtype}", rounded, fixed=(powers_of(base, dtype), str(count)))


def tenths(x):
    ends = paddle.to_tensor(np.float32([0, 0.3, 0.1])) + 0 * x.sum().astype("float32")
    return paddle.arange(ends[0], ends[1], ends[2], dtype="float32")


def tenths_of_a_size(x):
    return paddle.arange(0.0, paddle.shape(x)[0].astype("float32"), 0.7, dtype="float32")


CASES = [
    whole_logarithms("log2", 2, "float32", 40),
    whole_logarithms("log2", 2, "float64", 40),
    whole_logarithms("log10", 10, "float64", 12),
    case("round-to-large-units", lambda x: paddle.round(x, -5), fixed=(halfway, "N W")),
    case("round-integers", lambda i: [paddle.round(i, 1), paddle.round(i, -1)], i=(powers_of(3, "int64"), "W")),
    case("addmm", lambda x, y, z: paddle.addmm(z, x, y, beta=0.0), "2 3", "3 4", z=(not_finite, "2 4")),
    case("baddbmm", lambda x, y, z: paddle.baddbmm(z, x, y, beta=0.0), "2 2 3", "2 3 4", z=(not_finite, "2 2 4")),
    case("arange-of-data", tenths, fixed=(halfway, "N")),
    case("arange-of-a-size", tenths_of_a_size, fixed=(halfway, "W")),
]
QUICK = {each.name for each in CASES}
