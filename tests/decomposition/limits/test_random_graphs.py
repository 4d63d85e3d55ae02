"""Each limit leaves the results of any graph as they were."""

import pytest

import decomp
import primitives as p
from primitives.ir.mapping import all_nodes
from tests.decomposition.limits.chips import INDEXING, runner
from tests.random_graphs import assert_same, random_arrays, random_graph, random_sizes
from tests.sweeps import seeds

TARGETS = {
    "rank 3": decomp.Target("t", p.NAMES, max_rank=3),
    "rank 4, no indexing": decomp.Target("t", p.NAMES - INDEXING, max_rank=4),
    "channels last": decomp.Target("t", p.NAMES, layout="channels_last"),
    "channels last, rank 4": decomp.Target("t", p.NAMES - {"gather"}, layout="channels_last", max_rank=4),
}


def on_vectors(graph):
    """The graph with flat inputs and outputs, and an input for each size."""

    def flat(**given):
        results = graph(**{name: given[name].reshape(x.shape) for name, x in graph.inputs.items()})
        return {name: x.reshape(x.size) for name, x in zip(graph.outputs, results)}

    types = {name: p.TensorType(x.dtype, (x.size,)) for name, x in graph.inputs.items()}
    return decomp.trace(flat, **{f"size_{name}": f"bool[{name}]" for name in graph.size_names}, **types)


@pytest.mark.parametrize("seed", seeds(3, 150))
@pytest.mark.parametrize("target", TARGETS.values(), ids=TARGETS)
def test_a_random_graph_gives_the_same_results_within_limits(target, seed):
    graph = random_graph(seed, ops=[*sorted(p.NAMES), *["convolve", "window", "transpose"] * 3])
    flat = on_vectors(graph)
    low = decomp.decompose(flat, target=target)
    assert all(map(target.accepts, all_nodes(low)))
    for draw in range(3):
        sizes = random_sizes(graph, draw)
        arrays = {name: x.reshape(-1) for name, x in random_arrays(graph, sizes, draw).items()}
        arrays |= {f"size_{name}": [False] * sizes[name] for name in graph.size_names}
        assert_same(flat, runner(low)(**arrays), runner(flat)(**arrays))
