import numpy as np
import pytest
import torch

from decomp import ops
from tests.ops.comparing import assert_equal_arrays, evaluate, lowered

#: Either side of each length at which the scan needs another round.
LENGTHS = (0, 1, 2, 16, 17, 256, 257, 4097)


@pytest.mark.parametrize("name", ["cummax", "cummin"])
def test_running_extremes_match_pytorch_with_ties_and_nan(name):
    run, rng = lowered(lambda x: getattr(ops, name)(x, axis=0), x="f64[L, C]"), np.random.default_rng(0)
    for length in LENGTHS:
        x = rng.standard_normal((length, 3)).round(1)
        x[length // 2 :: 5, 0] = np.nan
        for ours, theirs in zip(run(x), getattr(torch, name)(torch.tensor(x), 0)):
            np.testing.assert_array_equal(ours, theirs.numpy(), strict=True)


def test_logcumsumexp_stays_exact_over_a_range_that_exp_cannot_hold(backend):
    run, rng = lowered(lambda x: ops.logcumsumexp(x, axis=1), backend, x="f64[N, L]"), np.random.default_rng(0)
    for length in LENGTHS:
        x = rng.standard_normal((2, length)) + [[0], [1]] * np.linspace(-5000, 5000, length)
        assert_equal_arrays(run(x)[0], np.logaddexp.accumulate(x, 1))


def test_logcumsumexp_passes_infinities_and_nan_on():
    out = evaluate(lambda x: ops.logcumsumexp(x, axis=0), [-np.inf, -np.inf, 1, np.inf, 2, np.nan, 1])
    np.testing.assert_array_equal(out, [-np.inf, -np.inf, 1, np.inf, np.inf, np.nan, np.nan])


def test_the_gradient_of_a_running_product_is_exact_at_zeros():
    x_grad = evaluate(lambda x, g: ops.cumulative_prod_grad(x, g, axis=0), [2.0, 0, 3, 0, 5], np.ones(5))
    assert x_grad.tolist() == [1, 2 + 2 * 3, 0, 0, 0]
