"""Sound integer bounds on normal forms."""

import math
from collections.abc import Mapping
from functools import reduce

import sympy

from shape_infer.functions import Broadcast, Expr, FloorDiv, FloorScale, Greatest, Least, factors, multiply, terms

#: Inclusive limits; each is an integer or infinite.
Interval = tuple[float, float]
UNBOUNDED: Interval = (-math.inf, math.inf)
_ONE: Interval = (1, 1)
#: How many atoms deep one question is opened up. Each level can double the work.
_DEPTH = 4


def intersect(a: Interval, b: Interval) -> Interval:
    return max(a[0], b[0]), min(a[1], b[1])


def _times(a: Interval, b: Interval) -> Interval:
    corners = [x * y if x and y else 0 for x in a for y in b]
    return min(corners), max(corners)


def _floor_div(limit: float, divisor: int) -> float:
    return limit if math.isinf(limit) else limit // divisor


def _unscale(interval: Interval, divisor: int) -> Interval:
    """The bounds of an integer, given those of its multiple."""
    low, high = interval if divisor > 0 else (-interval[1], -interval[0])
    return -_floor_div(-low, abs(divisor)), _floor_div(high, abs(divisor))


def _split(expr: Expr) -> tuple[Expr, int, int]:
    """Write `expr` as `scale * core + offset`, with one core for all of its multiples and shifts."""
    offset, rest = expr.as_coeff_Add()
    scale = math.gcd(*(count for _, count in terms(rest)))
    if rest.could_extract_minus_sign():
        scale = -scale
    return sympy.Add(*(monomial * (count // scale) for monomial, count in terms(rest))), scale, int(offset)


def learned(expr: Expr, interval: Interval) -> tuple[Expr, Interval]:
    """The entry of `Bounds.known` that says `expr` lies in `interval`."""
    core, scale, offset = _split(expr)
    return core, _unscale((interval[0] - offset, interval[1] - offset), scale)


class Bounds:
    """Bounds that follow from every symbol being at least 0, and from `known`."""

    def __init__(self, known: Mapping[Expr, Interval]) -> None:
        self.known = known
        self._memo: dict[tuple[Expr, int], Interval] = {}

    def of(self, expr: Expr, depth: int = _DEPTH) -> Interval:
        if expr.is_Integer:
            return int(expr), int(expr)
        found = self._memo.get((expr, depth))
        if found is None:
            if len(self._memo) > 1 << 16:
                self._memo.clear()
            found = self._memo[expr, depth] = self._compute(expr, depth)
        return found

    def _compute(self, expr: Expr, depth: int) -> Interval:
        low: float = 0
        high: float = 0
        for monomial, count in terms(expr):
            term = reduce(_times, map(self._atom, factors(monomial)), _ONE)
            term = _times(intersect(term, self.known.get(monomial, UNBOUNDED)), (count, count))
            low, high = low + term[0], high + term[1]
        result = (low, high)
        variable_terms = sum(monomial != 1 for monomial, _ in terms(expr))
        if variable_terms > 1:
            if self.known:
                core, scale, offset = _split(expr)
                known = _times(self.known.get(core, UNBOUNDED), (scale, scale))
                result = intersect(result, (known[0] + offset, known[1] + offset))
            if depth:
                result = intersect(result, self._by_opening_an_atom(expr, depth - 1))
        return result

    def _by_opening_an_atom(self, expr: Expr, depth: int) -> Interval:
        """Term-wise bounds lose the link between `H` and `H//2`, or `min(H, 4)`. This restores it."""
        for atom, count in sorted(terms(expr), key=lambda term: -len(term[0].atoms(sympy.Function))):
            rest = expr - atom * count
            if isinstance(atom, Least | Greatest):
                lows, highs = zip(*(self.of(rest + multiply(arm, count), depth) for arm in atom.args))
                pick = min if isinstance(atom, Least) == (count > 0) else max
                return pick(lows), pick(highs)
            if isinstance(atom, FloorDiv) and atom.args[1].is_Integer:
                top, divisor = atom.args[0], int(atom.args[1])
                low, high = self.of(multiply(rest, divisor) + multiply(top, count), depth)
                slack = _times((0, divisor - 1), (-count, -count))
                return _unscale((low + slack[0], high + slack[1]), divisor)
        return UNBOUNDED

    def _atom(self, atom: Expr) -> Interval:
        return intersect(self._from_definition(atom), self.known.get(atom, UNBOUNDED))

    def _from_definition(self, atom: Expr) -> Interval:
        if atom.is_Symbol:
            return 0, math.inf
        if isinstance(atom, FloorScale):
            low, high = (limit * float(atom.args[1]) for limit in self.of(atom.args[0]))
            return _floor_div(low, 1), _floor_div(high, 1)
        lows, highs = zip(*map(self.of, atom.args))
        if isinstance(atom, Least):
            return min(lows), min(highs)
        if isinstance(atom, Greatest):
            return max(lows), max(highs)
        if isinstance(atom, Broadcast):
            return (max(lows) if min(lows) >= 1 else 0), max(highs)
        if atom.args[1].is_Integer:
            return _floor_div(lows[0], lows[1]), _floor_div(highs[0], lows[1])
        return (0, highs[0]) if min(lows) >= 0 else UNBOUNDED


ALWAYS = Bounds({})
