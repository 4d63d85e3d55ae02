"""Ops whose result has a size that comes from data, against NumPy."""

import numpy as np
import pytest

import decomp
from decomp import ops


def compiled(function, **types):
    return decomp.compile(decomp.trace(function, **types), "numpy")


def integers(shape, high=3):
    return np.random.default_rng(0).integers(0, high, shape)


@pytest.mark.parametrize("shape", [(3, 4, 2), (1, 1, 1), (2, 0, 3)])
def test_nonzero_gives_coordinates_in_reading_order(shape):
    run = compiled(ops.nonzero, x="i64[A, B, C]")
    for x in (integers(shape), np.zeros(shape, np.int64)):
        np.testing.assert_array_equal(run(x)[0], np.argwhere(x), strict=True)


def test_what_a_mask_leaves_out_gets_no_gradient():
    graph = decomp.trace(
        lambda x, mask: ops.sum(ops.masked_select(x, mask) ** 0.5), x="f64[N, M, 2]", mask="bool[N, M]"
    )
    mask = integers((3, 4), 2).astype(bool)
    x = np.where(mask[..., None], 4.0, -1.0).repeat(2, -1)
    total, gradient = decomp.compile(decomp.grad(graph), "numpy")(x, mask)
    assert total == 4 * mask.sum()
    np.testing.assert_array_equal(gradient, np.where(x > 0, 0.25, 0))


@pytest.mark.parametrize("axis", [None, 0, -1])
@pytest.mark.parametrize("shape", [(9, 2), (2, 9), (1, 1)])
def test_unique_matches_numpy(shape, axis):
    x = integers(shape, 2)
    ours = compiled(lambda x: tuple(ops.unique(x, axis=axis)), x="i64[N, M]")(x)
    values, first, inverse, counts = np.unique(x, True, True, True, axis=axis)
    for result, expected in zip(ours, (values, inverse, counts, first), strict=True):
        np.testing.assert_array_equal(result, expected, strict=True)


def test_an_array_may_stand_for_a_tensor():
    def selected(x):
        fixed = np.array([2, 0, 2])
        return ops.masked_select(x, fixed > 0), ops.nonzero(fixed), ops.unique(fixed).values, ops.bincount(fixed)

    results = compiled(selected, x="f32[3]")([5, 6, 7])
    assert [each.tolist() for each in results] == [[5, 7], [[0], [2]], [0, 2], [1, 0, 2]]


def test_runs_are_counted_and_each_nan_is_its_own():
    run = compiled(lambda x: ops.unique(x, consecutive=True)[:3], x="f64[N]")
    values, inverse, counts = run(np.array([0, 0, np.nan, np.nan, 2, 0]))
    np.testing.assert_array_equal(values, [0, np.nan, np.nan, 2, 0])
    assert (inverse.tolist(), counts.tolist()) == ([0, 0, 1, 2, 3, 4], [2, 1, 1, 1, 1])
    assert [result.shape for result in run(np.zeros(0))] == [(0,)] * 3


@pytest.mark.parametrize("x", [[], [0], [5, 1, 5]])
def test_bincount_has_at_least_minlength_bins(x):
    x = np.array(x, np.int64)
    run = compiled(lambda x, w: (ops.bincount(x), ops.bincount(x, w, minlength=3)), x="i64[N]", w="f64[N]")
    counts, sums = run(x, x / 2)
    np.testing.assert_array_equal(counts, np.bincount(x), strict=True)
    np.testing.assert_array_equal(sums, np.bincount(x, x / 2, 3))


@pytest.mark.parametrize("repeats", [[], [0, 0], [0, 2, 0, 3, 0]])
def test_repeats_may_be_zero(repeats):
    x, repeats = np.arange(2.0 * len(repeats)).reshape(2, len(repeats)), np.array(repeats, np.int64)
    run = compiled(lambda x, repeats: ops.repeat_interleave(x, repeats, axis=1), x="f64[2, N]", repeats="i64[N]")
    np.testing.assert_array_equal(run(x, repeats)[0], x.repeat(repeats, 1), strict=True)


@pytest.mark.parametrize(
    ("function", "message"), [(ops.bincount, "Index -1"), (lambda x: ops.repeat_interleave(x, x), "cannot be negative")]
)
def test_a_negative_count_is_an_error(function, message):
    with pytest.raises(decomp.DecompError, match=rf"(?s)test_selection.py:\d+.*{message}"):
        compiled(function, x="i64[N]")(np.array([3, -1]))
