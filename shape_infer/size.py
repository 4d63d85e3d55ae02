"""Sizes: a Python `int` when static, otherwise an interned `Sym`."""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Callable, Iterable
from fractions import Fraction
from functools import lru_cache, reduce
from numbers import Integral
from typing import Any, NoReturn, TypeAlias

import sympy

from shape_infer.bounds import ALWAYS
from shape_infer.errors import ShapeError
from shape_infer.functions import (
    Broadcast,
    Expr,
    FloorDiv,
    FloorScale,
    Greatest,
    Least,
    floor_divide_by_integer,
    multiply,
)

_memoised = lru_cache(maxsize=1 << 16)


def _operator(function: Callable[[Size, Size], Size], *, reflected: bool = False) -> Callable[[Sym, Size], Size]:
    def method(self: Sym, other: Any) -> Any:
        if type(other) is not int and type(other) is not Sym:
            if not isinstance(other, Integral):
                return NotImplemented
            other = int(other)
        return function(other, self) if reflected else function(self, other)

    return method


@_memoised
def _add(a: Size, b: Size) -> Size:
    return from_expr(to_expr(a) + to_expr(b))


@_memoised
def _subtract(a: Size, b: Size) -> Size:
    return from_expr(to_expr(a) - to_expr(b))


@_memoised
def _multiply(a: Size, b: Size) -> Size:
    return from_expr(multiply(to_expr(a), to_expr(b)))


@_memoised
def floor_divide(a: Size, b: Size) -> Size:
    """`a // b`, but 0 where `b` is 0, so that every size has a value."""
    if isinstance(b, int):
        return from_expr(floor_divide_by_integer(to_expr(a), b))
    if a == 0:
        return 0
    if ALWAYS.of(b.expr)[0] >= 1 and (quotient := _cancel(a, b)) is not None:
        return quotient
    return from_expr(FloorDiv(to_expr(a), b.expr))


def _remainder(a: Size, b: Size) -> Size:
    return a - b * floor_divide(a, b)


class Sym:
    """An integer that depends on named sizes, each of which is 0 or more.

    Equal normal forms are one object, so `==` means "known to be equal". `<` and its kin answer only what holds at
    every size, and otherwise raise; `Facts.decide` gives the three-valued answer.
    """

    __slots__ = ("expr",)
    __array_ufunc__ = None  # NumPy scalars defer to our reflected operators
    expr: Expr

    __add__ = __radd__ = _operator(_add)
    __mul__ = __rmul__ = _operator(_multiply)
    __sub__ = _operator(_subtract)
    __rsub__ = _operator(_subtract, reflected=True)
    __floordiv__ = _operator(floor_divide)
    __rfloordiv__ = _operator(floor_divide, reflected=True)
    __mod__ = _operator(_remainder)
    __rmod__ = _operator(_remainder, reflected=True)

    def __neg__(self) -> Size:
        return _subtract(0, self)

    def __pow__(self, power: int) -> Size:
        if not isinstance(power, int) or power < 0:
            self._needs_a_value(f"{self} ** {power}")
        return product([self] * power)

    def __le__(self, other: Size) -> bool:
        return self._compare(other, "<=", 1, 0)

    def __lt__(self, other: Size) -> bool:
        return self._compare(other, "<", 1, 1)

    def __ge__(self, other: Size) -> bool:
        return self._compare(other, ">=", -1, 0)

    def __gt__(self, other: Size) -> bool:
        return self._compare(other, ">", -1, 1)

    def _compare(self, other: Any, sign: str, direction: int, margin: int) -> bool:
        if not is_size(other):
            return NotImplemented  # type: ignore[no-any-return]
        low, high = ALWAYS.of(to_expr((other - self) * direction))
        if low < margin <= high:
            self._needs_a_value(f"{self} {sign} {other}")
        return low >= margin

    def __bool__(self) -> bool:
        self._needs_a_value(f"bool({self})")

    def __int__(self) -> int:
        self._needs_a_value(f"int({self})")

    def __float__(self) -> float:
        self._needs_a_value(f"float({self})")

    @staticmethod
    def _needs_a_value(what: str) -> NoReturn:
        raise ShapeError(f"{what} depends on a dynamic size. Use minimum, maximum, require or dim instead.")

    def __repr__(self) -> str:
        from shape_infer.text import format_size

        return format_size(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return from_expr, (self.expr,)


Size: TypeAlias = int | Sym
Shape: TypeAlias = tuple[Size, ...]

_interned: dict[Expr, Sym] = {}
_unnamed = itertools.count()


def from_expr(expr: Expr) -> Size:
    if expr.is_Integer:
        return int(expr)
    found = _interned.get(expr)
    if found is None:
        found = Sym()
        found.expr = expr
        found = _interned.setdefault(expr, found)
    return found


def to_expr(size: Size) -> Expr:
    return size.expr if isinstance(size, Sym) else sympy.Integer(size)


def is_size(value: object) -> bool:
    return isinstance(value, Sym | Integral) and not isinstance(value, bool)


def is_static(*sizes: Size) -> bool:
    return all(isinstance(size, int) for size in sizes)


def symbol(name: str) -> Sym:
    """The size called `name`: any text but the empty string."""
    if not isinstance(name, str) or not name:
        raise ShapeError(f"A size's name should be text, but is {name!r}.")
    size = from_expr(sympy.Symbol(name, integer=True))
    assert isinstance(size, Sym)
    return size


def fresh_symbol() -> Sym:
    """A size that no other has been called so far."""
    names = (f"_{number}" for number in _unnamed)
    return symbol(next(name for name in names if sympy.Symbol(name, integer=True) not in _interned))


def read_symbol_name(number: int) -> str:
    """What the size is called that a graph reads from data after `number` others."""
    return f"_n{number}"


def reading_order(name: str) -> int:
    """The inverse of `read_symbol_name`; -1 for any other name."""
    return int(name[2:]) if re.fullmatch("_n[0-9]{1,9}", name) else -1


def symbol_name(size: Size) -> str | None:
    """The name of a bare symbol; None for any other size."""
    return str(size.expr.name) if isinstance(size, Sym) and size.expr.is_Symbol else None


@_memoised
def symbols_in(size: Size) -> frozenset[str]:
    return frozenset(free.name for free in to_expr(size).free_symbols)


def product(sizes: Iterable[Size]) -> Size:
    result: Size = 1
    for size in sizes:
        result = result * size
    return result


def _winner(atom: Any, a: Size, b: Size) -> Size | None:
    """The one that `atom` picks at every size, if there is one."""
    # The bounds of `b - a` may be tighter than those of `a - b`, and the normal form must not depend on the order.
    for first, second in ((a, b), (b, a)):
        low, high = ALWAYS.of(to_expr(first - second))
        if low >= 0 or high <= 0:
            larger, smaller = (first, second) if low >= 0 else (second, first)
            return larger if atom is Greatest else smaller
    return None


def _extreme(atom: Any, a: Size, b: Size) -> Size:
    if (winner := _winner(atom, a, b)) is not None:
        return winner
    # `max(0, max(0, T - 1) - 1)` is `max(0, T - 2)`, so that a long chain of slices does not nest.
    for outer, other in ((a, b), (b, a)):
        inner = to_expr(outer).as_coeff_Add()[1]
        if isinstance(inner, atom):
            first, second = (outer - from_expr(inner) + from_expr(arm) for arm in inner.args)
            for arm, rest in ((first, second), (second, first)):
                if _winner(atom, arm, other) == other:
                    return _extreme(atom, rest, other)
    return from_expr(atom(*sorted((to_expr(a), to_expr(b)), key=sympy.default_sort_key)))


@_memoised
def minimum(a: Size, b: Size) -> Size:
    return _extreme(Least, a, b)


@_memoised
def maximum(a: Size, b: Size) -> Size:
    return _extreme(Greatest, a, b)


def ceil_divide(a: Size, b: Size) -> Size:
    """`a / b` rounded up, for a positive `b`."""
    return floor_divide(a + b - 1, b)


@_memoised
def _cancel(a: Size, b: Size) -> Size | None:
    atoms = {atom: sympy.Dummy() for size in (a, b) for atom in to_expr(size).atoms(sympy.Function)}
    quotient, rest = sympy.div(to_expr(a).xreplace(atoms), to_expr(b).xreplace(atoms), domain="QQ")
    if rest != 0 or not all(count.is_Integer for count in quotient.as_coefficients_dict().values()):
        return None
    return from_expr(quotient.xreplace({dummy: atom for atom, dummy in atoms.items()}))


def exact_quotient(a: Size, b: Size) -> Size | None:
    """The `q` with `q * b == a` at every size, if there is one in closed form."""
    if isinstance(b, Sym):
        if a is b:
            return 1
        return 0 if a == 0 else _cancel(a, b)
    quotient = floor_divide(a, b)
    return quotient if b and quotient * b == a else None


@_memoised
def broadcast_size(a: Size, b: Size) -> Size:
    """`b if a == 1 else a`, for sizes that are equal unless one is 1. The caller requires that they are."""
    if a == b or b == 1 or (isinstance(a, int) and a != 1):
        return a
    if isinstance(a, int) or isinstance(b, int):
        return b
    parts = {part for s in (a, b) for part in (s.expr.args if isinstance(s.expr, Broadcast) else [s.expr])}
    return from_expr(Broadcast(*sorted(parts, key=sympy.default_sort_key)))


def spelled_out_broadcast(sizes: Iterable[Size]) -> Size:
    """`broadcast_size` in terms of minimum and maximum: 0 if any size is 0, else the largest."""
    parts = list(sizes)
    return reduce(maximum, parts) * reduce(minimum, [1, *parts])


def floor_scale(size: Size, scale: float) -> Size:
    """`floor(size * scale)` with the product rounded to float64, as frameworks size a resized image."""
    if not 0 <= scale < 2**31:
        raise ShapeError(f"A scale should be finite and not negative, but is {scale}.")
    if isinstance(size, int):
        return math.floor(size * scale)
    exact, simple = Fraction(scale), Fraction(scale).limit_denominator(1024)
    # The simple ratio gives the same floor unless a whole-numbered product could be rounded down.
    shortfall = simple - exact if size.expr.is_nonnegative else abs(simple - exact)
    if float(simple) == scale and shortfall <= simple / 2**54:
        return size * simple.numerator // simple.denominator
    return from_expr(FloorScale(size.expr, sympy.Rational(exact.numerator, exact.denominator)))
