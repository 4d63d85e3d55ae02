"""The sizes that a graph can be run at, and what a run costs."""

import math
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple, TypeAlias

import primitives as p
from decomp.support.size_search import solve
from primitives import Graph, Node
from primitives.control import scan
from primitives.ir.graph import graphs_in, size_readers
from primitives.ir.op import Trait
from shape_infer import Condition, Shape, Size, eq, evaluate, ge, symbols_in
from shape_infer.size import reading_order

Sizes: TypeAlias = Mapping[str, int]

#: Starting a node takes about as long as this many elements, and an element as long as this many products.
_ELEMENTS_PER_NODE, _PRODUCTS_PER_ELEMENT = 1000, 32
_ROOMY = 200
#: What a size from data is taken to be, if it has no bound.
_USUAL_READ_SIZE = 6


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
        values = [*graph.inputs.values(), *(value for node in graph.nodes for value in node.results)]
        lengths = [node.attrs["length"] for node in graph.nodes if node.op is scan]
        self._extents = list(dict.fromkeys([*(size for value in values for size in value.shape), *lengths]))
        reads = [node for form in (graph, *lowered) for node in size_readers(form)]
        self._reads = sorted(reads, key=lambda node: reading_order(node.attrs["name"]))
        steps = [step for form in lowered for step in _steps(form, ())]
        self._runs = Counter(trips for trips, _ in steps)
        self._shapes = Counter[tuple[Shape, Shape]](((), value.shape) for value in graph.inputs.values())
        self._shapes.update((trips, value.shape) for trips, node in steps for value in node.results)
        self._products = Counter((trips, _products_in(n)) for trips, n in steps if n.op.has(Trait.CONTRACTION))

    @property
    def static_extents(self) -> list[int]:
        return [size for size in self._extents if isinstance(size, int)]

    def near(
        self, wish: Sizes, pinned: Collection[str] = (), at_least: int = 1, also: Sequence[Condition] = ()
    ) -> Sizes | None:
        """Valid sizes near `wish`. If it can be done, every dynamic axis of every tensor is `at_least` long."""
        for length in range(at_least, -1, -1):
            found = self._solve([*also, *(ge(size, length) for size in self._able_to_reach(length))], wish, pinned)
            if found is not None:
                return {name: found[name] for name in wish}
        return None

    def _solve(self, more: Sequence[Condition], wish: Sizes, pinned: Collection[str] = ()) -> Sizes | None:
        """The sizes from data are unknowns too, so that there is some data that suits the others."""
        read = {node.attrs["name"]: 2 for node in self._reads}
        return solve([*self._conditions, *more], {**read, **wish}, pinned)

    def _able_to_reach(self, length: int) -> list[Size]:
        return [size for size, reached in self._roomy_extents.items() if reached >= length > 0]

    @cached_property
    def _roomy_extents(self) -> dict[Size, int]:
        roomy = self._solve([], dict.fromkeys(self.names, _ROOMY))
        chosen = (size for size in self._extents if not isinstance(size, int) and symbols_in(size) <= {*self.names})
        return {size: evaluate(size, roomy) for size in chosen if roomy}

    def with_read_sizes(self, sizes: Sizes) -> Sizes:
        """These sizes; and each size from data that is not among them, at its bound."""
        known = dict(sizes)
        for node in self._reads:
            bound = node.attrs["at_most"]
            known.setdefault(node.attrs["name"], _USUAL_READ_SIZE if bound is None else max(evaluate(bound, known), 0))
        return known

    def work(self, sizes: Sizes) -> Work:
        """Both branches of a cond count."""
        known, memo = self.with_read_sizes(sizes), dict[Size, Size]()

        def count(shape: Shape) -> int:
            return math.prod(max(evaluate(size, known, memo), 0) for size in shape)

        def total(tally: Counter[tuple[Shape, Shape]]) -> int:
            return sum(count(trips) * count(shape) * uses for (trips, shape), uses in tally.items())

        return Work(
            sum(count(trips) * nodes for trips, nodes in self._runs.items()),
            total(self._shapes),
            total(self._products),
            max((count(shape) for _, shape in self._shapes), default=0),
            any(evaluate(size, known, memo) == 0 for size in self._extents if size != 0),
        )


def _steps(graph: Graph, trips: Shape) -> Iterator[tuple[Shape, Node]]:
    """Each node at any depth, with the lengths of the loops around it."""
    for node in graph.nodes:
        yield trips, node
        for inner in graphs_in(node):
            yield from _steps(inner, (*trips, node.attrs["length"]) if node.op is scan else trips)


def _products_in(contraction: Node) -> Shape:
    """The shape of all that is multiplied: the result's, and then the axes that are summed."""
    a, b = contraction.operands
    return contraction.output.shape + (a.shape[-1:] if contraction.op is p.matmul else b.shape[1:])
