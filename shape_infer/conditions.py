"""Statements about sizes, and the requirements that a graph makes of them."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping
from typing import Literal, NamedTuple

from shape_infer.algebra import evaluate
from shape_infer.errors import ShapeError
from shape_infer.size import Size, symbols_in

_TESTS = {"==": operator.eq, "!=": operator.ne, "<=": operator.le}


class Comparison(NamedTuple):
    left: Size
    relation: Literal["==", "!=", "<="]
    right: Size

    def __str__(self) -> str:
        if self.relation == "<=" and isinstance(self.left, int):
            return f"{self.right} >= {self.left}"
        return f"{self.left} {self.relation} {self.right}"


class Condition(NamedTuple):
    """True where any of its comparisons is. Join conditions with `|`; for "and", require each."""

    alternatives: tuple[Comparison, ...]

    def __or__(self, other: Condition) -> Condition:
        return Condition(self.alternatives + other.alternatives)

    def __str__(self) -> str:
        return " or ".join(map(str, self.alternatives))

    def __bool__(self) -> bool:
        raise ShapeError(f"`{self}` may be true, false or unknown. Use `known` or `require`.")

    @property
    def symbols(self) -> frozenset[str]:
        return frozenset().union(*(symbols_in(left) | symbols_in(right) for left, _, right in self.alternatives))

    def map_sizes(self, change: Callable[[Size], Size]) -> Condition:
        return Condition(tuple(Comparison(change(a), relation, change(b)) for a, relation, b in self.alternatives))

    def holds(self, values: Mapping[str, int], memo: dict[Size, Size] | None = None) -> bool:
        return any(
            _TESTS[relation](evaluate(left, values, memo), evaluate(right, values, memo))
            for left, relation, right in self.alternatives
        )


def eq(a: Size, b: Size) -> Condition:
    return Condition((Comparison(a, "==", b),))


def ne(a: Size, b: Size) -> Condition:
    return Condition((Comparison(a, "!=", b),))


def le(a: Size, b: Size) -> Condition:
    return Condition((Comparison(a, "<=", b),))


def lt(a: Size, b: Size) -> Condition:
    return le(a + 1, b)


def ge(a: Size, b: Size) -> Condition:
    return le(b, a)


def gt(a: Size, b: Size) -> Condition:
    return lt(b, a)


class Requirement(NamedTuple):
    """A condition that could not be decided while tracing, so is checked whenever the graph runs."""

    condition: Condition
    reason: str = ""
    where: str = ""

    def violation(self, values: Mapping[str, int]) -> ShapeError:
        given = ", ".join(f"{name} = {values[name]}" for name in sorted(self.condition.symbols))
        needs = f"That needs {self.condition}" if self.reason else f"The graph needs {self.condition}"
        detail = f"{needs}, but {given}." if given else f"{needs}, which is false."
        error = ShapeError(f"{self.reason} {detail}".strip())
        error.where = self.where
        return error
