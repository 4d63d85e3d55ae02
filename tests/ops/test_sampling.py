import numpy as np
import pytest
import torch
import torch.nn.functional as F

from decomp import ops
from tests.ops.comparing import assert_equal_arrays, evaluate, lowered


def check_grid_sample(backend, rank, **attrs):
    spatial = ", ?" * rank
    run = lowered(
        lambda x, grid, g: (ops.grid_sample(x, grid, **attrs), *ops.grid_sample_grad(x, grid, g, **attrs)),
        backend, x=f"f64[N, C{spatial}]", grid=f"f64[N{spatial}, {rank}]", g=f"f64[N, C{spatial}]",
    )  # fmt: skip
    rng = np.random.default_rng(rank)
    for trial in range(16):
        x = torch.tensor(rng.standard_normal((trial % 3, 2, *rng.integers(1, 6, rank))), requires_grad=True)
        shape = (len(x), *rng.integers(1, 4, rank), rank)
        # Quarters land exactly on elements, on borders and half way between.
        grid = torch.tensor(
            rng.uniform(-4, 4, shape) if trial % 2 else rng.integers(-14, 15, shape) / 4, requires_grad=True
        )
        out = F.grid_sample(x, grid, **attrs)
        g = torch.tensor(rng.standard_normal(out.shape))
        expected = (out, *torch.autograd.grad(out, (x, grid), g))
        for ours, theirs in zip(run(*(each.numpy(force=True) for each in (x, grid, g))), expected):
            assert_equal_arrays(ours, theirs.numpy(force=True))


@pytest.mark.parametrize("align_corners", [False, True])
@pytest.mark.parametrize("padding_mode", ["zeros", "border", "reflection"])
@pytest.mark.parametrize(
    ("rank", "mode"), [(2, "bilinear"), (2, "nearest"), (2, "bicubic"), (3, "bilinear"), (3, "nearest")]
)
def test_grid_sample_matches_pytorch_on_kinks_and_between_them(rank, mode, padding_mode, align_corners):
    check_grid_sample("numpy", rank, mode=mode, padding_mode=padding_mode, align_corners=align_corners)


def test_grid_sample_matches_pytorch_on_every_backend(backend):
    check_grid_sample(backend, 2, mode="bilinear", padding_mode="zeros", align_corners=False)


@pytest.mark.parametrize(
    ("padding_mode", "expected"), [("zeros", [np.nan, np.nan, np.nan, 0]), ("border", [1, 3, 1, 3])]
)
def test_a_point_that_is_not_finite_reads_nothing_out_of_bounds(backend, padding_mode, expected):
    grid = np.array([np.nan, np.inf, -np.inf, 1e30]).reshape(1, 4, 1)
    out = evaluate(
        lambda x, grid: ops.grid_sample(x, grid, padding_mode=padding_mode), [[[1.0, 2, 3]]], grid, backend=backend
    )
    np.testing.assert_array_equal(out.ravel(), expected)


def test_the_identity_map_samples_each_element_at_its_centre():
    x, theta = np.arange(6.0).reshape(1, 1, 2, 3), np.eye(2, 3)[None]
    assert_equal_arrays(
        evaluate(lambda x, theta: ops.grid_sample(x, ops.affine_grid(theta, size=x.shape[2:])), x, theta), x
    )
