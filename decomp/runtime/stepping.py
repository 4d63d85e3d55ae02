"""Running a graph one node at a time, whatever computes each."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

from primitives import Graph, Node, Value
from primitives.ir.attributes import Attributes
from primitives.ir.types import Array
from shape_infer import Size, evaluate

#: A node's results, from its operands and its attributes with integer sizes. An omitted one of either kind is None.
Step: TypeAlias = Callable[[Node, list[Any], Attributes], Sequence[Any]]


class Stepper:
    """Holds each value from its node to its last use."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        last_uses = {value: node for node in graph.nodes for value in node.operands}
        for value in graph.outputs.values():
            last_uses.pop(value, None)
        #: The operands that nothing reads after each node.
        self.dying: dict[Node, list[Value]] = defaultdict(list)
        for value, node in last_uses.items():
            self.dying[node].append(value)
        self._last_attributes: tuple[Mapping[str, int] | None, list[Attributes]] = None, []

    def run(self, arrays: Sequence[Array], sizes: Mapping[str, int], step: Step) -> list[Array]:
        """The outputs, from the inputs in order."""
        values: dict[Value | None, Array] = dict(zip(self.graph.inputs.values(), arrays))
        for node, attrs in zip(self.graph.nodes, self._attributes_at(sizes)):
            operands = [None if value is None else values[value] for value in node.inputs]
            values.update(zip(node.outputs, step(node, operands, attrs)))
            for value in self.dying.get(node, ()):
                del values[value]
        return [values[value] for value in self.graph.outputs.values()]

    def _attributes_at(self, sizes: Mapping[str, int]) -> list[Attributes]:
        """Finite differences run a graph many times at the same sizes."""
        last_sizes, attributes = self._last_attributes
        if sizes != last_sizes:
            memo: dict[Size, Size] = {}
            attributes = [node.attrs.map_sizes(lambda size: evaluate(size, sizes, memo)) for node in self.graph.nodes]
            self._last_attributes = dict(sizes), attributes
        return attributes
