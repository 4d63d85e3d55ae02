"""amax, amin and their gradients, traced once with every size dynamic, against PyTorch in float64."""

import random

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal

import decomp
from decomp import ShapeError, ops
from tests.sweeps import seeds

NAMES = ["amax", "amin"]


def compiled(name, backend, x, g, **settings):
    def both(x, g):
        out = getattr(ops, name)(x, **settings)
        return out, getattr(ops, f"{name}_grad")(x, out, g, **settings)

    return decomp.compile(decomp.trace(both, x=x, g=g), backend=backend)


@pytest.mark.parametrize("seed", seeds(10, 100))
def test_matches_pytorch_over_random_axes_and_sizes(backend, seed):
    rng, name, rank = random.Random(seed), NAMES[seed % 2], seed % 5
    axes = rng.sample(range(rank), rng.randint(min(rank, 1), rank))
    axis = None if len(axes) == rank else [each - rank * rng.randint(0, 1) for each in axes]
    keepdim = rng.random() < 0.5
    kept = ["1" if each in axes else f"n{each}" for each in range(rank) if keepdim or each not in axes]
    x_type = f"f64[{', '.join(f'n{each}' for each in range(rank))}]"
    step = compiled(name, backend, x_type, f"f64[{', '.join(kept)}]", axis=axis, keepdim=keepdim)
    torch.manual_seed(seed)
    for _ in range(12):
        shape = [rng.choice([1, 2, 3, 17] if each in axes else [0, 1, 2, 5]) for each in range(rank)]
        x = torch.randint(-2, 3, shape, dtype=torch.float64, requires_grad=True)
        out = getattr(torch, name)(x, axis, keepdim)
        g = torch.randn_like(out)
        for result, expected in zip(step(x.detach().numpy(), g.numpy()), (out, *torch.autograd.grad(out, x, g))):
            np.testing.assert_allclose(result, expected.detach().numpy(), rtol=1e-15, strict=True)


@pytest.mark.parametrize(("name", "sign"), [("amax", 1), ("amin", -1)])
def test_ties_share_evenly_a_row_with_nan_gives_nan_and_losers_get_zero(backend, name, sign):
    x = sign * np.array([[1, 3, 3], [1, np.nan, 2], [-np.inf] * 3, [0.0, -0.0, -1], [1, 2, np.inf]])
    out, grad = compiled(name, backend, "f64[N, C]", "f64[N]", axis=1)(x, [1, 1, 3, 1, np.inf])
    assert_array_equal(out, sign * np.array([3, np.nan, -np.inf, 0, np.inf]))
    assert_array_equal(grad, [[0, 0.5, 0.5], [np.nan] * 3, [1, 1, 1], [0.5, 0.5, 0], [0, 0, np.inf]])


def test_half_precision_counts_more_ties_than_it_can_hold(backend):
    _, grad = compiled("amax", backend, "f16[N]", "f16[]")(np.zeros(2**17, np.float16), np.float16(2**15))
    assert set(grad.tolist()) == {0.25}


@pytest.mark.parametrize("x", [np.int8([-128, 127, 0]), np.uint8([0, 255, 7]), np.array([True, False])])
def test_integers_and_bools_reach_both_ends_of_their_range(backend, x):
    assert decomp.compile(decomp.trace(lambda x: (ops.amin(x), ops.amax(x)), x=x), backend)(x) == (x.min(), x.max())


@pytest.mark.parametrize("name", NAMES)
def test_an_empty_row_is_an_error_as_in_pytorch(name):
    with pytest.raises(ShapeError, match=f"(?s){name}.*should not be empty.*C = 0"):
        compiled(name, "numpy", "f64[N, C]", "f64[N]", axis=1)(np.zeros((2, 0)), np.zeros(2))


@pytest.mark.parametrize(
    ("g", "axis", "complaint"),
    [("f32[N, 1]", 1, r"out_grad should be f32\[N\]"), ("f64[N]", 1, "dtype f32"), ("f32[N]", 2, "out of range")],
)
def test_a_wrong_argument_is_named(g, axis, complaint):
    with pytest.raises(ShapeError, match=complaint):
        compiled("amax", "numpy", "f32[N, C]", g, axis=axis)
