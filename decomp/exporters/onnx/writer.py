"""The nodes and constants of an ONNX graph, as they are written."""

import itertools
from collections.abc import Hashable, Iterable, Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from decomp.exporters.sizes import Operation, SizeArithmetic, within_64_bits
from decomp.foreign.onnx_types import ELEMENT_TYPES
from primitives import DType, Graph, Value
from primitives.ir.types import F64, I64, Array
from shape_infer import Condition, Size, Sym

_ARITHMETIC = {"add": "Add", "subtract": "Sub", "multiply": "Mul", "divide": "Div", "minimum": "Min", "maximum": "Max"}


class OnnxNode(NamedTuple):
    op_type: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attributes: dict[str, Any]
    name: str = ""


class Writer(SizeArithmetic[str]):
    """A tensor is known by its name. A size is an int64 vector of one element, so that shapes are concatenations."""

    def __init__(self, graph: Graph) -> None:
        super().__init__(graph)
        self.nodes: list[OnnxNode] = []
        self.constants: dict[str, Array] = {}
        self.names: dict[Value, str] = {value: name for name, value in graph.inputs.items()}
        #: The integers that come from the caller's, and so may be negative where they are used as positions.
        self.unchecked = {value for value in graph.inputs.values() if value.dtype.is_integer}
        taken = {*graph.inputs, *graph.outputs}
        self._fresh = (name for number in itertools.count() if (name := f"t{number}") not in taken)
        self._shared: dict[Hashable, str] = {}

    def op(self, op_type: str, *inputs: Value | str, results: int = 1, **attributes: Any) -> str:
        """The name of the node's last result. An equal node is written only once."""
        names = tuple(each if isinstance(each, str) else self.names[each] for each in inputs)
        key = op_type, names, repr(attributes)
        if key not in self._shared:
            outputs = tuple(itertools.islice(self._fresh, results))
            self.nodes.append(OnnxNode(op_type, names, outputs, attributes))
            self._shared[key] = outputs[-1]
        return self._shared[key]

    def cast(self, x: Value | str, dtype: DType) -> str:
        return self.op("Cast", x, to=ELEMENT_TYPES[dtype])

    def constant(self, value: Any, dtype: Any = np.int64) -> str:
        array = np.asarray(value, dtype)
        key = array.dtype, array.shape, array.tobytes() if array.size <= 64 else next(self._fresh)
        if key not in self._shared:
            self._shared[key] = next(self._fresh)
            self.constants[self._shared[key]] = array
        return self._shared[key]

    def vector(self, sizes: Iterable[Size]) -> str:
        parts: list[str] = []
        for dynamic, run in itertools.groupby(sizes, lambda size: isinstance(size, Sym)):
            group = list(run)
            parts += map(self, group) if dynamic else [self.constant(group)]
        if not parts:
            return self.constant([])
        return self.op("Concat", *parts, axis=0) if len(parts) > 1 else parts[0]

    def scalar(self, size: Size) -> str:
        return self.op("Squeeze", self(size)) if isinstance(size, Sym) else self.constant(size)

    def integer(self, value: int) -> str:
        return self.constant([within_64_bits(value)])

    def extent(self, input: str, axis: int) -> str:
        return self.op("Shape", input, start=axis, end=axis + 1)

    def apply(self, operation: Operation, a: str, b: str) -> str:
        return self.op(_ARITHMETIC[operation], a, b)

    def floor_scale(self, a: str, scale: float) -> str:
        return self.cast(self.op("Floor", self.op("Mul", self.cast(a, F64), self.constant(scale, np.float64))), I64)

    def check(self, condition: Condition, message: str) -> None:
        """ONNX has no assertion. This node reads out of range unless `condition` holds, and an error gives its name."""
        cases = []
        for left, relation, right in condition.alternatives:
            test = self.op("LessOrEqual" if relation == "<=" else "Equal", self(left), self(right))
            cases.append(self.op("Not", test) if relation == "!=" else test)
        position = self.op("Where", reduce(lambda a, b: self.op("Or", a, b), cases), self(0), self(1))
        result = next(self._fresh)
        self.nodes.append(OnnxNode("Gather", (self(0), position), (result,), {}, f"{message} ({result})"))

    def name_outputs(self, names: Sequence[str], values: Iterable[Value]) -> None:
        """Rename the tensors that are outputs. One that is an input, a constant or another output is copied."""
        computed = {output for node in self.nodes for output in node.outputs}
        renamed: dict[str, str] = {}
        for name, source in zip(names, map(self.names.__getitem__, values)):
            if source in computed and source not in renamed:
                renamed[source] = name
            elif source != name:
                self.nodes.append(OnnxNode("Identity", (source,), (name,), {}))
        self.nodes = [
            node._replace(
                inputs=tuple(renamed.get(name, name) for name in node.inputs),
                outputs=tuple(renamed.get(name, name) for name in node.outputs),
            )
            for node in self.nodes
        ]
