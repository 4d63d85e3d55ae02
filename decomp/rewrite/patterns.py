"""Patterns: expressions of ops over variables, and matching them against a graph."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from primitives import Node, Value, broadcast, constant
from primitives.builder import Scope
from primitives.node import freeze
from primitives.op import Op
from primitives.value import Operators
from shape_infer import DecompError


@dataclass(frozen=True, eq=False)
class Variable(Operators):
    """Stands for any tensor or attribute; for the same one wherever it is used."""

    name: str


@dataclass(frozen=True, eq=False)
class Call(Operators):
    """An op applied to patterns. `call[1]` is its second result."""

    op: Op
    inputs: Sequence[Any]
    attrs: Mapping[str, Any]
    result: int | None = None

    def __getitem__(self, result: int) -> Call:
        return replace(self, result=result)

    def __iter__(self) -> Any:
        raise DecompError("In a pattern, choose an op's result by its position: op(x)[0].")


class _PatternScope(Scope):
    def call(self, op: Op, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Call:
        return Call(op, *op.bind(args, kwargs))


def trace_pattern(pattern: Callable[..., Any]) -> Call:
    with _PatternScope():
        root = pattern(**{name: Variable(name) for name in inspect.signature(pattern).parameters})
    if not isinstance(root, Call):
        raise DecompError(f"A pattern should return a call of an op, but returned {root!r}.")
    return root


def scalar_of(value: Value) -> Any:
    """The Python number that fills `value`, if it is a constant scalar or a broadcast of one; else None."""
    node = value.node
    while node is not None and node.op is broadcast:
        node = node.inputs[0].node
    if node is not None and node.op is constant and node.attrs["value"].size == 1:
        return node.attrs["value"].item()
    return None


@dataclass
class Match:
    """An attempt to match a pattern. Where it fails, `mismatch` says why."""

    #: The attributes that may have any value although the pattern does not mention them. They are bound by name.
    open_attributes: frozenset[str]
    bound: dict[str, Any] = field(default_factory=dict)
    nodes: list[Node] = field(default_factory=list)
    mismatch: str = ""

    def node(self, pattern: Call, node: Node) -> bool:
        if node.op is not pattern.op or len(node.inputs) != len(pattern.inputs):
            return self._fail(f"the pattern has {pattern.op.name} where the graph has {node.op.name}")
        self.nodes.append(node)
        return all(self._attribute(pattern, name, value) for name, value in node.attrs.items()) and all(
            map(self._tensor, pattern.inputs, node.inputs)
        )

    def _tensor(self, pattern: Any, value: Value | None) -> bool:
        if isinstance(pattern, Variable):
            return self._bind(pattern.name, value)
        if pattern is None or value is None:
            return pattern is value or self._fail("an optional input is given in only one of pattern and graph")
        if not isinstance(pattern, Call):
            return bool(scalar_of(value) == pattern) or self._fail(f"an operand is not the constant {pattern}")
        if value.node is None:
            return self._fail(f"the pattern has {pattern.op.name} where the graph has an input")
        if value.node.op is pattern.op and value.node.outputs[pattern.result or 0] is not value:
            return self._fail(f"the graph uses another result of {pattern.op.name}")
        return self.node(pattern, value.node)

    def _attribute(self, pattern: Call, name: str, value: Any) -> bool:
        if name not in pattern.attrs and name in self.open_attributes:
            return self._bind(name, value)
        if name not in pattern.attrs and name not in pattern.op.defaults:
            return self._fail(f"the pattern does not give the {name} of {pattern.op.name}")
        wanted = pattern.attrs[name] if name in pattern.attrs else pattern.op.defaults[name]
        if isinstance(wanted, Variable):
            return self._bind(wanted.name, value)
        return _agrees(freeze(wanted), value) or self._fail(f"{pattern.op.name} has {name}={value}, not {wanted}")

    def _bind(self, name: str, value: Any) -> bool:
        first = self.bound.setdefault(name, value)
        tensors = isinstance(first, Value) or isinstance(value, Value)
        return first is value or (not tensors and first == value) or self._fail(f"{name} stands for two things")

    def _fail(self, why: str) -> bool:
        self.mismatch = why
        return False


def _agrees(wanted: Any, value: Any) -> bool:
    """Primitives store one setting per axis, and dtypes as such, where a pattern may give one number or a name."""
    if isinstance(value, tuple) and not isinstance(wanted, tuple):
        return bool(value) and all(_agrees(wanted, each) for each in value)
    return bool(wanted == value) or (isinstance(wanted, str) and wanted == str(value))
