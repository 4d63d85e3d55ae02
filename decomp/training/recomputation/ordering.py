"""Saving memory by order alone."""

from collections import defaultdict
from collections.abc import Sequence

from decomp.training.recomputation.tasks import Step, Task


def freeing_first(steps: Sequence[Step]) -> list[Step]:
    """The same order, except that a step which frees more than it takes runs as soon as it can."""
    reads = {step: {read for task in step.tasks for read in task.reads}.difference(step.tasks) for step in steps}
    readers: dict[Task, dict[Step, None]] = defaultdict(dict)  # those that have yet to run
    for step in steps:
        for task in reads[step]:
            readers[task][step] = None
    ordered: dict[Step, None] = {}
    made: set[Task] = set()

    def is_worth_running(step: Step) -> bool:
        if step is steps[-1] or not reads[step] <= made:
            return False
        freed = sum(task.size for task in reads[step] if len(readers[task]) == 1)
        return freed > sum(task.size for task in step.tasks)

    for due in steps:
        candidates = [due]
        while candidates:
            step = candidates.pop()
            if step not in ordered and (step is due or is_worth_running(step)):
                ordered[step] = None
                made.update(step.tasks)
                for task in reads[step]:
                    del readers[task][step]
                touched = [each for task in step.tasks for each in (task, *task.reads)]
                candidates += reversed([reader for task in touched for reader in readers[task]])
    return list(ordered)
