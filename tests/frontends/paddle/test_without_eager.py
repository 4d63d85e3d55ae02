"""Translations that eager Paddle cannot vouch for: random draws, and a form that has no CPU kernel."""

import math

import numpy as np
import pytest

import decomp
from tests.frontends.paddle.programs import paddle, save_program
from tests.sweeps import some_as_sweeps

ops, F = paddle._C_ops, paddle.nn.functional
COUNT = 20_000
_PHI_1 = math.exp(-0.5) / math.sqrt(2 * math.pi)

#: What draws from a vector of ones, and the mean and the variance of each draw.
DISTRIBUTIONS = {
    "bernoulli": (lambda x: paddle.bernoulli(x * 0.25), 0.25, 0.25 * 0.75),
    "randint": (lambda x: paddle.randint(-2, 4, paddle.shape(x)), 0.5, 35 / 12),
    "random": (lambda x: ops.random(x, 2, 5), 3, 8 / 12),
    "multinomial": (lambda x: paddle.multinomial(paddle.stack([x, 0 * x, 3 * x], 1)), 1.5, 0.75),
    "exponential": (lambda x: ops.exponential_(x * 2, 4.0), 1 / 4, 1 / 16),
    "poisson": (lambda x: paddle.poisson(x * 0.7), 0.7, 0.7),
    "poisson-large": (lambda x: paddle.poisson(x * 40), 40, 40),
    "uniform_inplace": (lambda x: ops.uniform_inplace(x, 1.0, 4.0, 0, 0, 0, 1.0), 2.5, 9 / 12),
    "gaussian_inplace": (lambda x: ops.gaussian_inplace(x, 2.0, 3.0, 0), 2, 9),
    "truncated": (
        lambda x: x * ops.truncated_gaussian_random([COUNT], 1.0, 2.0, 0, -1.0, 3.0, x.dtype, paddle.CPUPlace()),
        1,
        4 * (1 - 2 * _PHI_1 / math.erf(math.sqrt(0.5))),
    ),
    "rrelu": (lambda x: F.rrelu(-x, 0.1, 0.7), -0.4, 0.36 / 12),
    "gumbel_softmax": (lambda x: F.gumbel_softmax(paddle.stack([x, 3 * x], 1).log(), 0.5, True)[:, 1], 0.75, 3 / 16),
    "shuffle_batch": (
        lambda x: ops.shuffle_batch(x.cumsum()[:, None], paddle.zeros([1], "int64"), 0)[0] > x.cumsum()[:, None],
        0.5,
        0.25,
    ),
    "randperm": (lambda x: paddle.randperm(COUNT, "float32") > x.cumsum(), 0.5, 0.25),
}


@pytest.mark.parametrize("name", some_as_sweeps(DISTRIBUTIONS, {"rrelu", "bernoulli"}))
def test_draws_have_the_mean_and_variance_of_their_distribution(tmp_path, name):
    draw, mean, variance = DISTRIBUTIONS[name]
    saved = save_program(tmp_path, lambda: [draw(paddle.static.data("x", [-1], "float32"))])
    (draws,) = decomp.compile(decomp.load(saved.path), "numpy")(x=np.ones(COUNT, np.float32))
    assert draws.size == COUNT
    assert draws.mean(dtype=np.float64) == pytest.approx(mean, abs=4 * math.sqrt(variance / COUNT))
    assert draws.var(dtype=np.float64) == pytest.approx(variance, rel=0.08)


@pytest.mark.parametrize(
    ("rounding", "bound", "expected"),
    [
        (0, 64.0, np.float32([0, 2, -2, 2, 64, -50])),
        (1, 64.0, np.float32([1, 2, -3, 2, 64, -50])),
        (0, 127.0, np.int8([1, 3, -5, 4, 127, -50])),
    ],
)
def test_a_fused_rms_norm_quantizes(tmp_path, rounding, bound, expected):
    """A row of ones has the norm 1, so the weights are what is scaled by `bound / 64`, rounded and held in range."""

    def build():
        x, weight = paddle.static.data("x", [-1, 6], "float32"), paddle.static.data("weight", [6], "float32")
        return ops.fused_rms_norm_quant(x, None, None, weight, None, 0.0, 1, 1 / 64, rounding, bound, -50.0)[:1]

    run = decomp.compile(decomp.load(save_program(tmp_path, build).path), "numpy")
    (out,) = run(x=np.ones((1, 6), np.float32), weight=np.float32([0.5, 1.5, -2.5, 2.2, 300, -300]))
    np.testing.assert_array_equal(out[0], expected, strict=True)
