"""An order of steps in which a task may run more than once, and the memory that it takes."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from decomp.training.recomputation.tasks import Step, Task


class Span(NamedTuple):
    """The life of one result of a task."""

    born: int
    #: The steps that read it, in order.
    reads: Sequence[int]

    @property
    def dies(self) -> int:
        return self.reads[-1] if self.reads else self.born


class Schedule:
    """A step reads the latest result of a task. A task whose result nothing reads is left out."""

    def __init__(self, steps: Sequence[Step]) -> None:
        self.steps = _without_unread(steps)
        self.spans: dict[Task, list[Span]] = {}
        self.cost = 0.0
        latest: dict[Task, list[int]] = {}
        changes = [0] * (len(self.steps) + 1)
        for time, step in enumerate(self.steps):
            for task in step.tasks:
                for read in task.reads:
                    latest[read].append(time)
                reads = latest[task] = []
                self.spans.setdefault(task, []).append(Span(time, reads))
                self.cost += task.cost
        for task, spans in self.spans.items():
            for span in spans:
                changes[span.born] += task.size + task.transient
                changes[span.born + 1] -= task.transient
                changes[span.dies + 1] -= task.size
        #: The bytes that are in use during each step.
        self.memory = np.cumsum(changes[:-1], dtype=np.float64)
        self.peak = float(self.memory.max())

    def around(self, task: Task, time: int) -> tuple[Span, Span | None]:
        """The task's latest result before the step `time`, and its next one."""
        spans = self.spans[task]
        count = sum(span.born < time for span in spans)
        return spans[count - 1], spans[count] if count < len(spans) else None

    def changed(self, removed: Iterable[int], time: int = 0, inserted: Iterable[Task] = ()) -> "Schedule":
        """Without the steps `removed`, and with one for each task `inserted` before the step `time`."""
        steps = list(self.steps)
        for each in removed:
            steps[each] = Step(())
        steps[time:time] = [Step((task,), is_inserted=True) for task in inserted]
        return Schedule(steps)


def _without_unread(steps: Sequence[Step]) -> list[Step]:
    wanted = set(steps[-1].tasks)
    kept = []
    for step in reversed(steps):
        tasks = []
        for task in reversed(step.tasks):
            if task in wanted:
                wanted.remove(task)
                wanted.update(task.reads)
                tasks.append(task)
        if tasks:
            kept.append(step if len(tasks) == len(step.tasks) else step._replace(tasks=tuple(reversed(tasks))))
    return kept[::-1]
