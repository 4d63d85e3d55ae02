"""Holding a composite op's arguments to the annotations of its parameters."""

import inspect
import types
import typing
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

from primitives import Value
from shape_infer import ShapeError, Sym


class _Kind(NamedTuple):
    wording: str
    accepts: Callable[[Any], bool]


_ANYTHING = _Kind("anything", lambda given: True)
#: A size may stand for a number, and 0 or 1 for a flag, as they do in the formats that we read.
_SCALARS: dict[Any, _Kind] = {
    bool: _Kind("True or False", lambda given: isinstance(given, int) and given in (0, 1)),
    int: _Kind("an integer", lambda given: isinstance(given, int | Sym)),
    Sym: _Kind("an integer", lambda given: isinstance(given, Sym)),
    float: _Kind("a number", lambda given: isinstance(given, int | float | Sym)),
    str: _Kind("text", lambda given: isinstance(given, str)),
    type(None): _Kind("None", lambda given: given is None),
}


def _kind_of(annotation: Any) -> _Kind:
    origin, parts = typing.get_origin(annotation), typing.get_args(annotation)
    if origin in (typing.Union, types.UnionType):
        return _any_of(parts)
    if origin in (tuple, Sequence) and parts:
        entry = _any_of([part for part in parts if part is not ...])
        return _Kind(
            f"a sequence (each entry {entry.wording})",
            lambda given: isinstance(given, tuple) and all(map(entry.accepts, given)),
        )
    return _SCALARS.get(annotation, _ANYTHING) if isinstance(annotation, type) else _ANYTHING


def _any_of(annotations: Sequence[Any]) -> _Kind:
    kinds = list(map(_kind_of, annotations))
    wording = " or ".join(dict.fromkeys(kind.wording for kind in kinds))
    return _Kind(wording, lambda given: any(kind.accepts(given) for kind in kinds))


class Expectations:
    """What a function's annotations ask of its arguments. One that is missing or unfamiliar asks nothing."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function

    @cached_property
    def _annotations(self) -> dict[str, Any]:
        try:
            hints = typing.get_type_hints(self._function)
        except (NameError, TypeError):
            return {}
        for name, parameter in inspect.signature(self._function).parameters.items():
            if parameter.default is None and isinstance(hints.get(name), type):
                hints[name] |= None
        return hints

    def check(self, inputs: Mapping[str, Any], attrs: Mapping[str, Any]) -> None:
        for name, given in inputs.items():
            if given is None and self._annotations.get(name) is Value:
                raise ShapeError(f"{name} should be a tensor, but is None.")
        for name, given in attrs.items():
            kind = _kind_of(self._annotations.get(name))
            if not kind.accepts(given):
                raise ShapeError(f"{name} should be {kind.wording}, but is {given!r}.")
