"""Going below the primitives: searching for rules that lead from one that a target lacks to those that it has."""

from collections.abc import Hashable
from typing import Any

from decomp.rewrite.engine import Rewriter
from decomp.rewrite.expansions import Application, Expansion, expand_nodes
from decomp.rewrite.rulebook import Attempt, Observer, Rulebook, ignore
from decomp.rewrite.rules import Rule
from primitives import Graph, Node
from shape_infer import Facts


class _DeadEnd(Exception):
    """A replacement holds a node that cannot be lowered."""


class Lowerer:
    """The first rule wins whose whole result can be made legal. No rule is tried within its own result."""

    def __init__(self, book: Rulebook, observe: Observer = ignore) -> None:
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
            if rule not in self._path and (found := self._apply(rule, node, facts)):
                return [found]
        if self._path:
            raise _DeadEnd
        return []

    def _apply(self, rule: Rule, node: Node, facts: Facts) -> Expansion | None:
        # Within another rule's result, a failure says more about the search than about the graph.
        report_failure = ignore if self._path else self._observe
        match = rule.match(node)
        if isinstance(match, str):
            report_failure(Attempt(node, rule, match))
            return None
        application = Application(rule, match, facts)
        key = application.key
        if key not in self._traced:
            self._traced[key] = self._rewriter.one_pass(application.trace())
        if key not in self._lowered and (search := (key, frozenset(self._path))) not in self._dead_ends:
            self._path.append(rule)
            try:
                self._lowered[key] = self.lower(self._traced[key])
            except _DeadEnd:
                self._dead_ends.add(search)
            finally:
                self._path.pop()
        if key in self._lowered:
            self._observe(Attempt(node, rule, replacement=application.as_written))
            return application.expansion(self._lowered[key])
        lacking = frozenset(each.op.name for each in self._traced[key].nodes if not self._book.is_legal(each))
        report_failure(Attempt(node, rule, f"the target lacks {', '.join(sorted(lacking))}", lacking=lacking))
        return None
