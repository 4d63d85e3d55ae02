"""A graph as a networkx graph, for analysis."""

from typing import Any

from decomp.language.tracing import expect_graph
from primitives import Graph, Value
from primitives.control import nested_operands
from primitives.ir.printing import ValueNames, format_attributes, value_names


def to_networkx(graph: Graph) -> Any:
    """A `networkx.MultiDiGraph` with a node for each input, node and output, and an edge for each use of a value.

    Nodes are called `"input:x"`, `"node:0"` and `"output:loss"`. Their `kind` is that prefix; inputs and outputs have a
    `name`, and the others `op`, `attributes`, and their origin as `source`, `place` and `rules`. Edges have the
    `value`'s name, its `type`, and the `operand`'s position. All are strings or integers, so any writer takes them.

    A nested graph's are called as in `"node:3/body/node:0"`. An edge leads from each operand to its input there, and
    from each of its outputs to the loop or branch, so there is no cycle.
    """
    import networkx

    expect_graph(graph)
    network = networkx.MultiDiGraph()
    _add_graph(network, graph, value_names(graph), "")
    return network


def _add_graph(network: Any, graph: Graph, names: ValueNames, prefix: str) -> None:
    sources: dict[Value, str] = {}

    def join(value: Value, user: str, position: int) -> None:
        network.add_edge(sources[value], user, value=names[value], type=str(value.type), operand=position)

    def add(kind: str, key: object, takes: tuple[Any, ...], gives: tuple[Any, ...], **facts: str) -> str:
        node = f"{prefix}{kind}:{key}"
        types = ", ".join(str(value.type) for value in gives or takes if value is not None)
        network.add_node(node, kind=kind, type=types, **facts)
        for position, value in enumerate(takes):
            if value is not None:
                join(value, node, position)
        sources.update(dict.fromkeys(gives, node))
        return node

    for name, value in graph.inputs.items():
        add("input", name, (), (value,), name=name)
    for position, node in enumerate(graph.nodes):
        origin = dict(source=node.origin.op, place=node.origin.place, rules=" > ".join(node.origin.rules))
        attributes = ", ".join(format_attributes(node))
        holder = add("node", position, node.inputs, node.outputs, op=node.op.name, attributes=attributes, **origin)
        for title, (inner, its_names) in names.nested.get(node, {}).items():
            inside = f"{holder}/{title}/"
            _add_graph(network, inner, its_names, inside)
            for name, operand in zip(inner.inputs, nested_operands(node)):
                join(operand, f"{inside}input:{name}", 0)
            for at, (name, value) in enumerate(inner.outputs.items()):
                network.add_edge(
                    f"{inside}output:{name}", holder, value=its_names[value], type=str(value.type), operand=at
                )
    for name, value in graph.outputs.items():
        add("output", name, (value,), (), name=name)
