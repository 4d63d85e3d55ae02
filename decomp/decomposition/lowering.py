"""Going below the primitives: searching for rules that lead from a node that a target refuses to ones that it takes."""

from collections.abc import Hashable

from decomp.decomposition.engine import Rewriter
from decomp.decomposition.expansions import Application, Expansion
from decomp.decomposition.rulebook import Attempt, Observer, Rulebook, ignore
from decomp.rewrite.pruning import pruned
from decomp.rewrite.rules import Lowering, Rule
from decomp.rewrite.simplifier import Simplifier
from primitives import Graph, Node
from primitives.ir.builder import ValueMap, current_builder
from primitives.ir.mapping import copy_node, rebuild
from primitives.ir.node import Origin, Slots
from shape_infer import DecompError


class _DeadEnd(Exception):
    """A replacement holds a node that cannot be lowered."""


class Lowerer:
    """The first rule wins whose whole result can be made legal. No rule is tried within its own result.

    A result is lowered as it is spliced in. Where that comes to a dead end, its nodes are left behind as dead code.
    """

    def __init__(self, book: Rulebook, observe: Observer = ignore, *, keeps_origins: bool = False) -> None:
        self._book, self._observe = book, observe
        #: Whether a node's origin stays as it is, without the names of the rules that lower it.
        self._keeps_origins = keeps_origins
        self._rewriter = Rewriter(book)
        #: The rules whose results are being lowered, outermost first.
        self._path: list[Rule] = []
        self._templates: dict[Hashable, Graph] = {}
        self._lowered: dict[Node, Slots] = {}
        self._dead_ends: set[Hashable] = set()
        #: The nodes that no rule could lower.
        self.refused: list[Node] = []

    def lower(self, graph: Graph) -> Graph:
        """The graph with every node lowered that can be. The others stay."""
        return pruned(rebuild(graph, self._copy_and_lower, Simplifier(self._book.is_legal)))

    def _copy_and_lower(self, original: Node, values: ValueMap, origin: Origin | None = None) -> Slots:
        outputs = copy_node(original, values, origin)
        node = next((value.node for value in outputs if value is not None), None)
        if node is None or node.outputs is not outputs:
            # The builder gave a simpler value and not a copy of the node. It makes those from legal nodes only.
            return outputs
        if node in self._lowered:
            return self._lowered[node]
        if self._book.is_legal(node):
            return outputs
        try:
            for rule in self._book.fallbacks.get(node.op, ()):
                if rule not in self._path and (results := self._apply(rule, node)):
                    self._lowered[node] = results
                    return results
        except DecompError as error:
            error.where = node.describe()
            raise
        if self._path:
            raise _DeadEnd
        self.refused.append(node)
        return outputs

    def _apply(self, rule: Rule, node: Node) -> Slots | None:
        # Within another rule's result, a failure says more about the search than about the graph.
        report_failure = ignore if self._path else self._observe
        match = rule.match(node)
        if isinstance(match, str):
            report_failure(Attempt(node, rule, match))
            return None
        application = Application(rule, match, current_builder().facts)
        expansion = self._expansion(application)
        search = application.key, frozenset(self._path)
        results = None if search in self._dead_ends else self._splice(rule, expansion, node.origin)
        if results is None:
            self._dead_ends.add(search)
            lacking = frozenset(each.op.spelling for each in expansion.graph.nodes if not self._book.is_legal(each))
            report_failure(Attempt(node, rule, f"the target lacks {', '.join(sorted(lacking))}", lacking=lacking))
            return None
        self._observe(Attempt(node, rule, replacement=application.as_written))
        application.adopt_requirements(expansion.graph)
        if not isinstance(rule, Lowering):  # a lowering's sizes may be equal to the node's without being provably so
            application.check_types(expansion.graph)
        return results

    def _expansion(self, application: Application) -> Expansion:
        """The rule's result, after the rules that apply everywhere and the bodies of its composite ops."""
        if isinstance(application.rule, Lowering):
            draft = application.draft()
            return draft._replace(graph=self._rewriter.one_pass(rebuild(draft.graph))) if self._book.eager else draft
        if application.key not in self._templates:
            self._templates[application.key] = self._rewriter.one_pass(application.trace())
        return application.expansion(self._templates[application.key])

    def _splice(self, rule: Rule, expansion: Expansion, origin: Origin) -> Slots | None:
        """The lowered results; or None, with all undone that was learned on the way to a dead end."""

        def lower_step(step: Node, values: ValueMap, with_rules: Origin) -> Slots:
            return self._copy_and_lower(step, values, origin if self._keeps_origins else with_rules)

        facts = current_builder().facts
        required, lowered = len(facts.requirements), len(self._lowered)
        self._path.append(rule)
        try:
            return tuple(expansion.splice(origin, lower_step).values())
        except _DeadEnd:
            facts.keep_first(required)
            while len(self._lowered) > lowered:
                self._lowered.popitem()
            return None
        finally:
            self._path.pop()
