"""From a decomposed graph to one that a printer takes, with the ops and the limits of its target kept."""

from collections.abc import Callable, Container
from functools import partial
from typing import TypeAlias

from decomp.decomposition.backends import Backend
from decomp.decomposition.decomposing import decompose
from decomp.decomposition.target import Target
from decomp.exporters.functions import Functions
from decomp.exporters.limits import Limits
from decomp.language.composite import Composite
from primitives import Graph, Node
from primitives.ir.builder import ValueMap
from primitives.ir.mapping import all_nodes, copy_node, rebuild
from primitives.ir.node import Slots
from primitives.ir.op import Op

#: A printer's backend, with the lowerings that suit these limits.
BackendFor: TypeAlias = Callable[[Limits], Backend]


def prepared(
    graph: Graph, format: Target, backend_for: BackendFor, limits: Limits, also_called: Container[Op] = ()
) -> Graph:
    """A composite op that the format lacks becomes a call. So does a node that it can spell only beyond the limits.

    The body of a function keeps to the limits where it can. No backend of the target's has to run it.
    """

    def lower_body(body: Graph) -> Graph:
        within = backend_for(limits).lower_within(body, limits.allows) if limits.has_target else body
        return backend_for(limits._replace(index_dtype=Limits().index_dtype)).lower(within)

    functions = Functions(partial(decompose, target=format), lower_body)

    def with_calls(graph: Graph, is_called: Callable[[Node], bool]) -> Graph:
        def change(node: Node, values: ValueMap) -> Slots:
            return functions.call(node, values) if is_called(node) else copy_node(node, values)

        return rebuild(graph, change)

    def is_lacking(node: Node) -> bool:
        return node.op in also_called or (isinstance(node.op, Composite) and not format.accepts(node))

    if any(map(is_lacking, all_nodes(graph))):
        graph = with_calls(graph, is_lacking)
    backend = backend_for(limits)
    if not limits.has_target:
        return backend.lower(graph)
    graph = backend.lower_within(graph, limits.allows)
    return with_calls(graph, lambda node: not backend.accepts(node))
