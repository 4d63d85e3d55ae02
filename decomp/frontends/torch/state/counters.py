"""Numbers in Python's state that move steadily, and the later steps at which the code would treat them otherwise.

`if self.steps % 1000 == 0` shows nothing in a few steps. So for one step the counter is a number that remembers how it
depends on the count of steps, as does all that is computed from it. Each comparison can then be asked, without running
the model, at which step its answer first changes.
"""

from __future__ import annotations

import bisect
import itertools
import math
import operator
import sys
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

#: From a count of further steps to a value.
Course = Callable[[int], Any]

#: Each of this many next steps is tried. Beyond them, only some are, and those near a number that the code mentions.
_NEAR_STEPS = 2000
_DISTANT_STEPS = [round(_NEAR_STEPS * 1.1**power) for power in range(100)]
_MOST_QUESTIONS = 64


class Trend(NamedTuple):
    start: Any
    change: Any
    is_geometric: bool

    def after(self, steps: int) -> Any:
        return self.start * self.change**steps if self.is_geometric else self.start + self.change * steps

    def steps_to(self, target: float) -> int:
        if self.is_geometric:
            return round(math.log(target / float(self.start), float(self.change)))
        return round((target - float(self.start)) / float(self.change))


def trend_of(values: Sequence[Any]) -> Trend | None:
    """The steady change that three successive values of a variable show, if they do."""
    if not all(map(_is_number, values)):
        return None
    a, b, c = map(float, values)
    if a != b and math.isclose(b - a, c - b, rel_tol=1e-3):
        return Trend(values[2], values[2] - values[1], is_geometric=False)
    if a != b and min(a, b, c) > 0 and math.isclose(b / a, c / b, rel_tol=1e-6):
        return Trend(values[2], c / b, is_geometric=True)
    return None


def _is_number(value: Any) -> bool:
    if isinstance(value, Tensor):
        return value.numel() == 1 and not value.requires_grad
    return isinstance(value, int | float | np.integer | np.floating) and not isinstance(value, bool)


@dataclass
class Questions:
    """What the code asked of the watched numbers in one step. `keys` are the integers in its sets and dicts."""

    step: int
    keys: frozenset[int]
    answers: list[Course] = field(default_factory=list)
    numbers: set[float] = field(default_factory=set)

    def watched(self, course: Course) -> Any:
        value = course(self.step)
        if type(value) not in (int, float):
            return value
        number = (_WatchedInt if type(value) is int else _WatchedFloat)(value)
        number.course, number.questions = course, self
        return number

    def turning_points(self, trends: Iterable[Trend]) -> set[int]:
        """For each question, the first later step that answers it otherwise."""
        steps = set(range(self.step + 1, self.step + _NEAR_STEPS))
        steps.update(_DISTANT_STEPS)
        for trend in trends:
            for number in self.numbers:
                with suppress(ArithmeticError, ValueError):
                    steps.update(range(trend.steps_to(number) - 3, trend.steps_to(number) + 4))
        later = sorted(step for step in steps if step > self.step)
        points = (_first_change(answer, [self.step, *later]) for answer in self.answers[:_MOST_QUESTIONS])
        return {step for step in points if step is not None}


def _first_change(answer: Course, steps: list[int]) -> int | None:
    with suppress(ArithmeticError):
        now = answer(steps[0])
        for before, step in itertools.pairwise(steps):
            if answer(step) != now:
                return bisect.bisect_left(range(step), True, before, key=lambda each: answer(each) != now)
    return None


class _Watched:
    course: Course
    questions: Questions

    def __bool__(self) -> bool:
        return bool(operator.ne(self, 0))

    def __hash__(self) -> int:
        """It is looked up in a set or a dict, which may also be a literal in the caller."""
        literals = (each for each in sys._getframe(1).f_code.co_consts if isinstance(each, frozenset | tuple))
        keys = self.questions.keys.union(key for each in literals for key in each if isinstance(key, int))
        self.questions.numbers.update(keys)
        self.questions.answers.append(lambda step: self.course(step) in keys and self.course(step))
        return hash(self.course(self.questions.step))


def _method(operation: Callable[[Any, Any], Any], *, is_reflected: bool = False) -> Callable[[_Watched, Any], Any]:
    def method(self: _Watched, other: Any) -> Any:
        def course(step: int) -> Any:
            theirs = other.course(step) if isinstance(other, _Watched) else other
            return operation(theirs, self.course(step)) if is_reflected else operation(self.course(step), theirs)

        if not isinstance(other, int | float):
            return course(self.questions.step)
        self.questions.numbers.add(float(other))
        result = self.questions.watched(course)
        if isinstance(result, bool | np.bool_):
            self.questions.answers.append(course)
        return result

    return method


for _name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "and"):
    setattr(_Watched, f"__{_name}__", _method(getattr(operator, f"__{_name}__")))
    setattr(_Watched, f"__r{_name}__", _method(getattr(operator, f"__{_name}__"), is_reflected=True))
for _name in ("lt", "le", "gt", "ge", "eq", "ne"):
    setattr(_Watched, f"__{_name}__", _method(getattr(operator, _name)))


class _WatchedInt(_Watched, int):
    pass


class _WatchedFloat(_Watched, float):
    pass
