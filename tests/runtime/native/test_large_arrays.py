"""Paths that only large or long arrays take: streaming stores, and sums that are cut into pieces."""

import numpy as np
import pytest

import decomp
import primitives as p


@pytest.fixture(scope="module")
def centring():
    def centre(x):
        return x - p.reduce_max(x, 1)[:, None], 2 * x, p.reduce_sum(x, 0)

    return decomp.compile(decomp.trace(centre, x="f32[N, C]"), backend="native")


@pytest.mark.parametrize("shape", [(2048, 1024), (8161, 257), (1777, 1237), (1, 2**21 + 5), (2**17 + 1, 17)])
def test_a_result_too_large_for_the_cache_is_whole_wherever_its_rows_start(centring, shape):
    x = np.random.default_rng(0).integers(-99, 99, shape).astype(np.float32)
    centred, doubled, totals = centring(x)
    np.testing.assert_array_equal(centred, x - x.max(1, keepdims=True))
    np.testing.assert_array_equal(doubled, x + x)
    np.testing.assert_array_equal(totals, x.sum(0, np.float64))


def test_few_long_rows_are_reduced_in_pieces():
    graph = decomp.trace(lambda x: (p.reduce_sum(x, (0, 2)), p.reduce_max(x, (0, 2))), x="f32[N, 3, L]")
    run = decomp.compile(graph, backend="native")
    for shape in [(0, 3, 5), (1, 3, 100_003), (7, 3, 9001), (40_000, 3, 1)]:
        x = np.random.default_rng(0).integers(-99, 99, shape).astype(np.float32)
        totals, peaks = run(x)
        np.testing.assert_array_equal(totals, x.sum((0, 2), np.float64))
        np.testing.assert_array_equal(peaks, x.max((0, 2), initial=-np.inf))


def test_a_position_is_compared_exactly_with_any_i64():
    def masks(limit, x):
        position, limit = p.iota(x.shape[0])[None], limit[:, None]
        return tuple(p.where(test, x, 0) for test in (position == limit, position < limit, limit < position))

    limit = np.array([-(2**63), -(2**32), -1, 0, 7, 36, 37, 2**32 + 3, 2**63 - 1])
    results = decomp.compile(decomp.trace(masks, limit="i64[N]", x="f32[C]"), "native")(limit, np.ones(37, np.float32))
    position, limit = np.arange(37), limit[:, None]
    np.testing.assert_array_equal(results, [position == limit, position < limit, limit < position])
