"""Gathering stages into kernels, so that a row goes through all of them while it is in the cache."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from decomp.codegen.loops.aliases import is_alias
from decomp.codegen.loops.expressions import Access, Buffer
from decomp.codegen.loops.indices import Loop, count_through, flatten
from decomp.codegen.loops.nests import share_loops
from decomp.codegen.loops.stages import LibraryCall, Stage, are_too_few
from shape_infer import Size, product

_MAX_STAGES = 24
#: How many steps back a stage may move to join a kernel.
_REACH = 16


@dataclass(frozen=True)
class Rows:
    """A way to cut a kernel's work into independent rows."""

    count: Size
    #: For each stage, the loops that together count the rows.
    loops: dict[Stage, Sequence[Loop]]
    #: For each buffer that is only touched row by row, the axes that number its rows.
    axes: dict[Buffer, tuple[int, ...]]

    def including(self, stage: Stage, loops: Sequence[Loop], written: set[Buffer]) -> Rows | None:
        """With one more stage; None if that would need what another row writes."""
        axes = dict(self.axes)
        for access in stage.accesses:
            found = None if access is stage.target and stage.pieces is not None else self._row_axes(access, loops)
            if access.buffer in written and (found is None or found != axes.get(access.buffer)):
                return None
            if found is not None:
                axes.setdefault(access.buffer, found)
        return Rows(self.count, {**self.loops, stage: loops}, axes)

    def _row_axes(self, access: Access, loops: Sequence[Loop]) -> tuple[int, ...] | None:
        used = [axis for axis, index in enumerate(access.indices) if any(loop in index.terms for loop in loops)]
        if not used:
            return None
        indices, shape = [access.indices[axis] for axis in used], [access.buffer.shape[axis] for axis in used]
        matches = product(shape) == self.count and flatten(indices, shape) == count_through(loops)
        return tuple(used) if matches else None

    def loops_for(self, stage: Stage, shared: set[Buffer]) -> Sequence[Loop] | None:
        """The stage's loops that count the same rows, as a buffer that it shares with the kernel shows."""
        for access in stage.accesses:
            if access.buffer in shared and access.buffer in self.axes:
                indices = [access.indices[axis] for axis in self.axes[access.buffer]]
                loops = [loop for loop in stage.loops if any(loop in index.terms for index in indices)]
                if product(loop.extent for loop in loops) == self.count and self._suit(stage, loops):
                    return loops if loops[0] is stage.loops[0] or _sweeps(stage, shared) else None
        return None

    def _suit(self, stage: Stage, loops: Sequence[Loop]) -> bool:
        if not loops or stage.serial.intersection(loops):
            return False
        if stage.vector in loops:
            return len(loops) == len(stage.loops)  # one number per row, which needs no vector
        is_batch_alone = list(loops) == stage.loops[:1] and all(len(each) == 1 for each in self.loops.values())
        return not (is_batch_alone and len(_row_loops(stage)) > 1)  # too few rows for the threads and the cache


def _sweeps(stage: Stage, buffers: set[Buffer]) -> bool:
    """Whether its outermost loop moves through one of these. If not, they are too small to be worth reordering it."""
    return any(stage.loops[0] in access.address.loops for access in stage.accesses if access.buffer in buffers)


def _row_loops(stage: Stage) -> list[Loop]:
    """The leading loops that could count rows."""
    loops: list[Loop] = []
    for loop in stage.loops[:-1]:
        if loop in stage.serial or loop is stage.vector:
            break
        loops.append(loop)
    return loops


def _ways_to_cut(stage: Stage) -> Iterator[Rows]:
    """Finest first. The second loop alone is the channel, which batch statistics need."""
    loops = _row_loops(stage)
    choices = [loops[:count] for count in range(len(loops), min(len(loops), 2) - 1, -1) if count]
    for chosen in choices + ([loops[1:2]] if len(loops) > 1 else []):
        if not are_too_few(count := product(loop.extent for loop in chosen)):
            rows = Rows(count, {}, {}).including(stage, chosen, set())
            assert rows is not None
            yield rows


class Kernel:
    """Stages that one parallel loop runs."""

    def __init__(self, stage: Stage) -> None:
        self.stages = [stage]
        self.ways = list(_ways_to_cut(stage))
        self.pieces = stage.pieces
        self.read = {access.buffer for access in stage.loads}
        self.written = {stage.target.buffer}

    @property
    def rows(self) -> Rows | None:
        """None where all stages share one nest, whose own loops are then cut up."""
        return None if len(share_loops(self.stages, {})) == 1 else self.ways[0]

    def take(self, stage: Stage) -> bool:
        """Add the stage, if it works on the same data and keeps the rows independent."""
        shared = self._worth_sharing(stage)
        if not shared or len(self.stages) >= _MAX_STAGES or len({self.pieces, stage.pieces} - {None}) > 1:
            return False
        if any(_holds_back(stage, other) or _holds_back(other, stage) for other in self.stages):
            return False
        ways = []
        for rows in self.ways:
            loops = rows.loops_for(stage, shared)
            if loops and (extended := rows.including(stage, loops, self.written)):
                ways.append(extended)
        if not ways and not self._shares_one_nest_with(stage):
            return False
        self.stages.append(stage)
        self.ways = ways
        self.pieces = stage.pieces if self.pieces is None else self.pieces
        self.read.update(access.buffer for access in stage.loads)
        self.written.add(stage.target.buffer)
        return True

    def _worth_sharing(self, stage: Stage) -> set[Buffer]:
        """What the kernel writes, and what both read in bulk."""
        produced = {access.buffer for access in stage.accesses} & self.written
        return produced | (_streams(stage) & set().union(*map(_streams, self.stages)))

    def _shares_one_nest_with(self, stage: Stage) -> bool:
        stages = [*self.stages, stage]
        return len(share_loops(stages, {})) == 1 and all(each.serial <= each.reduced for each in stages)


def _holds_back(cut: Stage, other: Stage) -> bool:
    """A sum's pieces are all that threads can share of its kernel, and a small sum has too few for a larger stage."""
    if cut.pieces is None or len(other.loops) <= len(cut.loops):
        return False
    return other.iterations != cut.iterations


def _streams(stage: Stage) -> set[Buffer]:
    return {load.buffer for load in stage.loads if len(load.address.loops) == len(stage.loops)}


Step: TypeAlias = Kernel | LibraryCall


def group(stages: Iterable[Stage | LibraryCall]) -> list[Step]:
    """In a graph that recomputes, the order was chosen for memory. So there no stage moves past a library call."""
    stages = list(stages)
    keeps_order = any(is_alias(node) for stage in stages if isinstance(stage, Stage) for node in stage.reader.nodes)
    steps: list[Step] = []
    for stage in stages:
        if isinstance(stage, LibraryCall):
            steps.append(stage)
        elif not _join_a_kernel(steps, stage, keeps_order):
            steps.append(Kernel(stage))
    return steps


def _join_a_kernel(steps: list[Step], stage: Stage, keeps_order: bool) -> bool:
    """Try recent kernels. Later steps that the stage needs move ahead of the kernel, unless they need it in turn."""
    needed = {access.buffer for access in stage.accesses}
    prerequisites: list[Step] = []
    needed_by_those: set[Buffer] = set()
    for position in range(len(steps) - 1, max(len(steps) - _REACH, 0) - 1, -1):
        step = steps[position]
        if isinstance(step, LibraryCall) and (keeps_order or step.reads_size):
            break
        if isinstance(step, Kernel) and needed_by_those.isdisjoint(step.written) and step.take(stage):
            steps[position:] = [*prerequisites, *(each for each in steps[position:] if each not in prerequisites)]
            return True
        if not (needed.isdisjoint(step.written) and needed_by_those.isdisjoint(step.written)):
            prerequisites.insert(0, step)
            needed_by_those.update(step.read, step.written)
    return False
