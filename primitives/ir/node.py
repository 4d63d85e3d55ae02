"""The steps of a graph, and the symbolic tensors between them."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple, NoReturn, TypeAlias

from primitives.ir.attributes import Attributes
from primitives.ir.op import Op, Trait
from primitives.ir.operators import Operators
from primitives.ir.types import BOOL, DType, TensorType
from shape_infer import DecompError, Shape, ShapeError, Size, Sym


class Origin(NamedTuple):
    """Where a node came from."""

    #: The foreign op, such as `aten.convolution_backward`.
    op: str = ""
    #: The module path or source line.
    place: str = ""
    #: The ops and pattern rules that were expanded to reach the node, outermost first.
    rules: tuple[str, ...] = ()
    #: Shared by the nodes that one node of the undecomposed graph became.
    group: int | None = None
    #: For a node that checks data by an index, what it means that the index is out of range.
    failure: str = ""

    def describe(self, op_name: str) -> str:
        """The heading of an error: the op that the user knows, and where it is."""
        name = self.rules[0] if self.rules else op_name
        source = ", ".join(part for part in (self.op and f"from {self.op}", self.place) if part)
        return f"{name} ({source})" if source else name


class Node:
    """An op applied to values. An omitted optional input, or a masked result, is None; primitives have neither."""

    __slots__ = ("attrs", "inputs", "op", "origin", "outputs")

    def __init__(self, op: Op, inputs: Slots, attrs: Attributes, origin: Origin, outputs: Slots = ()) -> None:
        self.op = op
        self.inputs = inputs
        self.attrs = attrs
        self.origin = origin
        self.outputs = outputs

    @property
    def operands(self) -> tuple[Value, ...]:
        """The inputs that are not omitted. For a primitive, that is all of them."""
        return tuple([value for value in self.inputs if value is not None])

    @property
    def results(self) -> tuple[Value, ...]:
        """The outputs that are not masked."""
        return tuple([value for value in self.outputs if value is not None])

    @property
    def output(self) -> Value:
        """The first result."""
        first = self.outputs[0]
        return self.results[0] if first is None else first

    @property
    def arguments(self) -> Mapping[str, Any]:
        """Inputs and attributes by parameter name. A `*name` parameter holds a tuple."""
        named: dict[str, Any] = dict(zip(self.op.input_names, self.inputs))
        if self.op.variadic:
            named[self.op.variadic] = self.inputs[len(self.op.input_names) :]
        return named | self.attrs

    @property
    def is_check(self) -> bool:
        """Whether it checks data, and says in `origin.failure` what it means that its index is out of range."""
        return bool(self.origin.failure) and self.op.has(Trait.INDEXING)

    def describe(self) -> str:
        return self.origin.describe(self.op.name)

    def __repr__(self) -> str:
        return f"<{self.op.name}: {', '.join(str(value.type) for value in self.results)}>"


class Value(Operators):
    """A graph input or a node's result. `==` builds a comparison, so tell values apart with `is`, or as dict keys."""

    __slots__ = ("dtype", "node", "scope", "shape", "type")
    __hash__ = object.__hash__

    def __init__(self, type: TensorType, node: Node | None, scope: object) -> None:
        self.type = type
        self.dtype: DType = type.dtype
        self.shape: Shape = type.shape
        #: The node that computes the value; None for an input.
        self.node = node
        self.scope = scope

    def __repr__(self) -> str:
        return f"<{self.node.op.name if self.node else 'input'}: {self.type}>"

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Size:
        return self.type.size

    @property
    def T(self) -> Value:
        return self._call("transpose", self, range(self.ndim)[::-1])

    @property
    def mT(self) -> Value:
        return self._call("move_axis", self, -1, -2)

    def astype(self, dtype: DType | str) -> Value:
        return self._call("cast", self, dtype)

    def reshape(self, *shape: Any) -> Value:
        is_one_sequence = len(shape) == 1 and isinstance(shape[0], tuple | list)
        return self._call("reshape", self, shape[0] if is_one_sequence else shape)

    def __getitem__(self, index: Any) -> Value:
        return self._call("subscript", self, index)

    def __neg__(self) -> Value:
        return self._call("mul", self, -1) if self.dtype.is_float else self._call("sub", 0, self)

    def __abs__(self) -> Value:
        return self._call("absolute", self)

    def __truediv__(self, other: Operand) -> Value:
        return self._call("div", self._needs(self.dtype.is_float, "/ needs floats; use // or cast"), other)

    def __rtruediv__(self, other: Operand) -> Value:
        return self._call("div", other, self._needs(self.dtype.is_float, "/ needs floats; use // or cast"))

    def __floordiv__(self, other: Operand) -> Value:
        return self._rounded_down(self._call("div", self, other))

    def __rfloordiv__(self, other: Operand) -> Value:
        return self._rounded_down(self._call("div", other, self))

    def _rounded_down(self, quotient: Value) -> Value:
        return self._call("floor", quotient) if quotient.dtype.is_float else quotient

    def __mod__(self, other: Operand) -> Value:
        return self - self // other * other

    def __rmod__(self, other: Operand) -> Value:
        return other - other // self * self

    def __and__(self, other: Operand) -> Value:
        return self._call("mul", self._needs(self.dtype is BOOL, "& needs bool"), other)

    def __or__(self, other: Operand) -> Value:
        return self._call("add", self._needs(self.dtype is BOOL, "| needs bool"), other)

    def __xor__(self, other: Operand) -> Value:
        return self._needs(self.dtype is BOOL, "^ needs bool") != other

    __rand__, __ror__, __rxor__ = __and__, __or__, __xor__

    def __invert__(self) -> Value:
        return self._call("equal", self._needs(self.dtype is BOOL, "~ needs bool"), False)

    def _needs(self, satisfied: bool, complaint: str) -> Value:
        if not satisfied:
            raise ShapeError(f"{complaint}. The operand is {self.type}.")
        return self

    def __bool__(self) -> NoReturn:
        raise DecompError(f"A {self.type} value is not known while tracing, so Python cannot branch on it. Use where.")

    def __float__(self) -> NoReturn:
        raise DecompError(f"A {self.type} value is not known while tracing, so it cannot become a Python number.")

    __int__ = __float__

    def __iter__(self) -> NoReturn:
        raise DecompError(f"A {self.type} value cannot be unpacked or looped over. Index it instead.")


def stand_in(type: TensorType) -> Value:
    """A value that is in no graph, for asking what a node would be on that type."""
    return Value(type, None, None)


#: What an operator accepts: a value, or a scalar or size that takes the other operand's dtype.
Operand: TypeAlias = Value | Sym | float
#: A node's inputs or outputs, in order.
Slots: TypeAlias = tuple[Value | None, ...]
