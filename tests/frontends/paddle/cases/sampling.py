"""Random ops. Paddle has another generator, so each case gives what does not depend on the draws.

`test_sampling.py` checks their distributions.
"""

from tests.frontends.paddle.cases import F, case, classes, on_kinks
from tests.frontends.paddle.programs import paddle

ops = paddle._C_ops


def within(x, low, high):
    """Whether the draws are in range, and a result whose gradient passes through them."""
    return [(x >= low) & (x <= high), x.clip(high + 1, high + 2), x * 0]


def gumbel(x):
    """The gaps are too wide for the noise, and with a high temperature the noise is lost in rounding."""
    return [F.gumbel_softmax(x * 1e12, 1e12, axis=1), F.gumbel_softmax(x * 1e9, 0.5, hard=True)]


def shuffled(x):
    return (ops.shuffle_batch(x, paddle.zeros([1], "int64"), 0)[0] ** 2).sum([0, 1])


CASES = [
    case("rrelu", lambda x: [F.rrelu(x, 0.125, 0.5, training=False), F.rrelu(x, 0.25, 0.25)], "N W", draw=on_kinks),
    case("gumbel_softmax", gumbel, "N H W").not_at("ties", why="The noise decides a tie."),
    case("uniform_inplace", lambda x: within(ops.uniform_inplace(x, 2.0, 3.0, 0, 0, 0, 1.0), 2, 3), "N W"),
    case("gaussian_inplace", lambda x: within(ops.gaussian_inplace(x, 2.0, 0.01, 0), 1, 3), "N W"),
    case("exponential", lambda x: within(ops.exponential_(x * 2, 50.0), 0, 3), "N W"),
    case("random", lambda x: within(ops.random(x, 2, 5), 2, 4), "N W"),
    case("poisson", lambda x: within(paddle.poisson(x.abs()), 0, 99), "N W"),
    case("shuffle_batch", shuffled, "N H W"),
    case("bernoulli", lambda i: paddle.bernoulli((i > 0).astype("float32")), i=(classes, "N W")),
    case("multinomial", lambda i: paddle.multinomial(F.one_hot(i, 3), 2, True), i=(classes, "N")),
    case("randint", lambda i: paddle.randint(3, 4, paddle.shape(i)), i=(classes, "N W")),
    case("randperm", lambda i: [paddle.randperm(5).sort(), i], i=(classes, "N")),
]
