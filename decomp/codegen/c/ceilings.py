"""The most that a size can be, whatever is read from data, for code that plans its memory before it runs."""

from __future__ import annotations

from collections.abc import Mapping
from functools import reduce
from typing import NamedTuple

from primitives import Graph
from primitives.ir.op import Trait
from shape_infer import Facts, Size, UnsupportedOpError, floor_scale, interpret, maximum, minimum, symbol
from shape_infer.size import floor_divide


class _Range(NamedTuple):
    low: Size
    high: Size

    @staticmethod
    def around(*sizes: Size) -> _Range:
        return _Range(reduce(minimum, sizes), reduce(maximum, sizes))


class Ceilings:
    """A `SizeAlgebra` of ranges, whose ends depend only on the inputs' sizes."""

    def __init__(self, read: Mapping[str, _Range] | None = None) -> None:
        self._read = dict(read or {})
        self._memo: dict[Size, _Range] = {}

    def within(self, graph: Graph) -> Ceilings:
        """With the sizes that `graph` itself reads."""
        inner = Ceilings(self._read)
        for node in graph.nodes:
            if node.op.has(Trait.DEFINING):
                if node.attrs["at_most"] is None:
                    error = UnsupportedOpError(
                        "Standalone C allocates nothing, so a size from data needs a limit. Give read_size an at_most."
                    )
                    error.where = node.describe()
                    raise error
                inner._read[node.attrs["name"]] = _Range(0, inner.of(node.attrs["at_most"]))
        return inner

    def of(self, size: Size) -> Size:
        """It is never negative."""
        return maximum(interpret(size, self, self._memo).high, 0)

    def integer(self, value: int) -> _Range:
        return _Range(value, value)

    def symbol(self, name: str) -> _Range:
        return self._read[name] if name in self._read else _Range(symbol(name), symbol(name))

    def add(self, a: _Range, b: _Range) -> _Range:
        return _Range(a.low + b.low, a.high + b.high)

    def multiply(self, a: _Range, b: _Range) -> _Range:
        if _is_at_least(a.low, 0) and _is_at_least(b.low, 0):
            return _Range(a.low * b.low, a.high * b.high)
        return _Range.around(*dict.fromkeys(x * y for x in a for y in b))

    def minimum(self, a: _Range, b: _Range) -> _Range:
        return _Range(*map(minimum, a, b))

    def maximum(self, a: _Range, b: _Range) -> _Range:
        return _Range(*map(maximum, a, b))

    def floor_divide(self, a: _Range, b: _Range) -> _Range:
        if b.low == b.high:
            ends = [floor_divide(end, b.low) for end in a]
            return _Range(*ends) if _is_at_least(b.low, 0) else _Range.around(*ends)
        magnitude = maximum(a.high, -a.low)
        return _Range(0 if _is_at_least(a.low, 0) and _is_at_least(b.low, 0) else -magnitude, magnitude)

    def floor_scale(self, a: _Range, scale: float) -> _Range:
        return _Range.around(*(floor_scale(end, scale) for end in a))


def _is_at_least(size: Size, limit: int) -> bool:
    return Facts().bounds(size)[0] >= limit
