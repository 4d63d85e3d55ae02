"""Finding where, inside a graph, its disagreement with an oracle begins."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from decomp.decomposition.decomposing import decompose
from decomp.verification.inputs.sampler import Case
from decomp.verification.report import Culprit
from decomp.verification.subgraphs import restricted
from decomp.verification.widened import Widened
from primitives import Graph, Node
from primitives.ir.types import Array
from shape_infer import DecompError

_SAME_VALUE = 1e-5


def first_unmatched_node(graph: Graph, other: Graph, case: Case, wrong_outputs: Sequence[str]) -> Culprit | None:
    """The first node behind a wrong output whose result `other` never computes. Both graphs take the same inputs."""
    if other.inputs.keys() != graph.inputs.keys() or not wrong_outputs:
        return None
    try:
        theirs = defaultdict(list)
        for _, array in _results(other, case.arrays):
            theirs[array.shape].append(array)
        ours = list(_results(restricted(graph, {name: graph.outputs[name] for name in wrong_outputs}), case.arrays))
    except DecompError:
        return None
    unmatched = [node for node, array in ours if not any(_is_same(array, each) for each in theirs[array.shape])]
    # Graphs that are spelled differently have unmatched nodes that lead to matched ones. Those are not wrong.
    matched = {node for node, _ in ours} - set(unmatched)
    harmless = {value.node for value in graph.dataflow.ancestors(node.output for node in matched)}
    first = next((node for node in unmatched if node not in harmless and node.inputs), None)
    return None if first is None else Culprit.of(first, graph.nodes.index(first))


def sole_node(graph: Graph, wrong_outputs: Sequence[str]) -> Culprit | None:
    """The node that gives the wrong outputs, if it is one node and no other is left to suspect."""
    nodes = restricted(graph, {name: graph.outputs[name] for name in wrong_outputs}).nodes
    return Culprit.of(nodes[0], graph.nodes.index(nodes[0])) if len(nodes) == 1 else None


def _results(graph: Graph, arrays: Mapping[str, Array]) -> Iterator[tuple[Node, Array]]:
    values = [(node, value) for node in graph.nodes for value in node.results]
    exposed = decompose(restricted(graph, {str(at): value for at, (_, value) in enumerate(values)}))
    sizes = graph.binder.bind({name: arrays[name].shape for name in graph.inputs})
    return zip((node for node, _ in values), Widened(exposed).run(arrays, sizes).values())


def _is_same(a: Array, b: Array) -> bool:
    scale = np.nan_to_num(abs(a.astype(np.float64)), posinf=0).max(initial=0)
    return bool(np.allclose(a, b, rtol=0, atol=_SAME_VALUE * scale, equal_nan=True))
