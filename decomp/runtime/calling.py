"""What a compiled graph takes and returns, whichever backend runs it."""

from __future__ import annotations

import difflib
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import numpy as np

from primitives import DType, Graph, TensorType
from primitives.op import Array
from shape_infer import DecompError, ShapeError


class UnknownOutputError(DecompError, KeyError):
    pass


class Results(tuple[Array, ...]):
    """A graph's outputs, by position or by name."""

    __slots__ = ()
    positions: ClassVar[Mapping[str, int]] = {}

    @classmethod
    def named(cls, names: Sequence[str]) -> type[Results]:
        return type("Results", (cls,), {"__slots__": (), "positions": {name: at for at, name in enumerate(names)}})

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, str):
            if key not in self.positions:
                raise UnknownOutputError(f"There is no output called {key}.{_suggestion(key, list(self.positions))}")
            key = self.positions[key]
        return super().__getitem__(key)

    def __reduce__(self) -> tuple[Any, ...]:
        return _rebuild_results, (tuple(self.positions), tuple(self))


def _rebuild_results(names: Sequence[str], arrays: Sequence[Array]) -> Results:
    return Results.named(names)(arrays)


def gather_inputs(graph: Graph, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Array]:
    """An array for each input, in order: dense, aligned, in native byte order, and of the right dtype."""
    unstored = [name for name in graph.inputs if name not in graph.stored]
    if len(args) > len(unstored):
        raise DecompError(f"The graph takes {len(unstored)} arrays ({', '.join(unstored)}), but got {len(args)}.")
    given = dict(zip(unstored, args))
    for name, array in kwargs.items():
        if name not in graph.inputs:
            raise DecompError(f"The graph has no input called {name}.{_suggestion(name, graph.input_names)}")
        if name in given:
            raise DecompError(f"The input {name} is given twice, by position and by name.")
        given[name] = array
    if missing := [name for name in unstored if name not in given]:
        raise DecompError(f"No array is given for the input {', '.join(missing)}.")
    return [
        _as_input(name, given[name], value.type) if name in given else graph.stored[name]
        for name, value in graph.inputs.items()
    ]


def _as_input(name: str, given: Any, type: TensorType) -> Array:
    """Python numbers and lists have no dtype of their own, so take the input's if they are of its kind."""
    wanted = type.dtype.numpy
    try:
        array = np.asarray(given)
        if isinstance(given, int | float | list | tuple) and not isinstance(given, np.generic):
            fitting = "biuf" if type.dtype.is_float or not array.size else "b" if type.dtype is DType.BOOL else "iu"
            array = np.array(given, wanted) if array.dtype.kind in fitting else array
    except (TypeError, ValueError, OverflowError, RuntimeError) as error:
        raise ShapeError(f"Input {name} should be a {type} array, but cannot be read as one: {error}") from None
    if array.dtype.newbyteorder("=") != wanted or isinstance(given, np.ma.MaskedArray):
        actual = "a masked array" if isinstance(given, np.ma.MaskedArray) else f"has dtype {array.dtype}"
        raise ShapeError(f"Input {name} should be {type}, but {actual}. Convert it to a {wanted} array first.")
    try:
        return np.require(array, wanted, "CA")
    except (MemoryError, ValueError) as error:
        raise DecompError(f"There is not enough memory for a dense copy of input {name}: {error}") from None


def _suggestion(name: str, names: Sequence[str]) -> str:
    close = difflib.get_close_matches(name, names, n=1)
    return f" Did you mean {close[0]}?" if close else f" There are: {', '.join(names[:20])}."
