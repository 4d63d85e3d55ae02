"""What a stage computes for one element."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, TypeAlias

from decomp.codegen.loops.indices import Atom, Index, Loop, flatten, loops_of
from primitives import DType, Node
from shape_infer import Shape, Size


@dataclass(eq=False)
class Buffer:
    """A dense row-major array."""

    dtype: DType
    shape: Shape


class Bound(NamedTuple):
    """The condition `0 <= index < limit`."""

    position: Index
    limit: Size


#: Bounds that all have to hold.
Guard: TypeAlias = tuple[Bound, ...]


@dataclass(eq=False)
class Access:
    """An element of a buffer. It exists, and so may be touched, only where the guard holds."""

    buffer: Buffer
    indices: tuple[Index, ...]
    guard: Guard = ()

    @cached_property
    def address(self) -> Index:
        return flatten(self.indices, self.buffer.shape)


def _guard_loops(guard: Guard) -> frozenset[Loop]:
    return loops_of(bound.position for bound in guard)


class Expression:
    dtype: DType
    loops: frozenset[Loop] = frozenset()


class Literal(Expression):
    def __init__(self, value: float, dtype: DType) -> None:
        self.value, self.dtype = value, dtype


def is_positive_zero(number: object) -> bool:
    """Whether it is what a guarded load gives outside its array, which -0.0 is not."""
    return isinstance(number, int | float) and number == 0 and math.copysign(1, number) > 0


class Load(Expression):
    """Zero where the guard fails."""

    def __init__(self, access: Access) -> None:
        self.access, self.dtype = access, access.buffer.dtype
        self.loops = access.address.loops | _guard_loops(access.guard)


class Position(Expression):
    """An index as a number."""

    def __init__(self, index: Index, dtype: DType) -> None:
        self.index, self.dtype, self.loops = index, dtype, index.loops


class Apply(Expression):
    """An elementwise primitive, `max`, or `uniform` of a seed, a stream and a position."""

    def __init__(self, name: str, operands: Sequence[Expression], dtype: DType) -> None:
        self.name, self.operands, self.dtype = name, operands, dtype
        self.loops = frozenset().union(*(operand.loops for operand in operands))


class Padded(Expression):
    """`inside` where the guard holds, else `fill`."""

    def __init__(self, guard: Guard, inside: Expression, fill: float) -> None:
        self.guard, self.inside, self.fill, self.dtype = guard, inside, Literal(fill, inside.dtype), inside.dtype
        self.loops = inside.loops | _guard_loops(guard)


class Lookup(Atom):
    """An index that comes from data. Where the guard holds, one outside `[0, limit)` is reported against `node`."""

    def __init__(self, value: Expression, limit: Size, guard: Guard, node: Node) -> None:
        self.value, self.limit, self.guard, self.node = value, limit, guard, node
        self.loops = value.loops | _guard_loops(guard)
