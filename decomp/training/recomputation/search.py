"""Choosing what to recompute, so that a schedule stays within a budget at little cost.

Memory above the budget is given a price, for each byte in each step. Two changes are then made wherever they save
more than they cost: dropping a result between two of its uses, and undoing such a drop. The price starts low and rises
until nothing is above the budget, so cheap values that wait long go first. A repeat can be dropped in its turn, which
nests the recomputation when the budget is tight. Quick estimates propose each change, and the new schedule decides.
"""

import math
from bisect import bisect_right
from itertools import accumulate, pairwise

import numpy as np

from decomp.training.recomputation.schedules import Schedule, Span
from decomp.training.recomputation.tasks import Task

#: No schedule costs more than this many times the first.
_MOST_COST = 4
_PRICE_GROWTH = 1.5
#: The smallest tasks, which together take this share of the budget, are never dropped.
_NEGLIGIBLE = 0.01
#: The search gives up once a tenth of the overflow would pay for all the cost that is allowed.
_HOPELESS = 10
#: How many tasks deep one change may go, which bounds our recursion.
_MOST_DEPTH = 150


def within_budget(first: Schedule, budget: float) -> Schedule | None:
    """A schedule of the same tasks whose peak is at most `budget`; None if the search finds none."""
    if first.peak <= budget:
        return first
    tasks = _worth_dropping(first, budget)
    most_for_one_task = max(task.size + task.transient + sum(read.size for read in task.reads) for task in first.spans)
    if most_for_one_task > budget or not tasks:
        return None
    search = _Search(first, budget, price=min(task.cost / task.size for task in tasks) / len(first.steps))
    while search.overflow:
        if search.price * search.overflow > _HOPELESS * search.allowed_cost:
            return None
        search.price *= _PRICE_GROWTH
        for task in tasks:
            _try_dropping(search, task)
        for task in reversed(first.spans):
            _try_keeping(search, task)
    return search.schedule


def _worth_dropping(schedule: Schedule, budget: float) -> list[Task]:
    """Most tasks are tiny, and would take most of the search's time."""
    by_size = sorted(schedule.spans, key=lambda task: task.size)
    negligible_count = bisect_right(list(accumulate(task.size for task in by_size)), _NEGLIGIBLE * budget)
    negligible = set(by_size[:negligible_count])
    return [task for task in schedule.spans if task not in negligible]


class _Search:
    """The best schedule so far, the bytes by which it overflows the budget, and their current price."""

    def __init__(self, schedule: Schedule, budget: float, price: float) -> None:
        self.price, self.allowed_cost = price, _MOST_COST * schedule.cost
        self._budget = budget
        self._adopt(schedule)

    def _adopt(self, schedule: Schedule) -> None:
        self.schedule, self.overflow = schedule, self._overflow_of(schedule)
        self._excess = schedule.memory - self._budget

    def _overflow_of(self, schedule: Schedule) -> float:
        return float(np.maximum(schedule.memory - self._budget, 0).sum())

    def offer(self, schedule: Schedule) -> bool:
        """Take the schedule if it is better."""
        saved = self.price * (self.overflow - self._overflow_of(schedule))
        is_better = saved > schedule.cost - self.schedule.cost and schedule.cost <= self.allowed_cost
        if is_better:
            self._adopt(schedule)
        return is_better

    def holding_cost(self, size: int, start: int, end: int, freed: int = 0) -> float:
        """The price of holding `size` more bytes from step `start` up to `end`, where `freed` others have gone."""
        above = self._excess[start:end] + (size - freed)
        return self.price * float(np.minimum(np.maximum(above, 0), size).sum())


def _try_dropping(search: _Search, task: Task) -> None:
    """Drop the result during the wait between two uses in which holding it costs most."""
    schedule = search.schedule
    uses = (pair for span in schedule.spans[task] for pair in pairwise([span.born, *span.reads]))
    waits = [(before + 1, after) for before, after in uses if before + 1 < after]
    gains = [(search.holding_cost(task.size, start, end, freed=task.size), end) for start, end in waits]
    gain, time = max(gains, default=(0, 0))
    if not gain:
        return
    span, _ = schedule.around(task, time)
    if span.reads[0] == time:
        gain += task.cost  # it is only put off
    repeat = _Repeat(search, task, time)
    if repeat.estimate(gain) >= gain:
        return
    tasks = repeat.tasks()
    replaced = [repeat.replaced[each] for each in tasks if each in repeat.replaced]
    is_taken = search.offer(schedule.changed(replaced, time, tasks))
    if not is_taken and replaced and sum(each.cost for each in tasks) < gain:
        search.offer(schedule.changed((), time, tasks))


class _Repeat:
    """The cheapest way to run a task again just before the step `time`.

    An operand that is gone by then is either kept until then, or repeated too. If it is repeated later anyway, the
    new repeat may replace that one, and then costs only the memory that holds its result until there.
    """

    def __init__(self, search: _Search, task: Task, time: int) -> None:
        self._search, self._task, self._time = search, task, time
        self._is_repeated: dict[Task, bool] = {}
        #: The step of each later repeat that would go.
        self.replaced: dict[Task, int] = {}

    def estimate(self, allowance: float) -> float:
        """What it costs, or any amount from `allowance` up if it costs that much."""
        return self._task.cost + self._operands_cost(self._task, allowance - self._task.cost, 0, _MOST_DEPTH)

    def tasks(self) -> list[Task]:
        """Those to run, in order."""
        ordered: dict[Task, None] = {}

        def add(task: Task) -> None:
            for read in task.reads:
                if self._is_repeated[read] and read not in ordered:
                    add(read)
            ordered[task] = None

        add(self._task)
        return list(ordered)

    def _operands_cost(self, task: Task, allowance: float, replaced_step: int, depth: int) -> float:
        cost = 0.0
        for read in task.reads:
            if cost < allowance and read not in self._is_repeated:
                earlier, _ = self._search.schedule.around(read, self._time)
                keeping = 0.0
                if read.size and earlier.dies < self._time:
                    keeping = self._search.holding_cost(read.size, earlier.dies + 1, self._time, self._task.size)
                bound = min(keeping, allowance - cost)
                repeating = self._repeat_cost(read, bound, replaced_step, depth - 1) if bound and depth else math.inf
                self._is_repeated[read] = repeating < bound
                cost += repeating if repeating < bound else keeping
        return cost

    def _repeat_cost(self, task: Task, allowance: float, replaced_step: int, depth: int) -> float:
        """`replaced_step` is where the task's reader is no longer run. What only that one needed does not wait."""
        schedule, cost = self._search.schedule, task.cost
        _, later = schedule.around(task, self._time)
        if later and schedule.steps[later.born].is_inserted:
            waits = later.dies > replaced_step
            keeping = self._search.holding_cost(task.size, self._time, later.born) if waits else 0
            if keeping < cost:
                cost, self.replaced[task] = keeping, later.born
        replaced_step = max(replaced_step, self.replaced[task]) if task in self.replaced else 0
        return cost + self._operands_cost(task, allowance - cost, replaced_step, depth)


def _try_keeping(search: _Search, task: Task) -> None:
    """Remove each repeat that costs more than keeping the result before it."""
    for at in reversed(range(1, len(search.schedule.spans[task]))):
        schedule = search.schedule
        if at < len(spans := schedule.spans[task]):
            earlier, later = spans[at - 1 : at + 1]
            if search.holding_cost(task.size, earlier.dies + 1, later.born) < _cost_of_repeat(schedule, task, later):
                search.offer(schedule.changed([later.born]))


def _cost_of_repeat(schedule: Schedule, task: Task, span: Span) -> float:
    """With that of the repeats which only it needs."""
    needless = {span.born}
    repeats = [(task, span.born)]
    for reader, time in repeats:
        for read in reader.reads:
            source, _ = schedule.around(read, time)
            is_new = source.born not in needless and schedule.steps[source.born].is_inserted
            if is_new and needless.issuperset(source.reads):
                needless.add(source.born)
                repeats.append((read, source.born))
    return sum(each.cost for each, _ in repeats)
