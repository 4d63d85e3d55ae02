"""A graph's steps in order, with their buffers and sizes numbered as `include/program.h` has them.

Each loop's body and each branch is a program of its own. A program that reads sizes has several *phases*. A size or a
temporary belongs to the first phase that uses it, and is computed or placed when that begins.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

from decomp.codegen.c.ceilings import Ceilings
from decomp.codegen.c.epilogues import EpilogueWriter, is_epilogue, overwriter_of
from decomp.codegen.c.functions import Functions
from decomp.codegen.c.kernels import KernelCode, KernelWriter
from decomp.codegen.c.packing import packings_in
from decomp.codegen.loops.expressions import Buffer
from decomp.codegen.loops.grouping import Kernel, Step
from decomp.codegen.loops.in_place import schedule
from decomp.codegen.loops.stages import LibraryCall
from decomp.codegen.loops.staging import Nesting, Staging
from primitives import DType, Graph, Node
from primitives.control import scan
from primitives.flow import indicator_of
from primitives.ir.graph import has_read_size
from primitives.ir.op import Trait
from shape_infer import Requirement, Size, product


class Temporary(NamedTuple):
    """As `pd_temporary`: a buffer in the arena, with the first and the last step that use it."""

    elements: Size
    #: 0 for the mark from which a nested program's temporaries lie.
    element_bytes: int
    is_per_thread: bool
    born: int
    dies: int


class Entry(NamedTuple):
    """As `pd_step`, with its operands."""

    kind: str
    function: str
    operands: Sequence[int]
    buffer_count: int
    note: str


class Nested(NamedTuple):
    """As `pd_nested`."""

    program: Program
    start: Buffer


@dataclass
class Phase:
    """As `pd_phase`."""

    site: int
    graph: Graph
    #: What begins it: a `read_size` of the graph, or the node that holds the graph. None at the start of a run.
    node: Node | None
    requirements: Sequence[Requirement]
    sizes: range = range(0)
    temporary_end: int = 0


@dataclass
class Catalogue:
    """What the programs of one graph share."""

    functions: Functions = field(default_factory=Functions)
    #: The gathers and scatters, by the number under which a bad index is reported.
    sites: dict[Node, int] = field(default_factory=dict)
    #: By the number under which a bad size is reported.
    phases: list[Phase] = field(default_factory=list)
    library_kinds: set[str] = field(default_factory=set)

    def number_site(self, node: Node) -> int:
        return self.sites.setdefault(node, len(self.sites))


class Program:
    def __init__(
        self,
        staging: Staging,
        constants: Sequence[Buffer],
        catalogue: Catalogue,
        ceilings: Ceilings | None,
        holder: Node | None = None,
    ) -> None:
        """With `ceilings`, a first phase with no steps places all temporaries, at their largest."""
        graph = self._graph = staging.graph
        self._catalogue, self._holder = catalogue, holder
        self._ceilings = ceilings and ceilings.within(graph)
        self.steps, self.first_update, overwritten = schedule(staging)
        # The caller cannot allocate an output whose size is read, so that is a temporary until the run has ended.
        handed_over = [buffer for buffer, value in staging.outputs.items() if has_read_size(value, graph)]
        self.outputs = set(staging.outputs).difference(handed_over)
        externals = [*staging.inputs, *constants, *(buffer for buffer in staging.outputs if buffer in self.outputs)]
        self.external_count = len(externals)
        self._buffers = {buffer: number for number, buffer in enumerate(externals)}
        self._buffers |= {new: self._buffers[old] for new, old in overwritten.items()}
        self._users = Counter(buffer for step in self.steps for buffer in {*step.read, *step.written})
        self._users.update(handed_over)
        self._row_sizes: dict[Buffer, Size] = {}
        self.sizes: list[Size] = []
        self.slots: dict[Size, int] = {}
        #: In order of birth.
        self.temporaries: dict[Buffer, Temporary] = {}
        self.entries: list[Entry] = []
        self.nested: list[Nested] = []
        self.phases: list[Phase] = []
        self._packings = packings_in(staging, holder) if holder and holder.op is scan else {}
        self._add_steps(handed_over)

    def _add_steps(self, handed_over: Sequence[Buffer]) -> None:
        if self._ceilings:
            self._add_call("PD_NEXT_PHASE", [], [], "the start")
        self._begin_phase(self._holder, self._graph.entry_requirements if self._holder else ())
        for packing in self._packings.values():
            self._use(packing.panels)
        epilogues = self._epilogues()
        for step in self.steps:
            if step in epilogues:
                self._prepare_for(epilogues[step], *step.written)
            if isinstance(step, Kernel):
                self._add_kernel(step, is_epilogue=step in epilogues.values())
            elif isinstance(step, Nesting):
                self._add_nesting(step)
            else:
                self._add_library_call(step)
        for packing in self._packings.values():  # so they last from one trip to the next
            self._use(packing.panels)
        if handed_over:
            self._add_call("PD_HAND_OVER", handed_over, [], "the outputs whose sizes are read")
        self._end_phase(self.phases[-1], places_temporaries=not self._ceilings)
        if self._ceilings:
            self.first_update += 1
            self.slots = {}  # this phase runs first, so it can use no size of another
            self._begin_phase(self._holder, ())
            self.phases.insert(0, self.phases.pop())
            self._end_phase(self.phases[0], places_temporaries=True)

    def _begin_phase(self, node: Node | None, requirements: Sequence[Requirement]) -> None:
        phase = Phase(len(self._catalogue.phases), self._graph, node, requirements)
        phase.sizes = range(len(self.sizes), len(self.sizes))
        self._catalogue.phases.append(phase)
        self.phases.append(phase)
        self.sizes += [indicator_of(requirement.condition) for requirement in requirements]

    def _end_phase(self, phase: Phase, *, places_temporaries: bool) -> None:
        if places_temporaries:
            for temporary in self.temporaries.values():
                self._slot(temporary.elements)
            phase.temporary_end = len(self.temporaries)
        phase.sizes = range(phase.sizes.start, len(self.sizes))

    def _epilogues(self) -> dict[Step, Kernel]:
        """The kernels that the contraction before them can run. One that updates an input has to wait."""
        writers = Counter(buffer for step in self.steps for buffer in step.written)
        return {
            call: kernel
            for call, kernel in pairwise(self.steps[: self.first_update])
            if isinstance(call, LibraryCall) and call.node.op.has(Trait.CONTRACTION) and isinstance(kernel, Kernel)
            if writers[call.written[0]] == 1 and is_epilogue(kernel, call.written[0])
        }

    def _prepare_for(self, epilogue: Kernel, result: Buffer) -> None:
        """What an epilogue writes has its memory as the contraction starts, and perhaps that of the result."""
        local = self._local_to(epilogue)
        for stage in epilogue.stages:
            if stage.target.buffer not in local:
                self._use(stage.target.buffer)
        is_short_lived = self._users[result] == 2 and result not in self._buffers
        if is_short_lived and (overwriter := overwriter_of(result, epilogue, local)):
            self._buffers[result] = self._buffers[overwriter]

    def _local_to(self, kernel: Kernel) -> set[Buffer]:
        return {buffer for buffer in kernel.written if self._users[buffer] == 1} - self._buffers.keys()

    def _add_kernel(self, kernel: Kernel, *, is_epilogue: bool) -> None:
        if is_epilogue:
            code = EpilogueWriter(kernel, self._local_to(kernel), set(), self._catalogue.number_site).write()
        else:
            code = self._write(kernel)
        nodes = [node for stage in kernel.stages for node in (stage.node, *stage.reader.nodes) if node is not None]
        self._row_sizes.update(code.row_sizes)
        function, note = self._catalogue.functions.name_for(code, nodes), nodes[0].describe() if nodes else "copy"
        self._add_entry("PD_EPILOGUE" if is_epilogue else "PD_RUN_KERNEL", function, code.buffers, code.sizes, note)

    def _write(self, kernel: Kernel) -> KernelCode:
        used_here_alone = {buffer for buffer in kernel.written if self._users[buffer] == 1}
        writes = Counter(stage.target.buffer for stage in kernel.stages)
        final = used_here_alone & self.outputs if self._holder is None else set()
        unread = {buffer for buffer in final - kernel.read if writes[buffer] == 1}
        return KernelWriter(kernel, self._local_to(kernel), unread, self._catalogue.number_site).write()

    def _add_library_call(self, step: LibraryCall) -> None:
        buffers, sizes = [*step.read, *step.written], list(step.sizes)
        if packing := self._packings.get(step):
            buffers.append(packing.panels)
            sizes += [*packing.panels.shape, int(packing.is_of_a)]
        self._add_call(step.kind, buffers, sizes, step.node.describe())
        if step.reads_size:
            self._end_phase(self.phases[-1], places_temporaries=not self._ceilings)
            self._begin_phase(step.node, self._graph.requirements_after[step.node.attrs["name"]])

    def _add_nesting(self, step: Nesting) -> None:
        now, start = len(self.entries), Buffer(DType.U8, (0,))
        self._add_call(step.kind, [*step.read, *step.written], [len(self.nested), *step.sizes], step.node.describe())
        self.temporaries[start] = Temporary(0, 0, False, now, now)
        constants = step.read[len(step.node.operands) :]
        for graph in step.graphs:
            self.nested.append(Nested(Program(graph, constants, self._catalogue, self._ceilings, step.node), start))

    def _add_call(self, kind: str, buffers: Sequence[Buffer], sizes: Sequence[Size], note: str) -> None:
        self._catalogue.library_kinds.add(kind)
        self._add_entry(kind, "NULL", buffers, sizes, note)

    def _add_entry(self, kind: str, function: str, buffers: Sequence[Buffer], sizes: Sequence[Size], note: str) -> None:
        operands = [*map(self._use, buffers), *map(self._slot, sizes)]
        self.entries.append(Entry(kind, function, operands, len(buffers), note))

    def _use(self, buffer: Buffer) -> int:
        """The number of a buffer that the next entry uses."""
        now = len(self.entries)
        if buffer not in self._buffers:
            self._buffers[buffer] = self.external_count + len(self.temporaries)
            shape = [self._row_sizes[buffer]] if buffer in self._row_sizes else buffer.shape
            elements = product(map(self._ceilings.of, shape) if self._ceilings else shape)
            itemsize = buffer.dtype.numpy.itemsize
            self.temporaries[buffer] = Temporary(elements, itemsize, buffer in self._row_sizes, now, now)
        elif buffer in self.temporaries:
            self.temporaries[buffer] = self.temporaries[buffer]._replace(dies=now)
        return self._buffers[buffer]

    def _slot(self, size: Size) -> int:
        if size not in self.slots:
            self.slots[size] = len(self.sizes)
            self.sizes.append(size)
        return self.slots[size]
