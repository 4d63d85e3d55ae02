"""The operators that symbolic tensors and patterns share."""

from typing import Self

from primitives.ir.methods import METHODS
from shape_infer import Sym


class Operators:
    """Python's operators, spelled as primitives. They broadcast, and give scalars the tensor's dtype."""

    __slots__ = ()
    __array_ufunc__ = None  # NumPy operands defer to our reflected operators
    __hash__ = object.__hash__

    def _call(self, name: str, *arguments: object) -> Self:
        result: Self = METHODS[name](*arguments)
        return result

    def __add__(self, other: Self | Sym | float) -> Self:
        return self._call("add", self, other)

    def __radd__(self, other: Self | Sym | float) -> Self:
        return self._call("add", other, self)

    def __sub__(self, other: Self | Sym | float) -> Self:
        return self._call("sub", self, other)

    def __rsub__(self, other: Self | Sym | float) -> Self:
        return self._call("sub", other, self)

    def __mul__(self, other: Self | Sym | float) -> Self:
        return self._call("mul", self, other)

    def __rmul__(self, other: Self | Sym | float) -> Self:
        return self._call("mul", other, self)

    def __truediv__(self, other: Self | Sym | float) -> Self:
        return self._call("div", self, other)

    def __rtruediv__(self, other: Self | Sym | float) -> Self:
        return self._call("div", other, self)

    def __pow__(self, other: Self | Sym | float) -> Self:
        return self._call("pow", self, other)

    def __rpow__(self, other: Self | Sym | float) -> Self:
        return self._call("pow", other, self)

    def __matmul__(self, other: Self) -> Self:
        return self._call("matmul", self, other)

    def __neg__(self) -> Self:
        return self._call("mul", self, -1)

    def __lt__(self, other: Self | Sym | float) -> Self:
        return self._call("less", self, other)

    def __gt__(self, other: Self | Sym | float) -> Self:
        return self._call("less", other, self)

    def __le__(self, other: Self | Sym | float) -> Self:
        return (self < other) + (self == other)

    def __ge__(self, other: Self | Sym | float) -> Self:
        return (self > other) + (self == other)

    def __eq__(self, other: Self | Sym | float) -> Self:  # type: ignore[override]
        return self._call("equal", self, other)

    def __ne__(self, other: Self | Sym | float) -> Self:  # type: ignore[override]
        return self._call("equal", self == other, False)
