"""The reference executor: each primitive's NumPy meaning, one node at a time."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from decomp.runtime.machine import expect_memory
from decomp.runtime.stepping import Stepper
from primitives import DType, Graph, Node
from primitives.ir.graph import size_readers
from primitives.ir.op import Trait
from primitives.ir.primitive import IndexOutOfRange, Primitive
from primitives.ir.types import Array
from shape_infer import DecompError, Shape, Size, evaluate


class Interpreter:
    """Runs a graph of primitives."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self._stepper = Stepper(graph)
        computed = (node.output for node in graph.nodes if not node.op.has(Trait.VIEW))
        self._reads_sizes = bool(size_readers(graph))
        #: What is known to need memory before the run begins.
        self._dense_types = set() if self._reads_sizes else {x.type for x in (*computed, *graph.outputs.values())}

    def bind_and_run(self, arrays: Sequence[Array]) -> list[Array]:
        shapes = {name: array.shape for name, array in zip(self.graph.inputs, arrays)}
        return self.run(arrays, self.graph.binder.bind(shapes))

    def run(
        self, arrays: Sequence[Array], sizes: Mapping[str, int], observe: Callable[[Node, Array], None] | None = None
    ) -> list[Array]:
        """The outputs, from checked inputs in order. `observe` sees each node's result."""
        sizes = dict(sizes)
        memo: dict[Size, Size] | None = None if self._reads_sizes else {}

        def bytes_of(dtype: DType, shape: Shape) -> int:
            return math.prod([evaluate(size, sizes, memo) for size in shape]) * dtype.numpy.itemsize

        def step(node: Node, operands: Sequence[Array], attrs: Mapping[str, Any]) -> tuple[Array]:
            if not node.op.has(Trait.VIEW):
                expect_memory(bytes_of(node.output.dtype.compute, node.output.shape))
            result = self._evaluate(node, operands, attrs)
            if observe is not None:
                observe(node, result)
            return (result,)

        for type in self._dense_types:
            expect_memory(bytes_of(*type))
        outputs = self._stepper.run(arrays, sizes, step)
        expect_memory(sum(output.nbytes for output in outputs))
        try:
            return [np.array(output, order="C") for output in outputs]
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


def index_error(graph: Graph, node: Node, index: int, extent: int) -> DecompError:
    """The error for a bad index at a gather or scatter_add, with the inputs that the index came from."""
    reaching = graph.inputs_reaching(node.operands[1]) if node in graph.nodes else []
    names = [name for name in reaching if graph.inputs[name].dtype.is_integer]
    source = f", from {' or '.join(names)}," if 0 < len(names) <= 3 else ""
    error = DecompError(node.origin.failure) if node.origin.failure else IndexOutOfRange(index, extent, source)
    error.where = node.describe()
    return error
