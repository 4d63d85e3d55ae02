"""Applying rules until every node is one that the target accepts."""

from __future__ import annotations

import gc
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NamedTuple

from decomp.composite import MAX_NESTING, Composite, Template, signature_of, trace_template
from decomp.rewrite.patterns import Match
from decomp.rewrite.rules import STANDING_RULES, Rule, call_by_name
from decomp.rewrite.simplifier import Simplifier
from decomp.rewrite.target import Target
from primitives import Graph, Node, Value
from primitives.node import Attributes, Origin
from primitives.op import Op
from shape_infer import DecompError, Facts, ShapeError

#: The ops that simplification may bring into a graph that did not have them.
_ALGEBRA_OPS = frozenset({"constant", "broadcast", "reshape", "mul", "div"})


class RuleCycleError(DecompError):
    def __init__(self, names: Sequence[str]) -> None:
        super().__init__(f"These rules rewrite one another's results without end: {' -> '.join(names)}.")


class _Expansion(NamedTuple):
    """What takes a node's place: a graph, already rewritten, on some of the values before the node."""

    name: str
    graph: Graph
    inputs: Sequence[Value | None]
    #: The one result of the node that is replaced; None for all.
    result: int | None = None


class Rewriter:
    """Rewrites each body and replacement once per signature, and splices the result in wherever it is used."""

    def __init__(self, target: Target, keep: frozenset[str] = frozenset(), rules: Sequence[Rule] = ()) -> None:
        self._target, self._keep = target, keep
        self._chosen, self._standing, self._lowerings = map(_by_root, (rules, STANDING_RULES, target.lowerings))
        self._needs_more_passes = any(rule.spans_nodes for rule in rules)
        self._rewritten: dict[Hashable, Graph] = {}
        self._in_progress: dict[Hashable, str] = {}
        self._fired: list[str] = []

    def is_legal(self, node: Node) -> bool:
        return node.op.name in self._keep or self._target.accepts(node)

    def rewrite(self, graph: Graph) -> Graph:
        """The graph with all rules applied. A node that no rule can make legal stays."""
        with _without_garbage_collection():
            result = self._one_pass(graph, outermost=True)
            for _ in range(MAX_NESTING):
                # A pattern may span nodes that came from different bodies.
                if not self._needs_more_passes:
                    break
                self._fired = []
                result = self._one_pass(result, outermost=True)
                if not self._fired:
                    break
            else:
                raise RuleCycleError([*dict.fromkeys(self._fired), self._fired[0]])
        result.provenance = replace(graph.provenance, composite=graph.provenance.composite or graph)
        return result

    def _one_pass(self, graph: Graph, outermost: bool = False) -> Graph:
        with Simplifier(algebra=self._target.ops >= _ALGEBRA_OPS) as builder:
            values = builder.adopt_inputs(graph)
            for position, node in enumerate(graph.nodes):
                origin = node.origin
                if outermost and origin.group is None:
                    origin = Origin(origin.op, origin.place, origin.rules, position)
                try:
                    expansions = self._expansions(node, builder.facts)
                except DecompError as error:
                    error.where = node.describe()
                    raise
                if not expansions or expansions[0].result is not None:
                    builder.copy(node, values, origin)
                for expansion in expansions:
                    _splice(builder, expansion, node, values, origin)
        return builder.finish({name: values[value] for name, value in graph.outputs.items()})

    def _expansions(self, node: Node, facts: Facts) -> list[_Expansion]:
        """In falling precedence: the caller's rules, standing rules, the op's body, the target's lowerings."""
        op = node.op
        if op.name in self._keep:
            return []
        legal = self._target.accepts(node)
        rules = self._chosen.get(op, []) if legal else self._chosen.get(op, []) + self._standing.get(op, [])
        found = next(self._matching(rules, node, facts), None) if rules else None
        if found is not None and found.result is None:
            return [found]
        others = [] if legal else self._lowered(node, facts)
        return others if found is None else [*others, found]

    def _lowered(self, node: Node, facts: Facts) -> list[_Expansion]:
        op = node.op
        if isinstance(op, Composite):
            signature = signature_of(node.inputs, facts)
            key = op, signature, node.attrs.key
            graph = self._rewritten.get(key) or self._rewrite_once(key, op.name, op.template(signature, node.attrs))
            return [_Expansion(op.name, graph, node.inputs)]
        attempts = []
        for lowering in self._lowerings.get(op, []):
            try:
                attempts += self._matching([lowering], node, facts)
            except RuleCycleError:
                continue  # two ops that lower to each other, and the target has neither
            if attempts and all(map(self.is_legal, attempts[-1].graph.nodes)):
                return attempts[-1:]
        return []

    def _matching(self, rules: Iterable[Rule], node: Node, facts: Facts) -> Iterator[_Expansion]:
        for rule in rules:
            match = rule.match(node)
            if not match.mismatch and not any(each.op.name in self._keep for each in match.nodes):
                self._fired.append(rule.name)
                yield self._replacement(rule, match, node, facts)

    def _replacement(self, rule: Rule, match: Match, node: Node, facts: Facts) -> _Expansion:
        tensors = {name: value for name, value in match.bound.items() if _holds_tensors(value)}
        settings = Attributes({name: value for name, value in match.bound.items() if name not in tensors})
        inputs = [each for value in tensors.values() for each in (value if isinstance(value, tuple) else [value])]

        def replacement(*stand_ins: Value) -> Any:
            supply = iter(stand_ins)
            named = {
                name: tuple(next(supply) for _ in value) if isinstance(value, tuple) else next(supply)
                for name, value in tensors.items()
            }
            return call_by_name(rule.replacement, {**settings, **named})

        signature = signature_of(inputs, facts)
        key = rule, signature, tuple(settings), settings.key
        graph = self._rewritten.get(key)
        if graph is None:
            graph = self._rewrite_once(key, rule.name, trace_template(rule.name, replacement, signature))
        _check_replacement(rule, graph, node, facts)
        return _Expansion(rule.name, graph, inputs, rule.result)

    def _rewrite_once(self, key: Hashable, name: str, template: Template) -> Graph:
        if key in self._in_progress or len(self._in_progress) >= MAX_NESTING:
            names = list(self._in_progress.values())
            raise RuleCycleError([*names[-1 - names[::-1].index(name) if name in names else 0 :], name])
        self._in_progress[key] = name
        try:
            graph = self._rewritten[key] = self._one_pass(template.graph)
        finally:
            del self._in_progress[key]
        return graph


def _by_root(rules: Iterable[Rule]) -> dict[Op, list[Rule]]:
    index = defaultdict(list)
    for rule in rules:
        index[rule.root].append(rule)
    return dict(index)


def _holds_tensors(bound: Any) -> bool:
    return isinstance(bound, Value) or (isinstance(bound, tuple) and any(isinstance(each, Value) for each in bound))


def _check_replacement(rule: Rule, graph: Graph, node: Node, facts: Facts) -> None:
    """A replacement keeps the types. What it requires of sizes becomes a requirement of the graph."""
    for requirement in graph.requirements:
        facts.require(requirement.condition, requirement.reason, f"rule {rule.name}, at {node.describe()}")
    replaced = node.outputs if rule.result is None else [node.outputs[rule.result]]
    for position, old in enumerate(replaced):
        new = graph.outputs.get(str(position))
        if old is not None and not (
            new is not None
            and (new.dtype, new.ndim) == (old.dtype, old.ndim)
            and all(map(facts.same, new.shape, old.shape))
        ):
            given = "nothing" if new is None else new.type
            raise ShapeError(f"The rule {rule.name} should keep the type {old.type}, but gives {given}.")


def _splice(builder: Simplifier, expansion: _Expansion, node: Node, values: dict[Any, Any], origin: Origin) -> None:
    graph = expansion.graph
    for requirement in graph.requirements:
        builder.facts.require(requirement.condition, requirement.reason, node.describe())
    inner: dict[Any, Any] = {None: None}
    for position, value in graph.inputs.items():
        inner[value] = values[expansion.inputs[int(position)]]
    origins: dict[tuple[str, ...], Origin] = {}
    for step in graph.nodes:
        path = step.origin.rules
        if path not in origins:
            origins[path] = Origin(origin.op, origin.place, (*origin.rules, expansion.name, *path), origin.group)
        builder.copy(step, inner, origins[path])
    replaced = node.outputs if expansion.result is None else [node.outputs[expansion.result]]
    for position, value in enumerate(replaced):
        if value is not None:
            values[value] = inner[graph.outputs[str(position)]]


@contextmanager
def _without_garbage_collection() -> Iterator[None]:
    """A pass makes many objects and frees few, so collecting during it takes time for nothing."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
