"""Putting a graph in the place of a node."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

from decomp.composite import signature_of, trace_template
from decomp.rewrite.matching import Match
from decomp.rewrite.rules import Rule
from decomp.rewrite.simplifier import Simplifier
from primitives import Graph, Node, Value, broadcast
from primitives.builder import MISUSE
from primitives.node import Attributes, Origin
from shape_infer import DecompError, Facts, ShapeError


class Expansion(NamedTuple):
    """What takes a node's place: a graph, already rewritten, on some of the values before the node."""

    name: str
    graph: Graph
    inputs: Sequence[Value | None]
    #: The one result of the node that is replaced; None for all.
    result: int | None = None


#: From a node, the new value of each old one so far, and the facts, to what replaces the node; nothing if it stays.
Expander = Callable[[Node, dict[Any, Any], Facts], Sequence[Expansion]]


def expand_nodes(graph: Graph, expander: Expander, is_legal: Callable[[Node], bool], *, outermost: bool) -> Graph:
    """One pass over `graph`, which also simplifies it and drops dead code."""
    with Simplifier(is_legal) as builder:
        values = builder.adopt_inputs(graph)
        for position, node in enumerate(graph.nodes):
            origin = node.origin
            if outermost and origin.group is None:
                origin = Origin(origin.op, origin.place, origin.rules, position)
            try:
                expansions = expander(node, values, builder.facts)
            except DecompError as error:
                error.where = node.describe()
                raise
            if not expansions or expansions[0].result is not None:
                builder.copy(node, values, origin)
            for expansion in expansions:
                _splice(builder, expansion, node, values, origin)
    return builder.finish({name: values[value] for name, value in graph.outputs.items()})


def _splice(builder: Simplifier, expansion: Expansion, node: Node, values: dict[Any, Any], origin: Origin) -> None:
    graph = expansion.graph
    for requirement in graph.requirements:
        builder.facts.require(requirement.condition, requirement.reason, node.describe())
    inner: dict[Any, Any] = {None: None}
    for position, value in graph.inputs.items():
        given = expansion.inputs[int(position)]
        inner[value] = values.get(given, given)  # a pattern may have matched nodes that are already rewritten
    origins: dict[tuple[str, ...], Origin] = {}
    for step in graph.nodes:
        path = step.origin.rules
        if path not in origins:
            origins[path] = Origin(origin.op, origin.place, (*origin.rules, expansion.name, *path), origin.group)
        builder.copy(step, inner, origins[path])
    for at, old in enumerate(_replaced(node, expansion.result)):
        if old is not None:
            values[old] = inner[graph.outputs[str(at)]]


def _replaced(node: Node, result: int | None) -> Sequence[Value | None]:
    return node.outputs if result is None else [node.outputs[result]]


class Application:
    """A rule where it has matched. Applications with one `key` have the same replacement."""

    def __init__(self, rule: Rule, match: Match, facts: Facts) -> None:
        self.rule = rule
        self._node, self._facts = match.nodes[0], facts
        self._tensors = {name: value for name, value in match.bound.items() if _holds_tensors(value)}
        self._settings = Attributes({name: value for name, value in match.bound.items() if name not in self._tensors})
        self._inputs = [x for each in self._tensors.values() for x in (each if isinstance(each, tuple) else [each])]
        self._signature = signature_of(self._inputs, facts)
        results = signature_of(_replaced(self._node, rule.result), facts)
        self._broadcast_to = results[0] if match.broadcasts and len(results) == 1 else None
        self.key: Hashable = rule, self._signature, results, tuple(match.bound), self._settings.key

    def trace(self) -> Graph:
        """The replacement as the rule writes it."""
        try:
            return trace_template(self.rule.name, self._call, self._signature).graph
        except MISUSE as cause:
            raise DecompError(f"The rule {self.rule.name} cannot be traced: {cause}") from cause

    def as_written(self) -> Graph:
        names = [name for name, each in self._tensors.items() if isinstance(each, Value)]
        return with_names(self.trace(), names if len(names) == len(self._inputs) else (), ())

    def _call(self, *stand_ins: Value) -> Any:
        supply = iter(stand_ins)
        tensors = {
            name: tuple(next(supply) for _ in value) if isinstance(value, tuple) else next(supply)
            for name, value in self._tensors.items()
        }
        result = self.rule.replacement({**self._settings, **tensors})
        if self._broadcast_to is not None and isinstance(result, Value):
            return broadcast(result, self._broadcast_to.shape)
        return result

    def expansion(self, graph: Graph) -> Expansion:
        """Commit to the replacement, which has to keep the types. What it requires of sizes, the graph now does."""
        name, facts = self.rule.name, self._facts
        for requirement in graph.requirements:
            facts.require(requirement.condition, requirement.reason, f"rule {name}, at {self._node.describe()}")
        replaced = _replaced(self._node, self.rule.result)
        if any(int(position) >= len(replaced) for position in graph.outputs):
            raise ShapeError(f"The rule {name} gives too many results: {self._node.op.name} has {len(replaced)} here.")
        for position, old in enumerate(replaced):
            new = graph.outputs.get(str(position))
            if old is not None and not (
                new is not None
                and (new.dtype, new.ndim) == (old.dtype, old.ndim)
                and all(map(facts.same, new.shape, old.shape))
            ):
                given = "nothing" if new is None else new.type
                raise ShapeError(f"The rule {name} should keep the type {old.type}, but gives {given}.")
        return Expansion(name, graph, self._inputs, self.rule.result)


def with_names(template: Graph, input_names: Sequence[str], output_names: Sequence[str]) -> Graph:
    """A template for people to read. Its own inputs and outputs are named by their positions."""

    def named(values: Mapping[str, Value], names: Sequence[str], stem: str) -> dict[str, Value]:
        return {names[int(at)] if int(at) < len(names) else stem + at: value for at, value in values.items()}

    inputs, outputs = named(template.inputs, input_names, "in"), named(template.outputs, output_names, "out")
    return Graph(inputs, template.nodes, outputs, template.requirements)


def _holds_tensors(bound: Any) -> bool:
    return isinstance(bound, Value) or (isinstance(bound, tuple) and any(isinstance(each, Value) for each in bound))
