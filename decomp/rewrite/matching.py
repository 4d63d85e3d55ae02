"""Finding a pattern in a graph. A pattern matches the nodes that tracing the same expression would record."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import reduce
from itertools import zip_longest
from typing import Any, NamedTuple, TypeVar

import numpy as np

from decomp.rewrite.algebra import scalar_of, unbroadcast
from decomp.rewrite.formulas import is_same_with
from decomp.rewrite.patterns import Flip, OpPattern, Variable
from decomp.rewrite.views import View
from primitives import DType, Node, Value
from primitives.checks import same_shape
from primitives.ir.builder import Builder
from primitives.ir.op import Trait
from primitives.ir.primitive import Primitive
from shape_infer import DecompError, Shape, normalize_axis
from shape_infer.size import broadcast_size

T = TypeVar("T")


class Adapters(NamedTuple):
    """The reshapes, transposes and casts around a replacement, where the graph is not spelled as the pattern."""

    #: What each tensor that the match has bound stands for. Those are in no graph.
    inputs: Mapping[Value, View]
    #: Each result of the replacement, as a view of the value that it replaces; None where the graph needs none.
    results: tuple[View | None, ...]
    #: The reshapes, transposes, broadcasts and casts between the matched nodes.
    crossed: tuple[Node, ...]
    #: The dtype of the inputs, if the graph computes on them in a wider one.
    widened: DType | None


class Match(NamedTuple):
    """The tensor or attribute that each name stands for, and the nodes that were matched, root first."""

    bound: Mapping[str, Any]
    nodes: tuple[Node, ...]
    #: Whether an operand was taken from before its broadcast, so that a replacement may come out too small.
    broadcasts: bool = False
    adapters: Adapters | None = None
    #: Whether the pattern has a `.T` or `.mT` that the graph lacks, or fits only when it is respelled.
    alters_operands: bool = False


class Mismatch(str):
    """Why a rule does not fit a node."""

    #: How many nodes did fit.
    progress = -1

    @staticmethod
    def after(progress: int, why: str) -> Mismatch:
        mismatch = Mismatch(why)
        mismatch.progress = progress
        return mismatch


def progress_of(obstacle: str) -> float:
    """How close a rule came to firing. Any reason but a `Mismatch` arose after the whole pattern had matched."""
    return obstacle.progress if isinstance(obstacle, Mismatch) else math.inf


class Matcher:
    """Yields each way that a pattern fits. If there is none, `mismatch` says why the closest one failed."""

    def __init__(self, open_attributes: frozenset[str]) -> None:
        #: The attributes that may have any value although the pattern does not mention them. They are bound by name.
        self._open = open_attributes
        self.mismatch = Mismatch()

    def matches(self, pattern: OpPattern, node: Node, match: Match) -> Iterator[Match]:
        if node.op is not pattern.op:
            self._fail(match, f"the pattern has {pattern.op.name} where the graph has {node.op.name}")
            return
        if len(node.inputs) != len(pattern.inputs):
            self._fail(match, f"{node.op.name} has {len(node.inputs)} inputs, not {len(pattern.inputs)}")
            return
        match = match._replace(nodes=(*match.nodes, node))
        operands = _as_written(node)
        if any(operand is not value for operand, value in zip(operands, node.inputs)):
            match = match._replace(broadcasts=True)
        if extended := self._attributes(pattern, node, match):
            for order in orders(node, operands):
                yield from self._operands(pattern.inputs, order, extended)

    def _operands(self, patterns: Sequence[Any], values: Sequence[Value | None], match: Match) -> Iterator[Match]:
        if not patterns:
            yield match
            return
        for extended in self._operand(patterns[0], values[0], match):
            yield from self._operands(patterns[1:], values[1:], extended)

    def _operand(self, pattern: Any, value: Value | None, match: Match) -> Iterator[Match]:
        if isinstance(pattern, Variable):
            if extended := self._bind(pattern.name, value, match):
                yield extended
        elif pattern is None or value is None:
            if pattern is not value:
                self._fail(match, "an optional input is given in only one of the pattern and the graph")
                return
            yield match
        elif not isinstance(pattern, OpPattern):
            if not is_filled_with(value, pattern):
                self._fail(match, f"an operand is not the constant {pattern}")
                return
            yield match
        elif value.node is None:
            self._fail(match, f"the pattern has {pattern.op.name} where the graph has an input")
        elif value.node.op is pattern.op and result_of(value.node, pattern.result or 0) is not value:
            self._fail(match, f"the graph uses another result of {pattern.op.name}")
        else:
            yield from self.matches(pattern, value.node, match)

    def _attributes(self, pattern: OpPattern, node: Node, match: Match) -> Match | None:
        for name in node.attrs:
            if (extended := self._attribute(pattern, node, name, match)) is None:
                return None
            match = extended
        return match

    def _attribute(self, pattern: OpPattern, node: Node, name: str, match: Match) -> Match | None:
        if name not in pattern.attrs and name in self._open:
            return self._bind(name, node.attrs[name], match)
        wanted = pattern.attrs[name] if name in pattern.attrs else pattern.op.defaults[name]
        if isinstance(wanted, Variable):
            return self._bind(wanted.name, node.attrs[name], match)
        if isinstance(wanted, Flip):
            wanted = wanted.axes(node.output.ndim)
        is_masked = name == "output_mask" and name not in pattern.attrs and _masks_more(node.attrs[name], wanted)
        if is_masked or has_attribute(node, name, wanted) or (name == "padding" and _pads_alike(node, wanted)):
            return match
        self._fail(match, f"{node.op.name} has {name}={node.attrs[name]}, not {wanted}")
        return None

    def _bind(self, name: str, value: Any, match: Match) -> Match | None:
        if name in match.bound and not _is_same(match.bound[name], value):
            self._fail(match, f"{name} stands for two things")
            return None
        return match._replace(bound={name: value, **match.bound})

    def _fail(self, match: Match, why: str) -> None:
        self._fail_after(len(match.nodes), why)

    def _fail_after(self, progress: int, why: str) -> None:
        if progress > self.mismatch.progress:
            self.mismatch = Mismatch.after(progress, why)


def with_numbers(match: Match, names: Sequence[str]) -> Match | str:
    """The match with these variables bound to the numbers that fill their tensors, or else why it cannot be."""
    numbers = {}
    for name in names:
        value = match.bound[name]
        if value is not None and match.adapters is not None:
            value = match.adapters.inputs[value].base
        number = None if value is None else scalar_of(value)
        if number is None:
            return f"it takes {name} as a float, but that is not a constant"
        numbers[name] = float(number)
    return match._replace(bound={**match.bound, **numbers}) if numbers else match


def orders(node: Node, operands: Sequence[T]) -> Sequence[Sequence[T]]:
    return (operands, operands[::-1]) if node.op.has(Trait.COMMUTATIVE) else (operands,)


def _masks_more(mask: Any, default: Any) -> bool:
    """Whether a node only leaves out results that the pattern's call would give."""
    are_flags = isinstance(mask, tuple) and isinstance(default, tuple) and len(mask) == len(default)
    return are_flags and all(given or not wanted for wanted, given in zip(mask, default))


def _pads_alike(node: Node, wanted: Any) -> bool:
    """The paddings "same" and "valid" stand for amounts."""
    is_one_named = isinstance(wanted, str) != isinstance(node.attrs["padding"], str)
    return is_one_named and is_same_with(node, "padding", wanted)


def result_of(node: Node, position: int) -> Value | None:
    return node.outputs[position] if position < len(node.outputs) else None


def _as_written(node: Node) -> Sequence[Any]:
    """The node's operands, without the broadcasts that its constructor would put back."""
    if not node.op.has(Trait.ELEMENTWISE):
        return node.inputs
    sources = [unbroadcast(value) for value in node.operands]
    return sources if broadcast_to([source.shape for source in sources], node.output.shape) else node.inputs


def broadcast_to(shapes: Sequence[Shape], result: Shape) -> bool:
    columns = zip_longest(*(shape[::-1] for shape in shapes), fillvalue=1)
    return same_shape(tuple(reduce(broadcast_size, column) for column in columns)[::-1], result)


def is_filled_with(value: Value, number: float) -> bool:
    """Whether `value` is the constant that tracing makes of `number`: rounded to its dtype, with the sign of a zero."""
    found = scalar_of(value)
    if found is None or not value.dtype.is_float:
        return bool(found == number)
    with np.errstate(over="ignore"):
        rounded = np.array(float(number), value.dtype.numpy).item()
    return repr(found) == repr(rounded)


def _is_same(a: Any, b: Any) -> bool:
    return a is b or (not isinstance(a, Value) and not isinstance(b, Value) and _agrees(a, b))


def _agrees(wanted: Any, value: Any) -> bool:
    """One setting may stand for every axis, and a name for its dtype."""
    if isinstance(wanted, tuple) != isinstance(value, tuple):
        single, several = (value, wanted) if isinstance(wanted, tuple) else (wanted, value)
        return bool(several) and all(_agrees(single, each) for each in several)
    if isinstance(wanted, tuple):
        return len(wanted) == len(value) and all(map(_agrees, wanted, value))
    if isinstance(wanted, float) and math.isnan(wanted):
        return isinstance(value, float) and math.isnan(value)
    return bool(wanted == value) or (isinstance(wanted, str) and wanted == str(value))


def has_attribute(node: Node, name: str, wanted: Any) -> bool:
    """A primitive stores a normal form, such as `axes=(1,)` for `axes=-1`, which its constructor works out."""
    if _agrees(wanted, node.attrs[name]):
        return True
    if not isinstance(node.op, Primitive):
        return name == "axis" and _names_same_axes(node, wanted)
    with Builder() as scratch:
        inputs = [scratch.input(str(at), value.type) for at, value in enumerate(node.operands)]
        try:
            rebuilt = scratch.call(node.op, inputs, {**node.attrs, name: wanted}).node
        except DecompError:
            return False
    return rebuilt is not None and rebuilt.op is node.op and rebuilt.attrs.key == node.attrs.key


def _names_same_axes(node: Node, wanted: Any) -> bool:
    """A composite op keeps `axis=-1` as it was written. Axes count in its first input, unless the op adds some."""
    ranks = [value.ndim for value in (*node.operands, *node.results)]
    try:
        return ranks[0] == max(ranks) and _axes(wanted, ranks[0]) == _axes(node.attrs["axis"], ranks[0])
    except DecompError:
        return False


def _axes(axis: Any, rank: int) -> list[int] | None:
    """None and the order are kept, since an op may give them a meaning."""
    if axis is None:
        return None
    return [normalize_axis(each, rank) for each in (axis if isinstance(axis, tuple) else [axis])]
