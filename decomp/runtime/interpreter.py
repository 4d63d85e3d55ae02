"""The reference executor: each primitive's NumPy meaning, one node at a time."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from decomp.runtime.machine import expect_memory
from primitives import Graph, Node, Value
from primitives.op import Array, IndexOutOfRange, Primitive
from shape_infer import DecompError, ShapeError, Size, evaluate

#: Their results take no memory of their own.
_VIEWS = frozenset({"broadcast", "slice", "transpose", "window"})

#: Their results take no memory of their own.
_VIEWS = frozenset({"broadcast", "reshape", "transpose", "slice", "window", "stop_gradient"})


class Interpreter:
    """Runs a graph of primitives."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        last_uses = {value: node for node in graph.nodes for value in node.inputs}
        for value in graph.outputs.values():
            last_uses.pop(value, None)
        self._dying: dict[Node, list[Value]] = {node: [] for node in graph.nodes}
        for value, node in last_uses.items():
            self._dying[node].append(value)
        computed = (node.output for node in graph.nodes if node.op.name not in _VIEWS)
        self._dense_types = {value.type for value in (*computed, *graph.outputs.values())}

    def bind_and_run(self, arrays: Sequence[Array]) -> list[Array]:
        shapes = {name: array.shape for name, array in zip(self.graph.inputs, arrays)}
        return self.run(arrays, self.graph.binder.bind(shapes))

    def run(
        self, arrays: Sequence[Array], sizes: Mapping[str, int], observe: Callable[[Node, Array], None] | None = None
    ) -> list[Array]:
        """The outputs, from checked inputs in order. `observe` sees each node's result."""
        values = dict(zip(self.graph.inputs.values(), arrays))
        memo: dict[Size, Size] = {}
        for dtype, shape in self._dense_types:
            expect_memory(math.prod([evaluate(size, sizes, memo) for size in shape]) * dtype.numpy.itemsize)
        for node in self.graph.nodes:
            attrs = node.attrs.map_sizes(lambda size: evaluate(size, sizes, memo))
            if node.op.name not in _VIEWS:
                elements = math.prod([evaluate(size, sizes, memo) for size in node.output.shape])
                expect_memory(elements * node.output.dtype.compute.numpy.itemsize)
            result = values[node.output] = self._evaluate(node, [values[value] for value in node.inputs], attrs)
            if observe is not None:
                observe(node, result)
            for value in self._dying[node]:
                del values[value]
        expect_memory(sum(values[value].nbytes for value in self.graph.outputs.values()))
        try:
            return [np.array(values[value], order="C") for value in self.graph.outputs.values()]
        except (MemoryError, ValueError) as error:
            raise DecompError(f"There is not enough memory for the outputs: {error}") from None

    def _evaluate(self, node: Node, operands: Sequence[Array], attrs: Mapping[str, Any]) -> Array:
        assert isinstance(node.op, Primitive)
        try:
            return node.op.evaluate(operands, attrs, node.output.dtype)
        except IndexOutOfRange as error:
            raise index_error(self.graph, node, error.index, error.extent) from None
        except (MemoryError, ValueError, OverflowError) as cause:
            failure = DecompError(f"There is not enough memory for {node.output.type}: {cause}")
            failure.where = node.describe()
            raise failure from cause


def index_error(graph: Graph, node: Node, index: int, extent: int) -> ShapeError:
    """The error for a bad index at a gather or scatter_add, with the inputs that the index came from."""
    names = [name for name in graph.inputs_reaching(node.inputs[1]) if graph.inputs[name].dtype.is_integer]
    error = IndexOutOfRange(index, extent, f", from {' or '.join(names)}," if 0 < len(names) <= 3 else "")
    error.where = node.describe()
    return error
