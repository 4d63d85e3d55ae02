"""Equal inputs give equal bits: from run to run, whatever ran before, and at any thread count."""

import numpy as np
import pytest

import decomp
import primitives as p
from decomp import ops
from decomp.demo import training_step

THREADS = (1, 2, 5)


def bits(results):
    return [array.tobytes() for array in results]


def sums(x, y):
    index = p.broadcast((p.iota(x.shape[0]) % 7).reshape(-1, 1), x.shape)
    reductions = p.reduce_sum(x * y), p.reduce_sum(p.tanh(x), 0), p.reduce_sum(x, 1), p.cumsum(x, 0)
    return *reductions, p.matmul(p.transpose(x, (1, 0)), y), p.scatter_add(x, index, y, 0)


@pytest.mark.parametrize(
    ("make_graph", "shape", "other_shape"),
    [
        (training_step, (3, 1, 29, 40, 37), (2, 1, 44, 9, 50)),
        (lambda: decomp.trace(sums, x="f32[N, C]", y="f32[N, C]"), (5003, 67), (70, 500)),
    ],
    ids=["training step", "sums"],
)
def test_rounding_is_the_same_in_every_run_and_at_any_thread_count(make_graph, shape, other_shape):
    graph, random = decomp.decompose(make_graph()), np.random.default_rng(0)
    arrays = random.standard_normal((2, *shape), np.float32)
    runs = [decomp.compile(graph, "native", threads) for threads in THREADS]
    first = bits(runs[0](*arrays))
    for run in runs * 3:
        assert bits(run(*arrays)) == first
        run(*np.full((2, *other_shape), np.nan, np.float32))  # leaves NaN all over the arena and the spare outputs


def test_dropout_has_the_reference_bits_at_any_thread_count():
    graph = decomp.trace(lambda x: (ops.dropout(x, p=0.5), ops.dropout(x.astype("f64"), p=0.5)), x="f32[N, C]")
    x = np.ones((301, 517), np.float32)
    for seed in np.int64([0, -7, 2**40 + 1]):
        expected = decomp.compile(graph, "numpy")(x, seed=seed)
        assert 0.49 < (expected[0] == 0).mean() < 0.51 and not np.array_equal(expected[0], expected[1])
        for threads in THREADS:
            assert bits(decomp.compile(graph, "native", threads)(x, seed=seed)) == bits(expected)
