"""Applying rules and bodies until only primitives, and what the target accepts, are left."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import Any

from decomp.composite import MAX_NESTING, Composite, signature_of
from decomp.rewrite.expansions import Application, Expansion, expand_nodes, with_names
from decomp.rewrite.matching import Match
from decomp.rewrite.rulebook import Attempt, Observer, Rulebook, ignore
from decomp.rewrite.rules import Rule
from primitives import Graph, Node
from primitives.op import Op
from shape_infer import DecompError, Facts


class Rewriter:
    """Rewrites each body and replacement once per signature, and splices the result in wherever it is used."""

    def __init__(self, book: Rulebook, observe: Observer = ignore) -> None:
        self._book, self._observe = book, observe
        #: The composite ops that stay whole for now, since a pattern is looking for them.
        self._held: set[Op] = set()
        self._rewritten: dict[Hashable, Graph] = {}
        self._in_progress: dict[Hashable, str] = {}
        self._bodies_used: dict[Hashable, set[str]] = {}
        self._fired: list[str] = []

    def rewrite(self, graph: Graph) -> Graph:
        spanning = [rule for rules in self._book.eager.values() for rule in rules if rule.spans_nodes]
        if not spanning:
            return self.one_pass(graph, outermost=True)
        self._held = {op for rule in spanning for op in rule.ops if isinstance(op, Composite)}
        if self._held:
            graph = self._until_settled(graph)
            self._held, self._rewritten = set(), {}
        return self._until_settled(graph)

    def one_pass(self, graph: Graph, *, outermost: bool = False) -> Graph:
        return expand_nodes(graph, self._expansions, self._book.is_legal, outermost=outermost)

    def _until_settled(self, graph: Graph) -> Graph:
        """A pattern may span nodes that came from different bodies or replacements, so it takes several passes."""
        graph = self.one_pass(graph, outermost=True)
        forms = [_structure(graph)]
        fired: list[list[str]] = []
        while len(forms) <= MAX_NESTING and forms[-1] not in forms[:-1]:
            self._fired = []
            graph = self.one_pass(graph, outermost=True)
            forms.append(_structure(graph))
            if not self._fired or forms[-1] == forms[-2]:
                return graph
            fired.append(self._fired)
        names = list(
            dict.fromkeys(name for each in fired[min(forms.index(forms[-1]), MAX_NESTING // 2) :] for name in each)
        )
        raise _cycle([*names, names[0]])

    def _expansions(self, node: Node, values: dict[Any, Any], facts: Facts) -> list[Expansion]:
        """One expansion for the whole node, if there is one, and then any for single results."""
        op, book = node.op, self._book
        if op.name in book.keep:
            return []
        expands = isinstance(op, Composite) and op not in self._held and not book.target.accepts(node)
        partial: dict[int, Expansion] = {}
        for rules in (book.eager.get(op, ()), book.fallbacks.get(op, ()) if expands else ()):
            for rule in rules:
                if rule.result not in partial and (found := self._apply(rule, node, values, facts)):
                    if found.result is None:
                        return [found, *partial.values()]
                    partial[found.result] = found
        return [self._body(node, facts), *partial.values()] if expands else list(partial.values())

    def _apply(self, rule: Rule, node: Node, values: dict[Any, Any], facts: Facts) -> Expansion | None:
        match = rule.match(node)
        if isinstance(match, str) and rule.spans_nodes:
            second = rule.match(_on_rewritten_inputs(node, values))
            match = second if isinstance(second, Match) else match
        obstacle = match if isinstance(match, str) else self._book.protected(rule, match.nodes)
        if obstacle or isinstance(match, str):
            self._observe(Attempt(node, rule, obstacle))
            return None
        application = Application(rule, match, facts)
        if rule.spans_nodes and (body := self._body_led_back_to(application, match.nodes)):
            self._observe(Attempt(node, rule, f"its result would decompose into this same body of {body}"))
            return None
        self._fired.append(rule.name)
        self._observe(Attempt(node, rule, replacement=application.as_written))
        return application.expansion(self._once(application.key, rule.name, application.trace))

    def _body_led_back_to(self, application: Application, nodes: Sequence[Node]) -> str | None:
        """A pattern that fuses nodes into an op is often that op's body too, and has to leave the body alone."""
        enclosing = set(list(self._in_progress.values())[-1:])
        enclosing |= set(nodes[0].origin.rules).intersection(*(node.origin.rules for node in nodes))
        if not enclosing:
            return None
        if application.key not in self._bodies_used:
            self._bodies_used[application.key] = self._bodies_in(application.trace())
        return min(enclosing & self._bodies_used[application.key], default=None)

    def _bodies_in(self, graph: Graph) -> set[str]:
        """The composite ops that decomposing `graph` expands, at any depth."""
        names = set()
        for node in graph.nodes:
            if isinstance(node.op, Composite) and not self._book.is_legal(node):
                names |= {node.op.name, *self._bodies_in(node.op.template_of(node, Facts()).graph)}
        return names

    def _body(self, node: Node, facts: Facts) -> Expansion:
        op = node.op
        assert isinstance(op, Composite)
        signature = signature_of(node.inputs, facts)

        def trace() -> Graph:
            body = op.template(signature, node.attrs).graph
            self._observe(Attempt(node, None, replacement=lambda: with_names(body, op.input_names, op.output_names)))
            return body

        return Expansion(op.name, self._once((op, signature, node.attrs.key), op.name, trace), node.inputs)

    def _once(self, key: Hashable, name: str, trace: Callable[[], Graph]) -> Graph:
        graph = self._rewritten.get(key)
        if graph is not None:
            return graph
        if key in self._in_progress or len(self._in_progress) >= MAX_NESTING:
            names = list(self._in_progress.values())
            raise _cycle([*names[-1 - names[::-1].index(name) if name in names else 0 :], name])
        self._in_progress[key] = name
        try:
            graph = self._rewritten[key] = self.one_pass(trace())
        finally:
            del self._in_progress[key]
        return graph


def _cycle(names: Sequence[str]) -> DecompError:
    return DecompError(f"These rules rewrite one another's results without end: {' -> '.join(names)}.")


def _on_rewritten_inputs(node: Node, values: dict[Any, Any]) -> Node:
    """The node as it would be copied. Matching it too lets one pass follow a chain of any length."""
    view = Node()
    view.op, view.attrs, view.outputs, view.origin = node.op, node.attrs, node.outputs, node.origin
    view.inputs = tuple([values[value] for value in node.inputs])
    return view


def _structure(graph: Graph) -> int:
    """A hash that two graphs share if they compute their outputs in the same way."""
    codes: dict[Any, int] = {None: 0, **{value: hash(name) for name, value in graph.inputs.items()}}
    for node in graph.nodes:
        code = hash((node.op, repr(node.attrs.key), *[codes[value] for value in node.inputs]))
        codes.update((value, hash((code, at))) for at, value in enumerate(node.outputs) if value is not None)
    return hash(tuple(codes[value] for value in graph.outputs.values()))
