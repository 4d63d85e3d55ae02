"""The integer functions of sizes, as sympy atoms, and their normal forms.

A normal form is an expanded polynomial with integer coefficients, over symbols and these atoms. sympy's own
`floor`, `Mod`, `Min` and `Max` are slow, and `Mod` simplifies wrongly, so none of them is used.
"""

from functools import lru_cache
from math import gcd
from typing import Any

import sympy

from shape_infer.errors import ShapeError

Expr = Any  # sympy ships no types

#: Far above any real shape, and low enough that a size which grows exponentially is refused at once.
MAX_PRODUCT_TERMS = 4096
MAX_POWER = 256


class _Atom(sympy.Function):  # type: ignore[misc]
    is_integer = True


class FloorDiv(_Atom):
    """Python's `a // b`, but 0 where `b` is 0."""


class Least(_Atom):
    """The smaller of two sizes."""


class Greatest(_Atom):
    """The larger of two sizes."""


class Broadcast(_Atom):
    """The common size of sizes that are each 1 or that size."""


class FloorScale(_Atom):
    """`floor(a * scale)` with the product rounded to float64; the second argument holds `scale` exactly."""


@lru_cache(maxsize=1 << 16)
def terms(expr: Expr) -> tuple[tuple[Expr, int], ...]:
    """The (monomial, coefficient) pairs of a normal form. The constant's monomial is 1."""
    pairs = (term.as_coeff_Mul() for term in sympy.Add.make_args(expr))
    return tuple((monomial, int(coefficient)) for coefficient, monomial in pairs if coefficient != 0)


def factors(monomial: Expr) -> list[Expr]:
    """The symbols and atoms of a monomial, each as often as its power."""
    powers = [factor.as_base_exp() for factor in sympy.Mul.make_args(monomial) if factor != 1]
    if any(int(power) > MAX_POWER for _, power in powers):
        raise ShapeError(f"A size has a power above the limit of {MAX_POWER}.")
    return [base for base, power in powers for _ in range(int(power))]


def multiply(left: Expr, right: Expr) -> Expr:
    if len(sympy.Add.make_args(left)) * len(sympy.Add.make_args(right)) > MAX_PRODUCT_TERMS:
        raise ShapeError(f"A product of sizes has more terms than the limit of {MAX_PRODUCT_TERMS}.")
    return sympy.Add(*(a * b for a in sympy.Add.make_args(left) for b in sympy.Add.make_args(right)))


def floor_divide_by_integer(numerator: Expr, divisor: int) -> Expr:
    """Take whole multiples out of the division, so that `(H - 1)//2 + 1` and `(H + 1)//2` are one expression."""
    if divisor == 0:
        return sympy.S.Zero
    if divisor < 0:
        return floor_divide_by_integer(-numerator, -divisor)
    whole = sympy.Add(*(monomial * (count // divisor) for monomial, count in terms(numerator)))
    rest = {monomial: count % divisor for monomial, count in terms(numerator) if count % divisor}
    constant = rest.pop(sympy.S.One, 0)
    if not rest:
        return whole
    common = gcd(divisor, *rest.values())
    divisor //= common
    inner = sympy.Add(constant // common, *(monomial * (count // common) for monomial, count in rest.items()))
    for monomial, count in rest.items():
        if count == common and isinstance(monomial, FloorDiv) and monomial.args[1].is_Integer:
            top, bottom = monomial.args
            return whole + floor_divide_by_integer(top + multiply(inner - monomial, bottom), divisor * int(bottom))
    return whole + FloorDiv(inner, divisor)
