"""Turning a size into something else: an integer, another size, or code for a backend."""

from collections.abc import Mapping
from functools import lru_cache, reduce
from typing import Any, Protocol, TypeVar

import sympy

from shape_infer.errors import ShapeError
from shape_infer.functions import Broadcast, FloorDiv, FloorScale, Least, factors, terms
from shape_infer.size import (
    Size,
    Sym,
    broadcast_size,
    floor_divide,
    floor_scale,
    from_expr,
    maximum,
    minimum,
    spelled_out_broadcast,
    symbol,
    symbols_in,
)

T = TypeVar("T")


class SizeAlgebra(Protocol[T]):
    """The eight operations that every size is made of."""

    def integer(self, value: int, /) -> T: ...
    def symbol(self, name: str, /) -> T: ...
    def add(self, a: T, b: T, /) -> T: ...
    def multiply(self, a: T, b: T, /) -> T: ...
    def minimum(self, a: T, b: T, /) -> T: ...
    def maximum(self, a: T, b: T, /) -> T: ...

    def floor_divide(self, a: T, b: T, /) -> T:
        """Rounded down for either sign, and 0 where `b` is 0."""

    def floor_scale(self, a: T, scale: float, /) -> T:
        """`floor(float64(a) * scale)`."""


@lru_cache(maxsize=1 << 16)
def outermost(size: Sym) -> tuple[str, tuple[Any, ...]]:
    """A size's last operation and its operands, in an order that is the same in every process."""
    expr = size.expr
    if expr.is_Symbol:
        return "symbol", (expr.name,)
    if expr.is_Add:
        ordered = sorted(terms(expr), key=lambda term: (term[0] == 1, term[1] < 0, sympy.default_sort_key(term[0])))
        return "add", tuple(from_expr(monomial * count) for monomial, count in ordered)
    if expr.is_Mul or expr.is_Pow:
        ((monomial, count),) = terms(expr)
        parts = map(from_expr, sorted(factors(monomial), key=sympy.default_sort_key))
        return "multiply", tuple(parts) if count == 1 else (count, *parts)
    if isinstance(expr, FloorScale):
        return "floor_scale", (from_expr(expr.args[0]), float(expr.args[1]))
    names = {FloorDiv: "floor_divide", Broadcast: "broadcast", Least: "minimum"}
    return names.get(type(expr), "maximum"), tuple(map(from_expr, expr.args))


def interpret(size: Size, algebra: SizeAlgebra[T], memo: dict[Size, T] | None = None) -> T:
    """Rebuild `size` from the algebra's operations. Pass one `memo` to share common parts between sizes."""
    memo = {} if memo is None else memo
    if size in memo:
        return memo[size]
    if isinstance(size, int):
        result = algebra.integer(size)
    else:
        operation, operands = outermost(size)
        if operation == "symbol":
            result = algebra.symbol(operands[0])
        elif operation == "floor_scale":
            result = algebra.floor_scale(interpret(operands[0], algebra, memo), operands[1])
        elif operation == "broadcast" and not isinstance(algebra, Substitution):
            result = interpret(spelled_out_broadcast(operands), algebra, memo)
        else:
            result = reduce(getattr(algebra, operation), [interpret(part, algebra, memo) for part in operands])
    memo[size] = result
    return result


class Substitution:
    """Rebuilds a size with some symbols replaced."""

    minimum = staticmethod(minimum)
    maximum = staticmethod(maximum)
    floor_scale = staticmethod(floor_scale)

    def __init__(self, values: Mapping[str, Size]) -> None:
        self.values = values

    def integer(self, value: int) -> Size:
        return value

    def symbol(self, name: str) -> Size:
        return self.values[name] if name in self.values else symbol(name)

    def add(self, a: Size, b: Size) -> Size:
        return a + b

    def multiply(self, a: Size, b: Size) -> Size:
        return a * b

    def floor_divide(self, a: Size, b: Size) -> Size:
        if isinstance(a, int) and isinstance(b, int):
            return a // b if b else 0
        return floor_divide(a, b)

    def broadcast(self, a: Size, b: Size) -> Size:
        return broadcast_size(a, b)


def substitute(size: Size, values: Mapping[str, Size]) -> Size:
    """`size` with the named symbols replaced, all at once."""
    return size if isinstance(size, int) else interpret(size, Substitution(values))


def evaluate(size: Size, values: Mapping[str, int], memo: dict[Size, Size] | None = None) -> int:
    """The integer that `size` is, given every symbol in it."""
    result = size if isinstance(size, int) else interpret(size, Substitution(values), memo)
    if isinstance(result, Sym):
        raise ShapeError(f"No input gives the size {', '.join(sorted(symbols_in(result)))}.")
    return result


def solve_linear(size: Size, name: str) -> tuple[int, Size] | None:
    """`(a, b)` such that `size` is `a * name + b`, with `a` a non-zero integer and `b` free of `name`."""
    rest = substitute(size, {name: 0})
    slope = substitute(size, {name: 1}) - rest
    if isinstance(slope, int) and slope and slope * symbol(name) + rest == size:
        return slope, rest
    return None
