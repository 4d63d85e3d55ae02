"""Running a graph one node at a time, whatever computes each. Loops, branches and sizes from data are run here."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache
from typing import Any, TypeAlias

import numpy as np

from decomp.runtime.machine import expect_memory
from primitives import DType, Graph, Node, Value
from primitives.control import cond, read_size, scan, scan_parts
from primitives.ir.attributes import Attributes
from primitives.ir.graph import graphs_in
from primitives.ir.types import Array
from shape_infer import Requirement, ShapeError, Size, evaluate

#: A node's results, from its operands and its attributes with integer sizes. An omitted one of either kind is None.
Step: TypeAlias = Callable[[Node, list[Any], Attributes], Sequence[Any]]
#: The integer that a cond or a read_size goes by, from its scalar.
Decide: TypeAlias = Callable[[Node, Any], int]


def empty_stack(shape: Sequence[int], dtype: DType) -> Array:
    expect_memory(math.prod(shape) * dtype.numpy.itemsize)
    return np.empty(shape, dtype.numpy)


class Stepper:
    """Holds each value from its node to its last use. `new_stack` makes what a loop writes its rows into."""

    def __init__(self, graph: Graph, new_stack: Callable[[Sequence[int], DType], Any] = empty_stack) -> None:
        self.graph, self._new_stack = graph, new_stack
        last_uses = {value: node for node in graph.nodes for value in node.operands}
        for value in graph.outputs.values():
            last_uses.pop(value, None)
        #: The operands that nothing reads after each node.
        self.dying: dict[Node, list[Value]] = defaultdict(list)
        for value, node in last_uses.items():
            self.dying[node].append(value)
        self._nested = {inner: Stepper(inner, new_stack) for node in graph.nodes for inner in graphs_in(node)}
        self._last_attributes: tuple[Mapping[str, int] | None, Callable[[Node], Attributes]] | None = None

    def run(
        self,
        arrays: Sequence[Any],
        sizes: dict[str, int],
        step: Step,
        decide: Decide = lambda node, scalar: int(scalar),
    ) -> list[Any]:
        """The outputs, from the inputs in order. `step` sees the nodes of nested graphs, and no control node.

        `sizes` gains each size that is read.
        """
        values: dict[Value | None, Array] = dict(zip(self.graph.inputs.values(), arrays))
        attributes = self._attributes_at(sizes)
        for node in self.graph.nodes:
            operands: list[Any] = [None if value is None else values[value] for value in node.inputs]
            results: Sequence[Any]
            if node.op is scan:
                results = self._scan(node, operands, sizes, step, decide)
            elif node.op is cond:
                branch = node.attrs["if_true" if decide(node, operands[0]) else "if_false"]
                results = self._enter(branch, operands[1:], sizes, step, decide)
            elif node.op is read_size:
                define_size(self.graph, node, decide(node, operands[0]), sizes)
                results, attributes = operands, self._attributes_at(sizes)
            else:
                results = step(node, operands, attributes(node))
            values.update(zip(node.outputs, results))
            for value in self.dying.get(node, ()):
                del values[value]
        return [values[value] for value in self.graph.outputs.values()]

    def _enter(
        self, graph: Graph, arrays: Sequence[Any], sizes: dict[str, int], step: Step, decide: Decide
    ) -> list[Any]:
        expect_requirements(graph.entry_requirements, sizes)
        return self._nested[graph].run(arrays, sizes, step, decide)

    def _scan(
        self, node: Node, operands: Sequence[Any], sizes: dict[str, int], step: Step, decide: Decide
    ) -> list[Any]:
        carries, sliced, whole = scan_parts(node, operands)
        count, length = len(carries), evaluate(node.attrs["length"], sizes)
        stacks = [self._new_stack([evaluate(size, sizes) for size in x.shape], x.dtype) for x in node.results[count:]]
        for trip in reversed(range(length)) if node.attrs["reverse"] else range(length):
            inputs = [*carries, *(x[trip, ...] for x in sliced), *whole]
            results = self._enter(node.attrs["body"], inputs, sizes, step, decide)
            carries = results[:count]
            for stack, row in zip(stacks, results[count:]):
                stack[trip] = row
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
