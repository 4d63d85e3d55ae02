"""Where a nest is: its counters, the addresses that it forms from them, and the guards that keep those in bounds."""

from collections.abc import Iterator, Sequence
from functools import reduce

from decomp.codegen.loops.expressions import Access, Bound, Guard
from decomp.codegen.loops.indices import Atom, Index, Loop, Quotient
from decomp.codegen.loops.nests import Level, counters_of
from decomp.codegen.plain.sizes import Monomial, SizeWriter, spelled
from decomp.codegen.plain.syntax import Binding, Code, binary, call
from shape_infer import Facts, Size, symbols_in

_COUNTERS = "ijklmpqrstuvwxyz"


class Places:
    def __init__(self, levels: Sequence[Level], sizes: SizeWriter, facts: Facts) -> None:
        self._sizes, self._facts = sizes, facts
        self.counters = _name_counters(levels)
        #: The variable for each loop, and for each index from data. A loop that is not here is merged into a later one.
        self.atoms: dict[Atom, str] = dict(counters_of(levels, self.counters).items())
        self._depths: dict[Atom, int] = {}
        for depth, level in enumerate(levels, 1):
            self._depths.update({loop: depth for run in level.runs.values() for loop in run})
        #: The variables for the indices that guards test.
        self.named: dict[Index, str] = {}

    def depth(self, index: Index) -> int:
        """How many loops have to be open. An index from data is read in the innermost."""
        depths = (
            self.depth(atom.numerator) if isinstance(atom, Quotient) else self._depths.get(atom, len(self.counters))
            for atom in index.terms
        )
        return max(depths, default=0)

    def index(self, index: Index, known: Guard) -> Code:
        """`known` has the bounds that hold where the code stands."""
        return spelled(self._terms(index, known))

    def _terms(self, index: Index, known: Guard) -> list[Monomial]:
        if index in self.named:
            return [Monomial(1, (self.named[index],))]
        terms = []
        for atom, stride in index.terms.items():
            is_alone = index == Index.of(atom)
            name = self.atoms.get(atom)
            if isinstance(atom, Quotient):
                name = self._quotient(atom, known).within(Binding.PRODUCT if is_alone else Binding.ATOM)
            if name is not None:
                coefficient, factors = self._sizes.monomial(stride)
                terms.append(Monomial(coefficient, (*factors, name)))
        return terms + [term for term in self._sizes.polynomial(index.offset) if term.coefficient]

    def _quotient(self, quotient: Quotient, known: Guard) -> Code:
        top, bottom = self.index(quotient.numerator, known), self._sizes.product(quotient.divisor)
        if self._is_not_negative(quotient.numerator, known) and self._facts.bounds(quotient.divisor)[0] > 0:
            return Code(f"{top.within(Binding.PRODUCT)}/{bottom.within(Binding.ATOM)}", Binding.PRODUCT)
        return call("floor_div", top, bottom)

    def _is_not_negative(self, index: Index, known: Guard) -> bool:
        if any(bound.position == index for bound in known):
            return True
        is_counted = all(isinstance(atom, Loop) for atom in index.terms)
        return is_counted and all(self._facts.bounds(size)[0] >= 0 for size in (index.offset, *index.terms.values()))

    def address(self, access: Access, known: Guard) -> Code:
        """As `(i*H + j)*W + k`, unless the divisions of a reshape cancel in the flat form."""
        if not all(index.terms.keys() <= access.address.terms.keys() for index in access.indices):
            return self.index(access.address, known)
        terms: list[Monomial] = []
        extents: list[Size] = []
        for index, extent in zip(access.indices, access.buffer.shape):
            extents.append(extent)
            if own := self._terms(index, known):
                terms, extents = self._scaled(terms, extents) + own, []
        return spelled(self._scaled(terms, extents))

    def _scaled(self, terms: list[Monomial], extents: Sequence[Size]) -> list[Monomial]:
        if not terms or (scale := self._sizes.monomial(*extents)) == Monomial(1):
            return terms
        if not any(term.factors for term in terms):  # a product of two literals would be an int, and could overflow
            return [Monomial(scale.coefficient * sum(term.coefficient for term in terms), scale.factors)]
        return [Monomial(1, (spelled(terms).within(Binding.PRODUCT), spelled([scale]).text))]

    def tests(self, guard: Guard, known: Guard, *, holds: bool) -> Code | None:
        """Whether all that is not yet known of the guard holds, or whether any of it fails. None if all is known."""
        tests: list[Code] = []
        for bound in guard:
            if bound not in known:
                tests += self._comparisons(bound, known, holds)
                known += (bound,)
        return reduce(lambda a, b: binary(a, "&&" if holds else "||", b), tests) if tests else None

    def _comparisons(self, bound: Bound, known: Guard, holds: bool) -> Iterator[Code]:
        zero = Code("0")
        if quotient := exact_division(bound):
            remainder = binary(self.index(quotient.numerator, known), "%", self._sizes.product(quotient.divisor))
            yield binary(remainder, "==" if holds else "!=", zero)
        elif bound.limit == 0:  # compilers warn of two comparisons that cannot both hold
            yield Code(str(int(not holds)))
        else:
            position = self.index(bound.position, known)
            if not self._is_not_negative(bound.position, known):
                yield binary(position, ">=" if holds else "<", zero)
            yield binary(position, "<" if holds else ">=", self._sizes.product(bound.limit))


def exact_division(bound: Bound) -> Quotient | None:
    """The division by a number, if the bound says that it leaves no remainder."""
    for atom in bound.position.terms if bound.limit == 1 else ():
        if isinstance(atom, Quotient) and bound.position == atom.numerator + Index.of(atom) * -atom.divisor:
            return atom if isinstance(atom.divisor, int) else None
    return None


def _name_counters(levels: Sequence[Level]) -> list[str]:
    """A loop over `N` counts with `n`, and the others with `i`, `j` and so on."""
    names: dict[int, str] = {}
    for depth, level in enumerate(levels):
        initial = _initial(level.extent)
        if initial and initial not in names.values():
            names[depth] = initial
    spare = (
        name for name in (*_COUNTERS, *(f"i{depth}" for depth in range(len(levels)))) if name not in names.values()
    )
    return [names.get(depth) or next(spare) for depth in range(len(levels))]


def _initial(extent: Size) -> str:
    dims = symbols_in(extent)
    initial = min(dims)[0].lower() if len(dims) == 1 else ""
    return initial if initial.isascii() and initial.isalpha() else ""
