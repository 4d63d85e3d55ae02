"""A chain of reshapes, transposes, broadcasts and widening casts, in one normal form.

Reading a view in row-major order is a nest of loops over its base. A reshape changes no loop, a transpose reorders
them, and a broadcast adds loops that do not advance. Neighbours that could be one loop are merged, so two chains that
read the same elements in the same order have the same loops.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from itertools import chain, pairwise
from typing import NamedTuple

import primitives as p
from primitives import DType, Node, TensorType, Value
from primitives.checks import same_shape, same_size, simplified
from shape_infer import Shape, Size
from shape_infer.size import exact_quotient


class Loop(NamedTuple):
    size: Size
    #: Sorting by this gives the base's own order. It is empty for a loop that repeats.
    place: tuple[int, ...]


Loops = tuple[Loop, ...]


@dataclass(frozen=True, eq=False)
class View:
    """`base`, rearranged, as a tensor of this dtype and shape. A method gives None where sizes do not divide."""

    base: Value
    loops: Loops
    dtype: DType
    shape: Shape
    #: The values that the graph makes of the base on the way here, each with its loops.
    stages: tuple[tuple[Value, Loops], ...] = ()

    @staticmethod
    def whole(value: Value) -> View:
        return View(value, _merged((Loop(simplified(value.size), (0,)),)), value.dtype, value.shape)

    @staticmethod
    def of(value: Value, *, casts: bool) -> View:
        """`value`, as a view of what is behind its reshapes, transposes, broadcasts and, perhaps, widening `casts`."""
        nodes = []
        while value.node is not None and (is_rearranging(value.node) or (casts and _is_widening(value.node))):
            nodes.append(value.node)
            value = value.node.operands[0]
        view = View.whole(value)
        for node in reversed(nodes):
            after = view._after(node)
            view = (
                replace(after, stages=(*view.stages, (node.output, after.loops))) if after else View.whole(node.output)
            )
        return view

    def _after(self, node: Node) -> View | None:
        if node.op is p.transpose:
            return self.transposed(node.attrs["axes"])
        if node.op is p.broadcast:
            return self._broadcast(node.output.shape)
        return replace(self, dtype=node.output.dtype, shape=node.output.shape)

    @property
    def type(self) -> TensorType:
        return TensorType(self.dtype, self.shape)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @cached_property
    def repeats(self) -> bool:
        return not all(loop.place for loop in self.loops)

    @cached_property
    def is_permuted(self) -> bool:
        places = [loop.place for loop in self.loops if loop.place]
        return places != sorted(places)

    @property
    def is_whole(self) -> bool:
        return not (self.repeats or self.is_permuted) and same_shape(self.shape, self.base.shape)

    def reads_like(self, other: View) -> bool:
        """Whether the two would hold the same elements, if they had one base."""
        return same_shape(self.shape, other.shape) and _same_loops(self.loops, other.loops)

    def reshaped(self, shape: Sequence[Size]) -> View:
        """The caller knows that the number of elements stays."""
        return View(self.base, self.loops, self.dtype, tuple(shape), self.stages)

    def transposed(self, axes: Sequence[int]) -> View | None:
        groups = _by_axis(self.loops, self.shape)
        if groups is None:
            return None
        loops = _merged(tuple(loop for axis in axes for loop in groups[axis]))
        return View(self.base, loops, self.dtype, tuple(self.shape[axis] for axis in axes), self.stages)

    def swapped(self) -> View | None:
        """With the last two axes exchanged."""
        return self.transposed([*range(self.ndim - 2), self.ndim - 1, self.ndim - 2]) if self.ndim > 1 else None

    def _broadcast(self, shape: Shape) -> View | None:
        padded = (1,) * (len(shape) - self.ndim) + self.shape
        groups = _by_axis(self.loops, padded)
        if groups is None:
            return None
        for axis, (size, wanted) in enumerate(zip(padded, shape)):
            if not groups[axis]:
                groups[axis] = (Loop(simplified(wanted), ()),)
            elif not same_size(size, wanted):
                return None  # only the run tells whether this axis repeats
        return replace(self, loops=_merged(tuple(chain(*groups))), shape=shape)

    def before_broadcast(self, kept: int = 0) -> View:
        """With size 1 along each axis that only repeats, but for the last `kept`."""
        groups = _by_axis(self.loops, self.shape) if self.repeats else None
        if groups is None:
            return self
        shape = list(self.shape)
        for axis in range(self.ndim - kept):
            if not any(loop.place for loop in groups[axis]):
                groups[axis], shape[axis] = (), 1
        return replace(self, loops=_merged(tuple(chain(*groups))), shape=tuple(shape))

    def then(self, outer: View) -> View | None:
        """This view, rearranged as `outer` rearranges its own base, which has this shape. `outer` repeats nothing."""
        if not outer.is_permuted:
            return self.reshaped(outer.shape)
        in_base_order = sorted(outer.loops, key=_place)
        split = self.reshaped([loop.size for loop in in_base_order])
        moved = split.transposed([loop.place[0] for loop in outer.loops])
        return moved and moved.reshaped(outer.shape)

    def inverse_on(self, value: Value) -> View:
        """The view that rearranges `value`, which has this shape, back to the base's. This one repeats nothing."""
        numbered = sorted(enumerate(self.loops), key=lambda pair: pair[1].place)
        loops = tuple(Loop(loop.size, (at,)) for at, loop in numbered)
        return View(value, loops, self.base.dtype, self.base.shape)

    def axes_from(self, axes: Sequence[int]) -> tuple[int, ...] | None:
        """The axes that hold what these axes of the base do, and nothing else. The view repeats nothing."""
        base_groups = _by_axis(sorted(self.loops, key=_place), self.base.shape)
        if base_groups is None:
            return None
        chosen = [piece.place for axis in axes for piece in base_groups[axis]]
        pieces = [piece for loop in self.loops for piece in chain(*base_groups) if piece.place[0] == loop.place[0]]
        groups = _by_axis(pieces, self.shape)
        if groups is None:
            return None
        kinds = [{any(loop.place[: len(place)] == place for place in chosen) for loop in group} for group in groups]
        if {True, False} in kinds:
            return None
        return tuple(axis for axis, kind in enumerate(kinds) if kind == {True})

    def record(self, current: Callable[[Value], Value] = lambda value: value) -> Value:
        """The view as nodes of the current builder, where `current` gives what stands for a value of its graph."""
        stages = [(self.base, View.whole(self.base).loops), *self.stages]
        ready = [x for x, loops in stages if x.dtype is self.base.dtype and _same_loops(loops, self.loops)]
        if ready:
            closest = next((x for x in ready if x.shape == self.shape), ready[0])
            return p.reshape(current(closest), self.shape).astype(self.dtype)
        loops = list(chain(*(_by_axis(self.loops, self.shape) or [self.loops])))
        advancing = [loop for loop in loops if loop.place]
        in_base_order = sorted(advancing, key=_place)
        split = p.reshape(current(self.base), [loop.size for loop in in_base_order])
        moved = p.transpose(split, [in_base_order.index(loop) for loop in advancing]).astype(self.dtype)
        spaced = p.reshape(moved, [loop.size if loop.place else 1 for loop in loops])
        return p.reshape(p.broadcast(spaced, [loop.size for loop in loops]), self.shape)


def is_rearranging(node: Node) -> bool:
    return node.op is p.reshape or node.op is p.transpose or node.op is p.broadcast


def is_float_cast(node: Node) -> bool:
    return node.op is p.cast and node.output.dtype.is_float and node.operands[0].dtype.is_float


def holds(wide: DType, narrow: DType) -> bool:
    """Whether every value of one floating dtype is a value of the other. Neither of f16 and bf16 holds the other."""
    return wide is narrow or wide.numpy.itemsize > narrow.numpy.itemsize


def _is_widening(node: Node) -> bool:
    return is_float_cast(node) and holds(node.output.dtype, node.operands[0].dtype)


def _place(loop: Loop) -> tuple[int, ...]:
    return loop.place


def _same_loops(a: Loops, b: Loops) -> bool:
    return len(a) == len(b) and all(x.place == y.place and same_size(x.size, y.size) for x, y in zip(a, b))


@lru_cache(maxsize=4096)
def _merged(loops: Loops) -> Loops:
    """The normal form: no loop of one trip, no two that could be one, and places that count from 0."""
    loops = tuple(loop for loop in loops if loop.size != 1)
    order = sorted(loop.place for loop in loops if loop.place)
    following = {(): (), **dict(pairwise(order))}
    merged: list[Loop] = []
    for at, loop in enumerate(loops):
        if at and following.get(loops[at - 1].place) == loop.place:
            merged[-1] = Loop(merged[-1].size * loop.size, merged[-1].place)
        else:
            merged.append(loop)
    order = sorted(loop.place for loop in merged if loop.place)
    return tuple(Loop(size, (order.index(place),) if place else ()) for size, place in merged)


def _by_axis(loops: Sequence[Loop], shape: Shape) -> list[Loops] | None:
    """The loops that make up each axis. One that spans two axes is cut in two."""
    groups = _grouped(tuple(loops), tuple(map(simplified, shape)))
    return None if groups is None else list(groups)


@lru_cache(maxsize=4096)
def _grouped(loops: Loops, shape: Shape) -> tuple[Loops, ...] | None:
    if 0 in shape or any(loop.size == 0 for loop in loops):
        return None
    pending, groups = list(loops), []
    for left in shape:
        group = []
        while left != 1:
            if not pending:
                return None
            loop = pending.pop(0)
            if (rest := exact_quotient(left, loop.size)) is not None:
                group.append(loop)
                left = rest
            elif (rest := exact_quotient(loop.size, left)) is not None:
                group.append(Loop(left, loop.place and (*loop.place, 0)))
                pending.insert(0, Loop(rest, loop.place and (*loop.place, 1)))
                left = 1
            else:
                return None
        groups.append(tuple(group))
    return None if pending else tuple(groups)
