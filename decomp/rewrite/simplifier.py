"""A builder that folds constants, shares equal nodes and applies safe algebra as nodes arrive."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

from decomp.rewrite.algebra import simplified
from primitives import Node, TensorType, Value
from primitives.builder import Builder
from primitives.node import Attributes, Origin
from primitives.op import Op
from shape_infer import Condition


class _IllegalNode(Exception):
    """Abandons a simplification."""


class Simplifier(Builder):
    """No simplification brings in a node that `is_legal` refuses."""

    def __init__(self, is_legal: Callable[[Node], bool] = lambda node: True) -> None:
        super().__init__()
        self._is_legal = is_legal
        self._emitted: dict[Hashable, tuple[Any, ...]] = {}
        self._depth = 0

    def require(self, condition: Condition, reason: str = "") -> None:
        """A simplification needs only what the nodes that it replaces have required already."""

    def emit(
        self, op: Op, inputs: tuple[Any, ...], attrs: Attributes, types: Sequence[TensorType | None], origin: Origin
    ) -> tuple[Any, ...]:
        key = op, attrs.key, *map(id, inputs)
        outputs = self._emitted.get(key)
        if outputs is None:
            self.origin = origin
            simpler = self._simpler(op, inputs, attrs, types[0]) if types else None
            outputs = super().emit(op, inputs, attrs, types, origin) if simpler is None else (simpler,)
            self._emitted[key] = outputs
        if self._depth and (node := outputs[0].node) and node.op is op and not self._is_legal(node):
            raise _IllegalNode
        return outputs

    def _simpler(self, op: Op, inputs: Sequence[Value], attrs: Attributes, type: TensorType | None) -> Value | None:
        self._depth += 1
        try:
            return simplified(op, inputs, attrs, type)
        except _IllegalNode:
            return None
        finally:
            self._depth -= 1
