"""Patterns: expressions of ops over variables."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, NoReturn

from primitives import DType, Value, cast
from primitives.ir.attributes import freeze
from primitives.ir.op import Op, Scope
from primitives.ir.operators import Operators
from shape_infer import DecompError


class _Term(Operators):
    def astype(self: Any, dtype: DType | str) -> Value:
        return cast(self, dtype)

    def __bool__(self) -> NoReturn:
        raise DecompError("A pattern cannot branch. Give the rule a condition, with when=.")


@dataclass(frozen=True, eq=False)
class Variable(_Term):
    """Stands for any tensor or attribute; for the same one wherever it is used."""

    name: str


@dataclass(frozen=True, eq=False)
class OpPattern(_Term):
    """An op applied to patterns. `call[1]` is its second result."""

    op: Op
    inputs: Sequence[Any]
    attrs: Mapping[str, Any]
    result: int | None = None

    def __getitem__(self, result: int) -> OpPattern:
        if type(result) is not int or result < 0:
            self.__iter__()
        return replace(self, result=result)

    def __iter__(self) -> NoReturn:
        raise DecompError("In a pattern, choose an op's result by its position: op(x)[0].")

    def calls(self) -> Iterator[OpPattern]:
        """This call, and all below it."""
        yield self
        for operand in self.inputs:
            if isinstance(operand, OpPattern):
                yield from operand.calls()

    def variables(self) -> list[str]:
        terms = (term for call in self.calls() for term in (*call.inputs, *call.attrs.values()))
        return list(dict.fromkeys(term.name for term in terms if isinstance(term, Variable)))


class _PatternScope(Scope):
    def call(self, op: Op, args: Sequence[Any], kwargs: Mapping[str, Any]) -> OpPattern:
        inputs, attrs = op.bind(args, kwargs)
        for operand in inputs:
            if not isinstance(operand, _Term | Real | None):
                raise DecompError(f"In a pattern, {op.name} takes variables, ops and numbers, but got {operand!r}.")
        return OpPattern(
            op, inputs, {name: each if isinstance(each, Variable) else freeze(each) for name, each in attrs.items()}
        )


def trace_pattern(pattern: Callable[..., Any]) -> OpPattern:
    try:
        with _PatternScope():
            root = pattern(**{name: Variable(name) for name in inspect.signature(pattern).parameters})
    except (AttributeError, TypeError, ValueError) as error:
        raise DecompError(f"A pattern may use ops and operators only: {error}") from error
    if not isinstance(root, OpPattern):
        raise DecompError(f"A pattern should return a call of an op, but returned {root!r}.")
    return root
