"""From a decomposed graph to one that a printer takes, with the ops and the limits of its target kept."""

import math
from collections.abc import Callable, Container
from contextlib import suppress
from typing import TypeAlias

from decomp.decomposition.backends import Backend
from decomp.decomposition.decomposing import decompose
from decomp.decomposition.target import Target
from decomp.exporters.confined_lowerings import SOURCES_IN_I32
from decomp.exporters.confines import Confines
from decomp.exporters.functions import Functions
from decomp.language.composite import Composite
from primitives import Graph, Node
from primitives.ir.builder import ValueMap
from primitives.ir.mapping import all_nodes, copy_node, rebuild
from primitives.ir.node import Slots
from primitives.ir.op import Op
from shape_infer import UnsupportedOpError

#: A printer's backend, with the lowerings that suit these limits.
BackendFor: TypeAlias = Callable[[Confines], Backend]


def prepared(
    graph: Graph, format: Target, backend_for: BackendFor, confines: Confines, also_called: Container[Op] = ()
) -> Graph:
    """A composite op that the format lacks becomes a call. So does a node that it can spell only beyond the limits.

    The body of a function keeps to the limits where it can. No backend of the target's has to run it.
    """

    def decompose_body(body: Graph) -> Graph:
        if math.isfinite(confines.max_rank):
            narrow = Target(format.name, format.members.values(), when=format.when, max_rank=int(confines.max_rank))
            with suppress(UnsupportedOpError):
                return decompose(body, target=narrow)
        return decompose(body, target=format)

    def lower_body(body: Graph) -> Graph:
        own = confines.around(body)
        backend = backend_for(own)
        return backend.lower(backend.lower_within(body, own.allows) if own.has_target else body)

    functions = Functions(decompose_body, lower_body)

    def with_calls(graph: Graph, is_called: Callable[[Node], bool]) -> Graph:
        def change(node: Node, values: ValueMap) -> Slots:
            return functions.call(node, values) if is_called(node) else copy_node(node, values)

        return rebuild(graph, change)

    def is_lacking(node: Node) -> bool:
        is_spelled = not isinstance(node.op, Composite) or node.op in SOURCES_IN_I32 or format.accepts(node)
        return node.op in also_called or not is_spelled

    if any(map(is_lacking, all_nodes(graph))):
        graph = with_calls(graph, is_lacking)
    backend = backend_for(confines)
    if not confines.has_target:
        return backend.lower(graph)
    graph = backend.lower_within(graph, confines.allows)
    return with_calls(graph, lambda node: not backend.accepts(node))
