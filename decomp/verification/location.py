"""Finding where, inside a graph, its disagreement with an oracle begins."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from decomp.verification.inputs.sampler import Case
from decomp.verification.nesting import dataflow_within, site_of
from decomp.verification.report import Culprit
from decomp.verification.subgraphs import inline, restricted
from decomp.verification.widened import Widened
from primitives import Graph, Node, Value, reshape
from primitives.control import Control
from primitives.ir.builder import ValueMap, record
from primitives.ir.mapping import rebuild
from primitives.ir.node import Slots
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
        ours = _results(restricted(graph, {name: graph.outputs[name] for name in wrong_outputs}), case.arrays)
    except DecompError:
        return None
    unmatched = [node for node, array in ours if not any(_is_same(array, each) for each in theirs[array.shape])]
    # Graphs that are spelled differently have unmatched nodes that lead to matched ones. Those are not wrong.
    matched = {node for node, _ in ours} - set(unmatched)
    dataflow = dataflow_within(graph, between_trips=False)
    harmless = {value.node for value in dataflow.ancestors(node.output for node in matched)}
    first = next((node for node in unmatched if node not in harmless and node.inputs), None)
    return None if first is None else Culprit.of(site_of(first, graph))


def sole_node(graph: Graph, wrong_outputs: Sequence[str]) -> Culprit | None:
    """The node that gives the wrong outputs, if it is one node and no other is left to suspect."""
    nodes = restricted(graph, {name: graph.outputs[name] for name in wrong_outputs}).nodes
    return Culprit.of(site_of(nodes[0], graph)) if len(nodes) == 1 else None


def _results(graph: Graph, arrays: Mapping[str, Array]) -> list[tuple[Node, Array]]:
    """Each result of each node, in the order that they are computed. A node in a loop comes once for each trip."""
    marked: dict[Value, Node] = {}

    def inline_and_mark(node: Node, values: ValueMap) -> Slots:
        results = inline(node, values)
        if isinstance(node.op, Control):
            return results
        marks = [None if x is None else record(reshape, [x], x.dtype, x.shape, shape=x.shape) for x in results]
        marked.update((mark, node) for mark in marks if mark is not None)
        return tuple(marks)

    found = []

    def observe(node: Node, result: Array) -> None:
        if node.output in marked:
            found.append((marked[node.output], result))

    sizes = graph.binder.bind({name: arrays[name].shape for name in graph.inputs})
    Widened(rebuild(graph, inline_and_mark)).run(arrays, sizes, observe)
    return found


def _is_same(a: Array, b: Array) -> bool:
    scale = np.nan_to_num(abs(a.astype(np.float64)), posinf=0).max(initial=0)
    return bool(
        np.allclose(a.astype(np.float64), b.astype(np.float64), rtol=0, atol=_SAME_VALUE * scale, equal_nan=True)
    )
