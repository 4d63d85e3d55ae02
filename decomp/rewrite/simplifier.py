"""A builder that folds constants, shares equal nodes and applies safe algebra as nodes arrive."""

from collections.abc import Hashable, Sequence
from typing import Any

from decomp.rewrite.algebra import simplified
from primitives import TensorType
from primitives.builder import Builder
from primitives.node import Attributes, Origin
from primitives.op import Op
from shape_infer import Condition


class Simplifier(Builder):
    def __init__(self, algebra: bool = True) -> None:
        super().__init__()
        self._algebra = algebra
        self._emitted: dict[Hashable, tuple[Any, ...]] = {}

    def require(self, condition: Condition, reason: str = "") -> None:
        """A simplification needs only what the nodes that it replaces have required already."""

    def emit(
        self, op: Op, inputs: tuple[Any, ...], attrs: Attributes, types: Sequence[TensorType | None], origin: Origin
    ) -> tuple[Any, ...]:
        key = op, attrs.key, *map(id, inputs)
        outputs = self._emitted.get(key)
        if outputs is None:
            self.origin = origin
            simpler = simplified(op, inputs, attrs, types[0]) if self._algebra and types else None
            outputs = super().emit(op, inputs, attrs, types, origin) if simpler is None else (simpler,)
            self._emitted[key] = outputs
        return outputs
