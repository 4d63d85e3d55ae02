"""The sizes that a graph can be run at, and what a run costs."""

import math
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple, TypeAlias

import primitives as p
from decomp.support.size_search import solve
from primitives import Graph, Node
from primitives.ir.op import Trait
from shape_infer import Condition, Shape, Size, eq, evaluate, ge

Sizes: TypeAlias = Mapping[str, int]

#: Starting a node takes about as long as this many elements, and an element as long as this many products.
_ELEMENTS_PER_NODE, _PRODUCTS_PER_ELEMENT = 1000, 32
_ROOMY = 200


class Work(NamedTuple):
    """How much one run computes."""

    nodes: int
    elements: int
    products: int
    largest: int
    has_empty: bool

    @property
    def cost(self) -> int:
        return self.nodes * _ELEMENTS_PER_NODE + self.elements + self.products // _PRODUCTS_PER_ELEMENT


class SizeSpace:
    """Every choice of a graph's named sizes that meets its requirements, and any further `conditions`."""

    def __init__(self, graph: Graph, lowered: Sequence[Graph], conditions: Iterable[Condition] = ()) -> None:
        self.names = graph.size_names
        self._conditions = [*(each.condition for form in (graph, *lowered) for each in form.requirements), *conditions]
        for name, array in graph.stored.items():
            self._conditions += [eq(*pair) for pair in zip(graph.inputs[name].shape, array.shape) if pair[0] != pair[1]]
        steps = [node for form in lowered for node in form.nodes]
        values = [
            *graph.inputs.values(),
            *(value for node in graph.nodes for value in node.results),
        ]
        self._extents = list(dict.fromkeys(size for value in values for size in value.shape))
        self._node_count = len(steps)
        self._shapes = Counter(value.shape for value in (*graph.inputs.values(), *(n.output for n in steps)))
        self._products = Counter(_products_in(node) for node in steps if node.op.has(Trait.CONTRACTION))

    @property
    def static_extents(self) -> list[int]:
        return [size for size in self._extents if isinstance(size, int)]

    def near(self, wish: Sizes, pinned: Collection[str] = (), at_least: int = 1) -> Sizes | None:
        """Valid sizes near `wish`. If it can be done, every dynamic axis of every tensor is `at_least` long."""
        for length in range(at_least, -1, -1):
            found = solve(
                [*self._conditions, *(ge(size, length) for size in self._able_to_reach(length))], wish, pinned
            )
            if found is not None:
                return found
        return None

    def _able_to_reach(self, length: int) -> list[Size]:
        return [size for size, reached in self._roomy_extents.items() if reached >= length > 0]

    @cached_property
    def _roomy_extents(self) -> dict[Size, int]:
        roomy = solve(self._conditions, dict.fromkeys(self.names, _ROOMY))
        return {size: evaluate(size, roomy) for size in self._extents if roomy and not isinstance(size, int)}

    def work(self, sizes: Sizes) -> Work:
        memo: dict[Size, Size] = {}

        def counts(shapes: Iterable[Shape]) -> list[int]:
            return [math.prod(evaluate(size, sizes, memo) for size in shape) for shape in shapes]

        elements = counts(self._shapes)
        return Work(
            self._node_count,
            sum(count * uses for count, uses in zip(elements, self._shapes.values())),
            sum(count * uses for count, uses in zip(counts(self._products), self._products.values())),
            max(elements, default=0),
            any(evaluate(size, sizes, memo) == 0 for size in self._extents if size != 0),
        )


def _products_in(contraction: Node) -> Shape:
    """The shape of all that is multiplied: the result's, and then the axes that are summed."""
    a, b = contraction.operands
    return contraction.output.shape + (a.shape[-1:] if contraction.op is p.matmul else b.shape[1:])
