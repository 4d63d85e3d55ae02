"""Dropping each `read_size` that no shape or requirement depends on. Arithmetic on such a size is done on scalars."""

import operator
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from primitives import DType, Graph, Node, Value, constant, dim, floor, where
from primitives.arrays import larger, smaller
from primitives.control import read_size
from primitives.ir.builder import ValueMap, current_builder
from primitives.ir.mapping import copy_node, rebuild
from shape_infer import Condition, Sym, interpret, le, symbol, symbols_in


def fewer_reads(graph: Graph) -> Graph:
    """An equal graph, but that a size which is dropped is no longer checked to lie between 0 and its `at_most`."""
    if not graph.read_sizes:
        return graph
    dropped = _needless_reads(graph)
    scalars: dict[str, Value] = {}

    def change(node: Node, values: ValueMap) -> Sequence[Value | None]:
        if node.op is read_size and node.attrs["name"] in dropped:
            scalars[node.attrs["name"]] = values[node.operands[0]]
            return values.of(node.inputs)
        if node.op is dim and symbols_in(node.attrs["size"]) & dropped:
            with current_builder().at(node.origin):
                return [interpret(node.attrs["size"], _OnScalars(scalars))]
        return copy_node(node, values)

    kept = [each for each in graph.requirements if each.condition.symbols.isdisjoint(dropped)]
    result = rebuild(Graph(graph.inputs, graph.nodes, graph.outputs, kept, graph.stored, graph.frozen), change)
    result.provenance = graph.provenance
    return result


def _needless_reads(graph: Graph) -> set[str]:
    """The sizes that only `dim` nodes use, and of which nothing is required but their own `at_most`."""
    reads = {node.attrs["name"]: node for node in graph.nodes if node.op is read_size}
    limits: set[Condition] = {
        le(symbol(name), node.attrs["at_most"]) for name, node in reads.items() if node.attrs["at_most"] is not None
    }
    needed = {name for each in graph.requirements if each.condition not in limits for name in each.condition.symbols}
    live = set(graph.outputs.values())
    for node in reversed(graph.nodes):
        if not live.isdisjoint(node.results) or (node.op is read_size and node.attrs["name"] in needed):
            live.update(node.operands)
            names = set(_names_in(tuple(node.attrs.values())))
            if node.op is dim:
                live.update(reads[name].operands[0] for name in names & reads.keys())
            else:
                needed.update(names, *(_names_in(value.shape) for value in node.results))
    return reads.keys() - needed


def _names_in(item: Any) -> Iterator[str]:
    """The sizes that an attribute or a shape mentions."""
    if isinstance(item, Sym):
        yield from symbols_in(item)
    elif isinstance(item, tuple):
        for part in item:
            yield from _names_in(part)
    elif isinstance(item, Graph):
        yield from _names_in(tuple(each for node in item.nodes for each in node.attrs.values()))
        yield from (name for each in item.requirements for name in each.condition.symbols)


class _OnScalars:
    add, multiply = staticmethod(operator.add), staticmethod(operator.mul)
    minimum, maximum = staticmethod(smaller), staticmethod(larger)

    def __init__(self, scalars: Mapping[str, Value]) -> None:
        self._scalars = scalars

    def integer(self, value: int) -> Value:
        return constant(value, DType.I64)

    def symbol(self, name: str) -> Value:
        return self._scalars[name] if name in self._scalars else dim(symbol(name))

    def floor_divide(self, a: Value, b: Value) -> Value:
        return where(b == 0, 0, a // where(b == 0, 1, b))

    def floor_scale(self, a: Value, scale: float) -> Value:
        return floor(a.astype(DType.F64) * scale).astype(DType.I64)
