"""Putting a graph in the place of a node."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from decomp.language.templates import signature_of, splice, trace_template
from decomp.rewrite.matching import Adapters, Match
from decomp.rewrite.rules import Rule
from primitives import Graph, Node, TensorType, Value, broadcast
from primitives.arrays import computed_in
from primitives.ir.attributes import Attributes
from primitives.ir.builder import MISUSE, ValueMap, current_builder
from primitives.ir.graph import live_nodes
from primitives.ir.mapping import copy_node
from primitives.ir.node import Origin, Slots, stand_in
from primitives.ir.op import Trait
from shape_infer import DecompError, Facts, ShapeError


class Expansion(NamedTuple):
    """What takes a node's place: a graph, already rewritten, on some of the values before the node."""

    name: str
    graph: Graph
    inputs: Sequence[Value | None]
    #: The one result of the node that is replaced; None for all.
    result: int | None = None
    #: If there are any, they say what the inputs stand for, and which values the results replace.
    adapters: Adapters | None = None

    def splice(self, origin: Origin, copy: Callable[[Node, ValueMap, Origin], Slots] = copy_node) -> dict[int, Value]:
        """Record the graph's nodes, each with the rules that led to it added to `origin`."""
        origins: dict[Origin, Origin] = {}

        def copy_with_origin(step: Node, values: ValueMap) -> Slots:
            own = step.origin
            if own not in origins:
                rules = tuple(filter(None, (*origin.rules, self.name, *own.rules)))
                origins[own] = origin._replace(rules=rules, failure=own.failure or origin.failure)
            return copy(step, values, origins[own])

        return splice(self.graph, self.inputs, copy_with_origin)

    def splice_adapted(self, origin: Origin, current: Callable[[Value], Value]) -> dict[Value, Value]:
        """The new value for each one that is replaced. `current` gives what stands for a value that was matched."""
        assert self.adapters is not None
        views, frames = self.adapters.inputs, self.adapters.results
        with current_builder().at(origin._replace(rules=(*origin.rules, self.name))):
            inputs = [None if value is None else views[value].record(current) for value in self.inputs]
            results = self._replace(inputs=inputs).splice(origin)
            return {frame.base: frame.inverse_on(results[at]).record() for at, frame in enumerate(frames) if frame}


def _replaced(match: Match, result: int | None) -> Sequence[Value | None]:
    """What the replacement's results should have the types of."""
    if match.adapters is not None:
        return [None if frame is None else stand_in(frame.type) for frame in match.adapters.results]
    outputs = match.nodes[0].outputs
    return outputs if result is None else [outputs[result]]


class Application:
    """A rule where it has matched. Applications with one `key` have the same replacement."""

    def __init__(self, rule: Rule, match: Match, facts: Facts) -> None:
        self.rule = rule
        self._node, self._facts = match.nodes[0], facts
        self._tensors = {name: value for name, value in match.bound.items() if _holds_tensors(value)}
        self._settings = Attributes({name: value for name, value in match.bound.items() if name not in self._tensors})
        self.inputs = [x for each in self._tensors.values() for x in (each if isinstance(each, tuple) else [each])]
        self._signature = signature_of(self.inputs, facts)
        self._adapters, self._replaced = match.adapters, _replaced(match, rule.result)
        self._widened = match.adapters and match.adapters.widened
        results = signature_of(self._replaced, facts)
        self._broadcast_to = results[0] if match.broadcasts and len(results) == 1 else None
        self.key: Hashable = rule, self._signature, results, tuple(match.bound), self._settings.key, self._widened

    def trace(self) -> Graph:
        """The replacement as the rule writes it."""
        try:
            template = trace_template(self.rule.name, self._call, self._signature)
            if self._widened and any(
                node.op.has(Trait.ARITHMETIC, Trait.ACCUMULATING) for node in template.graph.nodes
            ):
                # An op widens for itself. Bare primitives would round, and overflow, where the graph does not.
                call = partial(computed_in, self._widened.compute, self._widened, self._call)
                template = trace_template(self.rule.name, lambda *inputs: call(inputs), self._signature)
        except MISUSE as cause:
            raise DecompError(f"The rule {self.rule.name} cannot be traced: {cause}") from cause
        if template.reads_sizes:
            raise DecompError(f"The rule {self.rule.name} reads a size from data, which only an op or a trace may do.")
        return template.graph

    def draft(self) -> Expansion:
        """The replacement of a `Lowering`, traced on the values themselves. Its inputs are whichever it reads."""
        with current_builder().for_draft() as draft:
            result = self.rule.replacement({**self._settings, **self._tensors})
        nodes = live_nodes(draft.nodes, [result])
        computed = {value for node in nodes for value in node.results}
        read = dict.fromkeys([*(value for node in nodes for value in node.operands), result])
        inputs = [value for value in read if value not in computed]
        graph = Graph({str(at): value for at, value in enumerate(inputs)}, nodes, {"0": result})
        return Expansion(self.rule.name, graph, inputs)

    def as_written(self) -> Graph:
        names = [name for name, each in self._tensors.items() if isinstance(each, Value)]
        return with_names(self.trace(), names if len(names) == len(self.inputs) else (), ())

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
        result = self.rule.result
        if self._adapters is not None:
            replaced = {frame.base for frame in self._adapters.results if frame}
            positions = [at for at, value in enumerate(self._node.outputs) if value in replaced]
            result = None if len(positions) == len(self._node.results) else positions[0]
        return Expansion(self.rule.name, graph, self.inputs, result, self._adapters)

    def adopt_requirements(self, replacement: Graph) -> None:
        """What the replacement requires of sizes, the graph now does."""
        for condition, reason, _ in replacement.requirements:
            self._facts.require(condition, reason, f"rule {self.rule.name}, at {self._node.describe()}")

    def check_types(self, graph: Graph) -> None:
        name, replaced = self.rule.name, self._replaced
        if any(int(position) >= len(replaced) for position in graph.outputs):
            owner = "its pattern" if self.rule.is_joint else self._node.op.name
            raise ShapeError(f"The rule {name} gives too many results: {owner} has {len(replaced)} here.")
        for position, old in enumerate(replaced):
            new = graph.outputs.get(str(position))
            if old is not None and (new is None or not have_one_type(old.type, new.type, self._facts)):
                given = "nothing" if new is None else new.type
                raise ShapeError(f"The rule {name} should keep the type {old.type}, but gives {given}.")


def have_one_type(a: TensorType, b: TensorType, facts: Facts) -> bool:
    return (a.dtype, a.ndim) == (b.dtype, b.ndim) and all(map(facts.same, a.shape, b.shape))


def with_names(template: Graph, input_names: Sequence[str], output_names: Sequence[str]) -> Graph:
    """A template for people to read. Its own inputs and outputs are named by their positions."""

    def named(values: Mapping[str, Value], names: Sequence[str], stem: str) -> dict[str, Value]:
        return {names[int(at)] if int(at) < len(names) else stem + at: value for at, value in values.items()}

    inputs, outputs = named(template.inputs, input_names, "in"), named(template.outputs, output_names, "out")
    return Graph(inputs, template.nodes, outputs, template.requirements)


def _holds_tensors(bound: Any) -> bool:
    return isinstance(bound, Value) or (isinstance(bound, tuple) and any(isinstance(each, Value) for each in bound))
