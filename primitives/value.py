"""A symbolic tensor, with the usual operators."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NoReturn, TypeAlias

import primitives as p
from primitives.types import BOOL, DType, TensorType
from shape_infer import DecompError, Shape, ShapeError, Size, Sym

if TYPE_CHECKING:
    from primitives.node import Node


class Operators:
    """Python's operators, spelled as primitives. They broadcast, and give scalars the tensor's dtype."""

    __slots__ = ()
    __array_ufunc__ = None  # NumPy operands defer to our reflected operators
    __hash__ = object.__hash__

    def __add__(self: Any, other: Operand) -> Value:
        return p.add(self, other)

    def __radd__(self: Any, other: Operand) -> Value:
        return p.add(other, self)

    def __sub__(self: Any, other: Operand) -> Value:
        return p.sub(self, other)

    def __rsub__(self: Any, other: Operand) -> Value:
        return p.sub(other, self)

    def __mul__(self: Any, other: Operand) -> Value:
        return p.mul(self, other)

    def __rmul__(self: Any, other: Operand) -> Value:
        return p.mul(other, self)

    def __truediv__(self: Any, other: Operand) -> Value:
        return p.div(self, other)

    def __rtruediv__(self: Any, other: Operand) -> Value:
        return p.div(other, self)

    def __pow__(self: Any, other: Operand) -> Value:
        return p.pow(self, other)

    def __rpow__(self: Any, other: Operand) -> Value:
        return p.pow(other, self)

    def __matmul__(self: Any, other: Value) -> Value:
        return p.matmul(self, other)

    def __neg__(self: Any) -> Value:
        return p.mul(self, -1)

    def __lt__(self: Any, other: Operand) -> Value:
        return p.less(self, other)

    def __gt__(self: Any, other: Operand) -> Value:
        return p.less(other, self)

    def __le__(self: Any, other: Operand) -> Value:
        return p.add(p.less(self, other), p.equal(self, other))

    def __ge__(self: Any, other: Operand) -> Value:
        return p.add(p.less(other, self), p.equal(self, other))

    def __eq__(self: Any, other: Operand) -> Value:  # type: ignore[override]
        return p.equal(self, other)

    def __ne__(self: Any, other: Operand) -> Value:  # type: ignore[override]
        return p.equal(p.equal(self, other), False)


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
        return p.transpose(self, range(self.ndim)[::-1])

    @property
    def mT(self) -> Value:
        return p.arrays.move_axis(self, -1, -2)

    def astype(self, dtype: DType | str) -> Value:
        return p.cast(self, dtype)

    def reshape(self, *shape: Any) -> Value:
        return p.reshape(self, shape[0] if len(shape) == 1 and isinstance(shape[0], tuple | list) else shape)

    def __getitem__(self, index: Any) -> Value:
        return p.subscripts.subscript(self, index)

    def __neg__(self) -> Value:
        return p.mul(self, -1) if self.dtype.is_float else p.sub(0, self)

    def __abs__(self) -> Value:
        return p.arrays.absolute(self)

    def __truediv__(self, other: Operand) -> Value:
        return p.div(self._needs(self.dtype.is_float, "/ needs floats; use // or cast"), other)

    def __rtruediv__(self, other: Operand) -> Value:
        return p.div(other, self._needs(self.dtype.is_float, "/ needs floats; use // or cast"))

    def __floordiv__(self, other: Operand) -> Value:
        return p.floor(p.div(self, other)) if self.dtype.is_float else p.div(self, other)

    def __rfloordiv__(self, other: Operand) -> Value:
        return p.floor(p.div(other, self)) if self.dtype.is_float else p.div(other, self)

    def __mod__(self, other: Operand) -> Value:
        return self - self // other * other

    def __rmod__(self, other: Operand) -> Value:
        return other - other // self * self

    def __and__(self, other: Operand) -> Value:
        return p.mul(self._needs(self.dtype is BOOL, "& needs bool"), other)

    def __or__(self, other: Operand) -> Value:
        return p.add(self._needs(self.dtype is BOOL, "| needs bool"), other)

    def __xor__(self, other: Operand) -> Value:
        return self._needs(self.dtype is BOOL, "^ needs bool") != other

    __rand__, __ror__, __rxor__ = __and__, __or__, __xor__

    def __invert__(self) -> Value:
        return p.equal(self._needs(self.dtype is BOOL, "~ needs bool"), False)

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


#: What an operator accepts: a value, or a scalar or size that takes the other operand's dtype.
Operand: TypeAlias = Value | Sym | float
