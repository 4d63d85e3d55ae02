"""The native backend gives the NumPy executor's results: on every primitive and dtype, and on random graphs."""

import numpy as np
import pytest

import decomp
import primitives
from tests.random_graphs import assert_same, primitive_graph, random_graph
from tests.runtime.native.support import check_against_reference, contracting_graph, fused_graph
from tests.sweeps import seeds


@pytest.mark.parametrize("seed", seeds(1, 6))
@pytest.mark.parametrize("name", sorted(primitives.NAMES))
def test_each_primitive_is_right_in_every_dtype(name, seed):
    check_against_reference(primitive_graph(name, seed), seed)


@pytest.mark.parametrize("seed", seeds(6, 200))
def test_random_graphs_are_right(seed):
    check_against_reference(random_graph(seed, steps=20), seed)


@pytest.mark.parametrize("seed", seeds(8, 200))
def test_random_fused_graphs_are_right(seed):
    check_against_reference(fused_graph(seed), seed)


@pytest.mark.parametrize("seed", seeds(4, 100))
def test_random_contractions_are_right(seed):
    check_against_reference(contracting_graph(seed), seed)


@pytest.mark.parametrize("shape", ["N, M, 0", "N, 0, M", "0, N, M"])
def test_an_axis_may_be_empty_at_every_size(shape):
    def along_each_axis(x):
        ops = primitives.reduce_sum, primitives.reduce_max, primitives.cumsum, primitives.argsort
        return [op(primitives.exp(x), axis) for op in ops for axis in range(3)]

    graph = decomp.trace(along_each_axis, x=f"f32[{shape}]")
    x = np.ones([{"N": 20, "M": 19, "0": 0}[size] for size in shape.split(", ")], np.float32)
    assert_same(graph, decomp.compile(graph, "native")(x), decomp.compile(graph, "numpy")(x))
