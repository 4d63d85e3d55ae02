"""Proving that two traces of one program compute the same at some sizes."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

from decomp.rewrite.algebra import ELEMENTWISE, scalar_of
from decomp.rewrite.decomposition import decompose
from decomp.rewrite.simplifier import Simplifier
from primitives import Graph, Value, add, broadcast, reduce_sum
from primitives.replay import fix_sizes


def are_equivalent(a: Graph, b: Graph, sizes: Mapping[str, int]) -> bool:
    """True if they are one graph, or simplify to one at `sizes`, as a causal mask over a single token does."""
    if (a.input_names, a.output_names) != (b.input_names, b.output_names):
        return False
    if _structure(a) == _structure(b):
        return True
    a, b = (decompose(fix_sizes(graph, sizes)) for graph in (a, b))
    with _Normalizer() as builder:
        inputs = [builder.input(name, value.type) for name, value in a.inputs.items()]
        return all(ours is theirs for ours, theirs in zip(builder.results(a, inputs), builder.results(b, inputs)))


class _Normalizer(Simplifier):
    """Also looks past axes of size 1, which one branch may have and the other not."""

    def results(self, graph: Graph, inputs: Sequence[Value]) -> list[Value]:
        values = dict(zip(graph.inputs.values(), inputs))
        for node in graph.nodes:
            operands, result = [values[value] for value in node.inputs], node.output
            if node.op in (broadcast, reduce_sum) and result.size == operands[0].size:
                values[result] = operands[0].reshape(result.shape)
            elif node.op is add and scalar_of(operands[1]) == 0:  # a mask that hides nothing
                values[result] = operands[0]
            elif node.op in ELEMENTWISE:
                flat = node.op.build(*(x.reshape(x.size) for x in operands), **node.attrs)
                values[result] = flat.reshape(result.shape)
            else:
                self.copy(node, values)
        return [values[value] for value in graph.outputs.values()]


def _structure(graph: Graph) -> list[Hashable]:
    values = [None, *graph.inputs.values(), *(value for node in graph.nodes for value in node.outputs)]
    numbers: dict[Any, int] = {id(value): number for number, value in enumerate(values)}
    steps = [(node.op, node.attrs.key, *(numbers[id(value)] for value in node.inputs)) for node in graph.nodes]
    return [*steps, *(numbers[id(value)] for value in graph.outputs.values())]
