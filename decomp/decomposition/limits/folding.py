"""Computing, once and for all, what follows from static sizes alone: positions, masks and resampling weights."""

import primitives as p
from decomp.rewrite.algebra import is_small
from decomp.rewrite.simplifier import Simplifier
from primitives import Graph, Node
from primitives.ir.builder import ValueMap, current_builder
from primitives.ir.mapping import copy_node, rebuild
from primitives.ir.node import Slots
from primitives.ir.primitive import IndexOutOfRange, Primitive
from primitives.ir.types import Array

#: A larger table is left to the run, which computes it from smaller ones.
MAX_ELEMENTS = 2**16


class Tables:
    """The arrays of the values that need no input."""

    def __init__(self) -> None:
        self._arrays: dict[Node | None, Array | None] = {None: None}

    def is_folded(self, node: Node) -> bool:
        """Whether `folded` puts a constant in the node's place. A broadcast is smaller than its elements."""
        return node.op not in (p.constant, p.broadcast) and self.of(node) is not None

    def of(self, node: Node) -> Array | None:
        waiting = [node]
        while node not in self._arrays:
            last = waiting[-1]
            sources = [x.node for x in last.operands] if _is_small_and_static(last) else [None]
            if any(source in self._arrays and self._arrays[source] is None for source in sources):
                self._arrays[waiting.pop()] = None
            elif unseen := [source for source in sources if source is not None and source not in self._arrays]:
                waiting.append(unseen[0])
            else:
                self._arrays[waiting.pop()] = self._evaluate(last)
        return self._arrays[node]

    def _evaluate(self, node: Node) -> Array | None:
        assert isinstance(node.op, Primitive)
        operands = [array for x in node.operands if (array := self._arrays[x.node]) is not None]
        try:
            return node.op.evaluate(operands, node.attrs, node.output.dtype)
        except IndexOutOfRange:
            return None  # it is raised, with its origin, if the node ever runs


def _is_small_and_static(node: Node) -> bool:
    return isinstance(node.op, Primitive) and is_small(node.output.shape, MAX_ELEMENTS) and not node.attrs.is_dynamic


def folded(graph: Graph) -> Graph:
    tables = Tables()

    def fold(node: Node, values: ValueMap) -> Slots:
        if not tables.is_folded(node):
            return copy_node(node, values)
        with current_builder().at(node.origin._replace(failure="")):
            return (p.constant(tables.of(node)),)

    return rebuild(graph, fold, Simplifier(lambda node: node.op is p.constant))
