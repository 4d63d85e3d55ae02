"""Proving that two traces of one program compute the same at some sizes."""

from collections.abc import Hashable, Mapping
from typing import Any

from decomp.rewrite.decomposition import decompose
from primitives import Graph
from primitives.builder import Builder
from primitives.replay import fix_sizes, replay


def are_equivalent(a: Graph, b: Graph, sizes: Mapping[str, int]) -> bool:
    """True if they are one graph, or simplify to one at `sizes`, as a causal mask over a single token does."""
    if (a.input_names, a.output_names) != (b.input_names, b.output_names):
        return False
    if _structure(a) == _structure(b):
        return True
    a, b = fix_sizes(a, sizes), fix_sizes(b, sizes)
    with Builder() as builder:
        inputs = list(map(builder.adopt_inputs(a).get, a.inputs.values()))
        outputs = [*replay(a, inputs), *replay(b, inputs)]  # type: ignore[arg-type]
    both = list(decompose(builder.finish({str(number): x for number, x in enumerate(outputs)})).outputs.values())
    return all(ours is theirs for ours, theirs in zip(both, both[len(a.outputs) :]))


def _structure(graph: Graph) -> list[Hashable]:
    values = [None, *graph.inputs.values(), *(value for node in graph.nodes for value in node.outputs)]
    numbers: dict[Any, int] = {id(value): number for number, value in enumerate(values)}
    steps = [(node.op, node.attrs.key, *(numbers[id(value)] for value in node.inputs)) for node in graph.nodes]
    return [*steps, *(numbers[id(value)] for value in graph.outputs.values())]
