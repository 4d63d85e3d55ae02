"""The limits themselves."""

from __future__ import annotations

from typing import Any, NamedTuple

from decomp.decomposition.limits.contents import is_contraction, slides_over_images
from decomp.language.variants import CHANNELS_LAST, INDICES_IN_I32, conversions_of
from primitives import DType, Node
from primitives.ir.types import BF16, F16, F32, I32, I64
from shape_infer import DecompError

_CHOICES = {"index_dtype": (I64, I32), "layout": (None, "channels_last"), "compute_dtype": (None, F16, BF16, F32)}


class Limits(NamedTuple):
    max_rank: int | None = None
    index_dtype: DType = I64
    layout: str | None = None
    compute_dtype: DType | None = None

    def with_setting(self, name: str, given: Any) -> Limits:
        """These limits, with one as a user has written it."""
        if name == "max_rank":
            if given is not None and (type(given) is not int or given < 1):
                raise DecompError(f"max_rank should be a whole number, 1 or more, but is {given!r}.")
            return self._replace(max_rank=given)
        word = given.strip().lower() if isinstance(given, str) else given
        for choice in _CHOICES[name]:
            if (choice == word) is True:
                return self._replace(**{name: choice})  # type: ignore[arg-type]
        listed = " or ".join(f'"{choice}"' for choice in _CHOICES[name] if choice)
        raise DecompError(f"{name} should be {listed}, but is {given!r}.")

    def broken_by(self, node: Node) -> list[str]:
        """Each limit that the node breaks, as it is written in a target."""
        if self == NO_LIMITS and not conversions_of(node.op):
            return []
        is_met = {
            "max_rank": self._meets_max_rank(node),
            "index_dtype": self._meets_index_dtype(node),
            "layout": self._meets_layout(node),
            "compute_dtype": self._meets_compute_dtype(node),
        }
        return [self.spell(name) for name, met in is_met.items() if not met]

    def _meets_max_rank(self, node: Node) -> bool:
        return self.max_rank is None or all(x.ndim <= self.max_rank for x in (*node.operands, *node.results))

    def _meets_index_dtype(self, node: Node) -> bool:
        if self.index_dtype is I32:
            return all(x.dtype is not I64 for x in (*node.operands, *node.results))
        return INDICES_IN_I32 not in conversions_of(node.op)

    def _meets_layout(self, node: Node) -> bool:
        if CHANNELS_LAST in conversions_of(node.op):
            return self.layout is not None
        return self.layout is None or not slides_over_images(node)

    def _meets_compute_dtype(self, node: Node) -> bool:
        if self.compute_dtype is None:
            return True
        return all(x.dtype is self.compute_dtype for x in node.operands if x.dtype.is_float) or not is_contraction(node)

    def spell(self, name: str) -> str:
        return f"{name}={getattr(self, name)}"


NO_LIMITS = Limits()
