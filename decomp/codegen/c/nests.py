"""Writing one loop nest: each value is computed once, in the outermost loop that can, as a scalar if it is one."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import reduce
from typing import NamedTuple

from decomp.codegen.c.arguments import Arguments
from decomp.codegen.c.operations import SCALAR, SLIM, WIDE, Form
from decomp.codegen.c.text import HELD_AS, STORED_AS, block, indented, literal
from decomp.codegen.c.widths import before_widening, compared_ramp, has_64_bit_lanes
from decomp.codegen.loops.expressions import (
    Access,
    Apply,
    Bound,
    Buffer,
    Expression,
    Guard,
    Literal,
    Load,
    Lookup,
    Padded,
    Position,
)
from decomp.codegen.loops.indices import Atom, Index, Loop, Quotient
from decomp.codegen.loops.nests import Level, summed_depth
from decomp.codegen.loops.stages import Stage
from primitives import DType
from shape_infer import product

#: A longer loop gains too little from a second copy to be worth the compiler's time.
_MAX_COPIED_EXPRESSIONS = 160


class Term(NamedTuple):
    text: str
    #: How many of the nest's loops have to be open.
    depth: int = 0
    is_vector: bool = False


class NestWriter:
    def __init__(
        self, arguments: Arguments, stages: Sequence[Stage], levels: Sequence[Level], outer: Mapping[Loop, str]
    ) -> None:
        """`outer` names the kernel's own counters. A loop that is in neither place is merged into a later one."""
        self._arguments, self._stages, self._levels = arguments, stages, levels
        self._counters: dict[Atom, Term] = {loop: Term(name) for loop, name in outer.items()}
        for depth, level in enumerate(levels):
            self._counters.update({run[-1]: Term(f"i{depth}", depth + 1) for run in level.runs.values()})
        self._vector_depth = next((depth + 1 for depth, level in enumerate(levels) if level.is_vector), 0)
        self._lane_loops = {run[-1] for level in levels if level.is_vector for run in level.runs.values()}
        self._vectors = SLIM if any(has_64_bit_lanes(stage, self._lane_loops) for stage in stages) else WIDE
        length = sum(len(stage.reader.expressions) for stage in stages)
        self._copies_body = self._vectors is WIDE and length <= _MAX_COPIED_EXPRESSIONS
        #: Nothing is computed outside this depth, where a loop further in might turn out to be empty.
        self._floor = next((depth for depth in map(self._summed_depth, stages) if depth is not None), 0)
        self._statements: list[list[str]] = [[] for _ in range(len(levels) + 1)]
        self._before: list[str] = []
        self._after: list[str] = []
        self._defined: dict[tuple[str, str], Term] = {}
        self._computed: dict[Expression | Buffer, Term] = {}
        #: The counts at which the vector loop enters and leaves the region where no padding is met.
        self._entries: dict[str, None] = {}
        self._exits: dict[str, None] = {}
        self._streamed: Stage | None = None

    def write(self, tile: tuple[int, str, str] | None, unstored: set[Buffer], unread: set[Buffer]) -> list[str]:
        """`tile` narrows the loop at one depth to a range.

        The `unstored` buffers are read in this nest alone, and the `unread` ones nowhere in the program.
        """
        self._streamed = next((each for each in self._stages if self._may_stream(each, unread)), None)
        for stage in self._stages:
            for lookup in stage.reader.lookups:
                self._atom(lookup)
            result = before_widening(stage) if self._lane_loops and self._vectors is WIDE else stage.value
            value = self._value(result)
            if stage.is_plain and result is stage.value:
                self._computed[stage.target.buffer] = value
            if self._summed_depth(stage) is not None:
                self._reduce(stage, value)
            elif stage.target.buffer not in unstored:
                self._store(stage, value, result.dtype, self._statements[-1])
        lines: list[str] = []
        for depth in range(len(self._levels), -1, -1):
            lines = self._statements[depth] + (self._loop(depth, lines, tile) if depth < len(self._levels) else [])
            if depth == self._floor:
                extents = [level.extent for level in self._levels[depth:]]
                tests = [f"{self._arguments.size(n)} > 0" for n in extents if not (isinstance(n, int) and n > 0)]
                if tests and any(self._statements[depth:-1]):
                    lines = block(f"if ({' && '.join(dict.fromkeys(tests))})", lines)
                lines = self._before + lines + self._after
        return lines

    def _loop(self, depth: int, body: list[str], tile: tuple[int, str, str] | None) -> list[str]:
        counter, level = f"i{depth}", self._levels[depth]
        start, stop = tile[1:] if tile and tile[0] == depth else ("0", self._arguments.size(level.extent))
        if not level.is_vector:
            return block(f"for (i64 {counter} = {start}; {counter} < {stop}; {counter}++)", body)
        macro, more = "PD_FOR_VECTORS", []
        if self._streamed is not None:
            buffer, address = self._streamed.target.buffer, self._streamed.target.address
            row = f"{self._arguments.buffer(buffer)} + ({self._index_at_start(address).text})"
            macro, more = "PD_FOR_VECTORS_STREAMING", [row, self._arguments.size(product(buffer.shape))]
        elif self._copies_body:
            low = reduce("i64_max({}, {})".format, self._entries or [start])
            macro, more = "PD_FOR_VECTORS_INSIDE", [low, reduce("i64_min({}, {})".format, self._exits, stop)]
        return [f"{macro}({', '.join([self._vectors.lanes, counter, start, stop, *more])},", *indented(body), ")"]

    def _may_stream(self, stage: Stage, unread: set[Buffer]) -> bool:
        if not (self._copies_body and self._vector_depth == len(self._levels) > 0):
            return False
        if any(isinstance(each, Padded) for other in self._stages for each in other.reader.expressions):
            return False
        target = stage.target
        is_dense = target.address.stride(self._levels[-1].runs[stage][-1]) == 1
        return is_dense and stage.is_plain and target.buffer in unread and target.buffer.dtype is DType.F32

    def _summed_depth(self, stage: Stage) -> int | None:
        return summed_depth(stage, [level.runs[stage][-1] for level in self._levels])

    def _sums_lanes(self, stage: Stage) -> bool:
        return stage.vector in stage.reduced and stage.vector in self._lane_loops

    def _form(self, term: Term) -> Form:
        return self._vectors if term.is_vector else SCALAR

    def _define(self, type: str, text: str, uses: Sequence[Term], is_vector: bool = False) -> Term:
        if (type, text) not in self._defined:
            depth = max([self._floor, *(term.depth for term in uses)])
            term = self._defined[type, text] = Term(self._arguments.new_name("v"), depth, is_vector)
            self._statements[depth].append(f"const {type} {term.text} = {text};")
        return self._defined[type, text]

    def _as_vector(self, term: Term, dtype: DType) -> Term:
        if term.is_vector:
            return term
        return self._define(self._vectors.type(dtype), self._vectors.splat(term.text, dtype), [term], is_vector=True)

    # Indices

    def _atom(self, atom: Atom) -> Term | None:
        if isinstance(atom, Quotient):
            top = self._index(atom.numerator)
            return self._define("i64", f"i64_div({top.text}, {self._arguments.size(atom.divisor)})", [top])
        if isinstance(atom, Lookup) and atom not in self._counters:
            value, wanted = self._value(atom.value), self._holds(atom.guard)
            limit, site = self._arguments.size(atom.limit), self._arguments.site(atom.node)
            text = f"pd_look_up(call, {value.text}, {limit}, {wanted.text or 1}, {site})"
            self._counters[atom] = self._define("i64", text, [value, wanted])
        return self._counters.get(atom)

    def _index(self, index: Index) -> Term:
        """Its value in the first lane."""
        parts = [(term, size) for atom, size in index.terms.items() if (term := self._atom(atom)) is not None]
        texts = [term.text if size == 1 else f"{self._arguments.size(size)}*{term.text}" for term, size in parts]
        if index.offset != 0 or not texts:
            texts.append(self._arguments.size(index.offset))
        return Term(" + ".join(texts).replace("+ -", "- "), max((term.depth for term, _ in parts), default=0))

    def _index_at_start(self, index: Index) -> Term:
        """Its value where the vector loop's counter is 0."""
        others = {atom: size for atom, size in index.terms.items() if atom not in self._lane_loops}
        return self._index(Index(others, index.offset))

    def _lane_step(self, index: Index) -> str | None:
        """How far the index moves from one lane to the next; None if it does not."""
        return next(
            (self._arguments.size(size) for atom, size in index.terms.items() if atom in self._lane_loops), None
        )

    def _holds(self, guard: Guard, among: str = "") -> Term:
        """A scalar truth, or with `is_vector`, a set of lanes. Its text is empty where there is nothing to test."""
        scalars, lanes = [], [Term(among, self._vector_depth)] if among else []
        for bound in guard:
            if self._lane_step(bound.position):
                lanes.append(self._lanes_within(bound))
            else:
                first, limit = self._index(bound.position), self._arguments.size(bound.limit)
                scalars.append(self._define("int", f"(u64)({first.text}) < (u64){limit}", [first]))
        parts = [term.text for term in lanes] + [f"-(pd_lanes){t.text}" if lanes else t.text for t in scalars]
        return Term(" & ".join(parts), max((term.depth for term in scalars + lanes), default=0), bool(lanes))

    def _lanes_within(self, bound: Bound) -> Term:
        position, lanes = bound.position, self._vectors.lanes
        first, step, limit = self._index(position), self._lane_step(position) or "", self._arguments.size(bound.limit)
        text = f"pd_within({first.text}, {step}, {limit}, {lanes})"
        at_start = self._index_at_start(position)
        if step.isdigit() and at_start.depth < self._vector_depth:
            self._entries[f"pd_steps_to({at_start.text}, {step}, 0)"] = None
            self._exits[f"pd_steps_to({at_start.text}, {step}, {limit})"] = None
            text = f"inside ? live : {text}"
        return self._define("pd_lanes", text, [first])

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
        address = self._arguments.address(access)
        return self._arguments.buffer(access.buffer), self._index(address), self._lane_step(address)

    def _fetch(self, access: Access) -> Term:
        (pointer, first, step), dtype = self._place(access), access.buffer.dtype
        allowed = self._holds(access.guard, among="live" if step else "")
        if step:
            text = f"{self._vectors.prefix}{STORED_AS[dtype]}_load({pointer} + ({first.text}), {step}, {allowed.text})"
        else:
            text = f"({allowed.text}) ? {pointer}[{first.text}] : 0" if allowed.text else f"{pointer}[{first.text}]"
        form = self._vectors if step else SCALAR
        return Term(form.from_memory(text, dtype), max(first.depth, allowed.depth), bool(step))

    def _load(self, load: Load) -> Term:
        fetched = self._fetch(load.access)
        return self._define(self._form(fetched).type(load.dtype), fetched.text, [fetched], fetched.is_vector)

    def _position(self, position: Position) -> Term:
        first, step = self._index(position.index), self._lane_step(position.index)
        if step is None:
            return self._define(HELD_AS[position.dtype], f"({HELD_AS[position.dtype]})({first.text})", [first])
        type = self._vectors.type(position.dtype)
        return self._define(type, f"{type}_ramp({first.text}, {step})", [first], is_vector=True)

    def _padded(self, padded: Padded) -> Term:
        inside, fill, dtype = self._value(padded.inside), self._value(padded.fill), padded.dtype
        is_zero_outside = isinstance(padded.inside, Load) and set(padded.guard) <= set(padded.inside.access.guard)
        holds = self._holds(padded.guard)
        if is_zero_outside and inside.is_vector >= holds.is_vector and repr(padded.fill.value) in ("0", "0.0", "False"):
            return inside
        if not (holds.is_vector or inside.is_vector):
            return self._define(HELD_AS[dtype], f"({holds.text}) ? {inside.text} : {fill.text}", [holds, inside])
        inside, fill, type = self._as_vector(inside, dtype), self._as_vector(fill, dtype), self._vectors.type(dtype)
        lanes = holds.text if holds.is_vector else f"-(pd_lanes)({holds.text})"
        return self._define(type, f"{type}_choose({lanes}, {inside.text}, {fill.text})", [holds, inside], True)

    def _apply(self, apply: Apply) -> Term:
        operands = [self._value(operand) for operand in apply.operands]
        is_vector = any(term.is_vector for term in operands)
        form, last = self._vectors if is_vector else SCALAR, apply.operands[-1].dtype
        if apply.name == "uniform":
            seed, stream, position = operands
            key = self._define("u64", f"pd_random_key({seed.text}, {stream.text})", [seed])
            text, operands = f"{form.type(apply.dtype)}_uniform({key.text}, {position.text})", [key, position]
        elif apply.name == "cast":
            text = form.cast(operands[0].text, last, apply.dtype)
        else:
            if is_vector:
                operands = [self._as_vector(term, each.dtype) for term, each in zip(operands, apply.operands)]
            text = form.apply(apply.name, [term.text for term in operands], last)
        return self._define(form.type(apply.dtype), text, operands, is_vector)

    def _compare_ramp(self, comparison: Apply, ramp: Position) -> Term:
        """Both sides are taken from the ramp's first lane, so that they fit 32 bits."""
        first, type = self._index(ramp.index), self._vectors.type(DType.I32)
        shared = self._value(next(each for each in comparison.operands if each is not ramp))
        steps = f"{type}_ramp(0, {self._lane_step(ramp.index)})"
        distance = f"{type}_splat(pd_distance({first.text}, {shared.text}))"
        sides = [steps if each is ramp else distance for each in comparison.operands]
        return self._define(type, self._vectors.apply(comparison.name, sides, DType.I32), [first, shared], True)

    # Results

    def _store(self, stage: Stage, value: Term, dtype: DType, lines: list[str]) -> None:
        pointer, first, step = self._place(stage.target)
        if step is None:
            line = f"{pointer}[{first.text}] = {self._for_memory(stage, SCALAR, value.text, dtype)};"
        elif stage is self._streamed:
            line = (
                f"wide_f32_stream({pointer} + ({first.text}), streaming, live, {self._as_vector(value, dtype).text});"
            )
        else:
            form, stored, text = self._vectors, stage.target.buffer.dtype, self._as_vector(value, dtype).text
            if form is WIDE and stored.numpy.itemsize == 8:
                function = f"{form.type(dtype)}_{'add' if stage.accumulates else 'store'}_widened"
            else:
                function, text = f"{form.prefix}{STORED_AS[stored]}_store", self._for_memory(stage, form, text, dtype)
            line = f"{function}({pointer} + ({first.text}), {step}, live, {text});"
        lines.append(f"if ({allowed}) {line}" if (allowed := self._holds(stage.target.guard).text) else line)

    def _for_memory(self, stage: Stage, form: Form, text: str, dtype: DType) -> str:
        target, stored = stage.target, stage.target.buffer.dtype
        text = form.cast(text, dtype, stored)
        if stage.accumulates:
            text = form.apply(stage.combine, [self._fetch(Access(target.buffer, target.indices)).text, text], stored)
        return form.to_memory(text, stored)

    def _reduce(self, stage: Stage, value: Term) -> None:
        dtype, running = stage.value.dtype, stage.running_dtype
        identity = {"add": 0, "mul": 1, "max": dtype.lowest}[stage.combine]
        form = self._vectors if self._lane_loops else SCALAR
        text = (self._as_vector(value, dtype) if self._lane_loops else value).text
        if self._sums_lanes(stage):
            text = f"{form.type(dtype)}_choose(live, {text}, {form.filled(identity, dtype)})"
            if form is WIDE and running is not dtype:
                form, text = SLIM, f"wide_f32_add_halves({text})"
        total = self._arguments.new_name("total")
        self._before.append(f"{form.type(running)} {total} = {form.filled(identity, running)};")
        combined = form.apply(stage.combine, [total, form.cast(text, dtype, running)], running)
        self._statements[-1].append(f"{total} = {combined};")
        if self._sums_lanes(stage):
            result = Term(f"{form.type(running)}_{stage.combine}_lanes({total})")
        else:
            result = Term(total, len(self._levels), is_vector=bool(self._lane_loops))
        self._store(stage, result, running, self._statements[-1] if stage.scans else self._after)
