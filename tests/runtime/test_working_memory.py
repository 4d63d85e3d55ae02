"""The working memory that Python works out is what the C planner asks for."""

import numpy as np
import pytest

import decomp
import primitives as p
from decomp import ops
from decomp.codegen.c.graph_code import GraphCode
from decomp.runtime.machine import usable_cores
from decomp.runtime.native.arena import arena_bytes
from decomp.runtime.native.libraries import Libraries
from decomp.runtime.working_memory import working_memory
from tests.random_graphs import random_graph, random_sizes
from tests.runtime.native.arenas import bytes_of_each_runner, planned_bytes, workspace_bytes
from tests.sweeps import seeds


def classifier_step():
    def loss(x, hidden, last):
        return p.reduce_sum(ops.softmax(p.tanh(x @ hidden) @ last)[:, 0])

    step = decomp.grad(decomp.trace(loss, x="f32[B, 9]", hidden="f32[9, 40]", last="f32[40, 50]"))
    return decomp.with_optimizer(step, decomp.optim.Adam())


@pytest.mark.parametrize("seed", seeds(3, 60))
def test_python_plans_a_random_graph_as_c_does(seed):
    graph = decomp.decompose(random_graph(seed))
    libraries = Libraries(graph)
    for attempt in range(12):
        sizes = {name: 7 * size if name != "U" else 1 for name, size in random_sizes(graph, attempt).items()}
        threads = 1 + attempt % 3
        assert arena_bytes(libraries.code, sizes, threads) == planned_bytes(libraries, sizes, threads)


def test_the_working_memory_is_the_most_that_any_runner_takes(tmp_path):
    graph = classifier_step()
    for sizes in ({"B": 0}, {"B": 3}, {"B": 5000}):
        taken = [*bytes_of_each_runner(graph, sizes), workspace_bytes(graph, tmp_path, sizes)]
        assert working_memory(graph, sizes) == max(taken)


def test_the_working_memory_covers_the_pairs_of_bf16_dot_products():
    """They take more than the widened factors here, whether or not this processor has them."""

    def loss(x, weight):
        return p.reduce_sum(p.sin((x @ weight).astype("f32")))

    step, sizes = decomp.grad(decomp.trace(loss, x="bf16[512, K]", weight="bf16[K, 512]")), {"K": 64}
    widened, paired = (
        arena_bytes(GraphCode(decomp.decompose(step), has_bf16_dots=each), sizes, usable_cores())
        for each in (False, True)
    )
    assert widened < paired <= working_memory(step, sizes)
    assert max(bytes_of_each_runner(step, sizes)) <= working_memory(step, sizes)


def test_a_graph_with_no_temporaries_needs_none():
    assert working_memory(decomp.trace(lambda x: p.exp(x) + 1, x="f32[N]"), {"N": np.int64(1000)}) == 0


@pytest.mark.parametrize(
    ("sizes", "message"),
    [
        ({}, "none is given for N"),
        ({"N": 8, "n": 8}, "no size called n. Did you mean N?"),
        ({"N": -1}, "N should be an integer, 0 or more"),
        ({"N": 8.0}, "N should be an integer"),
        ({"N": True}, "N should be an integer"),
        ({"N": 2}, "N = 2"),
        ([8], "sizes should map names to integers"),
    ],
)
def test_bad_sizes_are_refused(sizes, message):
    with pytest.raises(decomp.DecompError, match=message):
        working_memory(decomp.trace(lambda x: x[4], x="f32[N]"), sizes)
