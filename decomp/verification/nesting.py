"""Looking into loops and branches: where each node lies, and how values pass in and out."""

from collections.abc import Iterator
from typing import NamedTuple

from primitives import Graph, Node, Value
from primitives.control import cond, nested_operands, scan
from primitives.ir.dataflow import Dataflow
from primitives.ir.graph import graphs_in
from primitives.ir.mapping import all_nodes
from primitives.ir.op import Trait
from shape_infer import Requirement


class Site(NamedTuple):
    """A node, at any depth."""

    node: Node
    graph: Graph
    #: That of the node in the outermost graph, or of the loop or branch there that holds it.
    position: int
    #: The way from there to the node: `("body", 3, "if_true", 0)` for node 0 of a branch of node 3 of a body.
    path: tuple[str | int, ...]
    #: Those of its graph, and of the graphs around that.
    requirements: tuple[Requirement, ...]


def sites(graph: Graph) -> Iterator[Site]:
    """In the order of `all_nodes`."""
    for position, node in enumerate(graph.nodes):
        for name, inner in node.attrs.items() if node.op.has(Trait.NESTING) else ():
            for site in sites(inner) if isinstance(inner, Graph) else ():
                path = (name, site.position, *site.path)
                yield Site(site.node, site.graph, position, path, graph.requirements + site.requirements)
        yield Site(node, graph, position, (), graph.requirements)


def site_of(node: Node, graph: Graph) -> Site:
    return next(site for site in sites(graph) if site.node is node)


def plain_nodes(graph: Graph) -> list[Node]:
    """The nodes at every depth, but for the loops and branches themselves."""
    return [node for node in all_nodes(graph) if not node.op.has(Trait.NESTING)]


def passed_in(graph: Graph) -> dict[Value, Value]:
    """For each input of a nested graph, the operand that it is, or is a row of, or starts as."""
    pairs = ((node, inner) for node in all_nodes(graph) for inner in graphs_in(node))
    return {formal: x for node, inner in pairs for formal, x in zip(inner.inputs.values(), nested_operands(node))}


def handovers(graph: Graph, *, between_trips: bool = True) -> Iterator[tuple[Value, Value]]:
    """Each pair of values of which a loop or a branch copies the first into the second."""
    for node in all_nodes(graph):
        for inner in graphs_in(node):
            yield from zip(nested_operands(node), inner.inputs.values())
            yield from zip(inner.outputs.values(), node.results)
        if node.op is scan:
            body, count = node.attrs["body"], node.attrs["carries"]
            yield from zip(node.operands[:count], node.results)
            if between_trips:
                yield from zip(list(body.outputs.values())[:count], body.inputs.values())


def dataflow_within(graph: Graph, *, between_trips: bool = True) -> Dataflow:
    """What depends on what, at every depth. The results of a cond depend on its condition."""
    if not graph.depth:
        return graph.dataflow
    choices = [(node.operands[0], result) for node in all_nodes(graph) if node.op is cond for result in node.results]
    return Dataflow(
        graph.inputs.values(), plain_nodes(graph), [*handovers(graph, between_trips=between_trips), *choices]
    )


def inputs_behind(graph: Graph, values: list[Value]) -> set[str]:
    """The names of the inputs that these values, of any depth, are computed from."""
    reached = dataflow_within(graph).ancestors(values)
    return {name for name, value in graph.inputs.items() if value in reached}
