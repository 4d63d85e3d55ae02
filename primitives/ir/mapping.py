"""Making one graph from another, a node at a time. Every pass and transform is a `change` given to `map_nodes`."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeAlias

from primitives.ir.attributes import Attributes, Resize, resized
from primitives.ir.builder import Builder, ValueMap, current_builder
from primitives.ir.graph import Graph, nodes_within
from primitives.ir.node import Node, Origin, Slots, Value
from primitives.ir.op import Trait

#: Records what takes a node's place in the current builder, and returns a value for each of its outputs. The map has
#: what stands for each value before the node.
Change: TypeAlias = Callable[[Node, ValueMap], Sequence[Value | None]]


def copy_node(node: Node, values: ValueMap, origin: Origin | None = None, resize: Resize | None = None) -> Slots:
    """The change that keeps a node, with no check. It may give it another origin, or other sizes."""
    attrs = node.attrs if resize is None else node.attrs.map_sizes(resize)
    types = [None if value is None else resized(value.type, resize) for value in node.outputs]
    return current_builder().emit(node.op, values.of(node.inputs), attrs, types, origin or node.origin)


def map_nodes(
    nodes: Iterable[Node],
    values: ValueMap,
    change: Change = copy_node,
    resize: Resize | None = None,
    *,
    enters: bool = True,
) -> ValueMap:
    """Record `change` of each node in the current builder. `values` starts with what they read, and gains the rest.

    A graph in an attribute, such as a loop's body, is rebuilt by the same change before its node is, unless
    `enters` is false. `resize` is for the inputs of such a graph.
    """
    for node in nodes:
        is_nested = enters and Trait.NESTING in node.op.traits
        results = change(_with_graphs_rebuilt(node, change, resize) if is_nested else node, values)
        for old, new in zip(node.outputs, results):
            if old is not None and new is not None:
                values[old] = new
    return values


def rebuild(
    graph: Graph, change: Change = copy_node, builder: Builder | None = None, resize: Resize | None = None
) -> Graph:
    """A graph with the same interface and `change` of each node, less the dead ones. `resize` is for the inputs."""
    with builder or Builder() as builder:
        values = map_nodes(graph.nodes, builder.adopt_inputs(graph, resize), change, resize)
    return builder.finish(values.named(graph.outputs))


def all_nodes(graph: Graph) -> Iterator[Node]:
    """The graph's nodes, and those of the graphs in their attributes."""
    return nodes_within(graph.nodes)


def _with_graphs_rebuilt(node: Node, change: Change, resize: Resize | None) -> Node:
    attrs = Attributes(node.attrs)
    for name, attribute in node.attrs.items():
        if isinstance(attribute, Graph):
            attrs[name] = rebuild(attribute, change, current_builder().for_nested_graph(), resize)
    return Node(node.op, node.inputs, attrs, node.origin, node.outputs)
