"""A graph as a networkx graph, for analysis."""

from typing import Any

from decomp.language.tracing import expect_graph
from primitives import Graph, Value
from primitives.ir.printing import format_attributes, value_names


def to_networkx(graph: Graph) -> Any:
    """A `networkx.MultiDiGraph` with a node for each input, node and output, and an edge for each use of a value.

    Nodes are called `"input:x"`, `"node:0"` and `"output:loss"`. Their `kind` is that prefix; inputs and outputs have a
    `name`, and the others `op`, `attributes`, and their origin as `source`, `place` and `rules`. Edges have the
    `value`'s name, its `type`, and the `operand`'s position. All are strings or integers, so any writer takes them.
    """
    import networkx

    expect_graph(graph)
    network = networkx.MultiDiGraph()
    names = value_names(graph)
    sources: dict[Value, str] = {}

    def add(kind: str, key: object, takes: tuple[Any, ...], gives: tuple[Any, ...], **facts: str) -> None:
        node = f"{kind}:{key}"
        types = ", ".join(str(value.type) for value in gives or takes if value is not None)
        network.add_node(node, kind=kind, type=types, **facts)
        for position, value in enumerate(takes):
            if value is not None:
                network.add_edge(sources[value], node, value=names[value], type=str(value.type), operand=position)
        sources.update(dict.fromkeys(gives, node))

    for name, value in graph.inputs.items():
        add("input", name, (), (value,), name=name)
    for position, node in enumerate(graph.nodes):
        origin = dict(source=node.origin.op, place=node.origin.place, rules=" > ".join(node.origin.rules))
        attributes = ", ".join(format_attributes(node))
        add("node", position, node.inputs, node.outputs, op=node.op.name, attributes=attributes, **origin)
    for name, value in graph.outputs.items():
        add("output", name, (value,), (), name=name)
    return network
