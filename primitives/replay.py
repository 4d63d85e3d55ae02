"""Tracing a graph's nodes again, on other inputs or with other attributes."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from numbers import Integral
from typing import Any, TypeAlias

from primitives.control import cond, read_size, scan, scan_parts
from primitives.flow import branch, checked, indicator_behind, loop, size_from
from primitives.ir.attributes import Attributes, resized
from primitives.ir.builder import Builder, ValueMap, current_builder
from primitives.ir.graph import Graph
from primitives.ir.mapping import map_nodes
from primitives.ir.node import Node, Value
from primitives.ir.op import Trait
from primitives.ir.results import as_results
from primitives.ir.types import TensorType
from shape_infer import DecompError, Requirement, ShapeError, Size, eq, substitute
from shape_infer.errors import did_you_mean
from shape_infer.text import MAX_SIZE

#: Gives a node's attributes, from the node and its own at the new sizes.
Retouch: TypeAlias = Callable[[Node, Attributes], Mapping[str, Any]]


def replay(
    graph: Graph,
    inputs: Sequence[Value],
    sizes: Mapping[str, Size],
    retouch: Retouch = lambda node, attrs: attrs,
) -> list[Value]:
    """Call each node's op in the current builder, with `sizes` for the graph's named ones, and return the outputs."""
    builder, known = current_builder(), dict(sizes)

    def call_again(node: Node, values: ValueMap) -> Sequence[Value | None]:
        operands, attrs = values.of(node.inputs), node.attrs.map_sizes(partial(substitute, values=known))
        with builder.at(node.origin):
            if node.op.has(Trait.NESTING):
                nested = partial(replay, sizes=known, retouch=retouch)
                given = [values[value] for value in node.operands]
                only_results = _only_possible_branch(node, given, known, nested) if node.op is cond else None
                return nest_again(node, given, attrs, nested) if only_results is None else only_results
            if node.op is not read_size:
                return as_results(builder.call(node.op, operands, retouch(node, attrs)))
            known[attrs["name"]] = size_from(values[node.operands[0]], attrs["at_most"])
        _require_again(graph.requirements_after[attrs["name"]], known)
        return operands

    _require_again(graph.entry_requirements, known)
    values = map_nodes(graph.nodes, ValueMap(zip(graph.inputs.values(), inputs)), call_again, enters=False)
    return [values[value] for value in graph.outputs.values()]


def nest_again(
    node: Node, operands: Sequence[Value], attrs: Mapping[str, Any], record: Callable[[Graph, list[Value]], list[Value]]
) -> tuple[Value, ...]:
    """A scan or a cond like `node`, on other operands. `record(graph, inputs)` stands for each of its graphs."""
    if node.op is scan:
        init, sliced, whole = scan_parts(node, operands)
        options = {name: attrs[name] for name in ("reverse", "vectorize")}
        return loop(lambda *own: record(attrs["body"], [*own, *whole]), attrs["length"], init, sliced, **options)
    condition, *rest = operands
    if_true, if_false = (partial(record, attrs[name], rest) for name in ("if_true", "if_false"))
    return branch(condition, if_true, if_false, speculate=attrs["speculate"])


def _only_possible_branch(
    node: Node,
    operands: Sequence[Value],
    sizes: Mapping[str, Size],
    record: Callable[[Graph, list[Value]], list[Value]],
) -> list[Value] | None:
    """If the sizes break a requirement of one branch, the results of the other, with a check that it is chosen."""
    condition, *rest = operands
    facts, indicator = current_builder().facts, indicator_behind(condition)
    for broken, other, choice in (("if_true", "if_false", False), ("if_false", "if_true", True)):
        for needed, reason, _ in node.attrs[broken].entry_requirements:
            if facts.decide(needed.map_sizes(partial(substitute, values=sizes))) is False:
                failure = f"The branch that is taken needs {needed}. {reason}".strip()
                if indicator is None:
                    return [checked(x, condition == choice, failure) for x in record(node.attrs[other], rest)]
                facts.require(eq(indicator, int(choice)), failure, node.describe())
                return record(node.attrs[other], rest)
    return None


def _require_again(requirements: Iterable[Requirement], sizes: Mapping[str, Size]) -> None:
    for condition, reason, where in requirements:
        current_builder().facts.require(condition.map_sizes(partial(substitute, values=sizes)), reason, where)


def size_values(graph: Graph, sizes: Mapping[str, int]) -> dict[str, int]:
    """A user's values for some of the graph's named sizes, checked against each requirement that they settle."""
    if not isinstance(sizes, Mapping):
        raise DecompError(f'sizes should map names to integers, as {{"B": 8}} does, but is {sizes!r}.')
    for name, size in sizes.items():
        if name not in graph.size_names:
            advice = did_you_mean(str(name), graph.size_names, or_list=True) if graph.size_names else " It is static."
            raise ShapeError(f"The graph has no size called {name}.{advice}")
        if not isinstance(size, Integral) or isinstance(size, bool) or not 0 <= size <= MAX_SIZE:
            raise ShapeError(f"The size {name} should be an integer, 0 or more and below 2**63, but is {size!r}.")
    values = {name: int(size) for name, size in sizes.items()}
    for requirement in graph.requirements:
        if requirement.condition.symbols <= values.keys() and not requirement.condition.holds(values):
            raise requirement.violation(values)
    return values


def fix_sizes(graph: Graph, sizes: Mapping[str, int]) -> Graph:
    """The graph with some named sizes made static."""
    fixed = size_values(graph, sizes)

    def fix(size: Size) -> Size:
        return substitute(size, fixed)

    with Builder() as builder:
        _require_again(graph.entry_requirements, fixed)
        inputs = [
            builder.input(name, resized(value.type, fix), graph.stored.get(name))
            for name, value in graph.inputs.items()
        ]
        for name, array in graph.stored.items():
            type = builder.inputs[name].type
            if any(isinstance(size, int) and size != actual for size, actual in zip(type.shape, array.shape)):
                raise ShapeError(f"These sizes make {name} {type}, but its stored value is {TensorType.of(array)}.")
        builder.frozen.update(graph.frozen)
        outputs = replay(graph, inputs, fixed)
    return builder.finish(dict(zip(graph.outputs, outputs)), replace(graph.provenance, composite=None, examples={}))
