"""Sizes as a table of steps, which `include/sizes.h` computes exactly."""

from collections.abc import Sequence

from decomp.codegen.c.text import comment, table
from shape_infer import ShapeError, Size, interpret

#: A step holds an integer of 32 bits. A larger one is built from its digits in this base.
_BASE = 2**30


def size_table(name: str, sizes: Sequence[Size], size_names: Sequence[str], *, may_overflow: bool = False) -> list[str]:
    """The definition of a `pd_size_table` that gives `sizes` from the named ones.

    A table that a run may never reach can hold a number past 64 bits, and then fails only if it is reached.
    """
    for size in () if may_overflow else sizes:
        if isinstance(size, int) and abs(size) >= 2**63:
            raise ShapeError(f"The size {size} does not fit in 64 bits.")
    steps = _SizeSteps(size_names)
    written: dict[Size, int] = {}
    results = [f"{interpret(size, steps, written)}," for size in sizes]
    rows = [f"[{number}] = {row}" for row, number in steps.numbers.items()]
    return [
        *table(f"pd_size_step {name}_steps", rows or ["{0}"]),
        *table(f"i32 {name}_results", results),
        f"static const pd_size_table {name} = {{{name}_steps, {name}_results, {len(rows)}, {len(results)}}};",
    ]


class _SizeSteps:
    """A `SizeAlgebra` in which a size is the number of its step. An equal step is written only once."""

    def __init__(self, size_names: Sequence[str]) -> None:
        self.numbers: dict[str, int] = {}
        self._size_names = size_names

    def _step(self, fields: str, note: str = "") -> int:
        return self.numbers.setdefault(f"{{{fields}}}, {note}".rstrip(), len(self.numbers))

    def integer(self, value: int) -> int:
        if abs(value) <= _BASE:
            return self._step(f"PD_INTEGER_SIZE, .a = {value}")
        high, low = map(self.integer, divmod(value, _BASE))
        return self.add(self.multiply(high, self.integer(_BASE)), low)

    def symbol(self, name: str) -> int:
        return self._step(f"PD_NAMED_SIZE, .a = {self._size_names.index(name)}", comment(name))

    def add(self, a: int, b: int) -> int:
        return self._step(f"PD_ADD, .a = {a}, .b = {b}")

    def multiply(self, a: int, b: int) -> int:
        return self._step(f"PD_MULTIPLY, .a = {a}, .b = {b}")

    def minimum(self, a: int, b: int) -> int:
        return self._step(f"PD_MINIMUM, .a = {a}, .b = {b}")

    def maximum(self, a: int, b: int) -> int:
        return self._step(f"PD_MAXIMUM, .a = {a}, .b = {b}")

    def floor_divide(self, a: int, b: int) -> int:
        return self._step(f"PD_FLOOR_DIVIDE, .a = {a}, .b = {b}")

    def floor_scale(self, a: int, scale: float) -> int:
        return self._step(f"PD_FLOOR_SCALE, .a = {a}, .scale = {scale!r}")
