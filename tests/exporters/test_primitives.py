"""Every primitive, alone and in random graphs, gives the NumPy executor's results in each real runtime."""

import numpy as np
import pytest

import decomp
import primitives
from primitives.flow import branch, loop
from tests.exporters.routes import ALL, DYNAMIC, exported
from tests.random_graphs import assert_same, primitive_graph, random_arrays, random_graph, random_sizes
from tests.sweeps import seeds, sweep

#: XLA compiles for each set of sizes, and IREE takes a second to, so they get fewer.
SIZES_TRIED = {"onnxruntime": 5, "fx": 5, "xla": 1, "iree": 1}


def check(graph, route, folder, seed, fixed=False):
    reference = decomp.compile(graph, backend="numpy")
    dynamic = None if fixed or route == "iree" else exported(graph, route, folder)
    for trial in range(SIZES_TRIED[route]):
        sizes = random_sizes(graph, f"{seed} {trial} {graph.output_names[0]}")
        arrays = random_arrays(graph, sizes, trial)
        run = dynamic or exported(graph, route, folder, sizes)
        assert_same(graph, run(arrays), reference(**arrays))


@pytest.mark.parametrize("seed", [0, *map(sweep, range(1, 6))])
@pytest.mark.parametrize("name", sorted(primitives.NAMES))
@pytest.mark.parametrize("route", [*DYNAMIC, sweep("iree")])
def test_each_primitive_is_right_in_every_dtype(route, name, seed, tmp_path):
    check(primitive_graph(name, seed), route, tmp_path, seed)


@pytest.mark.parametrize("seed", seeds(3, 150))
@pytest.mark.parametrize("route", ALL)
def test_random_graphs_are_right(route, seed, tmp_path):
    check(random_graph(seed, steps=20), route, tmp_path, seed)


@pytest.mark.parametrize("seed", [*range(4), *map(sweep, range(4, 60))])
@pytest.mark.parametrize("route", ["onnxruntime", "xla"])
def test_random_graphs_are_right_with_their_sizes_fixed(route, seed, tmp_path):
    check(random_graph(1000 + seed, steps=20), route, tmp_path, seed, fixed=True)


def test_a_broadcast_to_a_fixed_size_of_0_is_empty_in_onnx_runtime(tmp_path):
    graph = decomp.trace(lambda x: primitives.broadcast(x, (0, 2)), x="bf16[1, 2]")
    (result,) = exported(graph, "onnxruntime", tmp_path)({"x": np.ones((1, 2), primitives.DType.BF16.numpy)})
    assert result.shape == (0, 2)


def in_branch_and_loop(graph):
    """The graph's results, from the second of two trips, by way of a branch that the data chooses."""

    def nested(**inputs):
        def trip(is_taken):
            results = branch(is_taken, lambda: list(graph(**inputs)), lambda: list(graph(**inputs)))
            return [~is_taken, *results, *graph(**inputs)]

        return [stack[1] for stack in loop(trip, 2, [primitives.constant(False)])[1:]]

    return decomp.trace(nested, **{name: value.type for name, value in graph.inputs.items()})


@pytest.mark.sweep
@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("route", DYNAMIC)
def test_random_graphs_are_right_within_a_loop_and_a_branch(route, seed, tmp_path):
    check(in_branch_and_loop(random_graph(2000 + seed, steps=20)), route, tmp_path, seed)
