"""Answering the questions that PyTorch and the user's code ask about sizes, and remembering what the answers assume."""

from __future__ import annotations

import functools
import itertools
import math
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from types import CodeType
from typing import Any, NamedTuple

import shape_infer
from decomp.foreign.torch_internals import is_accumulating_a_gradient
from decomp.frontends.torch.assertions import is_checking
from decomp.frontends.torch.origins import calling_line, direct_caller, is_asked_by_a_model, is_model_code, is_the_users
from decomp.frontends.torch.sizes.data import BRANCHES, NEEDS_A_NUMBER, Data, Datum, comes_from_data, is_read
from decomp.frontends.torch.sizes.guesses import Guesses, Variation
from primitives import DType, Value, constant
from primitives.flow import truth_of
from shape_infer import (
    Condition,
    Facts,
    Requirement,
    Shape,
    Size,
    Sym,
    UnsupportedOpError,
    evaluate,
    substitute,
    symbol,
    symbol_name,
    symbols_in,
)
from shape_infer.algebra import outermost

_OPPOSITE = {"eq": "ne", "ne": "eq", "lt": "ge", "ge": "lt", "gt": "le", "le": "gt", "all": "any", "any": "all"}
_MIRRORED = {"eq": "eq", "ne": "ne", "lt": "gt", "gt": "lt", "le": "ge", "ge": "le"}

#: C++ sources whose questions only choose between memory layouts, which our graphs do not have.
_LAYOUT_SOURCES = frozenset(
    {
        "Contiguity.h",
        "MemoryFormat.h",
        "SymbolicShapeMeta.cpp",
        "SymbolicShapeMeta.h",
        "TensorImpl.h",
        "TensorImpl.cpp",
    }
)

#: The answers to "is this size 0 or 1?", however it is put, for a size that is neither.
_ANSWERS_OF_AN_ORDINARY_SIZE = {
    ("eq", 0): False, ("eq", 1): False, ("le", 0): False, ("le", 1): False, ("lt", 1): False, ("lt", 2): False,
    ("ne", 0): True, ("ne", 1): True, ("gt", 0): True, ("gt", 1): True, ("ge", 1): True, ("ge", 2): True,
}  # fmt: skip


class Comparison(NamedTuple):
    relation: str
    left: Size
    right: Size

    @property
    def condition(self) -> Condition:
        condition: Condition = getattr(shape_infer, self.relation)(self.left, self.right)
        return condition


class Junction(NamedTuple):
    """`all` or `any` of its parts. With no parts, these are true and false."""

    relation: str
    parts: tuple[Question, ...]


Question = Comparison | Junction


def negation(question: Question) -> Question:
    if isinstance(question, Comparison):
        return question._replace(relation=_OPPOSITE[question.relation])
    return Junction(_OPPOSITE[question.relation], tuple(map(negation, question.parts)))


def _sizes_in(question: Question) -> list[Size]:
    if isinstance(question, Comparison):
        return [question.left, question.right]
    return [size for part in question.parts for size in _sizes_in(part)]


def _combine(junction: Junction, answers: list[bool | None]) -> bool | None:
    decisive = junction.relation == "any"
    if decisive in answers:
        return decisive
    return None if None in answers else not decisive


class Guards:
    """The sizes of one run of the user's code.

    A branch that Python code takes on a size is kept in `branches`. PyTorch's C++ also branches, mostly to take a
    shortcut at size 0 or 1 or for some layout. Its general path is right there too, so it is sent down that path and
    nothing is assumed; with `follow_example` it takes the example's shortcuts, which are then assumed.

    `pretend` gives sizes at which to answer Python's questions in place of the example's.
    """

    def __init__(
        self,
        facts: Facts,
        example: Mapping[str, int],
        pretend: Mapping[str, int],
        variation: Variation,
        data: Data,
        *,
        follow_example: bool,
    ) -> None:
        self.facts, self.data = facts, data
        self.example = dict(example)
        self.branches: dict[Condition, Requirement] = {}
        #: For each file and line of a model that branched on sizes, the cases in which its assumptions hold.
        self.branch_lines: dict[tuple[str, int], set[object]] = {}
        #: The functions and lines that branched on a size or needed one as a number, and their globals.
        self.guard_sites: dict[tuple[CodeType, int], dict[str, Any]] = {}
        #: The functions that read a tensor's sizes, and their globals.
        self.size_readers: dict[CodeType, dict[str, Any]] = {}
        self.guesses = Guesses(variation)
        self.left_the_example = False
        self._pretend = pretend
        self._follow_example = follow_example
        self._opaque: set[str] = set()
        self._negative_parts: dict[str, int] = {}
        self._evaluated: dict[Size, Size] = {}
        self._is_about_layout = False
        self._has_given_up = False
        self._script: tuple[Iterator[bool], list[Question]] | None = None

    def at_example(self, size: Size) -> int:
        return evaluate(size, self.example, self._evaluated)

    def learn(self, shape: Shape, at_example: Sequence[int]) -> None:
        """Take the example's value of each size that has just been read from the shape that eager gave."""
        for size, extent in zip(shape, at_example):
            if (name := symbol_name(size)) is not None and is_read(name):
                self.example.setdefault(name, extent)
                self.data.extents.add(name)

    def integer(self, value: Value, at_example: int) -> Size:
        """An integer or bool scalar as a size, which may be negative."""
        parts = self.data.parts_of(value)
        for part, sign in zip(parts, (1, -1)):
            if (name := symbol_name(part)) is not None:
                self.example[name] = max(sign * at_example, 0)
                if sign < 0:
                    self._negative_parts[name] = 0
        return parts[0] - parts[1]

    def opaque(self, at_example: int) -> Sym:
        """A stride or offset of which only the example's value is known."""
        name = f"<stride {len(self._opaque)}>"
        self._opaque.add(name)
        self.example[name] = at_example
        return symbol(name)

    def is_opaque(self, size: Size) -> bool:
        return isinstance(size, Sym) and not self._opaque.isdisjoint(symbols_in(size))

    @contextmanager
    def about_layout(self) -> Iterator[None]:
        """Assume nothing for the questions asked inside."""
        before, self._is_about_layout = self._is_about_layout, True
        try:
            yield
        finally:
            self._is_about_layout = before

    @contextmanager
    def nested(self, facts: Facts, data: Data, when: Question | None) -> Iterator[None]:
        """Inside one side. Its own branches are assumed only `when` it is taken; with no `when`, it requires them."""
        outside = self.facts, self.data, self.branches
        inner: dict[Condition, Requirement] = {}
        self.facts, self.data, self.branches = facts, data, inner
        try:
            yield
        finally:
            self.facts, self.data, self.branches = outside
        for condition, requirement in inner.items():
            if when is None:
                facts.require(*requirement)
                continue
            for not_taken in self.clauses(negation(when)):
                either = Condition(tuple(dict.fromkeys((*condition.alternatives, *not_taken.alternatives))))
                self.branches.setdefault(either, requirement._replace(condition=either))

    @contextmanager
    def answering(self, answers: Sequence[bool]) -> Iterator[list[Question]]:
        """Give these answers to a model's next questions, and then the example's. They are listed, and not assumed."""
        asked: list[Question] = []
        before, self._script = self._script, (iter(answers), asked)
        try:
            yield asked
        finally:
            self._script = before

    def decide(self, question: Question) -> bool | None:
        """The answer at every size that the graph accepts, if there is one."""
        if self._has_given_up:
            return self.holds_at_example(question)
        if isinstance(question, Comparison):
            if question.left is question.right:
                return question.relation in ("eq", "le", "ge")
            return self.facts.decide(question.condition)
        return _combine(question, [self.decide(part) for part in question.parts])

    def branch(self, question: Question, source: str) -> bool:
        """Answer a question on which code branches. `source` is the C++ file that asks, or empty for Python."""
        if self._is_about_layout:
            return self.holds_at_example(question)
        if (known := self.decide(question)) is not None:
            return known
        if source and (ordinary := self._at_ordinary_sizes(question)) is not None:
            if ordinary == self.holds_at_example(question):
                return ordinary
            if not self._follow_example:
                self.left_the_example = True
                return ordinary
        # Autograd compares a gradient's strides with its leaf's, only to see whether to copy it.
        if os.path.basename(source) in _LAYOUT_SOURCES or (source and is_accumulating_a_gradient(direct_caller())):
            return self.holds_at_example(question)
        if any(map(comes_from_data, _sizes_in(question))):
            return self.branch_on_data(question, is_refusable=not source and is_asked_by_a_model())
        answer = self._holds(question, self.example if source else {**self.example, **self._pretend})
        if not source:
            self._note_guard_site()
            if isinstance(question, Comparison):
                self.refuse_if_a_stride(question.left, question.right)
            if self._script is not None and not any(map(self.is_opaque, _sizes_in(question))):
                answers, asked = self._script
                asked.append(question)
                return next(answers, answer)
        asker = "PyTorch, called from" if source else "The code at"
        reason = f"{asker} {calling_line()} took a branch on a size when it was captured."
        for condition in self.clauses(question if answer else negation(question)):
            self.branches.setdefault(condition, Requirement(condition, reason))
            if not source and is_model_code((frame := direct_caller()).f_code.co_filename):
                line = frame.f_code.co_filename, frame.f_lineno
                self.branch_lines.setdefault(line, set()).update(condition.alternatives)
            if not self._pretend and _equates_two_sizes(condition):
                self.facts.require(condition, reason)
        return answer

    def branch_on_data(self, question: Question, *, is_refusable: bool = True) -> bool:
        """What PyTorch's own code asks of a size from data, or an assertion does, is merely required."""
        answer = self.holds_at_example(question)
        self._note_guard_site()
        reason = f"The code at {calling_line()} took a branch on data when it was captured."
        for condition in self.clauses(question if answer else negation(question)):
            if (enough := self._whatever_is_read(condition)) is not None:
                self.branches.setdefault(enough, Requirement(enough, reason))
                continue
            is_followed = is_refusable and not is_checking(direct_caller())
            if is_followed:
                self.data.follow(answer, truth_of(condition), BRANCHES)
            if not is_followed or self.data.is_required(condition.symbols):
                self._require(condition, reason)
        return answer

    def _whatever_is_read(self, condition: Condition) -> Condition | None:
        """A condition on the inputs' sizes that implies this one, as `N >= 1` does `N + count >= 1`."""
        at_zero = dict.fromkeys(filter(is_read, condition.symbols), 0)
        enough = condition.map_sizes(lambda size: substitute(size, at_zero))
        if not enough.symbols or not enough.holds(self.example):
            return None
        return enough if self.facts.extended([Requirement(enough)]).decide(condition) else None

    def require(self, question: Question, reason: str) -> None:
        for condition in self.clauses(question):
            self._require(condition, reason)

    def holds_at_example(self, question: Question) -> bool:
        return self._holds(question, self.example)

    def expect(self, question: Question, reason: str = "") -> bool:
        """Answer an assertion: if the example passes, every later size has to."""
        holds = self.holds_at_example(question)
        if holds and not self._is_about_layout:
            self.require(question, reason or f"The call at {calling_line()} checks its sizes.")
        return holds

    def fix_datum(self, datum: Datum) -> float:
        """As `fix`, for a float."""
        self._note_guard_site()
        if not is_checking(direct_caller()):
            self.data.follow(datum.example, datum.value == constant(datum.example, DType.F64), NEEDS_A_NUMBER)
        return datum.example

    def fix(self, size: Size) -> int:
        """The example's value of a size that the code needs as a plain number."""
        value = self.at_example(size)
        self._note_guard_site()
        if not self.is_opaque(size) and not self.facts.same(size, value):
            if comes_from_data(size):
                self.data.follow(value, truth_of(shape_infer.eq(size, value)), NEEDS_A_NUMBER)
                if not self.data.is_required(symbols_in(size)):
                    return value
            reason = f"The code at {calling_line()} needs {size} as a plain number."
            self.facts.require(shape_infer.eq(size, value), reason)
        return value

    def equate_like_sizes(self, shapes: Sequence[Shape]) -> None:
        """Require the operands of an elementwise op to match wherever the example's do.

        `H` beside `2*(H//2)` is meant to be the same size, and saying so keeps every later size simple. Two sizes that
        were given different names may also broadcast when the graph runs.
        """
        for sizes in itertools.zip_longest(*(shape[::-1] for shape in shapes), fillvalue=1):
            for a, b in itertools.combinations(dict.fromkeys(size for size in sizes if size != 1), 2):
                if not self.may_broadcast(a, b):
                    self._require(shape_infer.eq(a, b), f"The operands at {calling_line()} should have the same size.")

    def may_broadcast(self, a: Size, b: Size) -> bool:
        """Whether only a run can tell that two sizes are equal, or that one is 1."""
        if a == 1 or b == 1 or self.facts.same(a, b):
            return False
        return self.at_example(a) != self.at_example(b) or all(map(is_declared, (a, b)))

    def give_up(self) -> None:
        """The capture has failed, and only goes on to find more failures: let the example answer everything."""
        self._has_given_up = True

    def refuse_if_a_stride(self, *sizes: Size) -> None:
        if any(map(self.is_opaque, sizes)) and not self._is_about_layout and is_the_users(direct_caller()):
            problem = "uses a stride that is only known for the example. Call contiguous() first, or use sizes."
            raise UnsupportedOpError(f"The code at {calling_line()} {problem}")

    def _note_guard_site(self) -> None:
        frame = direct_caller()
        self.guard_sites[frame.f_code, frame.f_lineno] = frame.f_globals

    def _require(self, condition: Condition, reason: str) -> None:
        """Record `condition`, with `min(T, 64) == T` as the plainer `T <= 64`."""
        if _equates_two_sizes(condition):
            a, _, b = condition.alternatives[0]
            for whole, part in ((a, b), (b, a)):
                operation, operands = outermost(whole)
                if operation == "minimum" and part in operands:
                    other = operands[1] if operands[0] is part else operands[0]
                    condition = shape_infer.le(part, other)
        self.facts.require(condition, reason)

    def _holds(self, question: Question, values: Mapping[str, int]) -> bool:
        if isinstance(question, Comparison):
            return question.condition.holds(values, self._evaluated if values is self.example else None)
        return bool(_combine(question, [self._holds(part, values) for part in question.parts]))

    def _at_ordinary_sizes(self, question: Question) -> bool | None:
        if (known := self.decide(question)) is not None:
            return known
        if isinstance(question, Junction):
            return _combine(question, [self._at_ordinary_sizes(part) for part in question.parts])
        relation, size, limit = question
        if isinstance(size, int):
            relation, size, limit = _MIRRORED[relation], limit, size
        if (
            isinstance(limit, int)
            and self.facts.bounds(size)[0] >= 0
            and _grows(substitute(size, self._negative_parts))
        ):
            return _ANSWERS_OF_AN_ORDINARY_SIZE.get((relation, limit))
        return None

    def clauses(self, question: Question) -> list[Condition]:
        """Conditions that together say `question`, less those that are known or speak of strides."""
        if self.decide(question):
            return []
        if isinstance(question, Comparison):
            return [] if self.is_opaque(question.left) or self.is_opaque(question.right) else [question.condition]
        parts = [self.clauses(part) for part in question.parts]
        if question.relation == "all":
            return [clause for part in parts for clause in part]
        choices = itertools.product(*parts)
        cases = (dict.fromkeys(case for clause in choice for case in clause.alternatives) for choice in choices)
        return [Condition(tuple(each)) for each in cases]


@functools.lru_cache(maxsize=4096)
def _grows(size: Size) -> bool:
    """Whether a size leaves 0 and 1 behind as the inputs grow, which a remainder or a difference does not."""
    if isinstance(size, int):
        return False
    has_a_ceiling = Facts().bounds(size)[1] < math.inf and outermost(size)[0] != "minimum"
    return not has_a_ceiling and evaluate(size, dict.fromkeys(symbols_in(size), 1 << 20)) > 1


def _equates_two_sizes(condition: Condition) -> bool:
    (left, relation, right), *others = condition.alternatives
    return not others and relation == "==" and isinstance(left, Sym) and isinstance(right, Sym)


def is_declared(size: Size) -> bool:
    """Whether `size` is a name from the inputs, or what such names broadcast to."""
    return isinstance(size, Sym) and outermost(size)[0] in ("symbol", "broadcast")
