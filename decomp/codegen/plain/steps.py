"""The steps of a plain program: which stages share a loop nest, and which results overwrite what they are made of."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from decomp.codegen.loops.expressions import Buffer
from decomp.codegen.loops.nests import covers_its_buffer, share_loops, walk
from decomp.codegen.loops.stages import LibraryCall, Stage
from primitives import Node
from shape_infer import product

_MOST_STAGES_IN_A_NEST = 16


@dataclass(eq=False)
class Nest:
    """Stages in the same loops. It has several only if each just fills a buffer."""

    stages: list[Stage]

    @property
    def node(self) -> Node | None:
        return self.stages[-1].node

    @property
    def read(self) -> list[Buffer]:
        return list(dict.fromkeys(load.buffer for stage in self.stages for load in stage.loads))

    @property
    def written(self) -> list[Buffer]:
        return list(dict.fromkeys(stage.target.buffer for stage in self.stages))

    @property
    def only_assigns(self) -> bool:
        return self.stages[0].only_assigns

    @property
    def is_empty(self) -> bool:
        """Whether it is known to write nothing. An empty sum still writes its 0."""
        first = self.stages[0]
        return any(loop.extent == 0 and (first.is_cumulative or loop not in first.reduced) for loop in first.loops)

    def admits(self, stage: Stage) -> bool:
        """Whether the stage works on some of the same arrays, in the same loops."""
        is_related = not {*self.read, *self.written}.isdisjoint(load.buffer for load in stage.loads)
        is_simple = self.only_assigns and stage.only_assigns and len(self.stages) < _MOST_STAGES_IN_A_NEST
        return is_related and is_simple and len(share_loops([*self.stages, stage], {})) == 1

    def overwritable(self, result: Buffer, dying: Collection[Buffer]) -> Buffer | None:
        """One of `dying` whose every element is read for the last time just before the result's is written."""
        writer = next((stage for stage in self.stages if stage.target.buffer is result), None)
        if writer is None or not (self.only_assigns and covers_its_buffer(writer)):
            return None
        at = self.stages.index(writer)
        place = walk(writer.target, writer.loops)
        disturbed = {
            load.buffer
            for now, stage in enumerate(self.stages)
            for load in stage.loads
            if now > at or walk(load, stage.loops) != place
        }
        alike = (each for each in dying if (each.dtype, product(each.shape)) == (result.dtype, product(result.shape)))
        return next((each for each in alike if each not in disturbed), None)


Step = Nest | LibraryCall


def steps_of(stages: Sequence[Stage | LibraryCall]) -> list[Step]:
    steps: list[Step] = []
    for stage in stages:
        if isinstance(stage, LibraryCall):
            steps.append(stage)
        elif steps and isinstance(steps[-1], Nest) and steps[-1].admits(stage):
            steps[-1].stages.append(stage)
        else:
            steps.append(Nest([stage]))
    return [step for step in steps if not (isinstance(step, Nest) and step.is_empty)]
