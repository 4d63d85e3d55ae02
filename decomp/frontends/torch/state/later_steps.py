"""Whether the Python state that a step changes makes a later step compute something else.

A graph computes what the first step does, whatever came before. So the module is run for a series of steps in eager,
and each is compared with a first step on the same tensors. State that only logs or caches makes no difference, and
gives no warning. Steps that are far off or rare are reached by setting the counters and the random generators.
"""

import random
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import cycle, islice, repeat
from types import FunctionType
from typing import Any

import numpy as np
import torch

from decomp.frontends.torch.digests import Digests, first_difference
from decomp.frontends.torch.state.counters import Questions, Trend, trend_of
from decomp.frontends.torch.state.holders import BorrowedIterator, Holder, Kind, Slot
from decomp.frontends.torch.state.plain_runs import PlainRuns
from decomp.frontends.torch.tracing import Input
from shape_infer.errors import listed

#: Both steps run the same kernels, so little more than the order of a parallel sum can differ.
_TOLERANCE = 32 * torch.finfo(torch.float32).eps
_MOST_JUMPS = 8
#: These find a threshold that no comparison showed, and a drift too slow to see.
_FAR_STEPS = (1_000, 10_000_000)
_LONG_HISTORY = 1024
_MOST_SUSPECTS = 12
#: Words that the Mersenne Twister tempers to 0x00001000 and 0xFFFFF000: uniform draws within 1e-6 of 0 and of 1.
_EXTREME_WORDS = (0x0C099132, 0x1017DB84)
_TWISTER_WORDS = 624

_STATE = (
    "The call changes {}, and later steps depend on that, but the graph repeats the first step. Keep such state in a "
    "registered buffer and compute with it by tensor ops, or pass it as an argument. If it is only set up by the first "
    "call, call the module once before capturing it."
)
_RANDOM = (
    "The call draws random numbers from {}, but the graph keeps the example's draws for every step. "
    "Draw them with torch.rand or its kin and choose with torch.where, or pass them as an argument."
)


@dataclass(frozen=True, eq=False)
class _Step:
    inputs: Sequence[Input]
    #: What a first step gives. None for a step that only leads to others.
    expected: Digests | None
    #: Sets the state to what it may be at some later time.
    prepare: Callable[[], object] = lambda: None
    #: Whether the module has to be able to run it. It need not take other sizes, nor a state that we made up.
    must_run: bool = False


class LaterSteps:
    """`larger` are the example's inputs at other sizes that the graph accepts, if there are any."""

    def __init__(self, runs: PlainRuns, example: Sequence[Input], larger: Sequence[Input] | None) -> None:
        self._runs, self._example, self._larger = runs, example, larger

    def warning_text(self) -> str | None:
        plan = self._plan()
        done = [next(plan)]
        with self._runs.session():
            while self._agrees(done[-1], self._outcome(done[-1])):
                if (step := next(plan, None)) is None:
                    return None
                done.append(step)
        return self._explain(done)

    def _plan(self) -> Iterator[_Step]:
        """Up to its first step this runs sessions of its own. After that it looks at the state that the steps leave."""
        other = [each._replace(example=self._varied(each)) for each in self._example]
        if (expected := self._first_step(other)) is None:
            other, expected = list(self._example), self._runs.first_step(self._example)
        larger = self._larger and _Step(self._larger, self._first_step(self._larger))
        step = partial(_Step, other, expected)

        yield _Step(self._example, None)
        history = [self._values()]
        for _ in range(2):
            yield step(must_run=expected is not None)
            history.append(self._values())
            if all(are_settings(values.values()) for values in history) and history[-1] == history[-2]:
                return
        if larger and larger.expected:
            yield larger
            yield step()
        courses = {slot: [values.get(slot) for values in history] for slot in history[-1]}
        trends = {slot: trend for slot, values in courses.items() if (trend := trend_of(values))}
        for prepare in self._jumps(trends) if trends else ():
            yield step(prepare)
        for word in _EXTREME_WORDS if (generators := _holders(history[-1], Kind.GENERATOR)) else ():
            yield step(partial(self._lean, generators, word))
        if growing := _holders([slot for slot in history[-1] if slot not in history[-2]], Kind.SEQUENCE):
            yield step(partial(_lengthen, growing))

    def _varied(self, source: Input) -> torch.Tensor:
        """Another value for an input that changes from step to step, so that one kept from the first step shows."""
        x, generator = source.example, torch.Generator().manual_seed(0)
        is_float = x.is_floating_point() or x.is_complex()
        if not source.stored:
            shifted = x.flatten().roll(1).view(x.shape)
            return torch.empty_like(x).copy_(0.75 * x + 0.125 * shifted if is_float else shifted)
        is_trained = self._runs.call.backward and not source.frozen
        if is_float and (is_trained or source.name in self._runs.updated):
            return torch.empty_like(x).uniform_(0, 0.02, generator=generator).add_(x)
        return x

    def _first_step(self, inputs: Sequence[Input]) -> Digests | None:
        """None if inputs that we made up do not suit the module."""
        results = self._runs.first_step(inputs)
        return None if results is None or any(each.elements.isnan().any() for each in results.values()) else results

    def _changes(self) -> list[Slot]:
        self._runs.call.put_stored_back()
        return self._runs.snapshot.changes()

    def _values(self) -> dict[Slot, Any]:
        changes = self._changes()
        entries = {holder: holder.read() for holder in {slot.holder for slot in changes}}
        values = {slot: entries[slot.holder].get(slot.key) for slot in changes}
        return {slot: value.last if isinstance(value, BorrowedIterator) else value for slot, value in values.items()}

    def _jumps(self, trends: dict[Slot, Trend]) -> Iterator[Callable[[], None]]:
        tables = (each.saved for each in self._runs.snapshot.holders if each.kind in (Kind.MAPPING, Kind.SET))
        keys = frozenset(key for table in tables for key in table if type(key) is int)
        waiting, tried = {0}, set[int]()
        while waiting and len(tried) < _MOST_JUMPS:
            questions = Questions(min(waiting), keys)
            tried.add(questions.step)
            yield partial(_jump, trends, questions)
            waiting = (waiting | questions.turning_points(trends.values())) - tried
        for steps in _FAR_STEPS:
            yield partial(_jump, trends, Questions(steps, keys))

    def _lean(self, generators: list[Holder], word: int) -> None:
        """Make the next few hundred draws as small, or as large, as they get."""
        words = [word] * _TWISTER_WORDS
        state: Any = {"bit_generator": "MT19937", "state": {"key": np.array(words, np.uint32), "pos": 0}}
        for generator in (holder.owner for holder in generators):
            if generator is random or isinstance(generator, random.Random):
                generator.setstate((random.Random.VERSION, (*words, 0), None))
            elif isinstance(generator, np.random.Generator):
                twister = np.random.MT19937()
                twister.state = state
                self._runs.snapshot.replace(generator, np.random.Generator(twister))
            else:
                generator.set_state(state)

    def _outcome(self, step: _Step, undone: Sequence[Slot] = ()) -> Digests | None:
        with suppress(Exception):
            step.prepare()
            for slot in undone:
                slot.undo()
            return self._runs.step(step.inputs)
        return None

    def _agrees(self, step: _Step, outcome: Digests | None) -> bool:
        if outcome is None:
            return not step.must_run
        return step.expected is None or first_difference(step.expected, outcome, _TOLERANCE) is None

    def _explain(self, steps: list[_Step]) -> str:
        """Blame the changes without which the last step agrees; failing that, those that bear on it at all."""
        last = steps[-1]
        with self._runs.session():
            for step in steps[:-1]:
                self._outcome(step)
            suspects: dict[str, list[Slot]] = {}
            for slot in self._changes():
                suspects.setdefault(re.sub(r"\d+", "", slot.name), []).append(slot)  # all layers' at once
            wrong = self._outcome(last)
        decisive, involved = [], []
        for slots in islice(suspects.values(), _MOST_SUSPECTS):
            with self._runs.session():
                for step in steps[:-1]:
                    self._outcome(step)
                outcome = self._outcome(last, undone=slots)
            if outcome is not None and self._agrees(last, outcome):
                decisive += slots
            elif outcome is None or wrong is None or first_difference(wrong, outcome, _TOLERANCE):
                involved += slots
        culprits = decisive + involved or [slot for slots in suspects.values() for slot in slots]
        line = self._runs.line_where(lambda: any(slot.has_changed() for slot in culprits[:1]), self._example)
        is_random = any(slot.holder.kind is Kind.GENERATOR for slot in culprits[:1])
        names = listed(list(dict.fromkeys(slot.name for slot in culprits))) or "some state"
        return f"{line}: {(_RANDOM if is_random else _STATE).format(names)}"


def are_settings(values: Iterable[Any]) -> bool:
    """Flags, names and hooks, as a first call sets them up. Nothing counts on in them, or depends on a size."""
    return all(value is None or isinstance(value, bool | str | FunctionType) for value in values)


def _holders(slots: Any, kind: Kind) -> list[Holder]:
    return list(dict.fromkeys(slot.holder for slot in slots if slot.holder.kind is kind))


def _jump(trends: dict[Slot, Trend], questions: Questions) -> None:
    for slot, trend in trends.items():
        with suppress(OverflowError):
            number = questions.watched(trend.after)
            if isinstance(iterator := slot.get(), BorrowedIterator):
                iterator.advanced = repeat(number)
            else:
                slot.set(number)


def _lengthen(sequences: list[Holder]) -> None:
    for holder in sequences:
        holder.write(dict(enumerate(islice(cycle(holder.read().values()), _LONG_HISTORY))))
