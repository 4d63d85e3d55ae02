"""A rule's memory grows as the op's own does. Each case would take gigabytes if it did not."""

import tracemalloc

import numpy as np
import pytest

import decomp
from decomp import ops
from primitives import reduce_sum
from primitives.ir.results import as_results
from tests.ops.batches import noise

LONG = 30_000
SIGNAL, PLACES = noise(1, 1, LONG), np.arange(LONG)[::-1]
CASES = {
    ops.interpolate: (dict(x=SIGNAL), dict(size=LONG // 3, mode="cubic", antialias=True)),
    ops.adaptive_avg_pool: (dict(x=SIGNAL), dict(output_size=LONG // 7)),
    ops.adaptive_max_pool: (dict(x=SIGNAL), dict(output_size=LONG // 7)),
    ops.reflection_pad: (dict(x=SIGNAL), dict(padding=LONG // 2)),
    ops.grid_sample: (dict(x=SIGNAL, grid=noise(1, LONG, 1)), {}),
    ops.prod: (dict(x=SIGNAL), {}),
    ops.cummax: (dict(x=SIGNAL), dict(axis=2)),
    ops.logcumsumexp: (dict(x=SIGNAL), dict(axis=2)),
    ops.mode: (dict(x=SIGNAL), {}),
    ops.index_copy: (dict(x=SIGNAL, index=PLACES, updates=SIGNAL), dict(axis=2)),
    ops.scatter_reduce: (dict(x=noise(LONG), index=PLACES // 2, updates=noise(LONG)), dict(axis=0, reduce="prod")),
    ops.segment_reduce: (dict(x=noise(LONG), offsets=np.arange(0, LONG, 2)), dict(reduce="max")),
    ops.embedding_bag: (dict(weight=noise(LONG, 1), indices=PLACES, offsets=np.arange(LONG)), dict(mode="max")),
    ops.multi_margin_loss: (dict(x=SIGNAL[0], target=PLACES[:1]), {}),
    ops.multilabel_margin_loss: (dict(x=SIGNAL[0], target=PLACES[None] // 2), {}),
}


def training_graph(op, types, attrs):
    return decomp.grad(decomp.trace(lambda **values: reduce_sum(as_results(op(**values, **attrs))[0]), **types))


@pytest.mark.parametrize("op", CASES, ids=repr)
def test_memory_is_linear_in_a_long_axis(op):
    arrays, attrs = CASES[op]
    run = decomp.compile(training_graph(op, arrays, attrs), "numpy")
    tracemalloc.start()
    try:
        run(**arrays)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < LONG * LONG / 10
