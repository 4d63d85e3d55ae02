"""What is known about sizes at one point of a trace."""

import copy
import math
from collections.abc import Iterable

from shape_infer.algebra import Substitution, interpret, solve_linear, substitute
from shape_infer.bounds import ALWAYS, UNBOUNDED, Bounds, Interval, intersect, learned
from shape_infer.conditions import Comparison, Condition, Requirement, le, ne
from shape_infer.errors import ShapeError
from shape_infer.functions import Expr
from shape_infer.size import Size, Sym, broadcast_size, maximum, minimum, reading_order, symbols_in, to_expr


class _Simplifier(Substitution):
    """Replaces solved symbols, and drops the arm of a minimum, maximum or broadcast that the facts rule out."""

    def __init__(self, facts: "Facts") -> None:
        super().__init__(facts._solved)
        self._bounds = facts._bounds

    def _order(self, a: Size, b: Size) -> tuple[Size, Size] | None:
        low, high = self._bounds.of(to_expr(b - a))
        if low >= 0:
            return a, b
        return (b, a) if high <= 0 else None

    def minimum(self, a: Size, b: Size) -> Size:  # type: ignore[override]
        return ordered[0] if (ordered := self._order(a, b)) else minimum(a, b)

    def maximum(self, a: Size, b: Size) -> Size:  # type: ignore[override]
        return ordered[1] if (ordered := self._order(a, b)) else maximum(a, b)

    def broadcast(self, a: Size, b: Size) -> Size:
        if self._bounds.of(to_expr(b - a)) == (0, 0):
            return a
        return next((size for size in (a, b) if self._bounds.of(to_expr(size))[0] > 1), broadcast_size(a, b))


class Facts:
    """The requirements recorded so far, and what follows from them."""

    def __init__(self, requirements: Iterable[Requirement] = ()) -> None:
        self._start_from(requirements)

    def extended(self, requirements: Iterable[Requirement]) -> "Facts":
        """These facts and some more, apart from them."""
        more = copy.copy(self)
        more.requirements, more._recorded, more._known = [*self.requirements], {*self._recorded}, {**self._known}
        more._simplified = {}
        for requirement in requirements:
            more._record(requirement)
        return more

    def keep_first(self, count: int) -> None:
        """Forget the requirements after these, and all that followed from them."""
        if count < len(self.requirements):
            self._start_from(self.requirements[:count])

    def _start_from(self, requirements: Iterable[Requirement]) -> None:
        self.requirements: list[Requirement] = []
        self._recorded: set[Condition] = set()
        self._solved: dict[str, Size] = {}
        self._known: dict[Expr, Interval] = {}
        self._bounds = ALWAYS
        self._simplified: dict[Size, Size] = {}
        for requirement in requirements:
            self._record(requirement)

    def simplify(self, size: Size) -> Size:
        """A form of `size` that is equal to it wherever the requirements hold."""
        if isinstance(size, int) or not self.requirements:
            return size
        found = self._simplified.get(size)
        return interpret(size, _Simplifier(self), self._simplified) if found is None else found

    def bounds(self, size: Size) -> Interval:
        """Inclusive limits of `size`, each an integer or infinite."""
        if isinstance(size, int):
            return size, size
        return intersect(self._bounds.of(size.expr), self._bounds.of(to_expr(self.simplify(size))))

    def same(self, a: Size, b: Size) -> bool:
        """Whether two sizes are known to be equal."""
        return a == b or self.bounds(a - b) == (0, 0)

    def decide(self, condition: Condition) -> bool | None:
        """True or False where the facts settle it, else None."""
        if condition in self._recorded:
            return True
        answers = [self._decide(comparison) for comparison in condition.alternatives]
        if True in answers:
            return True
        return None if None in answers else False

    def require(self, condition: Condition, reason: str = "", where: str = "") -> None:
        """Record `condition` unless it is known to hold. Raise if it is known not to."""
        answer = self.decide(condition)
        if answer is False:
            error = ShapeError(reason or f"The sizes should satisfy {condition}.")
            error.where = where
            raise error
        if answer is None:
            open_cases = tuple(case for case in condition.alternatives if self._decide(case) is None)
            self._record(Requirement(Condition(open_cases), reason, where))
            self._recorded.add(condition)

    def _decide(self, comparison: Comparison) -> bool | None:
        low, high = self.bounds(comparison.right - comparison.left)
        if comparison.relation == "<=":
            return None if low < 0 <= high else low >= 0
        if low == high == 0:
            return comparison.relation == "=="
        if low > 0 or high < 0 or ne(comparison.left, comparison.right) in self._recorded:
            return comparison.relation == "!="
        return None

    def _record(self, requirement: Requirement) -> None:
        self.requirements.append(requirement)
        self._recorded.add(requirement.condition)
        if len(requirement.condition.alternatives) == 1:
            self._learn(requirement.condition.alternatives[0])

    def _learn(self, comparison: Comparison) -> None:
        left, relation, right = comparison
        if relation == "!=":
            if self.bounds(right - left)[0] == 0:
                self._learn(le(left + 1, right).alternatives[0])
            elif self.bounds(right - left)[1] == 0:
                self._learn(le(right + 1, left).alternatives[0])
            return
        gap = self.simplify(right - left)
        # This is checked only once its last size is read, so it may say nothing of earlier sizes alone.
        last_read = max(map(reading_order, symbols_in(left) | symbols_in(right)), default=-1)
        if max(map(reading_order, symbols_in(gap)), default=-1) != last_read:
            gap = right - left
        for form in (right - left, gap):
            if isinstance(form, Sym):
                core, interval = learned(form.expr, (0, 0 if relation == "==" else math.inf))
                self._known[core] = intersect(interval, self._known.get(core, UNBOUNDED))
        if relation == "==":
            unknowns = {name for name in symbols_in(gap) - self._solved.keys() if reading_order(name) == last_read}
            self._solve(gap, unknowns, prefer=symbols_in(right))
        self._bounds = Bounds(dict(self._known))
        self._simplified = {}

    def _solve(self, zero: Size, unknowns: set[str], prefer: frozenset[str]) -> None:
        """Eliminate one of the `unknowns` of an equation, if it stands alone in it."""
        for name in sorted(unknowns, key=lambda name: (not name.startswith("_"), name not in prefer, name)):
            slope, rest = solve_linear(zero, name) or (0, 0)
            if abs(slope) == 1:
                solution = {name: -slope * rest}
                self._solved = {known: substitute(size, solution) for known, size in self._solved.items()} | solution
                return
