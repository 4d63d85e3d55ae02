"""Loop nests: stages that run in the same loops, with adjacent loops made one where memory allows."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from decomp.codegen.loops.expressions import Access, Load
from decomp.codegen.loops.indices import Loop
from decomp.codegen.loops.stages import Stage
from shape_infer import Size, product

_LEAST_TILED = 8


class Level(NamedTuple):
    """One C loop. For each stage of its nest, it stands for a run of that stage's loops."""

    runs: Mapping[Stage, Sequence[Loop]]

    @property
    def extents(self) -> list[Size]:
        """Those of the loops that it stands for, which are the same for every stage."""
        return [loop.extent for loop in next(iter(self.runs.values()))]

    @property
    def extent(self) -> Size:
        return product(self.extents)

    @property
    def is_vector(self) -> bool:
        return any(run[-1] is stage.vector for stage, run in self.runs.items())

    @property
    def is_parallel(self) -> bool:
        return not any(run[-1] in stage.serial for stage, run in self.runs.items())


def levels_of(loops: Mapping[Stage, Sequence[Loop]]) -> list[Level]:
    """The C loops for stages whose loops match one for one."""
    levels: list[Level] = []
    for column in zip(*loops.values()):
        runs = {stage: [loop] for stage, loop in zip(loops, column)}
        if levels and all(_continues(stage, levels[-1].runs[stage][-1], run[0]) for stage, run in runs.items()):
            outer = levels.pop()
            runs = {stage: [*outer.runs[stage], *run] for stage, run in runs.items()}
        levels.append(Level(runs))
    return levels


def counters_of(levels: Iterable[Level], names: Iterable[str]) -> dict[Loop, str]:
    """The C counter that each loop goes by. Of a run of merged loops, only the innermost has one."""
    return {run[-1]: name for level, name in zip(levels, names) for run in level.runs.values()}


def _continues(stage: Stage, outer: Loop, inner: Loop) -> bool:
    """Whether one step of `outer` is always the same as a whole round of `inner`."""
    if outer is stage.vector or any((outer in role) != (inner in role) for role in (stage.reduced, stage.serial)):
        return False
    return all(index.stride(outer) == index.stride(inner) * inner.extent for index in stage.indices)


def loads_across(level: Level, lanes: Level) -> list[Load]:
    """The loads whose elements are adjacent along `level`, and far apart from one lane to the next."""
    return [
        load
        for stage, run in level.runs.items()
        for load in stage.reader.expressions
        if isinstance(load, Load) and not (load.access.guard or load.access.address.irregular_loops)
        if load.access.address.stride(run[-1]) == 1 and _is_long(load.access.address.stride(lanes.runs[stage][-1]))
    ]


def crossed_level(levels: Sequence[Level]) -> Level | None:
    """Where a nest transposes, the level that has to be tiled along with its vectors."""
    if not (levels and levels[-1].is_vector and _is_long(levels[-1].extent)):
        return None
    if not all(stage.only_assigns for stage in levels[-1].runs):
        return None
    return next((level for level in levels[:-1] if _is_long(level.extent) and loads_across(level, levels[-1])), None)


def _is_long(count: Size) -> bool:
    return not isinstance(count, int) or count >= _LEAST_TILED


def _summed_depth(stage: Stage, loops: Sequence[Loop]) -> int | None:
    """Where the innermost run of reduced loops starts, whose result is kept in registers. None if there is none."""
    depth = len(loops)
    while depth and loops[depth - 1] in stage.reduced:
        depth -= 1
    return depth if depth < len(loops) else None


def summed_level(stage: Stage, levels: Sequence[Level]) -> int | None:
    """The same, counted in C loops."""
    return _summed_depth(stage, [level.runs[stage][-1] for level in levels])


Nest = dict[Stage, Sequence[Loop]]


def share_loops(stages: Iterable[Stage], outside: Mapping[Stage, Sequence[Loop]]) -> list[Nest]:
    """Put stages in one nest where they can be. `outside` has the loops that the kernel runs.

    A reduction goes as early as it can, into the pass that waits for memory. Other stages stay near their readers.
    """
    nests: list[Nest] = []
    for stage in stages:
        loops = [loop for loop in stage.loops if loop not in outside.get(stage, ())]
        touched = {access.buffer for access in stage.accesses}
        fitting = []
        for nest in reversed(nests):
            if all(_fits(stage, loops, *member) for member in nest.items()):
                fitting.append(nest)
            if any(member.target.buffer in touched for member in nest):
                break
        if fitting:
            fitting[0 if stage.only_assigns else -1][stage] = loops
        else:
            nests.append({stage: loops})
    return nests


def _fits(stage: Stage, loops: Sequence[Loop], earlier: Stage, earlier_loops: Sequence[Loop]) -> bool:
    if _outline(stage, loops) != _outline(earlier, earlier_loops):
        return False
    if len({_summed_depth(stage, loops), _summed_depth(earlier, earlier_loops)} - {None}) > 1:
        return False
    written = earlier.target
    if stage.target.buffer is written.buffer and stage.accumulates != earlier.accumulates:
        return False
    return all(
        earlier.only_assigns and walk(load, loops) == walk(written, earlier_loops) and covers_its_buffer(earlier)
        for load in stage.loads
        if load.buffer is written.buffer
    )


def _outline(stage: Stage, loops: Sequence[Loop]) -> list[tuple[Size, bool]]:
    return [(loop.extent, loop is stage.vector) for loop in loops]


def walk(access: Access, loops: Sequence[Loop]) -> object:
    """Equal for two accesses that name the same element in each iteration of their loops."""
    address = access.address
    return object() if access.guard or address.irregular_loops else (address.offset, [*map(address.stride, loops)])


def covers_its_buffer(stage: Stage) -> bool:
    """Whether the stage writes every element of its target, each at the loops' own indices."""
    target = stage.target
    return target.indices == stage.reader.space.indices and stage.iterations == product(target.buffer.shape)
