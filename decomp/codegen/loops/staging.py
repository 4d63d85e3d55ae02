"""From a prepared graph to stages: one or a few for each value that is stored."""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

import primitives as p
from decomp.codegen.headers import MAX_CONTRACTION_LOOPS, SORT_WORDS_PER_ELEMENT
from decomp.codegen.loops.arranging import arrange_reduction, vectorized
from decomp.codegen.loops.contractions import Contraction, contractions_of
from decomp.codegen.loops.expressions import Access, Bound, Buffer, Expression, Literal, Load, Lookup, is_positive_zero
from decomp.codegen.loops.indices import ZERO, Index, Loop, Space, within_loops
from decomp.codegen.loops.pairs import matmul_of_pairs
from decomp.codegen.loops.ranges import readers_in, span_read
from decomp.codegen.loops.reading import Indices, Reader, window_source
from decomp.codegen.loops.stages import LibraryCall, Stage
from decomp.codegen.loops.storing import Policy, behind_reshapes, choose_stored
from decomp.language.steps import NEW
from primitives import DType, Graph, Node, Value
from primitives.control import cond, read_size, scan
from primitives.ir.graph import graphs_in
from primitives.ir.op import Trait
from primitives.ir.types import Array
from shape_infer import Facts, Shape, Size, UnsupportedOpError, ceil_divide, product
from shape_infer.size import is_static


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
        #: The buffer of each value that has one.
        self.homes = dict(zip(graph.inputs.values(), self.inputs))
        self._stored, self._unrolled = choose_stored(graph, self.policy if outer_facts is None else self.nested_policy)
        self._readers = readers_in(graph)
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
            return vectorized(Stage(None, reader, space.loops, Access(target, space.indices), value))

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
            self.homes[out] = self._cumulative(node)
        elif op is p.concat:
            self.homes[out] = self._concat(node)
        elif op is p.scatter_add:
            self.homes[out] = self._scatter(node)
        elif op is p.argsort:
            self.homes[out] = self._sort(node)
        else:
            self.homes[out] = self._copy(out)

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
            return vectorized(Stage(node, reader, reader.space.loops, target, value(reader, indices)))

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
            return vectorized(stage)

        self._stage(updates.shape, build)
        return buffer

    def _fold(self, node: Node) -> None:
        (x,), strides, dilations = node.operands, node.attrs["stride"], node.attrs["dilation"]
        leading = x.ndim - 2 * len(strides)
        taps = x.shape[leading : leading + len(strides)]
        if is_static(*taps) and max(math.prod(taps), math.prod(strides)) <= self.policy.most_unrolled_terms:
            result, starts = self._cropped(node.output, leading)
            self.homes[result] = Buffer(x.dtype, result.shape)
            for phases in itertools.product(*map(range, strides)):
                self._fold_phase(node, self.homes[result], list(map(int, taps)), phases, starts)
            return
        buffer = self.homes[node.output] = Buffer(x.dtype, node.output.shape)

        def build(reader: Reader, indices: Indices) -> Stage:
            target = Access(buffer, window_source(indices, strides, dilations))
            stage = Stage(node, reader, reader.space.loops, target, reader.read(x, indices), combine="add")
            stage.accumulates, stage.serial = True, frozenset(reader.space.loops_along(range(leading, x.ndim)))
            return vectorized(stage)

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
        elif reader.op is p.pad and is_positive_zero(reader.attrs["value"]):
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
            for choice in itertools.product(*reaching):
                windows = [index + shift for index, (_, shift) in zip(indices[leading:], choice)]
                place = [*indices[:leading], *(Index(None, tap) for tap, _ in choice), *windows]
                terms.append(reader.read_padded(x, place, range(x.ndim - len(strides), x.ndim), 0))
            return reader.total("add", terms or [Literal(0, x.dtype)])

        def place(indices: Indices) -> Indices:
            spatial = (index * stride + phase for index, stride, phase in zip(indices[leading:], strides, phases))
            return (*indices[:leading], *spatial)

        counts = (ceil_divide(size - at, stride) for size, at, stride in zip(buffer.shape[leading:], phases, strides))
        self._fill(node, buffer, (*buffer.shape[:leading], *counts), total, place)

    def _cumulative(self, node: Node) -> Buffer:
        (x,) = node.operands
        buffer = Buffer(x.dtype, x.shape)

        def build(reader: Reader, indices: Indices) -> Stage:
            along = reader.space.axes[node.attrs["axis"]]
            others = [loop for loop in reader.space.loops if loop not in along]
            stage = Stage(node, reader, [*others, *along], Access(buffer, indices), reader.read(x, indices))
            stage.combine, stage.is_cumulative = "add" if node.op is p.cumsum else "mul", True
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
                return arrange_reduction(stage, may_cut=False)

            self._stage((first.pieces, *out.shape), add_pieces)
        return buffer

    def _arrange(self, reduction: Stage) -> Stage:
        return arrange_reduction(reduction, may_cut=True)

    def _sort(self, node: Node) -> Buffer:
        (x,), axis = node.operands, node.attrs["axis"]
        keys, order = self.homes.get(x) or self._copy(x, node), Buffer(DType.I64, x.shape)
        sizes = [product(x.shape[:axis]), x.shape[axis], product(x.shape[axis + 1 :])]
        self.steps.append(self._sort_call(node, keys, order, sizes))
        return order

    def _sort_call(self, node: Node, keys: Buffer, order: Buffer, sizes: Sequence[Size]) -> LibraryCall:
        """`sizes` counts the elements before, along and after the axis. Only the ranks that are read are written."""
        out, axis = node.output, node.attrs["axis"]
        ranks = (0, out.shape[axis]) if out in self._returned else span_read(out, axis, self._readers, self._stored)
        spare = Buffer(DType.I64, (SORT_WORDS_PER_ELEMENT, *order.shape))
        return LibraryCall(node, f"PD_SORT_{keys.dtype.name}", [keys], [order, spare], [*sizes, *ranks])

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
        """An operand that strides alone cannot address is copied to a dense buffer, and the call is built again."""

        def build(space: Space) -> tuple[LibraryCall, Sequence[Access]] | Value:
            *operand_places, out = contraction.places(space.indices)
            accesses = []
            for value, place in zip(node.operands, operand_places):
                load = Reader(self.homes, space).read(value, place)
                if 0 in value.shape:
                    load = Load(Access(Buffer(value.dtype, value.shape), tuple(place)))
                if not isinstance(load, Load) or not _is_strided(load.access):
                    to_copy: Value = value
                    return to_copy
                accesses.append(load.access)
            accesses.append(Access(buffer, tuple(out[axis] for axis in order)))
            if len(space.loops) > MAX_CONTRACTION_LOOPS:
                raise UnsupportedOpError(f"{node.describe()} has more than {MAX_CONTRACTION_LOOPS} axes in all.")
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
