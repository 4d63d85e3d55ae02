"""A node's static arguments."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any, TypeAlias

import numpy as np

from primitives.ir.types import DType, TensorType
from shape_infer import ShapeError, Size, Sym

#: Gives the size that takes a dynamic one's place.
Resize: TypeAlias = Callable[[Sym], Size]


def freeze(value: Any) -> Any:
    """An attribute in its one immutable form: tuples for lists, Python scalars for NumPy's."""
    if value is None or isinstance(value, int | Sym | str | DType) or type(value) is float:
        return value
    if isinstance(value, tuple | list | range):
        return tuple(map(freeze, value))
    if isinstance(value, np.generic):
        return value.item()
    raise ShapeError(f"An attribute should be a number, size, string, dtype, None or a tuple of them, not {value!r}.")


def _exact(value: Any) -> Hashable:
    """A key that tells apart 1, 1.0 and True, and 0.0 and -0.0, and makes NaN equal to itself."""
    kind = type(value)
    if kind is tuple:
        return tuple([part if type(part) is int or type(part) is Sym else _exact(part) for part in value])
    if kind is float or kind is bool:
        return kind.__name__, repr(value)
    if kind is np.ndarray:
        return value.dtype, value.shape, value.tobytes()
    hashable: Hashable = getattr(value, "structure", value)  # a nested graph
    return hashable


def map_sizes(value: Any, change: Resize) -> Any:
    """An attribute or shape with each dynamic size in it changed."""
    if type(value) is tuple:
        return tuple([part if type(part) is int else map_sizes(part, change) for part in value])
    return change(value) if type(value) is Sym else value


def _holds_dynamic_size(value: Any) -> bool:
    return any(map(_holds_dynamic_size, value)) if type(value) is tuple else type(value) is Sym


def resized(type: TensorType, change: Resize | None) -> TensorType:
    return type if change is None else TensorType(type.dtype, map_sizes(type.shape, change))


class Attributes(dict[str, Any]):
    """A node's static arguments. Never changed once made."""

    __slots__ = ("_key",)
    _key: Hashable

    @property
    def key(self) -> Hashable:
        try:
            return self._key
        except AttributeError:
            self._key = _exact(tuple(self.values()))
            return self._key

    @property
    def is_dynamic(self) -> bool:
        """Whether any of them holds a dynamic size."""
        return _holds_dynamic_size(tuple(self.values()))

    def map_sizes(self, change: Resize) -> Attributes:
        return Attributes({name: map_sizes(value, change) for name, value in self.items()})
