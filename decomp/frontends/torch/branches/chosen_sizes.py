"""Sizes that depend on which side of a branch is taken. They are kept short, as every later size is made of them."""

from collections.abc import Sequence
from functools import reduce

from decomp.frontends.torch.sizes.data import is_read
from decomp.frontends.torch.sizes.guards import Guards, Question, negation
from primitives.flow import indicator_of
from shape_infer import Condition, Facts, Requirement, Size, UnsupportedOpError, ceil_divide, maximum, minimum, symbol
from shape_infer.algebra import outermost

#: How far beyond the example's a size is varied, to find one at which a side could not run.
_REACH = 32
#: Beyond any table's length. It is tried too, with the sizes that follow it.
_FAR = 1 << 20
#: In characters. Each branch on such a size multiplies the length, and the time that it takes to reason about it.
_LONGEST_FORMULA = 1000


class ChosenSizes:
    def __init__(self, guards: Guards, question: Question) -> None:
        self._guards = guards
        clauses = guards.clauses(question)
        #: 1 where the answer is yes, and 0 elsewhere.
        self.indicator: Size = reduce(minimum, map(indicator_of, clauses))
        self._if_true, self._if_false = _facts_from(clauses), _facts_from(guards.clauses(negation(question)))

    def either(self, if_true: Size, if_false: Size) -> Size:
        if self._guards.facts.same(if_true, if_false):
            return if_true
        for size in (if_true, if_false, minimum(if_true, if_false), maximum(if_true, if_false)):
            if self._if_true.same(size, if_true) and self._if_false.same(size, if_false):
                return size
        size = if_false + self._where_true(if_true - if_false)
        if len(str(size)) > _LONGEST_FORMULA:
            raise UnsupportedOpError("The size that the branches choose takes too long a formula. Give both one size.")
        return size

    def _where_true(self, growth: Size) -> Size:
        """`growth` times the indicator. After `if n % m: n += m - n % m`, that leaves a plain multiple of m."""
        operation, operands = outermost(self.indicator)
        if operation == "minimum" and 1 in operands:
            remainder: Size = operands[1] if operands[0] == 1 else operands[0]
            modulus = growth + remainder
            if isinstance(modulus, int) and Facts().bounds(remainder) == (0, modulus - 1):
                return modulus * ceil_divide(remainder, modulus) - remainder
        return self.indicator * growth

    def safe_for(self, requirements: Sequence[Requirement], *, when: bool) -> dict[str, Size]:
        """Sizes for a side that is taken `when` the answer is that, and that has to run in vain otherwise.

        If it could break its requirements then, it gets the example's sizes, at which it is known to run.
        """
        if not any(self._is_easily_broken(each.condition) for each in requirements):
            return {}
        is_taken = self.indicator if when else 1 - self.indicator
        return {name: size + is_taken * (symbol(name) - size) for name, size in self._declared().items()}

    def _declared(self) -> dict[str, int]:
        guards = self._guards
        return {
            name: size for name, size in guards.example.items() if not (is_read(name) or guards.is_opaque(symbol(name)))
        }

    def _is_easily_broken(self, condition: Condition) -> bool:
        """A miss costs no wrong answer: the graph then requires the condition on both sides."""
        example, known = self._guards.example, self._guards.facts.requirements
        for name in condition.symbols & self._declared().keys():
            for size in {start + step for start in (0, example[name], _FAR) for step in range(_REACH)}:
                sizes = {**example, name: size}
                if not condition.holds(sizes) and all(each.condition.holds(sizes) for each in known):
                    return True
        return False


def _facts_from(clauses: Sequence[Condition]) -> Facts:
    facts = Facts()
    for clause in clauses:
        facts.require(clause)
    return facts
