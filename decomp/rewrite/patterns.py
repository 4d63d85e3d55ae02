"""Patterns: expressions of ops over variables."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import Enum
from functools import cached_property
from numbers import Real
from typing import Any, NoReturn

from primitives import DType, Value, cast, transpose
from primitives.ir.attributes import freeze
from primitives.ir.op import Op, Scope, current_scope
from primitives.ir.operators import Operators
from primitives.ir.results import as_results
from shape_infer import DecompError

#: The one key in a pattern's `**attrs`. A call that is given it has a variable for each attribute that it leaves out.
_OTHER_ATTRIBUTES = "**"


class Flip(Enum):
    """The axes of `.T` and `.mT` in a pattern, which does not know its ranks."""

    ALL = ".T"
    LAST_TWO = ".mT"

    def axes(self, rank: int) -> tuple[int, ...]:
        kept = 0 if self is Flip.ALL else max(rank - 2, 0)
        return *range(kept), *reversed(range(kept, rank))


class _Term(Operators):
    @property
    def T(self) -> OpPattern:
        return OpPattern(transpose, [self], {"axes": Flip.ALL})

    @property
    def mT(self) -> OpPattern:
        return OpPattern(transpose, [self], {"axes": Flip.LAST_TWO})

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
        """This call, and each one below it, once."""
        return iter(self._calls.values())

    @cached_property
    def _calls(self) -> dict[int, OpPattern]:
        below = (call for operand in self.inputs if isinstance(operand, OpPattern) for call in operand.calls())
        return {id(call): call for call in (self, *below)}

    def variables(self) -> list[str]:
        terms = (term for call in self.calls() for term in (*call.inputs, *call.attrs.values()))
        return list(dict.fromkeys(term.name for term in terms if isinstance(term, Variable)))

    def tensors(self) -> list[str]:
        """The variables that are not attributes."""
        return [term.name for call in self.calls() for term in call.inputs if isinstance(term, Variable)]

    def record(self, bound: Mapping[str, Any]) -> Value:
        """The pattern as nodes of the current builder, on what its variables and open attributes stand for."""

        def meaning(term: Any) -> Any:
            if isinstance(term, OpPattern):
                return term.record(bound)
            return bound[term.name] if isinstance(term, Variable) else term

        operands = [meaning(term) for term in self.inputs]
        attrs = {name: bound[name] for name in self.op.attribute_names if name in bound}
        for name, term in self.attrs.items():
            attrs[name] = term.axes(operands[0].ndim) if isinstance(term, Flip) else meaning(term)
        result: Value = as_results(current_scope().call(self.op, operands, attrs))[self.result or 0]
        return result


class _PatternScope(Scope):
    def call(self, op: Op, args: Sequence[Any], kwargs: Mapping[str, Any]) -> OpPattern:
        inputs, attrs = op.bind(args, {name: each for name, each in kwargs.items() if name != _OTHER_ATTRIBUTES})
        if _OTHER_ATTRIBUTES in kwargs:
            attrs = {name: Variable(name) for name in _settings_of(op)} | attrs
        for operand in inputs:
            if not isinstance(operand, _Term | Real | None):
                raise DecompError(f"In a pattern, {op.name} takes variables, ops and numbers, but got {operand!r}.")
        return OpPattern(
            op, inputs, {name: each if isinstance(each, Variable) else freeze(each) for name, each in attrs.items()}
        )


def _settings_of(op: Op) -> list[str]:
    """The attributes that `**attrs` stands for. A replacement gives every result, so it needs no `output_mask`."""
    return [name for name in op.attribute_names if name != "output_mask"]


def trace_pattern(pattern: Callable[..., Any]) -> tuple[OpPattern, ...]:
    """Each result of the pattern."""
    try:
        parameters = inspect.signature(pattern).parameters.values()
        names = [_OTHER_ATTRIBUTES if each.kind is each.VAR_KEYWORD else each.name for each in parameters]
        with _PatternScope():
            returned = pattern(**{name: Variable(name) for name in names})
    except (AttributeError, TypeError, ValueError) as error:
        raise DecompError(f"A pattern may use ops and operators only: {error}") from error
    roots = tuple(returned) if isinstance(returned, tuple | list) else (returned,)
    if not roots or not all(isinstance(root, OpPattern) for root in roots):
        raise DecompError(f"A pattern should return a call of an op, or a tuple of them, but returned {returned!r}.")
    _expect_connected(roots)
    return roots


def with_calls_changed(
    terms: Sequence[Any], change: Callable[[OpPattern], OpPattern], arguments: Mapping[str, Any] = {}
) -> list[Any]:
    """From the operands up, with `arguments` in place of variables. A call that several terms share stays shared."""
    done: dict[int, OpPattern] = {}

    def rewritten(term: Any) -> Any:
        if not isinstance(term, OpPattern):
            return arguments.get(term.name, term) if isinstance(term, Variable) else term
        if id(term) not in done:
            done[id(term)] = change(replace(term, inputs=[*map(rewritten, term.inputs)]))
        return done[id(term)]

    return [*map(rewritten, terms)]


def _expect_connected(roots: Sequence[OpPattern]) -> None:
    reached = set(roots[0].tensors())
    for _ in roots:
        reached.update(*(root.tensors() for root in roots if not reached.isdisjoint(root.tensors())))
    if len(roots) > 1 and any(reached.isdisjoint(root.tensors()) for root in roots):
        raise DecompError("The results of a pattern should be connected, by tensors that they share.")
