"""Tracing a graph's nodes again, on other inputs or with other attributes."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any

from primitives.ir.attributes import resized
from primitives.ir.builder import Builder, ValueMap, current_builder
from primitives.ir.graph import Graph
from primitives.ir.mapping import map_nodes
from primitives.ir.node import Node, Value
from primitives.ir.types import TensorType
from shape_infer import DecompError, ShapeError, Size, substitute
from shape_infer.errors import did_you_mean
from shape_infer.text import MAX_SIZE


def as_results(result: Any) -> tuple[Any, ...]:
    """What an op returned, as the tuple that its node's outputs are."""
    return tuple(result) if isinstance(result, tuple | list) else (result,)


def replay(
    graph: Graph, inputs: Sequence[Value], attributes: Callable[[Node], Mapping[str, Any]] = lambda node: node.attrs
) -> list[Value]:
    """Call each node's op in the current builder, and return the outputs. Requirements are the caller's to add."""

    def call_again(node: Node, values: ValueMap) -> tuple[Any, ...]:
        builder = current_builder()
        with builder.at(node.origin):
            return as_results(builder.call(node.op, values.of(node.inputs), attributes(node)))

    values = map_nodes(graph.nodes, ValueMap(zip(graph.inputs.values(), inputs)), call_again)
    return [values[value] for value in graph.outputs.values()]


def size_values(graph: Graph, sizes: Mapping[str, int]) -> dict[str, int]:
    """A user's values for some of the graph's named sizes, checked against each requirement that they settle."""
    if not isinstance(sizes, Mapping):
        raise DecompError(f'sizes should map names to integers, as {{"B": 8}} does, but is {sizes!r}.')
    for name, size in sizes.items():
        if name not in graph.size_names:
            advice = did_you_mean(str(name), graph.size_names, or_list=True) if graph.size_names else " It is static."
            raise ShapeError(f"The graph has no size called {name}.{advice}")
        if not isinstance(size, Integral) or isinstance(size, bool) or not 0 <= size <= MAX_SIZE:
            raise ShapeError(f"The size {name} should be an integer, 0 or more and below 2**63, but is {size!r}.")
    values = {name: int(size) for name, size in sizes.items()}
    for requirement in graph.requirements:
        if requirement.condition.symbols <= values.keys() and not requirement.condition.holds(values):
            raise requirement.violation(values)
    return values


def fix_sizes(graph: Graph, sizes: Mapping[str, int]) -> Graph:
    """The graph with some named sizes made static."""
    fixed = size_values(graph, sizes)

    def fix(size: Size) -> Size:
        return substitute(size, fixed)

    with Builder() as builder:
        for requirement in graph.requirements:
            builder.facts.require(requirement.condition.map_sizes(fix), requirement.reason, requirement.where)
        inputs = [
            builder.input(name, resized(value.type, fix), graph.stored.get(name))
            for name, value in graph.inputs.items()
        ]
        for name, array in graph.stored.items():
            type = builder.inputs[name].type
            if any(isinstance(size, int) and size != actual for size, actual in zip(type.shape, array.shape)):
                raise ShapeError(f"These sizes make {name} {type}, but its stored value is {TensorType.of(array)}.")
        builder.frozen.update(graph.frozen)
        outputs = replay(graph, inputs, lambda node: node.attrs.map_sizes(fix))
    return builder.finish(dict(zip(graph.outputs, outputs)), replace(graph.provenance, composite=None, examples={}))
