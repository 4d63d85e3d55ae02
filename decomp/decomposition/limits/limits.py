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
        conversions = conversions_of(node.op)
        if self == NO_LIMITS and not conversions:
            return []
        tensors = (*node.operands, *node.results)
        is_broken = {
            "max_rank": self.max_rank is not None and any(x.ndim > self.max_rank for x in tensors),
            "index_dtype": any(x.dtype is I64 for x in tensors)
            if self.index_dtype is I32
            else INDICES_IN_I32 in conversions,
            "layout": not self.layout if CHANNELS_LAST in conversions else self.layout and slides_over_images(node),
            "compute_dtype": self.compute_dtype is not None and not self.is_in_compute_dtype(node),
        }
        return [self.spell(name) for name in self._fields if is_broken[name]]

    def is_in_compute_dtype(self, node: Node) -> bool:
        return all(x.dtype is self.compute_dtype for x in node.operands if x.dtype.is_float) or not is_contraction(node)

    def spell(self, name: str) -> str:
        return f"{name}={getattr(self, name)}"


NO_LIMITS = Limits()
