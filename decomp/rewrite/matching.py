"""Finding a pattern in a graph. A pattern matches the nodes that tracing the same expression would record."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import reduce
from itertools import zip_longest
from typing import Any, NamedTuple

import numpy as np

from decomp.rewrite.algebra import scalar_of, unbroadcast
from decomp.rewrite.patterns import OpPattern, Variable
from primitives import Node, Value
from primitives.checks import same_shape
from primitives.ir.builder import Builder
from primitives.ir.op import Trait
from primitives.ir.primitive import Primitive
from shape_infer import DecompError, normalize_axis
from shape_infer.size import broadcast_size


class Match(NamedTuple):
    """The tensor or attribute that each name stands for, and the nodes that were matched, root first."""

    bound: Mapping[str, Any]
    nodes: tuple[Node, ...]
    #: Whether an operand was taken from before its broadcast, so that a replacement may come out too small.
    broadcasts: bool = False


class Matcher:
    """Yields each way that a pattern fits. If there is none, `mismatch` says why the closest one failed."""

    def __init__(self, open_attributes: frozenset[str]) -> None:
        #: The attributes that may have any value although the pattern does not mention them. They are bound by name.
        self._open = open_attributes
        self._furthest = -1
        self.mismatch = ""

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
        for name in node.attrs:
            if (extended := self._attribute(pattern, node, name, match)) is None:
                return
            match = extended
        for order in (operands, operands[::-1]) if node.op.has(Trait.COMMUTATIVE) else (operands,):
            yield from self._operands(pattern.inputs, order, match)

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
            if not _is_filled_with(value, pattern):
                self._fail(match, f"an operand is not the constant {pattern}")
                return
            yield match
        elif value.node is None:
            self._fail(match, f"the pattern has {pattern.op.name} where the graph has an input")
        elif value.node.op is pattern.op and result_of(value.node, pattern.result or 0) is not value:
            self._fail(match, f"the graph uses another result of {pattern.op.name}")
        else:
            yield from self.matches(pattern, value.node, match)

    def _attribute(self, pattern: OpPattern, node: Node, name: str, match: Match) -> Match | None:
        if name not in pattern.attrs and name in self._open:
            return self._bind(name, node.attrs[name], match)
        wanted = pattern.attrs[name] if name in pattern.attrs else pattern.op.defaults[name]
        if isinstance(wanted, Variable):
            return self._bind(wanted.name, node.attrs[name], match)
        if has_attribute(node, name, wanted):
            return match
        self._fail(match, f"{node.op.name} has {name}={node.attrs[name]}, not {wanted}")
        return None

    def _bind(self, name: str, value: Any, match: Match) -> Match | None:
        if name in match.bound and not _is_same(match.bound[name], value):
            self._fail(match, f"{name} stands for two things")
            return None
        return match._replace(bound={name: value, **match.bound})

    def _fail(self, match: Match, why: str) -> None:
        if len(match.nodes) > self._furthest:
            self._furthest, self.mismatch = len(match.nodes), why


def result_of(node: Node, position: int) -> Value | None:
    return node.outputs[position] if position < len(node.outputs) else None


def _as_written(node: Node) -> Sequence[Any]:
    """The node's operands, without the broadcasts that its constructor would put back."""
    if not node.op.has(Trait.ELEMENTWISE):
        return node.inputs
    sources = [unbroadcast(value) for value in node.operands]
    columns = zip_longest(*(source.shape[::-1] for source in sources), fillvalue=1)
    implied = tuple(reduce(broadcast_size, column) for column in columns)[::-1]
    return sources if same_shape(implied, node.output.shape) else node.inputs


def _is_filled_with(value: Value, number: float) -> bool:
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
