"""The nodes and constants of an ONNX graph, as they are written."""

import itertools
from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

import primitives as p
from decomp.exporters.confines import Confines
from decomp.exporters.functions import Function
from decomp.exporters.sizes import Operation, SizeArithmetic, within_64_bits
from decomp.foreign.onnx_types import ELEMENT_TYPES
from primitives import DType, Graph, TensorType, Value
from primitives.ir.types import F64, I64, Array
from shape_infer import Condition, Size, Sym

_ARITHMETIC = {"add": "Add", "subtract": "Sub", "multiply": "Mul", "divide": "Div", "minimum": "Min", "maximum": "Max"}
#: What the data can make fail, and so must not run for a loop that has no trips.
_INDEXING = frozenset({"Gather", "GatherElements", "ScatterElements"})


@dataclass
class OnnxNode:
    op_type: str
    inputs: list[str]
    outputs: list[str]
    attributes: dict[str, Any]
    #: What it means that the node fails. That becomes its name, which a runtime's error gives.
    failure: str = ""
    #: For a call, what it calls.
    function: Function | None = None


class Subgraph(NamedTuple):
    """An attribute of `Loop` or `If`. Its nodes may read any tensor of the graphs around it."""

    inputs: dict[str, TensorType]
    nodes: list[OnnxNode]
    outputs: dict[str, TensorType]


@dataclass
class Scope:
    """A graph that is being written."""

    #: Whether it is a loop's body whose nodes are valid outside it too.
    lets_nodes_out: bool = False
    nodes: list[OnnxNode] = field(default_factory=list)
    #: The tensors that it defines.
    names: set[str] = field(default_factory=set)
    shared: dict[Hashable, str] = field(default_factory=dict)


class Writer(SizeArithmetic[str]):
    """A tensor is known by its name. A size is an int64 vector of one element, so that shapes are concatenations."""

    def __init__(self, graph: Graph, confines: Confines) -> None:
        super().__init__(graph)
        self.confines = confines
        #: Those of every scope.
        self.nodes: list[OnnxNode] = []
        self._scopes = [Scope()]
        self.constants: dict[str, Array] = {}
        self.names: dict[Value, str] = {value: name for name, value in graph.inputs.items()}
        #: The integers that come from the caller's, and so may be negative where they are used as positions.
        self.unchecked = {value for value in graph.inputs.values() if value.dtype.is_integer}
        taken = {*graph.inputs, *graph.outputs}
        self._fresh = (name for number in itertools.count() if (name := f"t{number}") not in taken)
        self._constant_names: dict[Hashable, str] = {}

    @property
    def scope(self) -> Scope:
        return self._scopes[-1]

    @property
    def is_nested(self) -> bool:
        return len(self._scopes) > 1

    @contextmanager
    def within(self, nested: Graph, scope: Scope) -> Iterator[None]:
        self._scopes.append(scope)
        with self.sizes_within(nested.requirements):
            yield
        self._scopes.pop()

    def new_name(self, scope: Scope | None = None) -> str:
        name = next(self._fresh)
        (scope or self.scope).names.add(name)
        return name

    def add(
        self, op_type: str, inputs: Iterable[str], results: int = 1, scope: Scope | None = None, **attributes: Any
    ) -> OnnxNode:
        """A new node, by default in the innermost scope."""
        node = OnnxNode(op_type, list(inputs), [self.new_name(scope) for _ in range(results)], attributes)
        (scope or self.scope).nodes.append(node)
        self.nodes.append(node)
        return node

    def op(
        self, op_type: str, *inputs: Value | str, results: int = 1, on_sizes: bool = False, **attributes: Any
    ) -> str:
        """The name of the node's last result. An equal node is written only once.

        What is the same in every trip goes before its loop. Arithmetic `on_sizes` cannot fail, and leaves a branch too.
        """
        names = tuple(each if isinstance(each, str) else self.names[each] for each in inputs)
        key = op_type, names, repr(attributes)
        for scope in self._scopes:
            if key in scope.shared:
                return scope.shared[key]
        for home in reversed(self._scopes):
            may_leave = on_sizes or (home.lets_nodes_out and op_type not in _INDEXING)
            if not (may_leave and home.names.isdisjoint(names)):
                break
        home.shared[key] = self.add(op_type, names, results, home, **attributes).outputs[-1]
        return home.shared[key]

    def cast(self, x: Value | str, dtype: DType) -> str:
        return self.op("Cast", x, to=ELEMENT_TYPES[dtype])

    def constant(self, value: Any, dtype: Any = np.int64) -> str:
        array = np.asarray(value, dtype)
        key = array.dtype, array.shape, array.tobytes() if array.size <= 64 else next(self._fresh)
        if key not in self._constant_names:
            self._constant_names[key] = next(self._fresh)
            self.constants[self._constant_names[key]] = array
        return self._constant_names[key]

    def vector(self, sizes: Iterable[Size]) -> str:
        parts: list[str] = []
        for dynamic, run in itertools.groupby(sizes, lambda size: isinstance(size, Sym)):
            group = list(run)
            parts += map(self, group) if dynamic else [self.constant(group)]
        if not parts:
            return self.constant([])
        return self.op("Concat", *parts, axis=0, on_sizes=True) if len(parts) > 1 else parts[0]

    def scalar(self, size: Size) -> str:
        return self.op("Squeeze", self(size), on_sizes=True) if isinstance(size, Sym) else self.constant(size)

    def integer(self, value: int) -> str:
        return self.constant([within_64_bits(value)])

    def extent(self, input: str, axis: int) -> str:
        return self.op("Shape", input, start=axis, end=axis + 1, on_sizes=True)

    def apply(self, operation: Operation, a: str, b: str) -> str:
        return self.op(_ARITHMETIC[operation], a, b, on_sizes=True)

    def floor_scale(self, a: str, scale: float) -> str:
        return self.cast(self.op("Floor", self.op("Mul", self.cast(a, F64), self.constant(scale, np.float64))), I64)

    def check(self, condition: Condition, message: str, gather: str = "Gather") -> str:
        """ONNX has no assertion. This node fails unless `condition` holds, and else gives the size 0.

        It reads out of range; or, for a target that cannot gather, makes two elements of one.
        """
        cases = []
        for left, relation, right in condition.alternatives:
            test = self.op("LessOrEqual" if relation == "<=" else "Equal", self(left), self(right))
            cases.append(self.op("Not", test) if relation == "!=" else test)
        holds = reduce(lambda a, b: self.op("Or", a, b), cases)
        if self.confines.has(p.gather):
            node = self.add(gather, [self(0), self.op("Where", holds, self(0), self(1))])
        else:
            node = self.add("Reshape", [self(0), self.op("Where", holds, self(1), self(2))])
        node.failure = message
        return node.outputs[0]

    def name_outputs(self, names: Sequence[str], sources: Iterable[str]) -> None:
        """Rename the tensors that are outputs. One that is an input, a constant or another output is copied."""
        renamed: dict[str, str] = {}
        for name, source in zip(names, sources):
            if source in self.scope.names and source not in renamed:
                renamed[source] = name
            elif source != name:
                self.add("Identity", [source]).outputs = [name]
        for node in self.nodes:
            node.inputs = [renamed.get(name, name) for name in node.inputs]
            node.outputs = [renamed.get(name, name) for name in node.outputs]
