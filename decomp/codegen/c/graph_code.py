"""Writing a whole graph: its kernels, and the tables by which `include/program.h` plans memory and runs them."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from decomp.codegen.c.kernels import KernelCode, KernelWriter
from decomp.codegen.c.sizes import size_table
from decomp.codegen.c.text import block, comment, identifiers, table
from decomp.codegen.loops.expressions import Buffer
from decomp.codegen.loops.grouping import Kernel
from decomp.codegen.loops.in_place import schedule
from decomp.codegen.loops.preparing import prepare
from decomp.codegen.loops.staging import Staging
from primitives import Graph, Node
from shape_infer import Size, product

_NAMED_OPS = 8


class Function(NamedTuple):
    name: str
    heading: str
    lines: Sequence[str]

    @property
    def signature(self) -> str:
        return f"PD_KERNEL void {self.name}(void *context, i64 begin, i64 end, int thread)"

    def __str__(self) -> str:
        return "\n".join([self.heading, *block(self.signature, self.lines), ""])


class Temporary(NamedTuple):
    """As `pd_temporary`: a buffer in the arena, with the first and the last step that use it."""

    elements: Size
    is_per_thread: bool
    born: int
    dies: int


class GraphCode:
    """A graph of primitives in C. Its external arrays are the inputs, then the constants, then the outputs."""

    def __init__(self, graph: Graph, in_place: Collection[str] = ()) -> None:
        """Each input in `in_place` is overwritten with `<input>.new`, which is then no output."""
        self.prepared = prepare(graph)
        staging = Staging(self.prepared, in_place)
        self.constants = list(staging.constants.values())
        #: The gathers and scatters, by the number under which a bad index is reported.
        self.sites: dict[Node, int] = {}
        self.functions: dict[tuple[str, ...], Function] = {}
        self._size_names = graph.size_names
        externals = [*staging.inputs, *staging.constants, *staging.outputs]
        self._buffers = {buffer: number for number, buffer in enumerate(externals)}
        self._external_count = len(self._buffers)
        self._slots: dict[Size, int] = {}
        #: In order of birth.
        self.temporaries: dict[Buffer, Temporary] = {}
        self._row_sizes: dict[Buffer, Size] = {}
        self._steps: list[str] = []
        self._operands: list[list[int]] = []
        self._operand_count = 0
        self.steps, self.first_update, overwritten = schedule(staging)
        self._buffers |= {new: self._buffers[old] for new, old in overwritten.items()}
        self.outputs = set(staging.outputs)
        self._buffer_count = self._external_count
        self.library_kinds = {step.kind for step in self.steps if not isinstance(step, Kernel)}
        self._users = Counter(buffer for step in self.steps for buffer in {*step.read, *step.written})
        for step in self.steps:
            if isinstance(step, Kernel):
                self._add_kernel(step)
            else:
                self._add_step(f"{step.kind}, NULL", [*step.read, *step.written], step.sizes, step.node.describe())

    def _add_kernel(self, kernel: Kernel) -> None:
        code = self._write(kernel)
        nodes = [node for stage in kernel.stages for node in (stage.node, *stage.reader.nodes) if node is not None]
        if code.identity not in self.functions:
            declarations = [f"{line} {note}" for line, note in code.declarations]
            lines = ["const pd_call *const call PD_UNUSED = context;", "(void)thread;", *declarations, *code.body]
            (name,) = identifiers([_rule_names(nodes)[0]], f"kernel{len(self.functions)}_")
            self.functions[code.identity] = Function(name, _describe(nodes), lines)
        self._row_sizes.update(code.row_sizes)
        action = f"PD_RUN_KERNEL, {self.functions[code.identity].name}"
        self._add_step(action, code.buffers, code.sizes, nodes[0].describe() if nodes else "copy")

    def _write(self, kernel: Kernel) -> KernelCode:
        used_here_alone = {buffer for buffer in kernel.written if self._users[buffer] == 1}
        local = used_here_alone - self._buffers.keys()
        writes = Counter(stage.target.buffer for stage in kernel.stages)
        unread = {buffer for buffer in (used_here_alone & self.outputs) - kernel.read if writes[buffer] == 1}
        return KernelWriter(kernel, local, unread, self._number_site).write()

    def _number_site(self, node: Node) -> int:
        return self.sites.setdefault(node, len(self.sites))

    def _add_step(self, action: str, buffers: Sequence[Buffer], sizes: Sequence[Size], note: str) -> None:
        now = len(self._steps)
        numbers = [self._number(buffer) for buffer in buffers]
        for buffer, number in zip(buffers, numbers):
            if number >= self._external_count:
                elements = self._row_sizes.get(buffer, product(buffer.shape))
                born = self.temporaries[buffer].born if buffer in self.temporaries else now
                self.temporaries[buffer] = Temporary(elements, buffer in self._row_sizes, born, now)
        self._steps.append(f"{{{action}, {self._operand_count}, {len(buffers)}, {len(sizes)}}}, {comment(note)}")
        self._operands.append([*numbers, *map(self._slot, sizes)])
        self._operand_count += len(buffers) + len(sizes)

    def _number(self, buffer: Buffer) -> int:
        if buffer not in self._buffers:
            self._buffers[buffer] = self._buffer_count
            self._buffer_count += 1
        return self._buffers[buffer]

    def _slot(self, size: Size) -> int:
        return self._slots.setdefault(size, len(self._slots))

    def tables(self, linkage: str) -> str:
        """The definition of `pd_graph`, which follows the kernels' declarations."""
        temporaries = []
        for buffer, (elements, is_per_thread, born, dies) in self.temporaries.items():
            size = f"{self._slot(elements)}, {buffer.dtype.numpy.itemsize}, {int(is_per_thread)}"
            temporaries.append(f"{{{size}, {born}, {dies}}},")
        fields = [
            ".sizes = &pd_graph_sizes,",
            f".external_count = {self._external_count},",
            f".temporaries = temporaries, .temporary_count = {len(temporaries)},",
            f".steps = steps, .step_count = {len(self._steps)}, .first_update = {self.first_update},",
            ".operands = operands,",
            f".scratch_bytes = {'PD_CONTRACT_SCRATCH' if self.has_contractions else 0},",
        ]
        parts = [
            size_table("pd_graph_sizes", list(self._slots), self._size_names),
            table("pd_temporary temporaries", temporaries or ["{0}"]),
            table("pd_step steps", self._steps or ["{0}"]),
            table("i32 operands", [", ".join(map(str, row)) + "," for row in self._operands]),
            [f"{linkage}const pd_program pd_graph = {{", *(f"    {field}" for field in fields), "};"],
        ]
        return "\n\n".join("\n".join(lines) for lines in parts) + "\n"

    @property
    def has_contractions(self) -> bool:
        return any(kind.startswith("PD_CONTRACT") for kind in self.library_kinds)


def _rule_names(nodes: Iterable[Node]) -> list[str]:
    """The ops that the nodes were before decomposition."""
    names = [node.origin.rules[0] if node.origin.rules else node.op.name for node in nodes]
    return list(dict.fromkeys(names)) or ["copy"]


def _describe(nodes: Sequence[Node]) -> str:
    primitives = dict.fromkeys(node.op.name for node in nodes)
    return comment(f"{', '.join(_rule_names(nodes)[:_NAMED_OPS])}: {', '.join(primitives)}")
