"""Writing one loop nest: its loops, its values as scalars or vectors, and its stores and sums."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import TypeAlias

from decomp.codegen.c.arguments import Arguments
from decomp.codegen.c.indexing import IndexWriter, lane_loops_of
from decomp.codegen.c.operations import SCALAR, SLIM, WIDE, Form
from decomp.codegen.c.terms import Scopes, Term
from decomp.codegen.c.text import HELD_AS, STORED_AS, block, indented, literal
from decomp.codegen.c.widths import before_widening, compared_ramp, has_64_bit_lanes
from decomp.codegen.loops.expressions import (
    Access,
    Apply,
    Buffer,
    Expression,
    Literal,
    Load,
    Padded,
    Position,
    is_positive_zero,
)
from decomp.codegen.loops.indices import Atom, Index, Loop
from decomp.codegen.loops.nests import Level, loads_across, summed_level
from decomp.codegen.loops.stages import Stage
from primitives import DType
from shape_infer import Size, product

#: A longer loop gains too little from a second copy to be worth the compiler's time.
_MAX_COPIED_EXPRESSIONS = 160
#: Each takes 16 kB of the stack, and of the cache.
_MAX_TRANSPOSED_LOADS = 2
_MAX_PREFETCHED_ROWS = 4
_ELEMENTS_PER_LINE = 16

#: For some depths, the start and the stop that the loop there is narrowed to.
Limits: TypeAlias = Mapping[int, tuple[str, str]]


class NestWriter:
    def __init__(
        self, arguments: Arguments, stages: Sequence[Stage], levels: Sequence[Level], outer: Mapping[Loop, str]
    ) -> None:
        """`outer` names the kernel's own counters."""
        self._arguments, self._stages, self._levels = arguments, stages, levels
        self._lane_loops = lane_loops_of(levels)
        self._vectors = SLIM if any(has_64_bit_lanes(stage, self._lane_loops) for stage in stages) else WIDE
        length = sum(len(stage.reader.expressions) for stage in stages)
        self._copies_body = self._vectors is WIDE and length <= _MAX_COPIED_EXPRESSIONS
        summed = (summed_level(stage, levels) for stage in stages)
        floor = next((depth for depth in summed if depth is not None), 0)
        self._scopes = Scopes(arguments, len(levels), floor)
        self._define = self._scopes.define
        self._indices = IndexWriter(arguments, self._scopes, levels, outer, self._vectors, self._value)
        self._innermost = self._scopes.statements[-1]
        self._before_sums: list[str] = []
        self._after_sums: list[str] = []
        self._computed: dict[Expression | Buffer, Term] = {}
        self._prefetched: dict[Buffer, list[Size]] = defaultdict(list)
        self._streamed: list[Stage] = []

    def write(self, limits: Limits, unstored: set[Buffer], unread: set[Buffer]) -> list[str]:
        """The `unstored` buffers are read in this nest alone, and the `unread` ones nowhere in the program."""
        is_tile = len(limits) == 2
        if is_tile:
            self._transpose_loads(limits)
        streamable = [stage for stage in self._stages if self._may_stream(stage, unread)]
        self._streamed = [stage for stage in streamable if self._is_in_step(stage, streamable[0])]
        for stage in self._stages:
            for lookup in stage.reader.lookups:
                self._indices.look_up(lookup)
            result = before_widening(stage) if self._lane_loops and self._vectors is WIDE else stage.value
            value = self._value(result)
            if stage.only_assigns and result is stage.value:
                self._computed[stage.target.buffer] = value
            if summed_level(stage, self._levels) is not None:
                self._reduce(stage, value)
            elif stage.target.buffer not in unstored:
                self._store(stage, value, result.dtype, self._innermost)
        return self._lines_from(0, limits)

    # Loops

    def _lines_from(self, depth: int, limits: Limits) -> list[str]:
        lines = list(self._scopes.statements[depth])
        if depth < len(self._levels):
            lines += self._loop(depth, self._lines_from(depth + 1, limits), limits)
        if depth == self._scopes.floor:
            lines = self._before_sums + self._unless_empty(depth, lines) + self._after_sums
        return lines

    def _unless_empty(self, depth: int, lines: list[str]) -> list[str]:
        """What was moved out of a loop must not run where that loop is empty: it might read out of bounds."""
        extents = [level.extent for level in self._levels[depth:]]
        may_be_zero = [extent for extent in extents if not (isinstance(extent, int) and extent > 0)]
        tests = dict.fromkeys(f"{self._arguments.size(extent)} > 0" for extent in may_be_zero)
        has_moved_statements = any(self._scopes.statements[depth:-1])
        return block(f"if ({' && '.join(tests)})", lines) if tests and has_moved_statements else lines

    def _loop(self, depth: int, body: list[str], limits: Limits) -> list[str]:
        counter, level = f"i{depth}", self._levels[depth]
        start, stop = limits.get(depth) or ("0", self._arguments.size(level.extent))
        if not level.is_vector:
            return block(f"for (i64 {counter} = {start}; {counter} < {stop}; {counter}++)", body)
        macro, parameters = "PD_FOR_VECTORS", [self._vectors.lanes, counter, start, stop]
        if self._streamed:
            target = self._streamed[0].target
            row = f"{self._arguments.buffer(target.buffer)} + ({self._indices.at_start(target.address).text})"
            macro = "PD_FOR_VECTORS_STREAMING"
            parameters += [row, self._arguments.size(product(target.buffer.shape))]
        elif self._copies_body:
            macro = "PD_FOR_VECTORS_INSIDE"
            parameters += self._indices.unpadded_range(start, stop)
        return [f"{macro}({', '.join(parameters)},", *indented(body), ")"]

    def _may_stream(self, stage: Stage, unread: set[Buffer]) -> bool:
        if not (self._copies_body and self._levels and self._levels[-1].is_vector):
            return False
        if any(isinstance(each, Padded) for other in self._stages for each in other.reader.expressions):
            return False
        target = stage.target
        is_dense = target.address.stride(self._levels[-1].runs[stage][-1]) == 1
        return is_dense and stage.only_assigns and target.buffer in unread and target.buffer.dtype is DType.F32

    def _is_in_step(self, stage: Stage, other: Stage) -> bool:
        """Whether both targets reach the start of a cache line together."""
        return len({self._indices.first_lane(each.target.address) for each in (stage, other)}) == 1

    def _sums_lanes(self, stage: Stage) -> bool:
        return stage.vector in stage.reduced and stage.vector in self._lane_loops

    def _form(self, term: Term) -> Form:
        return self._vectors if term.is_vector else SCALAR

    def _as_vector(self, term: Term, dtype: DType) -> Term:
        if term.is_vector:
            return term
        return self._define(self._vectors.type(dtype), self._vectors.splat(term.text, dtype), [term], is_vector=True)

    # Values

    def _value(self, expression: Expression) -> Term:
        if expression not in self._computed:
            if isinstance(expression, Literal):
                text = literal(expression.value, expression.dtype)
                term = Term(f"({text})" if text.startswith("-") else text)
            elif isinstance(expression, Load):
                term = self._computed.get(expression.access.buffer) or self._load(expression)
            elif isinstance(expression, Position):
                term = self._position(expression)
            elif isinstance(expression, Padded):
                term = self._padded(expression)
            else:
                assert isinstance(expression, Apply)
                ramp = compared_ramp(expression, self._lane_loops)
                term = self._apply(expression) if ramp is None else self._compare_ramp(expression, ramp)
            self._computed[expression] = term
        return self._computed[expression]

    def _place(self, access: Access) -> tuple[str, Term, str | None]:
        pointer, address = self._arguments.buffer(access.buffer), self._arguments.address(access)
        return pointer, self._indices.first_lane(address), self._indices.lane_step(address)

    def _fetch(self, access: Access) -> Term:
        pointer, first, step = self._place(access)
        dtype = access.buffer.dtype
        allowed = self._indices.holds(access.guard, among="live" if step else "")
        if step:
            text = f"{self._vectors.prefix}{STORED_AS[dtype]}_load({pointer} + ({first.text}), {step}, {allowed.text})"
        else:
            element = f"{pointer}[{first.text}]"
            text = f"({allowed.text}) ? {element} : 0" if allowed.text else element
        form = self._vectors if step else SCALAR
        return Term(form.from_memory(text, dtype), max(first.depth, allowed.depth), is_vector=bool(step))

    def _load(self, load: Load) -> Term:
        fetched = self._fetch(load.access)
        self._prefetch(load.access)
        type = self._form(fetched).type(load.dtype)
        return self._define(type, fetched.text, [fetched], is_vector=fetched.is_vector)

    def _transpose_loads(self, limits: Limits) -> None:
        """What a tile reads across an array's rows is first copied, transposed, to where vectors can load it."""
        (top, bottom), (start, stop) = limits[0], limits[1]
        loads = [load for load in loads_across(*self._levels) if load.dtype is DType.F32]
        type = self._vectors.type(DType.F32)
        for load in loads[:_MAX_TRANSPOSED_LOADS]:
            pointer, _, step = self._place(load.access)
            name = self._arguments.new_name("tile")
            terms = {atom: size for atom, size in load.access.address.terms.items() if self._is_outer(atom)}
            origin = self._indices.first_lane(Index(terms, load.access.address.offset)).text
            corner = f"{pointer} + ({origin} + {top} + {step}*{start})"
            self._scopes.statements[0] += [
                f"pd_tile {name};",
                f"pd_load_tile(&{name}, {corner}, {step}, {bottom} - {top}, {stop} - {start});",
            ]
            text = f"{type}_load(&{name}.at[i0 - {top}][i1 - {start}], 1, live)"
            self._computed[load] = self._define(type, text, [Term("i1", 2)], is_vector=True)

    def _is_outer(self, atom: Atom) -> bool:
        return not any(atom in run for level in self._levels for run in level.runs.values())

    def _prefetch(self, access: Access) -> None:
        """Once for each row of an array that the loops sweep through."""
        pointer, first, step = self._place(access)
        is_swept = step in ("1", "2") and any(access.address.loops.issuperset(stage.loops) for stage in self._stages)
        if not is_swept or access.buffer in self._arguments.private:
            return
        rows, offset = self._prefetched[access.buffer], access.address.offset
        if len(rows) < _MAX_PREFETCHED_ROWS and not any(_are_near(offset, other) for other in rows):
            rows.append(offset)
            self._innermost.append(
                f"pd_prefetch({pointer} + ({first.text}), {step}*{self._vectors.lanes}*sizeof *{pointer});"
            )

    def _position(self, position: Position) -> Term:
        first, step = self._indices.first_lane(position.index), self._indices.lane_step(position.index)
        if step is None:
            return self._define(HELD_AS[position.dtype], f"({HELD_AS[position.dtype]})({first.text})", [first])
        type = self._vectors.type(position.dtype)
        return self._define(type, f"{type}_ramp({first.text}, {step})", [first], is_vector=True)

    def _padded(self, padded: Padded) -> Term:
        inside, fill, dtype = self._value(padded.inside), self._value(padded.fill), padded.dtype
        holds = self._indices.holds(padded.guard)
        loads_zero_outside = isinstance(padded.inside, Load) and set(padded.guard) <= set(padded.inside.access.guard)
        if loads_zero_outside and is_positive_zero(padded.fill.value) and (inside.is_vector or not holds.is_vector):
            return inside
        if not (holds.is_vector or inside.is_vector):
            return self._define(HELD_AS[dtype], f"({holds.text}) ? {inside.text} : {fill.text}", [holds, inside])
        inside, fill = self._as_vector(inside, dtype), self._as_vector(fill, dtype)
        type = self._vectors.type(dtype)
        lanes = holds.text if holds.is_vector else f"-(pd_lanes)({holds.text})"
        text = f"{type}_choose({lanes}, {inside.text}, {fill.text})"
        return self._define(type, text, [holds, inside], is_vector=True)

    def _apply(self, apply: Apply) -> Term:
        operands = [self._value(operand) for operand in apply.operands]
        is_vector = any(term.is_vector for term in operands)
        form = self._vectors if is_vector else SCALAR
        last = apply.operands[-1].dtype
        if apply.name == "uniform":
            seed, stream, position = operands
            key = self._define("u64", f"pd_random_key({seed.text}, {stream.text})", [seed])
            operands = [key, position]
            text = f"{form.type(apply.dtype)}_uniform({key.text}, {position.text})"
        elif apply.name == "cast":
            text = form.cast(operands[0].text, last, apply.dtype)
        else:
            if is_vector:
                operands = [self._as_vector(term, each.dtype) for term, each in zip(operands, apply.operands)]
            text = form.apply(apply.name, [term.text for term in operands], last)
        return self._define(form.type(apply.dtype), text, operands, is_vector=is_vector)

    def _compare_ramp(self, comparison: Apply, ramp: Position) -> Term:
        """Both sides are taken from the ramp's first lane, so that they fit 32 bits."""
        first, type = self._indices.first_lane(ramp.index), self._vectors.type(DType.I32)
        shared = self._value(next(each for each in comparison.operands if each is not ramp))
        steps = f"{type}_ramp(0, {self._indices.lane_step(ramp.index)})"
        distance = f"{type}_splat(pd_distance({first.text}, {shared.text}))"
        sides = [steps if each is ramp else distance for each in comparison.operands]
        text = self._vectors.apply(comparison.name, sides, DType.I32)
        return self._define(type, text, [first, shared], is_vector=True)

    # Results

    def _store(self, stage: Stage, value: Term, dtype: DType, lines: list[str]) -> None:
        pointer, first, step = self._place(stage.target)
        if step is None:
            line = f"{pointer}[{first.text}] = {self._for_memory(stage, SCALAR, value.text, dtype)};"
        else:
            line = self._vector_store(stage, f"{pointer} + ({first.text})", step, self._as_vector(value, dtype), dtype)
        if stage.only_assigns and stage not in self._streamed:
            self._prefetch(stage.target)
        allowed = self._indices.holds(stage.target.guard).text
        lines.append(f"if ({allowed}) {line}" if allowed else line)

    def _vector_store(self, stage: Stage, address: str, step: str, vector: Term, dtype: DType) -> str:
        if stage in self._streamed:
            return f"wide_f32_stream({address}, streaming, live, {vector.text});"
        form, stored = self._vectors, stage.target.buffer.dtype
        if form is WIDE and stored.numpy.itemsize == 8:
            action = "add" if stage.accumulates else "store"
            return f"{form.type(dtype)}_{action}_widened({address}, {step}, live, {vector.text});"
        text = self._for_memory(stage, form, vector.text, dtype)
        return f"{form.prefix}{STORED_AS[stored]}_store({address}, {step}, live, {text});"

    def _for_memory(self, stage: Stage, form: Form, text: str, dtype: DType) -> str:
        target, stored = stage.target, stage.target.buffer.dtype
        text = form.cast(text, dtype, stored)
        if stage.accumulates:
            text = form.apply(stage.combine, [self._fetch(Access(target.buffer, target.indices)).text, text], stored)
        return form.to_memory(text, stored)

    def _reduce(self, stage: Stage, value: Term) -> None:
        dtype, running = stage.value.dtype, stage.running_dtype
        form = self._vectors if self._lane_loops else SCALAR
        text = (self._as_vector(value, dtype) if self._lane_loops else value).text
        if self._sums_lanes(stage):
            text = f"{form.type(dtype)}_choose(live, {text}, {form.filled(stage.identity, dtype)})"
            if form is WIDE and running is not dtype:
                form, text = SLIM, f"wide_f32_add_halves({text})"
        total = self._arguments.new_name("total")
        self._before_sums.append(f"{form.type(running)} {total} = {form.filled(stage.identity, running)};")
        combined = form.apply(stage.combine, [total, form.cast(text, dtype, running)], running)
        self._innermost.append(f"{total} = {combined};")
        if self._sums_lanes(stage):
            result = Term(f"{form.type(running)}_{stage.combine}_lanes({total})")
        else:
            result = Term(total, len(self._levels), is_vector=bool(self._lane_loops))
        self._store(stage, result, running, self._innermost if stage.is_cumulative else self._after_sums)


def _are_near(offset: Size, other: Size) -> bool:
    distance = offset - other
    return isinstance(distance, int) and abs(distance) < _ELEMENTS_PER_LINE
