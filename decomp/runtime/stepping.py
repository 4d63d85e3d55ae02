"""Running a graph one node at a time, whatever computes each. Loops, branches and sizes from data are run here."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache
from typing import Any, TypeAlias

import numpy as np

from decomp.runtime.machine import expect_memory
from primitives import Graph, Node, Value
from primitives.control import cond, read_size, scan, scan_parts
from primitives.ir.attributes import Attributes
from primitives.ir.graph import graphs_in
from primitives.ir.types import Array
from shape_infer import Requirement, ShapeError, Size, evaluate

#: A node's results, from its operands and its attributes with integer sizes. An omitted one of either kind is None.
Step: TypeAlias = Callable[[Node, list[Any], Attributes], Sequence[Any]]


class Stepper:
    """Holds each value from its node to its last use."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        last_uses = {value: node for node in graph.nodes for value in node.operands}
        for value in graph.outputs.values():
            last_uses.pop(value, None)
        #: The operands that nothing reads after each node.
        self.dying: dict[Node, list[Value]] = defaultdict(list)
        for value, node in last_uses.items():
            self.dying[node].append(value)
        self._nested = {inner: Stepper(inner) for node in graph.nodes for inner in graphs_in(node)}
        self._last_attributes: tuple[Mapping[str, int] | None, Callable[[Node], Attributes]] | None = None

    def run(self, arrays: Sequence[Array], sizes: dict[str, int], step: Step) -> list[Array]:
        """The outputs, from the inputs in order. `step` sees the nodes of nested graphs, and no control node.

        `sizes` gains each size that is read.
        """
        values: dict[Value | None, Array] = dict(zip(self.graph.inputs.values(), arrays))
        attributes = self._attributes_at(sizes)
        for node in self.graph.nodes:
            operands: list[Any] = [None if value is None else values[value] for value in node.inputs]
            results: Sequence[Any]
            if node.op is scan:
                results = self._scan(node, operands, sizes, step)
            elif node.op is cond:
                results = self._enter(node.attrs["if_true" if operands[0] else "if_false"], operands[1:], sizes, step)
            elif node.op is read_size:
                define_size(self.graph, node, int(operands[0]), sizes)
                results, attributes = operands, self._attributes_at(sizes)
            else:
                results = step(node, operands, attributes(node))
            values.update(zip(node.outputs, results))
            for value in self.dying.get(node, ()):
                del values[value]
        return [values[value] for value in self.graph.outputs.values()]

    def _enter(self, graph: Graph, arrays: Sequence[Array], sizes: dict[str, int], step: Step) -> list[Array]:
        expect_requirements(graph.entry_requirements, sizes)
        return self._nested[graph].run(arrays, sizes, step)

    def _scan(self, node: Node, operands: Sequence[Array], sizes: dict[str, int], step: Step) -> list[Array]:
        carries, sliced, whole = scan_parts(node, operands)
        count, length = len(carries), evaluate(node.attrs["length"], sizes)
        stacks = []
        for value in node.results[count:]:
            shape = [evaluate(size, sizes) for size in value.shape]
            expect_memory(math.prod(shape) * value.dtype.numpy.itemsize)
            stacks.append(np.empty(shape, value.dtype.numpy))
        for trip in reversed(range(length)) if node.attrs["reverse"] else range(length):
            results = self._enter(node.attrs["body"], [*carries, *(x[trip, ...] for x in sliced), *whole], sizes, step)
            carries = results[:count]
            for at, row in enumerate(results[count:]):
                stacks[at] = stacks[at].astype(row.dtype, copy=False)  # `step` may compute in a wider dtype
                stacks[at][trip] = row
        return [*carries, *stacks]

    def _attributes_at(self, sizes: Mapping[str, int]) -> Callable[[Node], Attributes]:
        """Loops and finite differences run a graph many times at the same sizes."""
        if self._last_attributes is None or self._last_attributes[0] != sizes:
            fixed = dict(sizes)
            memo: dict[Size, Size] = {}
            attributes = cache(lambda node: node.attrs.map_sizes(lambda size: evaluate(size, fixed, memo)))
            self._last_attributes = fixed, attributes
        return self._last_attributes[1]


def define_size(graph: Graph, node: Node, value: int, sizes: dict[str, int]) -> None:
    """Add to `sizes` what a `read_size` node of `graph` has read, and check all that it settles."""
    if value < 0:
        error = ShapeError(f"A size cannot be negative, but the one that was read is {value}.")
        error.where = node.describe()
        raise error
    sizes[node.attrs["name"]] = value
    expect_requirements(graph.requirements_after[node.attrs["name"]], sizes)


def expect_requirements(requirements: Iterable[Requirement], sizes: Mapping[str, int]) -> None:
    for requirement in requirements:
        if not requirement.condition.holds(sizes):
            raise requirement.violation(sizes)
