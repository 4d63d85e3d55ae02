"""How a graph is called, on arrays or on symbolic values: which argument fills which input, and what comes back."""

from __future__ import annotations

import difflib
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, TypeVar

from primitives.graph import Graph
from shape_infer import DecompError

T = TypeVar("T")


class UnknownOutputError(DecompError, KeyError):
    __str__ = Exception.__str__  # KeyError's own puts the message in quotes


class Results(tuple[T, ...]):
    """A graph's outputs, by position or by name."""

    __slots__ = ()
    positions: ClassVar[Mapping[str, int]] = {}

    @classmethod
    def named(cls, names: Sequence[str]) -> type[Results[T]]:
        return type("Results", (cls,), {"__slots__": (), "positions": {name: at for at, name in enumerate(names)}})

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, str):
            if key not in self.positions:
                raise UnknownOutputError(f"There is no output called {key}.{_suggestion(key, list(self.positions))}")
            key = self.positions[key]
        return super().__getitem__(key)

    def __reduce__(self) -> tuple[Any, ...]:
        return _rebuild_results, (tuple(self.positions), tuple(self))


def _rebuild_results(names: Sequence[str], results: Sequence[T]) -> Results[T]:
    kind: type[Results[T]] = Results.named(names)
    return kind(results)


def arguments_by_name(graph: Graph, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """Positional arguments fill the inputs that have no stored value; keywords fill or override any input."""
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
    return given


def _suggestion(name: str, names: Sequence[str]) -> str:
    close = difflib.get_close_matches(name, names, n=1)
    return f" Did you mean {close[0]}?" if close else f" There are: {', '.join(names[:20])}."
