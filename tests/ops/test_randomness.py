import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import decomp
from decomp import ops
from decomp.ops.randomness import random_normal
from primitives import reduce_sum
from tests.ops.batches import noise

COUNT = 40_000
#: Five standard errors of a share of `COUNT` draws.
SLACK = 5 * 0.5 / COUNT**0.5


def with_gradient(op, **attrs):
    def step(x, g):
        out, drawn = op(x, **attrs)
        return reduce_sum(out * g), out, drawn, op(x, **attrs)[1]

    return decomp.grad(decomp.trace(step, x="f64[N]", g="f64[N]"), wrt=["x"])


def test_dropout_keeps_its_share_scales_it_up_and_passes_the_gradient_to_the_same_elements(backend):
    x, g = noise(COUNT), noise(COUNT, seed=1)
    _, out, kept, other, x_grad = decomp.compile(with_gradient(ops.dropout, p=0.2), backend)(x, g)
    assert_allclose([kept.mean(), (kept & other).mean(), (kept[1:] & kept[:-1]).mean()], [0.8, 0.64, 0.64], atol=SLACK)
    assert_allclose([out, x_grad], np.where(kept, [x, g], 0) / 0.8)


def test_a_mask_follows_from_the_seed_alone_on_either_backend():
    graph, x = with_gradient(ops.dropout, p=0.2), np.ones(COUNT)
    masks = [decomp.compile(graph, each)(x, x, seed=np.int64(7))[2] for each in ("numpy", "native")]
    assert_array_equal(*masks)
    assert (masks[0] != decomp.compile(graph, "numpy")(x, x, seed=np.int64(8))[2]).mean() == pytest.approx(
        0.32, abs=SLACK
    )


@pytest.mark.parametrize(("p", "expected"), [(0, np.inf), (1, 0)])
def test_nothing_or_everything_is_dropped_even_if_infinite(p, expected):
    _, out, *_, x_grad = decomp.compile(with_gradient(ops.dropout, p=p), "numpy")(*np.full((2, 9), np.inf))
    assert {*out, *x_grad} == {expected}


def test_rrelu_draws_an_even_slope_for_each_element_that_is_not_positive():
    x, g = np.resize([-2.0, 0, 3], 3 * COUNT), noise(3 * COUNT)
    _, out, slopes, _, x_grad = decomp.compile(with_gradient(ops.rrelu, low=0.25, high=0.75), "numpy")(x, g)
    assert_allclose(np.quantile(slopes[x <= 0], [0, 0.25, 0.5, 1]), [0.25, 0.375, 0.5, 0.75], atol=SLACK)
    assert set(slopes[x > 0]) == {1}
    assert_allclose([out, x_grad], slopes * [x, g])


def test_normal_numbers_have_the_normal_quantiles():
    (drawn,) = decomp.compile(decomp.trace(lambda: random_normal([COUNT])), "numpy")()
    assert_allclose([(drawn < bound).mean() for bound in (-2, -1, 0, 1)], [0.02275, 0.15866, 0.5, 0.84134], atol=SLACK)
