"""Sizes as `ptrdiff_t` arithmetic, and the checks that keep all of it from overflowing.

A size is written as a polynomial in variables: the graph's dims, and derived ones such as `H1 = (H + 1)/2`, which each
function defines for itself. Every product that is written is also noted, so that one function can check them all
before any loop runs.
"""

import math
import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from decomp.codegen.plain.syntax import Binding, Code, binary, call, literal, words
from primitives import DType
from shape_infer import Condition, ShapeError, Size, interpret

#: What `SIZE_LIMIT` is at least: a quarter of the range of 32 bits.
LEAST_LIMIT = 2**29
_GREATEST_LIMIT = 2**61
_MIRRORED = {">": "<"}
_OPPOSITES = {"==": "!=", "!=": "==", "<=": ">"}


class Monomial(NamedTuple):
    coefficient: int
    factors: tuple[str, ...] = ()


Polynomial = list[Monomial]


class _Derived(NamedTuple):
    definition: str
    #: How many derived variables deep it is.
    depth: int
    dims: frozenset[str]
    may_be_negative: bool


def spelled(polynomial: Sequence[Monomial]) -> Code:
    """The positive terms come first."""
    terms = sorted((each for each in polynomial if each.coefficient), key=lambda each: each.coefficient < 0)
    text = ""
    for coefficient, factors in terms:
        parts = factors if factors and abs(coefficient) == 1 else (str(abs(coefficient)), *factors)
        sign = (" - " if coefficient < 0 else " + ") if text else "-" * (coefficient < 0)
        text += sign + "*".join(parts)
    is_sum = len(terms) > 1 or text.startswith("-")
    return Code(text or "0", Binding.SUM if is_sum else Binding.PRODUCT if "*" in text else Binding.ATOM)


class SizeWriter:
    """A `SizeAlgebra` of polynomials."""

    def __init__(self, dims: Mapping[str, str]) -> None:
        """`dims` has the variable for each named size."""
        self.dims = dims
        self._derived: dict[str, _Derived] = {}
        self._names: dict[str, str] = {}
        #: A product has its variables in the order of their dims.
        self._ranks = {name: rank for rank, name in enumerate(dims.values())}
        self._memo: dict[Size, Polynomial] = {}
        #: For each product of variables, the largest number that it is multiplied by.
        self._products: dict[tuple[str, ...], int] = {(): 0}

    def polynomial(self, size: Size) -> Polynomial:
        return self._noted(interpret(size, self, self._memo))

    def __call__(self, size: Size) -> Code:
        return spelled(self.polynomial(size))

    def monomial(self, *sizes: Size) -> Monomial:
        """The product of the sizes. One that is a sum gets a variable, so that the product is not multiplied out."""
        coefficient, factors = 1, list[str]()
        for size in sizes:
            terms = self.polynomial(size)
            (term,) = terms if len(terms) == 1 else self._variable(spelled(terms), self._may_be_negative(terms))
            coefficient *= term.coefficient
            factors += term.factors
        return self._noted([Monomial(coefficient, self._in_order(factors) if coefficient else ())])[0]

    def product(self, *sizes: Size) -> Code:
        return spelled([self.monomial(*sizes)])

    def total(self, polynomial: Polynomial) -> Code:
        return spelled(self._noted(polynomial))

    def comparison(self, left: Size, relation: str, right: Size) -> Code:
        """A limit such as 2**31 is no reason to refuse a 32-bit processor, so it is compared in 64 bits."""
        if isinstance(left, int):
            left, relation, right = right, _MIRRORED.get(relation, relation), left
        if isinstance(right, int) and abs(right) > LEAST_LIMIT:
            return binary(call("widened", self(left)), relation, literal(_within_64_bits(right), DType.I64))
        return binary(self(left), relation, self(right))

    def is_broken(self, condition: Condition) -> str:
        failures = ((left, _OPPOSITES[relation], right) for left, relation, right in condition.alternatives)
        return " && ".join(self.comparison(*failure).text for failure in failures)

    def _bound(self, polynomial: Polynomial) -> Code:
        """An operand of `smaller`, where a large number does no harm."""
        (coefficient, factors), *others = polynomial
        return (
            self.total(polynomial) if factors or others or coefficient < 0 else Code(str(_within_64_bits(coefficient)))
        )

    def _in_order(self, factors: Iterable[str]) -> tuple[str, ...]:
        return tuple(sorted(factors, key=lambda name: (self._ranks[name], name)))

    def _noted(self, polynomial: Polynomial) -> Polynomial:
        """If each of its n terms of one sign is within an nth of the limit, so is every partial sum."""
        signs = Counter(each.coefficient < 0 for each in polynomial)
        for coefficient, factors in polynomial:
            if abs(coefficient) > _GREATEST_LIMIT:
                raise ShapeError(f"A size of this graph has the term {coefficient}, which plain C cannot address.")
            share = min(abs(coefficient) * signs[coefficient < 0], _GREATEST_LIMIT)
            self._products[factors] = max(share, self._products.get(factors, 0))
        return polynomial

    # The algebra

    def integer(self, value: int) -> Polynomial:
        return [Monomial(value)]

    def symbol(self, name: str) -> Polynomial:
        return [Monomial(1, (self.dims[name],))]

    def add(self, a: Polynomial, b: Polynomial) -> Polynomial:
        return a + b

    def multiply(self, a: Polynomial, b: Polynomial) -> Polynomial:
        return [Monomial(x.coefficient * y.coefficient, self._in_order(x.factors + y.factors)) for x in a for y in b]

    def minimum(self, a: Polynomial, b: Polynomial) -> Polynomial:
        return self._variable(call("smaller", self._bound(a), self._bound(b)), self._may_be_negative(a + b))

    def maximum(self, a: Polynomial, b: Polynomial) -> Polynomial:
        may_be_negative = self._may_be_negative(a) and self._may_be_negative(b)
        return self._variable(call("larger", self.total(a), self.total(b)), may_be_negative)

    def floor_divide(self, a: Polynomial, b: Polynomial) -> Polynomial:
        top, bottom, may_be_negative = self.total(a), self.total(b), self._may_be_negative(a + b)
        if may_be_negative or not bottom.text.isdigit():
            return self._variable(call("floor_div", top, bottom), may_be_negative)
        return self._variable(Code(f"{top.within(Binding.PRODUCT)}/{bottom.text}"), may_be_negative=False)

    def floor_scale(self, a: Polynomial, scale: float) -> Polynomial:
        self._noted(self.multiply(a, self.integer(math.ceil(scale))))
        fraction, exponent = math.frexp(scale)
        arguments = f"UINT64_C({int(fraction * 2**62):#x}), {62 - exponent} /* {scale!r} */"
        return self._variable(call("floor_scale", self.total(a), Code(arguments)), self._may_be_negative(a))

    def _may_be_negative(self, polynomial: Polynomial) -> bool:
        used = [self._derived[name] for each in polynomial for name in each.factors if name in self._derived]
        return any(each.coefficient < 0 for each in polynomial) or any(each.may_be_negative for each in used)

    def _variable(self, definition: Code, may_be_negative: bool) -> Polynomial:
        """It is named after its dim, if it has just one."""
        if definition.text not in self._names:
            used = words([definition.text])
            derived = [self._derived[word] for word in used if word in self._derived]
            dims = frozenset(used & {*self.dims.values()}).union(*(each.dims for each in derived))
            stem = min(dims) if len(dims) == 1 and len(min(dims)) == 1 else "size"
            name = f"{stem}{1 + sum(bool(re.fullmatch(stem + '[0-9]+', each)) for each in self._derived)}"
            depth = 1 + max((each.depth for each in derived), default=0)
            self._names[definition.text], self._ranks[name] = name, max(map(self._ranks.__getitem__, dims), default=0)
            self._derived[name] = _Derived(definition.text, depth, dims, may_be_negative)
        return [Monomial(1, (self._names[definition.text],))]

    # Statements

    def defined(self, lines: Sequence[str]) -> list[str]:
        """The lines, after the definitions of the derived variables that they use."""
        used, definitions = words(lines), list[str]()
        for name in reversed(self._derived):
            if name in used:
                definitions.insert(0, self._definition(name))
                used |= words(definitions[:1])
        return [*definitions, *lines]

    def _definition(self, name: str) -> str:
        return f"const ptrdiff_t {name} = {self._derived[name].definition};"

    @property
    def largest_number(self) -> int:
        return max(self._products.values())

    def checked(self, refuse_if: Callable[[Iterable[str]], list[str]], lines: Sequence[str]) -> list[str]:
        """The lines, after a check of each product written so far. A variable is defined once its operands passed."""
        depths = {name: each.depth for name, each in self._derived.items()}
        products: dict[int, list[Monomial]] = {depth: [] for depth in range(max(depths.values(), default=0) + 1)}
        for factors, coefficient in self._products.items():
            if len(factors) > 1 or (factors and coefficient > 1):
                products[max(depths.get(name, 0) for name in factors)].append(Monomial(coefficient, factors))
        result = list(lines)
        for depth, checks in reversed(products.items()):
            needed = [each for each in checks if not any(map(partial(_is_covered, each), checks))]
            result = [*refuse_if(map(_overflows, needed)), *result]
            used = words(result)
            result = [*(self._definition(name) for name in depths if depths[name] == depth and name in used), *result]
        return result


def _within_64_bits(number: int) -> int:
    """No size comes near either end."""
    return max(min(number, 2**63 - 1), 1 - 2**63)


def _is_covered(product: Monomial, by: Monomial) -> bool:
    is_part = product.coefficient <= by.coefficient and Counter(product.factors) <= Counter(by.factors)
    return is_part and product != by


def _overflows(product: Monomial) -> str:
    factors = [str(product.coefficient), *product.factors]
    return f"is_too_large({len(factors)}, (const ptrdiff_t[]){{{', '.join(factors)}}})"
