"""Running a graph of primitives in float64, whatever its own dtypes."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

import primitives as p
from decomp.runtime.stepping import Stepper, empty_stack
from decomp.verification.inputs.sizes import Sizes
from decomp.verification.nesting import dataflow_within
from primitives import DType, Graph, Node
from primitives.ir.primitive import Primitive
from primitives.ir.types import Array

#: The result of each `stop_gradient`, by its node and how often that has run before.
Stopped: TypeAlias = dict[tuple[Node, int], Array]


class Widened:
    """What depends on a floating input is computed in float64.

    The rest keeps its dtype, since its rounding is part of the meaning: it decides which pixel is nearest.
    """

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.varying = dataflow_within(graph).descendants(x for x in graph.inputs.values() if x.dtype.is_float)
        self._stepper = Stepper(graph, wide_stack)

    def run(
        self,
        arrays: Mapping[str, Array],
        sizes: Sizes,
        observe: Callable[[Node, Array], None] | None = None,
        stopped: Stopped | None = None,
    ) -> dict[str, Array]:
        """`stopped` keeps the results of `stop_gradient`: the first run fills it, and later runs take them from it."""
        runs = Counter[Node]()

        def step(node: Node, operands: Sequence[Array], attrs: Mapping[str, Any]) -> tuple[Array]:
            result = self.evaluate(node, self.operands_of(node, operands), attrs)
            if stopped is not None and node.op is p.stop_gradient:
                runs[node] += 1
                first = stopped.setdefault((node, runs[node]), result)
                result = first if first.shape == result.shape else result
            if observe is not None:
                observe(node, result)
            return (result,)

        return self.named(self._stepper.run(self.inputs(arrays), dict(sizes), step))

    def inputs(self, arrays: Mapping[str, Array]) -> list[Array]:
        return [widen(arrays[name], x.dtype) for name, x in self.graph.inputs.items()]

    def named(self, outputs: Sequence[Array]) -> dict[str, Array]:
        return {name: widen(output, x.dtype) for (name, x), output in zip(self.graph.outputs.items(), outputs)}

    def operands_of(self, node: Node, arrays: Sequence[Array]) -> Sequence[Array]:
        return (
            [widen(each, x.dtype) for each, x in zip(arrays, node.operands)] if node.output in self.varying else arrays
        )

    def evaluate(self, node: Node, operands: Sequence[Array], attrs: Mapping[str, Any]) -> Array:
        assert isinstance(node.op, Primitive)
        is_wide = node.output.dtype.is_float and node.output in self.varying
        return node.op.evaluate(operands, attrs, DType.F64 if is_wide else node.output.dtype)


def wide_stack(shape: Sequence[int], dtype: DType) -> Array:
    return empty_stack(shape, DType.F64 if dtype.is_float else dtype)


def widen(array: Array, dtype: DType) -> Array:
    return array.astype(np.float64, copy=False) if dtype.is_float else array


def widen_all(arrays: Mapping[str, Array]) -> dict[str, Array]:
    return {name: widen(array, DType.of(array.dtype)) for name, array in arrays.items()}
