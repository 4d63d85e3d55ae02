"""Graphs inside a node, such as a loop's body: recording them on outer values, and closing them over those."""

from collections.abc import Iterable, Sequence

from primitives.ir.builder import Builder, ValueMap
from primitives.ir.graph import Graph, live_nodes
from primitives.ir.mapping import map_nodes
from primitives.ir.node import Value
from shape_infer import Requirement


def numbered(values: Iterable[Value]) -> dict[str, Value]:
    """The inputs and outputs of a nested graph are named by their positions."""
    return {str(at): value for at, value in enumerate(values)}


def outer_values(inner: Builder, results: Sequence[Value]) -> list[Value]:
    """What `results` need of the builders around `inner`, in order of first use."""
    read = [*(value for node in live_nodes(inner.nodes, results) for value in node.operands), *results]
    return [value for value in dict.fromkeys(read) if not inner.owns(value)]


def closed(
    inner: Builder, inputs: Sequence[Value], results: Sequence[Value], requirements: Iterable[Requirement]
) -> Graph:
    """What `inner` has recorded, as a graph with an input in the place of each of `inputs`, inner or outer."""
    with Builder() as builder:
        values = ValueMap({value: builder.placeholder(value.type) for value in inputs})
        formal = numbered(values.values())
        map_nodes(live_nodes(inner.nodes, results), values, enters=False)
    return Graph(formal, builder.nodes, numbered(values[value] for value in results), requirements)
