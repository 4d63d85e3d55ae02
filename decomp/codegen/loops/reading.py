"""The expression for one element of a value: movement becomes index arithmetic, down to loads from buffers."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from functools import reduce
from typing import TypeVar

import primitives as p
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
from decomp.codegen.loops.indices import ZERO, Index, Loop, Space, flatten, loops_of
from primitives import DType, Node, Value
from primitives.ir.op import Trait
from shape_infer import Shape, Size, minimum

E = TypeVar("E", bound=Expression)
Indices = tuple[Index, ...]


class Reader:
    """Builds one stage's expression, and notes what that is made of."""

    def __init__(self, homes: Mapping[Value, Buffer], space: Space) -> None:
        self.space = space
        self.expressions: list[Expression] = []
        #: The indices that are used otherwise than as an address.
        self.positions: list[Index] = []
        self.lookups: list[Lookup] = []
        self.nodes: dict[Node, None] = {}
        self._homes = homes
        self._read: dict[tuple[int, Indices, Guard], Expression] = {}

    def note(self, expression: E) -> E:
        self.expressions.append(expression)
        return expression

    def read(self, value: Value, indices: Sequence[Index], guard: Guard = ()) -> Expression:
        indices = tuple([ZERO if size == 1 else index for index, size in zip(indices, value.shape)])
        key = id(value), indices, guard
        if key not in self._read:
            if 0 in value.shape:
                self._read[key] = Literal(0, value.dtype)
            elif value in self._homes:
                needed = () if guard and self._needs_no_guard(guard, indices, value.shape) else guard
                self._read[key] = self.note(Load(Access(self._homes[value], indices, needed)))
            else:
                assert value.node is not None
                self.nodes[value.node] = None
                self._read[key] = self._compute(value.node, indices, guard)
        return self._read[key]

    def _needs_no_guard(self, guard: Guard, indices: Indices, shape: Shape) -> bool:
        """Whether the guard is about other loops, and the element exists without it. Its load can then leave those."""
        positions = [bound.position for bound in guard]
        if not all(isinstance(atom, Loop) for position in positions for atom in position.terms):
            return False
        return loops_of(positions).isdisjoint(loops_of(indices)) and all(map(self.space.stays_below, indices, shape))

    def read_padded(
        self, value: Value, indices: Sequence[Index], axes: Sequence[int], fill: float, guard: Guard = ()
    ) -> Expression:
        """`fill` where an index along one of `axes` falls outside the value."""
        bounds = self.guard_of(Bound(indices[axis], value.shape[axis]) for axis in axes)
        inside = self.read(value, indices, guard + bounds)
        return self.note(Padded(bounds, inside, fill)) if bounds else inside

    def guard_of(self, bounds: Iterable[Bound]) -> Guard:
        """Those of `bounds` that can fail."""
        guard = tuple(bound for bound in bounds if not self.space.stays_below(*bound))
        self.positions += [bound.position for bound in guard]
        return guard

    def look_up(self, node: Node, indices: Indices, guard: Guard) -> tuple[Indices, Guard]:
        """Where a gather or scatter_add goes in its first input, and the guard that keeps a bad index off memory."""
        axis = node.attrs["axis"]
        limit = node.operands[0].shape[axis]
        self.lookups.append(Lookup(self.read(node.operands[1], indices, guard), limit, guard, node))
        found = Index.of(self.lookups[-1])
        self.positions.append(found)
        return (*indices[:axis], found, *indices[axis + 1 :]), (*guard, Bound(found, limit))

    def total(self, name: str, terms: Sequence[Expression]) -> Expression:
        return reduce(lambda a, b: self.note(Apply(name, [a, b], a.dtype)), terms)

    def position(self, index: Index, dtype: DType) -> Expression:
        self.positions.append(index)
        return self.note(Position(index, dtype))

    def _compute(self, node: Node, indices: Indices, guard: Guard) -> Expression:
        op, attrs, out = node.op, node.attrs, node.output
        if op.has(Trait.ELEMENTWISE):
            return self.note(Apply(op.name, [self.read(value, indices, guard) for value in node.operands], out.dtype))
        if op is p.constant:
            return Literal(attrs["value"].item(), out.dtype)
        if op in (p.iota, p.dim):
            return self.position(indices[0] if indices else Index(None, attrs["size"]), out.dtype)
        x = node.operands[0]
        if op is p.uniform:
            counters = (Index(None, attrs["stream"]), flatten(indices, out.shape))
            operands = [self.read(x, ()), *(self.position(counter, DType.I32) for counter in counters)]
            return self.note(Apply("uniform", operands, out.dtype))
        if op is p.pad:
            padded = [axis for axis, amounts in enumerate(zip(attrs["low"], attrs["high"])) if amounts != (0, 0)]
            shifted = [index + -low for index, low in zip(indices, attrs["low"])]
            return self.read_padded(x, shifted, padded, attrs["value"], guard)
        if op is p.gather:
            return self.read(x, *self.look_up(node, indices, guard))
        if op.has(Trait.REDUCTION):
            return self._unroll(node, indices, guard)
        return self.read(x, self._source_indices(node, indices), guard)

    def _unroll(self, node: Node, indices: Indices, guard: Guard) -> Expression:
        x, kept = node.operands[0], iter(indices)
        choices = [
            [Index(None, at) for at in range(int(size))] if axis in node.attrs["axes"] else [next(kept)]
            for axis, size in enumerate(x.shape)
        ]
        terms = [self.read(x, place, guard) for place in itertools.product(*choices)]
        return self.total("add" if node.op is p.reduce_sum else "max", terms)

    def _source_indices(self, node: Node, indices: Indices) -> Sequence[Index]:
        op, attrs, source, shape = node.op, node.attrs, node.operands[0].shape, node.output.shape
        if op is p.reshape:
            return self.space.reshape(indices, shape, source)
        if op is p.transpose:
            return [indices[attrs["axes"].index(axis)] for axis in range(len(source))]
        if op is p.slice:
            return [index * step + start for index, start, step in zip(indices, attrs["start"], attrs["step"])]
        if op is p.broadcast:
            added = len(shape) - len(source)
            return [index * self._step(size, full) for index, size, full in zip(indices[added:], source, shape[added:])]
        assert op is p.window
        return window_source(indices, attrs["stride"], attrs["dilation"])

    def _step(self, size: Size, broadcast_size: Size) -> Size:
        """0 along an axis that is repeated, else 1. Sometimes only the run can tell."""
        return 1 if self.space.facts.same(size, broadcast_size) else minimum(size - 1, 1)


def window_source(indices: Sequence[Index], strides: Sequence[int], dilations: Sequence[int]) -> Indices:
    """From leading indices, taps and window positions, to the indices of the element that they name."""
    leading = len(indices) - 2 * len(strides)
    taps, places = indices[leading:], indices[leading + len(strides) :]
    spatial = (place * stride + tap * gap for tap, place, stride, gap in zip(taps, places, strides, dilations))
    return (*indices[:leading], *spatial)
