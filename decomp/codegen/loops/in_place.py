"""Writing a step's `<name>.new` outputs over its inputs, all or nothing.

Whatever can fail runs first, and writes no input. The updates wait for a last part of the run, which cannot fail and
is never interrupted. There each is written straight over its input, unless the old value is still to be read. Then it
gets memory of its own, and is copied at the very end.
"""

from collections import Counter
from collections.abc import Collection, Sequence
from typing import NamedTuple

from decomp.codegen.loops.expressions import Buffer
from decomp.codegen.loops.grouping import Kernel, Step, group
from decomp.codegen.loops.nests import covers_its_buffer, walk
from decomp.codegen.loops.stages import LibraryCall, Stage
from decomp.codegen.loops.staging import Staging


class Schedule(NamedTuple):
    steps: Sequence[Step]
    #: The steps from this one on may write inputs.
    first_update: int
    #: For each result that has no memory of its own, the input that it is written over.
    overwritten: dict[Buffer, Buffer]


def schedule(staging: Staging) -> Schedule:
    waiting = _able_to_wait(staging.steps, staging.updates, staging.outputs)
    early = group(stage for stage in staging.steps if stage not in waiting)
    late = group(stage for stage in staging.steps if stage in waiting)
    last_readers = {buffer: at for at, step in enumerate(late) for buffer in step.read}
    overwritten = {
        new: old
        for at, kernel in enumerate(late)
        for new in kernel.written
        if (old := staging.updates.get(new)) and last_readers.get(old, at) <= at and _reads_first(kernel, old, new)
    }
    copies = [Kernel(staging.copy_over(old, new)) for new, old in staging.updates.items() if new not in overwritten]
    return Schedule([*early, *late, *copies], len(early), overwritten)


def _able_to_wait(
    stages: Sequence[Stage | LibraryCall], updates: Collection[Buffer], outputs: Collection[Buffer]
) -> set[Stage]:
    """The stages that only updates need, and that neither look up an index nor do more than fill a buffer."""
    writers = Counter(stage.target.buffer for stage in stages if isinstance(stage, Stage))
    needed_early, needed_late = set(outputs), set(updates)
    waiting = set()
    for stage in reversed(stages):
        if isinstance(stage, LibraryCall):
            needed_early.update(stage.read)
            continue
        result, read = stage.target.buffer, [load.buffer for load in stage.loads]
        is_wanted_late = result in needed_late and result not in needed_early and writers[result] == 1
        if is_wanted_late and stage.only_assigns and covers_its_buffer(stage) and not stage.reader.lookups:
            waiting.add(stage)
            needed_late.update(read)
        else:
            needed_early.update(read)
    return waiting


def _reads_first(kernel: Step, old: Buffer, new: Buffer) -> bool:
    """Whether the kernel reads an element of `old` only just before it writes that element of `new`."""
    assert isinstance(kernel, Kernel)
    at, writer = next((at, stage) for at, stage in enumerate(kernel.stages) if stage.target.buffer is new)
    in_step = kernel.stages[: at + 1] if kernel.rows is None else [writer]
    return all(
        stage in in_step and walk(load, stage.loops) == walk(writer.target, writer.loops)
        for stage in kernel.stages
        for load in stage.loads
        if load.buffer is old
    )
