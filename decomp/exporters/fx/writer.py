"""The nodes of an FX graph, as they are written, and the module that holds its tensors."""

import keyword
import math
import operator
import re
from collections import defaultdict
from collections.abc import Callable, Container, Iterable
from functools import reduce
from typing import Any

import numpy as np
import torch
from torch import fx, nn

from decomp.exporters.sizes import Operation, SizeArithmetic
from decomp.foreign.torch_arrays import to_tensor
from primitives import DType, Graph, Value
from primitives.ir.types import Array
from shape_infer import Condition, Size, symbol

aten = torch.ops.aten

_ARITHMETIC: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.floordiv,
    "minimum": torch.sym_min,
    "maximum": torch.sym_max,
}
_RELATIONS = {"==": operator.eq, "!=": operator.ne, "<=": operator.le}
#: What the generated `forward` refers to, so that an argument must not.
_IN_SCOPE = frozenset({"self", "torch", "inf", "nan", "getattr", "math_floor"})
_MODULE_ATTRIBUTES = frozenset(dir(fx.GraphModule(nn.Module(), fx.Graph())))


def torch_dtype(dtype: DType) -> torch.dtype:
    found: torch.dtype = getattr(torch, dtype.numpy.name)
    return found


def _free_name(name: str, *taken: Container[str]) -> str:
    """FX pastes names into Python source, so they keep only letters, digits and underscores."""
    name = re.sub(r"\W|^$", "_", name, flags=re.ASCII)
    while keyword.iskeyword(name) or any(name in names for names in taken):
        name += "_"
    return name


class Writer(SizeArithmetic[Any]):
    """A size is a Python integer, or a node that gives one."""

    def __init__(self, graph: Graph, outer: "Writer | None" = None) -> None:
        """A nested graph's module takes its inputs, and then what the `outer` writer gives as `surroundings`."""
        super().__init__(graph)
        self.graph = fx.Graph()
        #: Holds the tensors, in submodules as their dotted names say.
        self.root = nn.Module()
        self.constants: list[str] = []
        self._tensor_names: defaultdict[nn.Module, set[str]] = defaultdict(set)
        self._inputs: dict[str, fx.Node] = {}
        self._extents: dict[tuple[str, int], fx.Node] = {}
        taken = set(_IN_SCOPE)
        for name in graph.inputs:
            if name not in graph.stored:
                argument = _free_name(name if name[:1].isalpha() else f"x{name}", taken)
                self._inputs[name] = self.graph.placeholder(argument)
                taken |= {argument, self._inputs[name].name}  # FX copies `X` to `x`, and `input` to `input_1`
        for name, array in graph.stored.items():
            trained = graph.inputs[name].dtype.is_float and name not in graph.frozen
            self._inputs[name] = self._hold(name, array, trained)
        self.nodes: dict[Value, fx.Node] = {value: self._inputs[name] for name, value in graph.inputs.items()}
        #: New tensors are made on this one's device.
        self.anchor: fx.Node
        #: The names of the sizes that the inputs do not give: those from outside, and those that have been read.
        self._defined_sizes: list[str] = []
        self._is_nested = outer is not None
        if outer is None:
            self.anchor = next(iter(self._inputs.values()), None) or self.constant(np.zeros((), bool))
        else:
            self.anchor = self.graph.placeholder("anchor")
            self.facts = outer.facts.extended(graph.requirements)
            for at, name in enumerate(outer._known_sizes()):
                self.define_size(name, self.graph.placeholder(f"size{at}"))

    def define_size(self, name: str, integer: Any) -> None:
        super().define_size(name, integer)
        self._defined_sizes.append(name)

    def _known_sizes(self) -> list[str]:
        return [*(() if self._is_nested else self.size_names), *self._defined_sizes]

    def surroundings(self) -> list[Any]:
        return [self.anchor, *(self(symbol(name)) for name in self._known_sizes())]

    def call(self, module: nn.Module, *args: Any) -> fx.Node:
        children = dict(self.root.named_children())
        name = _free_name(f"{type(module).__name__.lower()}_{len(children)}", children, self._tensor_names[self.root])
        self.root.add_module(name, module)
        return self.graph.call_module(name, args)

    def _hold(self, name: str, array: Array, trained: bool = False) -> fx.Node:
        *folders, leaf = name.split(".")
        owner, path = self.root, []
        for folder in folders:
            path.append(_free_name(folder, _MODULE_ATTRIBUTES, self._tensor_names[owner]))
            if not hasattr(owner, path[-1]):
                owner.add_module(path[-1], nn.Module())
            owner = getattr(owner, path[-1])
        path.append(_free_name(leaf, _MODULE_ATTRIBUTES, self._tensor_names[owner], dict(owner.named_children())))
        self._tensor_names[owner].add(path[-1])
        if trained:
            owner.register_parameter(path[-1], nn.Parameter(to_tensor(array), requires_grad=False))
        else:
            owner.register_buffer(path[-1], to_tensor(array))
        return self.graph.get_attr(".".join(path))

    def constant(self, array: Array) -> fx.Node:
        node = self._hold(f"constant_{len(self.constants)}", array)
        self.constants.append(str(node.target))
        return node

    def op(self, function: Callable[..., Any], *args: Any, **kwargs: Any) -> fx.Node:
        def node_of(arg: Any) -> Any:
            return self.nodes[arg] if isinstance(arg, Value) else arg

        return self.graph.call_function(function, fx.node.map_aggregate(args, node_of), kwargs)

    def sizes(self, sizes: Iterable[Size]) -> list[Any]:
        return list(map(self, sizes))

    def full(self, shape: Iterable[Size], value: Any, dtype: DType) -> fx.Node:
        return self.op(aten.new_full.default, self.anchor, self.sizes(shape), value, dtype=torch_dtype(dtype))

    def integer(self, value: int) -> Any:
        return value

    def extent(self, input: str, axis: int) -> Any:
        if (input, axis) not in self._extents:
            self._extents[input, axis] = self.op(aten.sym_size.int, self._inputs[input], axis)
        return self._extents[input, axis]

    def apply(self, operation: Operation, a: Any, b: Any) -> Any:
        return self.op(_ARITHMETIC[operation], a, b)

    def floor_scale(self, a: Any, scale: float) -> Any:
        return self.op(math.floor, self.op(operator.mul, a, scale))

    def check(self, condition: Condition, message: str) -> None:
        cases = [self.op(_RELATIONS[relation], self(a), self(b)) for a, relation, b in condition.alternatives]
        self.op(aten._assert_scalar.default, reduce(lambda a, b: self.op(operator.or_, a, b), cases), message)

    def check_type(self, name: str, value: Value) -> None:
        """ATen would broadcast or promote its way past a wrong rank, fixed size or dtype."""
        self.op(aten._assert_tensor_metadata.default, value, dtype=torch_dtype(value.dtype))
        self.op(aten.permute.default, value, list(range(value.ndim)))  # a test of the rank that PyTorch can trace
        for axis, size in enumerate(value.shape):
            if isinstance(size, int):
                fits = self.op(operator.eq, self.extent(name, axis), size)
                self.op(aten._assert_scalar.default, fits, f"{name} should be {value.type}.")
