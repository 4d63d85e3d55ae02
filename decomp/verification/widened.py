"""Running a graph of primitives in float64, whatever its own dtypes."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

import primitives as p
from decomp.runtime.stepping import Stepper
from decomp.verification.inputs.sizes import Sizes
from primitives import DType, Graph, Node
from primitives.ir.primitive import Primitive
from primitives.ir.types import Array

#: Sees a node, its attributes with integer sizes, its operands and its result.
Observer: TypeAlias = Callable[[Node, Mapping[str, Any], Sequence[Array], Array], None]


class Widened:
    """What depends on a floating input is computed in float64.

    The rest keeps its dtype, since its rounding is part of the meaning: it decides which pixel is nearest.
    """

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.varying = graph.dataflow.descendants(value for value in graph.inputs.values() if value.dtype.is_float)
        self.stepper = Stepper(graph)

    def run(
        self,
        arrays: Mapping[str, Array],
        sizes: Sizes,
        observe: Observer | None = None,
        stopped: dict[Node, Array] | None = None,
    ) -> dict[str, Array]:
        """`stopped` keeps the results of `stop_gradient`: the first run fills it, and later runs take them from it."""

        def step(node: Node, operands: Sequence[Array], attrs: Mapping[str, Any]) -> tuple[Array]:
            assert isinstance(node.op, Primitive)
            dtype = node.output.dtype
            if node.output in self.varying:
                operands = [widen(operand, x.dtype) for operand, x in zip(operands, node.operands)]
                dtype = DType.F64 if dtype.is_float else dtype
            result = node.op.evaluate(operands, attrs, dtype)
            if stopped is not None and node.op is p.stop_gradient:
                result = stopped.setdefault(node, result)
            if observe is not None:
                observe(node, attrs, operands, result)
            return (result,)

        inputs = [widen(arrays[name], x.dtype) for name, x in self.graph.inputs.items()]
        outputs = zip(self.graph.outputs.items(), self.stepper.run(inputs, dict(sizes), step))
        return {name: widen(output, value.dtype) for (name, value), output in outputs}


def widen(array: Array, dtype: DType) -> Array:
    return array.astype(np.float64, copy=False) if dtype.is_float else array
