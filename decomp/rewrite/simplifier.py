"""A builder that folds constants, shares equal nodes and applies safe algebra as nodes arrive."""

from collections.abc import Callable, Hashable

from decomp.rewrite.algebra import made_by, simpler_value
from primitives import Node, TensorType, Value
from primitives.ir.attributes import Attributes
from primitives.ir.builder import Builder, Types
from primitives.ir.node import Origin, Slots
from primitives.ir.op import Op
from shape_infer import Condition


class _IllegalNode(Exception):
    """Abandons a simplification."""


class Simplifier(Builder):
    """No simplification brings in a node that `is_legal` refuses."""

    def __init__(self, is_legal: Callable[[Node], bool] = lambda node: True) -> None:
        super().__init__()
        self._is_legal = is_legal
        self._emitted: dict[Hashable, Slots] = {}
        self._depth = 0

    def require(self, condition: Condition, reason: str = "") -> None:
        """A simplification needs only what the nodes that it replaces have required already."""

    def of_same_kind(self) -> Builder:
        return Simplifier(self._is_legal)

    def emit(self, op: Op, inputs: Slots, attrs: Attributes, types: Types, origin: Origin) -> Slots:
        key = op, attrs.key, *map(id, inputs)
        outputs = self._emitted.get(key)
        if outputs is None:
            self.origin = origin
            simpler = self._simpler(op, inputs, attrs, types[0]) if types else None
            outputs = super().emit(op, inputs, attrs, types, origin) if simpler is None else (simpler,)
            self._emitted[key] = outputs
        if self._depth and self._is_refused(op, outputs[0]):
            raise _IllegalNode
        return outputs

    def _is_refused(self, op: Op, result: Value | None) -> bool:
        """Whether `op` was recorded as it is, not simplified away, and may not be."""
        node = None if result is None else made_by(op, result)
        return node is not None and not self._is_legal(node)

    def _simpler(self, op: Op, inputs: Slots, attrs: Attributes, type: TensorType | None) -> Value | None:
        self._depth += 1
        try:
            return simpler_value(op, inputs, attrs, type)
        except _IllegalNode:
            return None
        finally:
            self._depth -= 1
