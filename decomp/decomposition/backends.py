"""The targets of our own printers: the exporters' and the native backend's."""

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence

from decomp.decomposition.lowering import Lowerer
from decomp.decomposition.refusals import Refusal, expect_legal
from decomp.decomposition.rulebook import Rulebook
from decomp.decomposition.target import Target
from decomp.rewrite.rules import Rule
from primitives import Graph, Node
from primitives.ir.op import Op, Trait
from primitives.ir.primitive import primitives_with


class Backend(Target):
    """The ops that a printer spells, and the lowerings that come first. It refuses any node that one of those fits."""

    def __init__(self, name: str, ops: Collection[Op], lowerings: Sequence[Rule]) -> None:
        super().__init__(name, (), rules=lowerings)
        self._spelled = frozenset(ops)
        self._lowerings: dict[Op, list[Rule]] = defaultdict(list)
        for lowering in lowerings:
            self._lowerings[lowering.root].append(lowering)

    def extended(self, ops: Collection[Op], lowerings: Sequence[Rule]) -> "Backend":
        return Backend(self.name, [*self._spelled, *ops], [*self.rules, *lowerings])

    def accepts(self, node: Node) -> bool:
        return node.op in self._spelled and not any(each.fits(node) for each in self._lowerings[node.op])

    def lower(self, graph: Graph) -> Graph:
        """A decomposed graph, with each node in a form that the printer takes."""
        book = Rulebook(self, frozenset(), (), with_plugins=False)
        lowerer = Lowerer(book, keeps_origins=True)
        lowered = lowerer.lower(graph)
        expect_legal(list(map(Refusal, lowerer.refused)), self)
        return lowered

    def lower_within(self, graph: Graph, allows: Callable[[Node], bool]) -> Graph:
        """As `lower`, by those lowerings whose results are allowed. A node for which there is none stays as it is."""
        book = Rulebook(_Narrowed(self, allows), frozenset(), (), with_plugins=False)
        for op in primitives_with(Trait.INDEXING):  # comparing every pair of positions costs too much for a spelling
            book.fallbacks[op] = self._lowerings[op]
        return Lowerer(book, keeps_origins=True).lower(graph)


class _Narrowed(Target):
    def __init__(self, backend: Backend, allows: Callable[[Node], bool]) -> None:
        super().__init__(backend.name, (), rules=backend.rules)
        self._backend, self._allows = backend, allows

    def accepts(self, node: Node) -> bool:
        return self._allows(node) and self._backend.accepts(node)
