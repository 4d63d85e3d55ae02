"""From a prepared graph to stages: one or a few for each value that is stored."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from itertools import product as combinations

import primitives as p
from decomp.codegen.loops.contractions import Contraction, contractions_of
from decomp.codegen.loops.expressions import Access, Bound, Buffer, Expression, Literal, Load, Lookup
from decomp.codegen.loops.indices import ZERO, Index, Loop, Space, within_loops
from decomp.codegen.loops.pairs import matmul_of_pairs
from decomp.codegen.loops.ranges import span_read
from decomp.codegen.loops.reading import Indices, Reader, window_source
from decomp.codegen.loops.stages import PIECE, LibraryCall, Stage, are_too_few
from decomp.codegen.loops.storing import MAX_UNROLLED_TERMS, Policy, behind_reshapes, choose_stored
from decomp.language.steps import NEW
from primitives import DType, Graph, Node, Value
from primitives.control import cond, read_size, scan
from primitives.ir.graph import graphs_in
from primitives.ir.op import Op, Trait
from primitives.ir.types import Array
from shape_infer import Facts, Shape, Size, UnsupportedOpError, ceil_divide, maximum, minimum, product
from shape_infer.size import is_static

_MAX_CONTRACTION_LOOPS = 32
_MAX_PIECES = 16
_MOST_INTERLEAVED = 4
#: Each piece starts on a cache line, so that its vectors are aligned and no two threads write to one line.
_PARTIALS_PER_LINE = 8
#: The least work that is worth a piece of its own: rows of a column sum, and elements of a total.
_ROWS_PER_PIECE, _ELEMENTS_PER_PIECE = 8, 16384


@dataclass(eq=False)
class Nesting(LibraryCall):
    """A scan or a cond. It reads its operands and its graphs' constants, and writes its results and any spares."""

    graphs: Sequence[Staging]


class Staging:
    policy = Policy()
    nested_policy = Policy(picks_in_place=True)

    def __init__(self, graph: Graph, in_place: Collection[str] = (), outer_facts: Facts | None = None) -> None:
        """Each input in `in_place` is to receive the output `<input>.new`. A nested graph has `outer_facts`."""
        self.graph = graph
        self.steps: list[Stage | LibraryCall] = []
        self.inputs = [Buffer(value.dtype, value.shape) for value in graph.inputs.values()]
        self.constants: dict[Buffer, Array] = {}
        self._facts = (outer_facts or Facts()).extended(graph.requirements)
        self.homes = dict(zip(graph.inputs.values(), self.inputs))
        self._stored, self._unrolled = choose_stored(graph, self.policy if outer_facts is None else self.nested_policy)
        self._readers: dict[Value, list[Node]] = defaultdict(list)
        for node in graph.nodes:
            for value in node.operands:
                self._readers[value].append(node)
        self._returned = Counter(map(behind_reshapes, graph.outputs.values()))
        for node in graph.nodes:
            if node.output in self._stored and node.output not in self.homes:
                self._lower(node)
        self.outputs: dict[Buffer, Value] = {}
        #: For each result that is not an output, the input that is to receive it.
        self.updates: dict[Buffer, Buffer] = {}
        receivers = {name + NEW: self.homes[graph.inputs[name]] for name in in_place}
        taken = {*self.inputs, *self.constants}
        for name, value in graph.outputs.items():
            home = self.homes[behind_reshapes(value)]
            is_unfit = home in taken or (name in receivers and home.shape != value.shape)
            result = self._copy(value) if is_unfit else home
            taken.add(result)
            if name in receivers:
                self.updates[result] = receivers[name]
            else:
                self.outputs[result] = value

    def copy_over(self, target: Buffer, source: Buffer) -> Stage:
        """A stage, not among `steps`, that copies a buffer to another of its shape."""

        def build(space: Space) -> Stage:
            reader = Reader({}, space)
            value = reader.note(Load(Access(source, space.indices)))
            return _vectorized(Stage(None, reader, space.loops, Access(target, space.indices), value))

        return within_loops(target.shape, self._facts, build)

    def _lower(self, node: Node) -> None:
        op, out = node.op, node.output
        if op is scan:
            self._loop(node)
        elif op is cond:
            self._nest(node, "PD_COND")
        elif op is read_size:
            self.steps.append(LibraryCall(node, "PD_NEXT_PHASE", self._operand_homes(node), [], []))
        elif op is p.constant:
            self.homes[out] = Buffer(out.dtype, out.shape)
            self.constants[self.homes[out]] = node.attrs["value"]
        elif op.has(Trait.CONTRACTION):
            self._contract(node)
        elif op.has(Trait.REDUCTION) and node not in self._unrolled:
            self.homes[out] = self._reduce(node)
        elif op is p.fold:
            self._fold(node)
        elif op.has(Trait.CUMULATIVE):
            self.homes[out] = self._scan(node)
        else:
            special: dict[Op, Callable[[Node], Buffer]] = {
                p.concat: self._concat, p.scatter_add: self._scatter, p.argsort: self._sort,
            }  # fmt: skip
            self.homes[out] = special[op](node) if op in special else self._copy(out)

    def _operand_homes(self, node: Node) -> list[Buffer]:
        return [self.homes[behind_reshapes(value)] for value in node.operands]

    def _loop(self, node: Node) -> None:
        """Its sizes are those that `include/control.h` lists."""
        attrs, carries, sliced = node.attrs, node.attrs["carries"], node.attrs["sliced"]
        stacks = [*node.operands[carries : carries + sliced], *node.results[carries:]]
        parts = [Buffer(x.dtype, x.shape) for x in node.results[:carries]]
        parts += [Buffer(x.dtype, x.shape[1:]) for x in stacks]
        step = self._nest(node, "PD_SCAN", spares=parts[:carries])
        step.sizes = [attrs["length"], int(attrs["reverse"]), carries, sliced, len(step.read)]
        step.sizes += [product(part.shape) * part.dtype.numpy.itemsize for part in parts]

    def _nest(self, node: Node, kind: str, spares: Sequence[Buffer] = ()) -> Nesting:
        graphs = [type(self)(graph, outer_facts=self._facts) for graph in graphs_in(node)]
        constants = {buffer: array for graph in graphs for buffer, array in graph.constants.items()}
        self.constants |= constants
        results = [Buffer(value.dtype, value.shape) for value in node.results]
        step = Nesting(node, kind, [*self._operand_homes(node), *constants], [*results, *spares], [], graphs)
        self.homes.update(zip(node.results, results))
        self.steps.append(step)
        return step

    def _stage(self, shape: Sequence[Size], build: Callable[[Reader, Indices], Stage]) -> None:
        self.steps.append(within_loops(shape, self._facts, lambda at: build(Reader(self.homes, at), at.indices)))

    def _fill(
        self,
        node: Node | None,
        buffer: Buffer,
        shape: Shape,
        value: Callable[[Reader, Indices], Expression],
        place: Callable[[Indices], Sequence[Index]] = lambda indices: indices,
    ) -> None:
        def build(reader: Reader, indices: Indices) -> Stage:
            target = Access(buffer, tuple(place(indices)))
            return _vectorized(Stage(node, reader, reader.space.loops, target, value(reader, indices)))

        self._stage(shape, build)

    def _copy(self, value: Value, node: Node | None = None) -> Buffer:
        buffer = Buffer(value.dtype, value.shape)
        self._fill(node or value.node, buffer, value.shape, lambda reader, indices: reader.read(value, indices))
        return buffer

    def _has_one_reader(self, value: Value) -> bool:
        return len(self._readers[value]) == 1 and value not in self._returned

    def _concat(self, node: Node) -> Buffer:
        buffer, axis = Buffer(node.output.dtype, node.output.shape), node.attrs["axis"]

        def place_part(part: Value, start: Size) -> None:
            def shifted(indices: Indices) -> Indices:
                return (*indices[:axis], indices[axis] + start, *indices[axis + 1 :])

            self._fill(node, buffer, part.shape, lambda reader, indices: reader.read(part, indices), shifted)

        start: Size = 0
        for part in node.operands:
            place_part(part, start)
            start += part.shape[axis]
        return buffer

    def _scatter(self, node: Node) -> Buffer:
        x, _, updates = node.operands
        in_place = x.node is not None and x.node.op is p.scatter_add and self._has_one_reader(x)
        buffer = self.homes[x] if in_place else self._copy(x, node)

        def build(reader: Reader, indices: Indices) -> Stage:
            target = Access(buffer, *reader.look_up(node, indices, ()))
            stage = Stage(node, reader, reader.space.loops, target, reader.read(updates, indices), combine="add")
            stage.accumulates, stage.serial = True, frozenset(reader.space.axes[node.attrs["axis"]])
            return _vectorized(stage)

        self._stage(updates.shape, build)
        return buffer

    def _fold(self, node: Node) -> None:
        (x,), strides, dilations = node.operands, node.attrs["stride"], node.attrs["dilation"]
        leading = x.ndim - 2 * len(strides)
        taps = x.shape[leading : leading + len(strides)]
        if is_static(*taps) and max(math.prod(taps), math.prod(strides)) <= self.policy.most_unrolled_terms:
            result, starts = self._cropped(node.output, leading)
            self.homes[result] = Buffer(x.dtype, result.shape)
            for phases in combinations(*map(range, strides)):
                self._fold_phase(node, self.homes[result], list(map(int, taps)), phases, starts)
            return
        buffer = self.homes[node.output] = Buffer(x.dtype, node.output.shape)

        def build(reader: Reader, indices: Indices) -> Stage:
            target = Access(buffer, window_source(indices, strides, dilations))
            stage = Stage(node, reader, reader.space.loops, target, reader.read(x, indices), combine="add")
            stage.accumulates, stage.serial = True, frozenset(reader.space.loops_along(range(leading, x.ndim)))
            return _vectorized(stage)

        self._fill(node, buffer, buffer.shape, lambda reader, indices: Literal(0, x.dtype))
        self._stage(x.shape, build)

    def _cropped(self, value: Value, leading: int) -> tuple[Value, list[int]]:
        """The only part of a value that is read, zeros around it included, and its starts past the `leading` axes."""
        whole = value, [0] * (value.ndim - leading)
        if not self._has_one_reader(value):
            return whole
        (reader,) = self._readers[value]
        if reader.op is p.slice and set(reader.attrs["step"]) == {1}:
            starts = list(reader.attrs["start"])
        elif reader.op is p.pad and repr(reader.attrs["value"]) in ("0", "0.0"):  # but not -0.0
            starts = [-low for low in reader.attrs["low"]]
        else:
            return whole
        keeps_leading = reader.output.shape[:leading] == value.shape[:leading] and starts[:leading] == [0] * leading
        return (reader.output, starts[leading:]) if keeps_leading and is_static(*starts) else whole

    def _fold_phase(
        self, node: Node, buffer: Buffer, taps: Sequence[int], phases: Sequence[int], starts: Sequence[int]
    ) -> None:
        """The outputs at `phase + stride*i` are all reached by the same taps, so each is one short sum."""
        (x,), strides, dilations = node.operands, node.attrs["stride"], node.attrs["dilation"]
        leading = x.ndim - 2 * len(strides)
        firsts = [phase + start for phase, start in zip(phases, starts)]
        reaching = [
            [(tap, (first - tap * gap) // stride) for tap in range(count) if (first - tap * gap) % stride == 0]
            for count, first, stride, gap in zip(taps, firsts, strides, dilations)
        ]

        def total(reader: Reader, indices: Indices) -> Expression:
            terms = []
            for choice in combinations(*reaching):
                windows = [index + shift for index, (_, shift) in zip(indices[leading:], choice)]
                place = [*indices[:leading], *(Index(None, tap) for tap, _ in choice), *windows]
                terms.append(reader.read_padded(x, place, range(x.ndim - len(strides), x.ndim), 0))
            return reader.total("add", terms or [Literal(0, x.dtype)])

        def place(indices: Indices) -> Indices:
            spatial = (index * stride + phase for index, stride, phase in zip(indices[leading:], strides, phases))
            return (*indices[:leading], *spatial)

        counts = (ceil_divide(size - at, stride) for size, at, stride in zip(buffer.shape[leading:], phases, strides))
        self._fill(node, buffer, (*buffer.shape[:leading], *counts), total, place)

    def _scan(self, node: Node) -> Buffer:
        (x,) = node.operands
        buffer = Buffer(x.dtype, x.shape)

        def build(reader: Reader, indices: Indices) -> Stage:
            along = reader.space.axes[node.attrs["axis"]]
            others = [loop for loop in reader.space.loops if loop not in along]
            stage = Stage(node, reader, [*others, *along], Access(buffer, indices), reader.read(x, indices))
            stage.combine, stage.scans = "add" if node.op is p.cumsum else "mul", True
            stage.reduced = stage.serial = frozenset(along)
            if others and others[-1] is reader.space.loops[-1] and stage.may_vectorize(others[-1]):
                stage.vector = others[-1]
            return stage

        self._stage(x.shape, build)
        return buffer

    def _reduce(self, node: Node) -> Buffer:
        (x,), out = node.operands, node.output
        combine = "add" if node.op is p.reduce_sum else "max"
        buffer = Buffer(out.dtype, out.shape)

        def build(reader: Reader, indices: Indices) -> Stage:
            kept = tuple(index for axis, index in enumerate(indices) if axis not in node.attrs["axes"])
            stage = Stage(node, reader, reader.space.loops, Access(buffer, kept), reader.read(x, indices))
            stage.combine, stage.reduced = combine, frozenset(reader.space.loops_along(node.attrs["axes"]))
            return self._arrange(stage)

        self._stage(x.shape, build)
        first = self.steps[-1]
        if isinstance(first, Stage) and first.pieces is not None:
            partials = first.target.buffer

            def add_pieces(reader: Reader, indices: Indices) -> Stage:
                target = Access(buffer, indices[1:])
                value = reader.note(Load(Access(partials, (indices[0], target.address))))
                stage = Stage(node, reader, reader.space.loops, target, value)
                stage.combine, stage.reduced = combine, frozenset(reader.space.axes[0])
                return _arrange_reduction(stage, may_cut=False)

            self._stage((first.pieces, *out.shape), add_pieces)
        return buffer

    def _arrange(self, reduction: Stage) -> Stage:
        return _arrange_reduction(reduction, may_cut=True)

    def _sort(self, node: Node) -> Buffer:
        (x,), axis = node.operands, node.attrs["axis"]
        keys = self.homes.get(x) or self._copy(x, node)
        order, spare = Buffer(DType.I64, x.shape), Buffer(DType.I64, (4, *x.shape))
        sizes = [product(x.shape[:axis]), x.shape[axis], product(x.shape[axis + 1 :])]
        is_returned = node.output in self._returned
        sizes += (0, x.shape[axis]) if is_returned else span_read(node.output, axis, self._readers, self._stored)
        self.steps.append(LibraryCall(node, f"PD_SORT_{x.dtype.name}", [keys], [order, spare], sizes))
        return order

    def _contract(self, node: Node) -> None:
        """Where only a transposed result is wanted, the contraction writes it that way."""
        result, order = node.output, range(node.output.ndim)
        reader = self._readers[result][0] if self._has_one_reader(result) else node
        if reader.op is p.transpose and reader.output in self._stored:
            result, order = reader.output, reader.attrs["axes"]
        buffer = Buffer(result.dtype, result.shape)
        self._multiply_into(buffer, node, order)
        self.homes[result] = buffer

    def _multiply_into(self, buffer: Buffer, node: Node, order: Sequence[int]) -> None:
        """The buffer's axes are those of the node's result, in `order`."""
        self.steps += [self._contraction_call(node, each, buffer, order) for each in contractions_of(node)]

    def _contraction_call(
        self, node: Node, contraction: Contraction, buffer: Buffer, order: Sequence[int]
    ) -> LibraryCall:
        def build(space: Space) -> tuple[LibraryCall, Sequence[Access]] | Value:
            *operand_places, out = contraction.places(space.indices)
            accesses = []
            for value, place in zip(node.operands, operand_places):
                load = Reader(self.homes, space).read(value, place)
                if 0 in value.shape:
                    load = Load(Access(Buffer(value.dtype, value.shape), tuple(place)))
                if not isinstance(load, Load) or not _is_strided(load.access):
                    awkward: Value = value
                    return awkward
                accesses.append(load.access)
            accesses.append(Access(buffer, tuple(out[axis] for axis in order)))
            if len(space.loops) > _MAX_CONTRACTION_LOOPS:
                raise UnsupportedOpError(f"{node.describe()} has more than {_MAX_CONTRACTION_LOOPS} axes in all.")
            sizes = [access.address.offset for access in accesses]
            for (role, _), loops in zip(contraction.axes, space.axes):
                for loop in loops:
                    sizes += [int(role), loop.extent, *(access.address.stride(loop) for access in accesses)]
            read = [access.buffer for access in accesses[:2]]
            elements = "PAIRS" if node.op is matmul_of_pairs else buffer.dtype.name
            return LibraryCall(node, f"PD_CONTRACT_{elements}", read, [buffer], sizes), accesses[:2]

        shape = [size for _, size in contraction.axes]
        while isinstance(built := within_loops(shape, self._facts, build), Value):
            self.homes[built] = self._copy(built)
        call, operands = built
        if any(operand.guard for operand in operands):
            shifts = Buffer(DType.I64, (len(operands),))
            for at, operand in enumerate(operands):
                self._shift(node, shifts, at, operand)
            call.read = [*call.read, shifts]
        return call

    def _shift(self, node: Node, shifts: Buffer, at: int, operand: Access) -> None:
        """Store how far into its buffer an index from data puts a contraction's operand. A bad one ends the run."""

        def distance(reader: Reader, _: Indices) -> Expression:
            total = ZERO
            for atom, stride in operand.address.terms.items():
                if isinstance(atom, Lookup):
                    gathered = atom.node.output
                    unless_empty = reader.guard_of([Bound(ZERO, gathered.size)])
                    place, _guard = reader.look_up(atom.node, (ZERO,) * gathered.ndim, unless_empty)
                    total += place[atom.node.attrs["axis"]] * stride
            return reader.position(total, DType.I64)

        self._fill(node, shifts, (), distance, lambda _: [Index(None, at)])


def _is_strided(access: Access) -> bool:
    """Whether it moves in even steps with no guard, from a start that may follow from one index from data."""
    picks = [atom for atom in access.address.terms if not isinstance(atom, Loop)]
    if not access.guard:
        return not access.address.irregular_loops
    is_one_pick = len(picks) == 1 and isinstance(picks[0], Lookup) and not picks[0].loops
    return is_one_pick and [bound.position for bound in access.guard] == [Index.of(picks[0])]


def _vectorized(stage: Stage) -> Stage:
    """Run the innermost loop on vectors, if its lanes have evenly spaced targets."""
    if stage.loops and stage.may_vectorize(last := stage.loops[-1]) and stage.target.address.stride(last) != 0:
        stage.vector = stage.loops[-2] if _interleaves(stage) else last
    return stage


def _interleaves(stage: Stage) -> bool:
    """Whether the innermost loop takes one element from each of a few rows, along which vectors would do better."""
    if len(stage.loops) < 2 or not stage.is_plain:
        return False
    along, across = stage.loops[-2:]
    is_short = [isinstance(loop.extent, int) and loop.extent <= _MOST_INTERLEAVED for loop in (along, across)]
    if is_short != [False, True] or not stage.may_vectorize(along) or stage.target.address.stride(along) == 0:
        return False
    return any(load.address.stride(along) == 1 and load.address.stride(across) not in (0, 1) for load in stage.loads)


def _contiguous_loop(stage: Stage) -> Loop | None:
    """The loop along which most of the large inputs are adjacent in memory; at a tie, the innermost."""

    def merit(loop: Loop) -> int:
        return sum(len(load.address.terms) for load in stage.loads if load.address.stride(loop) in (1, 2))

    roomy = [loop for loop in stage.loops if not isinstance(loop.extent, int) or loop.extent >= 4]
    ranked = sorted(roomy or stage.loops, key=merit)[::-1]
    candidates = [*ranked[:1], *filter(merit, ranked[1:])]
    return next(filter(stage.may_vectorize, candidates), None)


def _arrange_reduction(stage: Stage, may_cut: bool) -> Stage:
    """Order the loops. A long reduction with too few rows of its own to share among threads is cut into pieces."""
    vector = stage.vector = _contiguous_loop(stage)
    in_order = sorted(stage.loops, key=lambda loop: loop is vector)
    kept = [loop for loop in in_order if loop not in stage.reduced]
    reduced = [loop for loop in in_order if loop in stage.reduced]
    terms = product(loop.extent for loop in reduced)
    sums_columns = vector in kept and in_order[0] in reduced
    per_piece = _ROWS_PER_PIECE if sums_columns else _ELEMENTS_PER_PIECE
    is_short = isinstance(terms, int) and terms <= max(2 * per_piece, MAX_UNROLLED_TERMS)
    has_rows = not are_too_few(product(loop.extent for loop in kept))
    if not may_cut or is_short or (has_rows and not sums_columns):
        stage.loops, stage.serial = [*kept, *reduced], stage.reduced
        return stage
    stage.loops, stage.accumulates = in_order, True
    stage.pieces = minimum(maximum(terms // per_piece, 1), _MAX_PIECES)
    result = stage.target.buffer
    dtype = DType.F64 if result.dtype.is_float and stage.combine == "add" else result.dtype
    pitch = ceil_divide(product(result.shape), _PARTIALS_PER_LINE) * _PARTIALS_PER_LINE
    stage.target = Access(Buffer(dtype, (stage.pieces, pitch)), (Index.of(PIECE), stage.target.address))
    return stage
