"""Running a graph of primitives in float64, whatever its own dtypes."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

import primitives as p
from decomp.verification.inputs.sizes import Sizes
from primitives import DType, Graph, Node, Value
from primitives.op import Array, Primitive
from shape_infer import Size, evaluate

#: Sees a node, its attributes with integer sizes, its operands and its result.
Observer: TypeAlias = Callable[[Node, Mapping[str, Any], Sequence[Array], Array], None]


class Widened:
    """What depends on a floating input is computed in float64.

    The rest keeps its dtype, since its rounding is part of the meaning: it decides which pixel is nearest.
    """

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.varying = {value for value in graph.inputs.values() if value.dtype.is_float}
        for node in graph.nodes:
            if not self.varying.isdisjoint(node.inputs):
                self.varying.add(node.output)
        last_uses = {value: node for node in graph.nodes for value in node.inputs}
        kept = set(graph.outputs.values())
        #: The operands that nothing reads after each node.
        self.dying = {node: {x for x in node.inputs if last_uses[x] is node and x not in kept} for node in graph.nodes}
        self._sizes: Sizes | None = None
        self._attributes: list[Mapping[str, Any]] = []

    def run(
        self,
        arrays: Mapping[str, Array],
        sizes: Sizes,
        observe: Observer | None = None,
        stopped: dict[Node, Array] | None = None,
    ) -> dict[str, Array]:
        """`stopped` keeps the results of `stop_gradient`: the first run fills it, and later runs take them from it."""
        values: dict[Value, Array] = {x: widen(arrays[name], x.dtype) for name, x in self.graph.inputs.items()}
        for node, attrs in zip(self.graph.nodes, self._attributes_at(sizes)):
            assert isinstance(node.op, Primitive)
            operands, dtype = [values[x] for x in node.inputs], node.output.dtype
            if node.output in self.varying:
                operands = [widen(operand, x.dtype) for operand, x in zip(operands, node.inputs)]
                dtype = DType.F64 if dtype.is_float else dtype
            result = node.op.evaluate(operands, attrs, dtype)
            if stopped is not None and node.op is p.stop_gradient:
                result = stopped.setdefault(node, result)
            values[node.output] = result
            if observe is not None:
                observe(node, attrs, operands, result)
            for value in self.dying[node]:
                del values[value]
        return {name: widen(values[value], value.dtype) for name, value in self.graph.outputs.items()}

    def _attributes_at(self, sizes: Sizes) -> list[Mapping[str, Any]]:
        if sizes != self._sizes:
            memo: dict[Size, Size] = {}
            self._attributes = [n.attrs.map_sizes(lambda size: evaluate(size, sizes, memo)) for n in self.graph.nodes]
            self._sizes = sizes
        return self._attributes


def widen(array: Array, dtype: DType) -> Array:
    return array.astype(np.float64, copy=False) if dtype.is_float else array
