"""Going below the primitives: searching for rules that lead from one that a target lacks to those that it has."""

from collections.abc import Hashable
from typing import Any

from decomp.rewrite.engine import Rewriter
from decomp.rewrite.expansions import Application, Expansion, expand_nodes
from decomp.rewrite.rulebook import Attempt, Observer, Rulebook
from decomp.rewrite.rules import Rule
from primitives import Graph, Node
from shape_infer import Facts


class _DeadEnd(Exception):
    """A replacement holds a node that cannot be lowered."""


class Lowerer:
    """The first rule wins whose whole result can be made legal. No rule is tried within its own result."""

    def __init__(self, book: Rulebook, observe: Observer | None = None) -> None:
        self._book, self._observe = book, observe
        self._rewriter = Rewriter(book)
        self._path: list[Rule] = []
        self._traced: dict[Hashable, Graph] = {}
        self._lowered: dict[Hashable, Graph] = {}
        self._dead_ends: set[Hashable] = set()

    def lower(self, graph: Graph) -> Graph:
        """The graph with every node lowered that can be. The others stay."""
        if all(map(self._book.is_legal, graph.nodes)):
            return graph
        return expand_nodes(graph, self._expansions, self._book.is_legal, outermost=False)

    def _expansions(self, node: Node, values: dict[Any, Any], facts: Facts) -> list[Expansion]:
        if self._book.is_legal(node):
            return []
        for rule in self._book.lowerings.get(node.op, ()):
            found = "it is already being applied" if rule in self._path else self._apply(rule, node, facts)
            if self._observe is not None and not self._path:
                self._observe(Attempt(node, rule, found if isinstance(found, str) else ""))
            if isinstance(found, Expansion):
                return [found]
        if self._path:
            raise _DeadEnd
        return []

    def _apply(self, rule: Rule, node: Node, facts: Facts) -> Expansion | str:
        match = rule.match(node)
        if isinstance(match, str):
            return match
        application = Application(rule, match, facts)
        key = application.key
        if key not in self._traced:
            self._traced[key] = self._rewriter.one_pass(application.trace())
        if key not in self._lowered and (attempt := (key, frozenset(self._path))) not in self._dead_ends:
            self._path.append(rule)
            try:
                self._lowered[key] = self.lower(self._traced[key])
            except _DeadEnd:
                self._dead_ends.add(attempt)
            finally:
                self._path.pop()
        if key in self._lowered:
            return application.expansion(self._lowered[key])
        refused = {each.op.name for each in self._traced[key].nodes if not self._book.is_legal(each)}
        return f"it needs {', '.join(sorted(refused))}"
