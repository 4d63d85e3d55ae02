"""One step of a graph."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from primitives.types import DType
from shape_infer import ShapeError, Size, Sym

if TYPE_CHECKING:
    from primitives.op import Op
    from primitives.value import Value


class Origin(NamedTuple):
    """Where a node came from."""

    #: The foreign op, such as `aten.convolution_backward`.
    op: str = ""
    #: The module path or source line.
    place: str = ""
    #: The ops and pattern rules that were expanded to reach the node, outermost first.
    rules: tuple[str, ...] = ()
    #: Shared by the nodes that one node of the undecomposed graph became.
    group: int | None = None

    def describe(self, op_name: str) -> str:
        """The heading of an error: the op that the user knows, and where it is."""
        name = self.rules[0] if self.rules else op_name
        source = ", ".join(part for part in (self.op and f"from {self.op}", self.place) if part)
        return f"{name} ({source})" if source else name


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
    hashable: Hashable = value
    return hashable


def map_sizes(value: Any, change: Callable[[Sym], Size]) -> Any:
    """An attribute or shape with each dynamic size in it changed."""
    if type(value) is tuple:
        return tuple([part if type(part) is int else map_sizes(part, change) for part in value])
    return change(value) if type(value) is Sym else value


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

    def map_sizes(self, change: Callable[[Sym], Size]) -> Attributes:
        return Attributes({name: map_sizes(value, change) for name, value in self.items()})


class Node:
    """An op applied to values. An omitted optional input, or a masked result, is None; primitives have neither."""

    __slots__ = ("attrs", "inputs", "op", "origin", "outputs")

    op: Op
    inputs: tuple[Any, ...]
    attrs: Attributes
    outputs: tuple[Any, ...]
    origin: Origin

    @property
    def output(self) -> Value:
        """The first result."""
        first: Value = self.outputs[0]
        return first

    @property
    def arguments(self) -> Mapping[str, Any]:
        """Inputs and attributes by parameter name. A `*name` parameter holds a tuple."""
        named = dict(zip(self.op.input_names, self.inputs))
        if self.op.variadic:
            named[self.op.variadic] = self.inputs[len(self.op.input_names) :]
        return named | self.attrs

    def describe(self) -> str:
        return self.origin.describe(self.op.name)

    def __repr__(self) -> str:
        return f"<{self.op.name}: {', '.join(str(value.type) for value in self.outputs if value is not None)}>"
