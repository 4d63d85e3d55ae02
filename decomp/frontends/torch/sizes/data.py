"""Numbers that come from a tensor's elements, and what becomes of Python code that branches on them.

An integer becomes a size, and a float stays a scalar of the graph. Sizes are read freely here, since `fewer_reads`
afterwards drops those that no shape depends on.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from dataclasses import dataclass

import primitives as p
from decomp import ops
from decomp.frontends.torch.failures import Failures
from decomp.frontends.torch.origins import Places, calling_line
from primitives import DType, Value
from primitives.arrays import larger
from primitives.flow import checked, size_from
from primitives.ir.builder import Builder
from primitives.ir.node import Origin
from shape_infer import Size, symbols_in
from shape_infer.size import reading_order

_CHECK_INSTEAD = 'pass branches="check" to follow the example, and raise in a run that would go another way.'
BRANCHES = f"Control flow depends on data here. Use torch.where or torch.cond, or {_CHECK_INSTEAD}"
NEEDS_A_NUMBER = (
    "A number that depends on data is needed as a plain one, as by a loop over a tensor's rows, a range or a key. "
    f"Use tensor ops, or {_CHECK_INSTEAD}"
)

#: These give no negative integer unless an operand is negative.
_KEEPING_THE_SIGN = (p.add, p.mul, p.cumsum, p.reshape, p.slice, p.stop_gradient, ops.sum, ops.amax, ops.amin)


@dataclass(frozen=True, eq=False)
class Datum:
    """A float that was an element of a tensor."""

    value: Value
    example: float


def is_read(name: str) -> bool:
    return reading_order(name) >= 0


def comes_from_data(number: object) -> bool:
    return isinstance(number, Datum) or (isinstance(number, Size) and any(map(is_read, symbols_in(number))))


class Data:
    """What one run has read. With `checks`, a branch on it is checked in the graph, and else refused."""

    def __init__(self, builder: Builder, places: Places, *, checks: bool) -> None:
        self._builder, self._places, self.checks = builder, places, checks
        #: These do not stop the run, since the next may have stand-ins that leave the number symbolic.
        self.refused = Failures(places)
        #: The line of each branch, and the way that it went.
        self.answers: list[tuple[str, object]] = []
        #: For each checked branch, a bool scalar that raises unless it is true.
        self.passed: list[Value] = []
        #: The size that each scalar was read as, by the scalar's number.
        self.sizes: dict[int, Size] = {}
        #: The names of those that count a result's rows.
        self.extents: set[str] = set()
        self._numbers: dict[Value, int] = {}
        self._formulas: dict[Hashable, int] = {}
        self._nodes_numbered = 0

    def size(self, value: Value, at_most: Size | None = None) -> Size:
        """The size that an integer scalar gives. Scalars that are computed alike give one size."""
        number = self._number(value)
        if number not in self.sizes:
            self.sizes[number] = size_from(value, at_most)
        return self.sizes[number]

    def count(self, mask: Value) -> Size:
        """How many elements of a mask are true."""
        while mask.node is not None and mask.node.op is p.reshape:
            mask = mask.node.operands[0]
        return self.size(ops.sum(mask.astype(DType.BOOL).astype(DType.I64)), mask.size)

    def parts_of(self, value: Value) -> tuple[Size, Size]:
        """Two sizes whose difference is an integer scalar, since no size is negative. At least one is 0 in any run."""
        wide = value.astype(DType.I64)
        if _is_never_negative(value):
            return self.size(wide), 0
        return self.size(larger(wide, 0)), self.size(larger(-wide, 0))

    def follow(self, answer: object, holds: Value, problem: str) -> None:
        """The code goes on with the example's `answer`, which is a run's too where `holds` is true."""
        line = calling_line()
        self.answers.append((line, answer))
        origin = Origin("a branch", self._places.current())
        if not self.checks:
            self.refused.add(origin._replace(op="Python"), problem)
            return
        failure = f"The code at {line} branched on data when it was captured, and this run would go another way."
        with self._builder.at(origin):
            self.passed.append(checked(p.constant(True), holds, failure))

    def is_required(self, names: Iterable[str]) -> bool:
        """Whether a checked branch on these sizes is a requirement too, since an empty result cannot carry a check."""
        return self.checks and not self.extents.isdisjoint(names)

    def guarded(self, result: Value) -> Value:
        """A result that depends on every check, so that none is dropped, even in a format that cannot raise."""
        if not self.passed:
            return result
        while len(self.passed) > 1:
            self.passed.append(self.passed.pop() & self.passed.pop())
        return p.where(self.passed[0], result, p.constant(float("nan") if result.dtype.is_float else 0, result.dtype))

    def _number(self, value: Value) -> int:
        """Equal for values that the same steps compute from the same inputs."""
        numbers, formulas = self._numbers, self._formulas
        for node in self._builder.nodes[self._nodes_numbered :]:
            formula = node.op, node.attrs.key, *(numbers.get(x, id(x)) if x is not None else None for x in node.inputs)
            numbers.update(
                (result, formulas.setdefault((formula, at), len(formulas))) for at, result in enumerate(node.results)
            )
        self._nodes_numbered = len(self._builder.nodes)
        return numbers.get(value, id(value))


def _is_never_negative(value: Value, depth: int = 8) -> bool:
    node = value.node
    if value.dtype in (DType.BOOL, DType.U8):
        return True
    if node is None or not depth or value.dtype is not DType.I64:
        return False
    if node.op is p.constant:
        return bool((node.attrs["value"] >= 0).all())
    keeps_the_sign = node.op is p.cast or node.op in _KEEPING_THE_SIGN
    return node.op in (ops.argmax, ops.argmin) or (
        keeps_the_sign and all(_is_never_negative(x, depth - 1) for x in node.operands)
    )
