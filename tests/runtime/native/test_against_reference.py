"""The native backend gives the NumPy executor's results: on every primitive and dtype, and on random graphs."""

import pytest

import primitives
from tests.random_graphs import primitive_graph, random_graph
from tests.runtime.native.support import check_against_reference, contracting_graph, fused_graph, seeds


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
