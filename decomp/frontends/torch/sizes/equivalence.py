"""Proving that two traces of one program compute the same at some sizes."""

import operator
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

from decomp.decomposition.decomposing import decompose
from decomp.rewrite.algebra import scalar_of
from decomp.rewrite.simplifier import Simplifier
from primitives import Graph, Node, Value, add, broadcast, reduce_sum
from primitives.ir.builder import ValueMap
from primitives.ir.mapping import copy_node, map_nodes
from primitives.ir.node import Slots
from primitives.ir.op import Trait
from primitives.replay import fix_sizes


def are_equivalent(a: Graph, b: Graph, sizes: Mapping[str, int]) -> bool:
    """True if they are one graph, or simplify to one at `sizes`, as a causal mask over a single token does."""
    if (a.input_names, a.output_names) != (b.input_names, b.output_names):
        return False
    if _structure(a) == _structure(b):
        return True
    a, b = (decompose(fix_sizes(graph, sizes)) for graph in (a, b))
    with Simplifier() as builder:
        inputs = [builder.input(name, value.type) for name, value in a.inputs.items()]
        ours, theirs = _normal_results(a, inputs), _normal_results(b, inputs)
        return len(ours) == len(theirs) and all(map(operator.is_, ours, theirs))


def _normal_results(graph: Graph, inputs: Sequence[Value]) -> Slots:
    """The outputs, and then what is read as sizes."""
    values = map_nodes(graph.nodes, ValueMap(zip(graph.inputs.values(), inputs)), _normalized)
    return values.of([*graph.outputs.values(), *(node.output for node in graph.nodes if node.op.has(Trait.DEFINING))])


def _normalized(node: Node, values: ValueMap) -> Slots:
    """Look past axes of size 1, which one branch may have and the other not."""
    operands, result = [values[value] for value in node.operands], node.output
    if node.op in (broadcast, reduce_sum) and result.size == operands[0].size:
        return (operands[0].reshape(result.shape),)
    if node.op is add and scalar_of(operands[1]) == 0:  # a mask that hides nothing
        return (operands[0],)
    if node.op.has(Trait.ELEMENTWISE):
        flat = node.op.build(*(x.reshape(x.size) for x in operands), **node.attrs)
        return (flat.reshape(result.shape),)
    return copy_node(node, values)


def _structure(graph: Graph) -> list[Hashable]:
    values = [None, *graph.inputs.values(), *(value for node in graph.nodes for value in node.outputs)]
    numbers: dict[Any, int] = {id(value): number for number, value in enumerate(values)}
    steps = [(node.op, node.attrs.key, *(numbers[id(value)] for value in node.inputs)) for node in graph.nodes]
    return [*steps, *(numbers[id(value)] for value in graph.outputs.values())]
