"""What a call of a graph returns, on arrays or on symbolic values."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, TypeVar

from shape_infer import DecompError
from shape_infer.errors import did_you_mean

T = TypeVar("T")


def as_results(result: Any) -> tuple[Any, ...]:
    """What an op returned, as the tuple that its node's outputs are."""
    return tuple(result) if isinstance(result, tuple | list) else (result,)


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
                raise UnknownOutputError(
                    f"There is no output called {key}.{did_you_mean(key, self.positions, or_list=True)}"
                )
            key = self.positions[key]
        return super().__getitem__(key)

    def __reduce__(self) -> tuple[Any, ...]:
        return _rebuild_results, (tuple(self.positions), tuple(self))


def _rebuild_results(names: Sequence[str], results: Sequence[T]) -> Results[T]:
    kind: type[Results[T]] = Results.named(names)
    return kind(results)
