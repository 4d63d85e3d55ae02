"""Writing one kernel: a C function that runs a range of its rows."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from decomp.codegen.c.arguments import Arguments
from decomp.codegen.c.nests import Limits, NestWriter
from decomp.codegen.c.terms import without_unread
from decomp.codegen.c.text import block, literal
from decomp.codegen.headers import TILE_SIDE
from decomp.codegen.loops.expressions import Buffer
from decomp.codegen.loops.grouping import Kernel, Rows
from decomp.codegen.loops.indices import Loop
from decomp.codegen.loops.nests import Level, Nest, counters_of, crossed_level, levels_of, share_loops
from decomp.codegen.loops.stages import PIECE, Stage
from primitives import Node
from shape_infer import Shape, Size, ceil_divide, product

_ROWS_PER_INTERRUPT_CHECK = 1024
#: A long innermost loop is shared among threads in chunks of this many elements.
_CHUNK = 4096


class KernelCode(NamedTuple):
    declarations: Sequence[tuple[str, str]]
    body: Sequence[str]
    buffers: Sequence[Buffer]
    sizes: Sequence[Size]
    #: The elements in one thread's row of each private buffer.
    row_sizes: Mapping[Buffer, Size]

    @property
    def identity(self) -> tuple[str, ...]:
        """Equal for kernels that are the same function."""
        return (*(line for line, _ in self.declarations), *self.body)


class KernelWriter:
    def __init__(
        self, kernel: Kernel, local: set[Buffer], unread: set[Buffer], number_site: Callable[[Node], int]
    ) -> None:
        """`local` has the buffers that nothing outside the kernel uses, and `unread` those only the caller reads."""
        self._kernel, self._local, self._rows = kernel, local, kernel.rows
        self._unread = unread
        row_axes = self._rows.axes if self._rows else {}
        private = {buffer: axes for buffer, axes in row_axes.items() if buffer in local}
        self._arguments = Arguments(private, number_site)
        #: For each way that stages count the rows, its counters' names.
        self._counters: dict[Shape, list[str]] = {}

    def write(self) -> KernelCode:
        kernel, arguments = self._kernel, self._arguments
        items, body = self._work()
        if self._unread:
            body.append("pd_finish_streaming();")
        work = sum(stage.iterations for stage in kernel.stages)
        row_sizes = {
            buffer: product(size for axis, size in enumerate(buffer.shape) if axis not in axes)
            for buffer, axes in arguments.private.items()
        }
        body, words = without_unread(body)
        declarations = arguments.declarations(kernel.written, words)
        return KernelCode(declarations, body, list(arguments.buffers), [items, work, *arguments.sizes], row_sizes)

    def _work(self) -> tuple[Size, list[str]]:
        """How many items threads can share, and the lines that run those from `begin` to `end`."""
        rows, row = self._one_nest() if self._rows is None else self._several_nests(self._rows)
        pieces = self._kernel.pieces
        if pieces is None:
            return rows, self._over_rows("begin", "end", row)
        return pieces, self._over_pieces(pieces, rows, row)

    def _one_nest(self) -> tuple[Size, list[str]]:
        """The rows are the leading loops, and the chunks of the vector loop if threads may share it."""
        nest: Nest = {stage: stage.loops for stage in self._kernel.stages}
        levels = levels_of(nest)
        if crossed := crossed_level(levels):
            return self._transposing_nest(nest, levels, crossed)
        chunked = next((at for at, level in enumerate(levels) if level.is_vector), len(levels) - 1)
        leading = next((at for at, level in enumerate(levels) if at == chunked or not level.is_parallel), 0)
        extents = tuple(level.extent for level in levels[:leading])
        chunks = ceil_divide(levels[chunked].extent, _CHUNK) if levels and levels[chunked].is_parallel else 1
        if chunks != 1:
            extents += (chunks,)
        names = self._name_counters(extents)
        lines, limits = [], {}
        if chunks != 1:
            stop = f"i64_min(start + {_CHUNK}, {self._arguments.size(levels[chunked].extent)})"
            lines.append(f"const i64 start = {_CHUNK}*{names[-1]}, stop = {stop};")
            limits[chunked - leading] = "start", "stop"
        outer = counters_of(levels[:leading], names)
        return product(extents), lines + self._nest(nest, levels[leading:], outer, limits)

    def _transposing_nest(self, nest: Nest, levels: Sequence[Level], crossed: Level) -> tuple[Size, list[str]]:
        """The rows are square tiles of the crossed loop and the innermost, within all the others."""
        *leading, lanes = (level for level in levels if level is not crossed)
        tiles = (ceil_divide(level.extent, TILE_SIDE) for level in (lanes, crossed))
        extents = (*(level.extent for level in leading), *tiles)
        *names, column, row = self._name_counters(extents)
        height, width = (self._arguments.size(level.extent) for level in (crossed, lanes))
        lines = [
            f"const i64 top = {TILE_SIDE}*{row}, bottom = i64_min(top + {TILE_SIDE}, {height});",
            f"const i64 start = {TILE_SIDE}*{column}, stop = i64_min(start + {TILE_SIDE}, {width});",
        ]
        limits = {0: ("top", "bottom"), 1: ("start", "stop")}
        return product(extents), lines + self._nest(nest, [crossed, lanes], counters_of(leading, names), limits)

    def _several_nests(self, rows: Rows) -> tuple[Size, list[str]]:
        outer: dict[Loop, str] = {}
        for stage, loops in rows.loops.items():
            levels = levels_of({stage: loops})
            names = self._name_counters(tuple(level.extent for level in levels))
            outer |= counters_of(levels, names)
        nests = share_loops(self._kernel.stages, rows.loops)
        return rows.count, [line for nest in nests for line in self._nest(nest, levels_of(nest), outer, {})]

    def _nest(self, nest: Nest, levels: Sequence[Level], outer: Mapping[Loop, str], limits: Limits) -> list[str]:
        others = [stage for stage in self._kernel.stages if stage not in nest]
        unstored = self._local - {access.buffer for stage in others for access in stage.accesses}
        unstored -= {stage.target.buffer for stage in nest if not stage.only_assigns}
        writer = NestWriter(self._arguments, list(nest), levels, {**outer, PIECE: "piece"})
        return writer.write(limits, unstored, self._unread)

    def _name_counters(self, extents: Shape) -> list[str]:
        if len(extents) <= 1:
            return ["row"]
        if extents not in self._counters:
            self._counters[extents] = [self._arguments.new_name("r") for _ in extents]
        return self._counters[extents]

    def _over_pieces(self, pieces: Size, rows: Size, row: list[str]) -> list[str]:
        """Each piece of a long sum has an equal share of the rows, and partial results of its own."""
        row_count, piece_count = self._arguments.size(rows), self._arguments.size(pieces)
        lines = [self._clear(stage) for stage in self._kernel.stages if stage.pieces is not None]
        lines.append(f"const i64 first = {row_count}*piece/{piece_count};")
        lines.append(f"const i64 last = {row_count}*(piece + 1)/{piece_count};")
        # There are few pieces, so the runner's slices are too coarse to stop a long sum soon.
        stop = f"if ((row + 1) % {_ROWS_PER_INTERRUPT_CHECK} == 0 && pd_is_stopped(call->team, thread)) return;"
        rows_in_piece = self._over_rows("first", "last", [stop, *row])
        return block("for (i64 piece = begin; piece < end; piece++)", lines + rows_in_piece)

    def _over_rows(self, first: str, last: str, row: list[str]) -> list[str]:
        """The counters step like an odometer, which spares divisions in each row."""
        starts, steps = [], []
        for extents, names in self._counters.items():
            rest, step = first, [f"{names[0]}++;"]
            inner = list(zip(extents[1:], names[1:]))
            for extent, name in reversed(inner):
                starts.append(f"i64 {name} = i64_mod({rest}, {self._arguments.size(extent)});")
                rest = f"i64_div({rest}, {self._arguments.size(extent)})"
            starts.append(f"i64 {names[0]} = {rest};")
            for extent, name in inner:
                step = block(f"if (++{name} == {self._arguments.size(extent)})", [f"{name} = 0;", *step])
            steps += step
        return starts + block(f"for (i64 row = {first}; row < {last}; row++)", row + steps)

    def _clear(self, stage: Stage) -> str:
        partials = stage.target.buffer
        name, size = self._arguments.buffer(partials), self._arguments.size(product(partials.shape[1:]))
        identity = literal(stage.identity, partials.dtype)
        return f"for (i64 i = 0; i < {size}; i++) {name}[{size}*piece + i] = {identity};"
