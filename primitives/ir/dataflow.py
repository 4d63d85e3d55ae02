"""What depends on what in a graph, by networkx.

A pass over every node, such as dropping dead code, keeps its own loop: building the network would take longer.
"""

from collections.abc import Callable, Iterable
from itertools import chain

from primitives.ir.node import Node, Value


class Dataflow:
    def __init__(
        self, inputs: Iterable[Value], nodes: Iterable[Node], links: Iterable[tuple[Value, Value]] = ()
    ) -> None:
        """In each of the `links`, the second value depends on the first too."""
        import networkx  # slow to import

        self._networkx = networkx
        self._network = networkx.DiGraph()
        self._network.add_nodes_from(inputs)
        self._network.add_edges_from(links)
        for node in nodes:
            self._network.add_nodes_from(node.results)
            self._network.add_edges_from((operand, result) for operand in node.operands for result in node.results)

    def ancestors(self, values: Iterable[Value]) -> set[Value]:
        """`values`, and all that they are computed from."""
        return self._reached(self._network.reverse(copy=False), values)

    def descendants(self, values: Iterable[Value], through: Callable[[Value], bool] = lambda value: True) -> set[Value]:
        """`values`, and all that is computed from them by way of values that `through` approves."""
        return self._reached(self._networkx.subgraph_view(self._network, filter_node=through), values)

    def _reached(self, network: object, starts: Iterable[Value]) -> set[Value]:
        return set(chain.from_iterable(self._networkx.bfs_layers(network, list(starts))))
