"""Writing one loop nest: each value is computed once, in the outermost loop that can, as a scalar if it is one."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from decomp.runtime.native.c_arguments import Arguments
from decomp.runtime.native.c_operations import SCALAR, SLIM, WIDE, Form
from decomp.runtime.native.c_text import HELD_AS, STORED_AS, block, literal
from decomp.runtime.native.expressions import (
    Access,
    Apply,
    Buffer,
    Expression,
    Guard,
    Literal,
    Load,
    Lookup,
    Padded,
    Position,
)
from decomp.runtime.native.indices import Atom, Index, Loop, Quotient
from decomp.runtime.native.nests import Level
from decomp.runtime.native.stages import Stage
from primitives import DType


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
        self._vectors = SLIM if any(map(self._needs_64_bit_lanes, stages)) else WIDE
        #: Nothing is computed outside this depth, where a loop further in might turn out to be empty.
        self._floor = next((depth for stage in stages if (depth := self._summed_depth(stage)) is not None), 0)
        self._statements: list[list[str]] = [[] for _ in range(len(levels) + 1)]
        self._before: list[str] = []
        self._after: list[str] = []
        self._defined: dict[tuple[str, str], Term] = {}
        self._computed: dict[Expression | Buffer, Term] = {}

    def write(self, tile: tuple[int, str, str] | None, unstored: set[Buffer]) -> list[str]:
        """`tile` narrows the loop at one depth to a range. The `unstored` buffers are read in this nest alone."""
        for stage in self._stages:
            for lookup in stage.reader.lookups:
                self._atom(lookup)
            value = self._value(stage.value)
            if stage.is_plain:
                self._computed[stage.target.buffer] = value
            if self._summed_depth(stage) is not None:
                self._reduce(stage, value)
            elif stage.target.buffer not in unstored:
                self._store(stage, value, stage.value.dtype, self._statements[-1])
        lines: list[str] = []
        for depth in range(len(self._levels), -1, -1):
            lines = self._statements[depth] + (self._loop(depth, lines, tile) if depth < len(self._levels) else [])
            if depth == self._floor:
                tests = [f"{self._arguments.size(level.extent)} > 0" for level in self._levels[depth:]]
                if any(self._statements[depth:-1]):
                    lines = block(f"if ({' && '.join(dict.fromkeys(tests))})", lines)
                lines = self._before + lines + self._after
        return lines

    def _loop(self, depth: int, body: list[str], tile: tuple[int, str, str] | None) -> list[str]:
        counter, level = f"i{depth}", self._levels[depth]
        start, stop = tile[1:] if tile and tile[0] == depth else ("0", self._arguments.size(level.extent))
        if level.is_vector:
            body = [f"const pd_lanes live = pd_first({stop} - {counter}, {self._vectors.lanes});", *body]
        step = f"{counter} += {self._vectors.lanes}" if level.is_vector else f"{counter}++"
        return block(f"for (i64 {counter} = {start}; {counter} < {stop}; {step})", body)

    def _summed_depth(self, stage: Stage) -> int | None:
        depth = len(self._levels)
        while depth and self._levels[depth - 1].runs[stage][-1] in stage.reduced:
            depth -= 1
        return depth if depth < len(self._levels) else None

    def _sums_lanes(self, stage: Stage) -> bool:
        return stage.vector in stage.reduced and stage.vector in self._lane_loops

    def _running_dtype(self, stage: Stage) -> DType:
        """Sums and products of f32 are kept in f64, so their error does not grow with their length."""
        return (
            DType.F64 if stage.reduced and stage.value.dtype.is_float and stage.combine != "max" else stage.value.dtype
        )

    def _needs_64_bit_lanes(self, stage: Stage) -> bool:
        dtypes = [each.dtype for each in stage.reader.expressions if not self._lane_loops.isdisjoint(each.loops)]
        dtypes.append(stage.value.dtype if self._sums_lanes(stage) else self._running_dtype(stage))
        return any(HELD_AS[dtype].endswith("64") for dtype in dtypes)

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

    def _lane_step(self, index: Index) -> str | None:
        """How far the index moves from one lane to the next; None if it does not."""
        return next(
            (self._arguments.size(size) for atom, size in index.terms.items() if atom in self._lane_loops), None
        )

    def _holds(self, guard: Guard, among: str = "") -> Term:
        """A scalar truth, or with `is_vector`, a set of lanes. Its text is empty where there is nothing to test."""
        scalars, lanes = [], [Term(among, self._vector_depth)] if among else []
        for bound in guard:
            first, limit = self._index(bound.position), self._arguments.size(bound.limit)
            if step := self._lane_step(bound.position):
                text = f"pd_within({first.text}, {step}, {limit}, {self._vectors.lanes})"
                lanes.append(self._define("pd_lanes", text, [first]))
            else:
                scalars.append(self._define("int", f"(u64)({first.text}) < (u64){limit}", [first]))
        parts = [term.text for term in lanes] + [f"-(pd_lanes){t.text}" if lanes else t.text for t in scalars]
        return Term(" & ".join(parts), max((term.depth for term in scalars + lanes), default=0), bool(lanes))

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
                term = self._apply(expression)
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

    # Results

    def _store(self, stage: Stage, value: Term, dtype: DType, lines: list[str]) -> None:
        target, stored = stage.target, stage.target.buffer.dtype
        pointer, first, step = self._place(target)
        form = self._vectors if step else SCALAR
        text = form.cast((self._as_vector(value, dtype) if step else value).text, dtype, stored)
        if stage.accumulates:
            text = form.apply(stage.combine, [self._fetch(Access(target.buffer, target.indices)).text, text], stored)
        text = form.to_memory(text, stored)
        if step:
            line = f"{form.prefix}{STORED_AS[stored]}_store({pointer} + ({first.text}), {step}, live, {text});"
        else:
            line = f"{pointer}[{first.text}] = {text};"
        lines.append(f"if ({allowed}) {line}" if (allowed := self._holds(target.guard).text) else line)

    def _reduce(self, stage: Stage, value: Term) -> None:
        dtype, running = stage.value.dtype, self._running_dtype(stage)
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
