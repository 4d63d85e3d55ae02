"""Positions in tensors, as linear forms over loop counters with sizes for coefficients."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from itertools import accumulate
from operator import mul
from typing import TypeVar

from shape_infer import Facts, Size, Sym, product, symbols_in
from shape_infer.size import exact_quotient

T = TypeVar("T")
_MAX_SPLITS = 12


class Atom:
    """An integer that is known only inside the loops."""

    loops: frozenset[Loop]


class Loop(Atom):
    """A counter that runs from 0 up to `extent`."""

    def __init__(self, extent: Size) -> None:
        self.extent = extent
        self.loops = frozenset([self])


class Quotient(Atom):
    """`numerator // divisor`. A remainder is written through it, so it cancels where memory is contiguous."""

    def __init__(self, numerator: Index, divisor: Size) -> None:
        self.numerator, self.divisor, self.loops = numerator, divisor, numerator.loops

    def __hash__(self) -> int:
        return hash((self.numerator, self.divisor))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Quotient) and (self.numerator, self.divisor) == (other.numerator, other.divisor)


class Index:
    __slots__ = ("offset", "terms")

    def __init__(self, terms: dict[Atom, Size] | None = None, offset: Size = 0) -> None:
        self.terms = terms or {}
        self.offset = offset

    @staticmethod
    def of(atom: Atom) -> Index:
        return Index({atom: 1})

    def __hash__(self) -> int:
        return hash((frozenset(self.terms.items()), self.offset))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Index) and self.offset == other.offset and self.terms == other.terms

    def __add__(self, other: Index | Size) -> Index:
        if not isinstance(other, Index):
            return self if other == 0 else Index(self.terms, self.offset + other)
        terms = dict(self.terms)
        for atom, coefficient in other.terms.items():
            terms[atom] = terms[atom] + coefficient if atom in terms else coefficient
            if terms[atom] == 0:
                del terms[atom]
        return Index(terms, self.offset + other.offset)

    def __mul__(self, factor: Size) -> Index:
        if factor == 0 or factor == 1:
            return ZERO if factor == 0 else self
        return Index({atom: coefficient * factor for atom, coefficient in self.terms.items()}, self.offset * factor)

    def stride(self, loop: Loop) -> Size:
        return self.terms.get(loop, 0)

    @property
    def loops(self) -> frozenset[Loop]:
        return loops_of(self.terms)

    @property
    def irregular_loops(self) -> frozenset[Loop]:
        """The loops that the index does not follow in even steps."""
        return loops_of(atom for atom in self.terms if not isinstance(atom, Loop))


ZERO = Index()


def loops_of(parts: Iterable[Atom | Index]) -> frozenset[Loop]:
    return frozenset().union(*(part.loops for part in parts))


def flatten(indices: Sequence[Index], shape: Sequence[Size]) -> Index:
    """The row-major position."""
    position = ZERO
    for index, size in zip(indices, shape):
        position = position * size + index
    return position


def count_through(loops: Sequence[Loop]) -> Index:
    """The number of the iteration that nested loops are at."""
    return flatten([Index.of(loop) for loop in loops], [loop.extent for loop in loops])


class _SplitWanted(Exception):
    def __init__(self, loop: Loop, outer: Size, inner: Size) -> None:
        self.loop, self.extents = loop, [outer, inner]


class Space:
    """Loops over a shape. An axis has several where that spares a division."""

    def __init__(self, extents: Sequence[Sequence[Size]], facts: Facts, may_split: bool) -> None:
        self.axes = [[Loop(extent) for extent in factors if extent != 1] for factors in extents]
        self.indices = tuple(map(count_through, self.axes))
        self.loops = self.loops_along(range(len(self.axes)))
        self.facts, self._may_split = facts, may_split

    def loops_along(self, axes: Iterable[int]) -> list[Loop]:
        return [loop for axis in axes for loop in self.axes[axis]]

    def reshape(self, indices: Sequence[Index], shape: Sequence[Size], source: Sequence[Size]) -> tuple[Index, ...]:
        """The indices in `source` of the element that `indices` name in `shape`."""
        source_ends = {size: end for end, size in enumerate(accumulate(source, mul), 1)}
        ends = {source_ends[size]: end for end, size in enumerate(accumulate(shape, mul), 1) if size in source_ends}
        ends[len(source)] = len(shape)
        result: list[Index] = []
        start = 0
        for source_end, end in sorted(ends.items()):
            position = flatten(indices[start:end], shape[start:end])
            result += self._unflatten(position, source[len(result) : source_end])
            start = max(start, end)
        return tuple(result)

    def _unflatten(self, position: Index, shape: Sequence[Size]) -> list[Index]:
        indices, above = [], ZERO
        for axis, size in enumerate(shape):
            quotient = above if size == 1 else self._divide(position, product(shape[axis + 1 :]))
            indices.append(quotient + above * -size)
            above = quotient
        return indices

    def _divide(self, index: Index, divisor: Size) -> Index:
        if divisor == 1:
            return index
        whole, rest = ZERO, ZERO
        for part, size in [(Index(None, 1), index.offset), *((Index.of(a), c) for a, c in index.terms.items())]:
            multiple = _quotient(size, divisor)
            whole, rest = (whole, rest + part * size) if multiple is None else (whole + part * multiple, rest)
        if not rest.terms:
            return whole + rest.offset // divisor
        if self.stays_below(rest, divisor):
            return whole
        for loop, stride in rest.terms.items() if self._may_split else ():
            inner = _quotient(divisor, stride)
            if isinstance(loop, Loop) and inner is not None and self.facts.bounds(inner)[0] >= 0:
                outer = _quotient(loop.extent, inner)
                if outer is not None and outer != 1:
                    raise _SplitWanted(loop, outer, inner)
        return whole + Index.of(Quotient(rest, divisor))

    def stays_below(self, index: Index, limit: Size) -> bool:
        """Whether `0 <= index < limit` in every iteration."""
        highest = index.offset
        for loop, stride in index.terms.items():
            if not isinstance(loop, Loop) or self.facts.bounds(stride)[0] < 0:
                return False
            highest += stride * (loop.extent - 1)
        return self.facts.bounds(index.offset)[0] >= 0 and self.facts.bounds(limit - highest)[0] >= 1


def _quotient(size: Size, divisor: Size) -> Size | None:
    if isinstance(divisor, Sym) and size != 0 and not symbols_in(divisor) <= symbols_in(size):
        return None
    return exact_quotient(size, divisor)


def within_loops(shape: Sequence[Size], facts: Facts, build: Callable[[Space], T]) -> T:
    """Call `build` with loops over `shape`, again with finer ones for as long as a reshape asks for them."""
    extents = [[size] for size in shape]
    splits = 0
    while True:
        space = Space(extents, facts, may_split=splits < _MAX_SPLITS)
        try:
            return build(space)
        except _SplitWanted as split:
            splits += 1
            extents = [
                [extent for loop in axis for extent in (split.extents if loop is split.loop else [loop.extent])]
                for axis in space.axes
            ]
