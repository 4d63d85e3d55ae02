"""Calling a user's translation with an op's arguments."""

import inspect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from decomp.foreign.torch_arrays import our_dtype
from decomp.foreign.torch_internals import OpOverload, schema
from decomp.frontends.torch.table import Entry, entries
from decomp.frontends.torch.translation import IMMATERIAL, Call
from primitives import Value, stop_gradient
from shape_infer import DecompError, UnsupportedOpError


@dataclass(frozen=True)
class CustomCall(Call):
    def translate(self) -> list[Value | None]:
        entry = entries()[self.op]
        kwargs = {name: self.plain(each, self.dtype) for name, each in self.kwargs.items()}
        written = [self.args[position] for position in entry.updates]
        results = apply(self.op, entry, self.plain_arguments(), kwargs, [*self.expected, *written])
        conformed = [self.conformed(result, expected, entry) for result, expected in zip(results, self.expected)]
        # As in PyTorch, what an op writes has no gradient.
        return conformed + [None if new is None else stop_gradient(new) for new in results[len(conformed) :]]


def apply(
    op: OpOverload, entry: Entry, args: Sequence[Any], kwargs: Mapping[str, Any], expected: Sequence[Any]
) -> list[Value | None]:
    """A value for each of `expected`, the op's results and then the arguments that it writes to, or None."""
    try:
        positional, keywords = _bound(op, entry, args, kwargs)
        returned = entry.function(*positional, **keywords)
    except DecompError:
        raise
    except Exception as error:
        raise UnsupportedOpError(f"Its translation raised {type(error).__name__}: {error}") from error
    results = list(returned) if isinstance(returned, tuple | list) else [returned] if expected else []
    if len(results) != len(expected):
        order = ": its results, and then the new value of each argument that it writes to" if entry.updates else ""
        raise UnsupportedOpError(
            f"Its translation returns {len(results)} values, but should return {len(expected)}{order}."
        )
    for position, (result, wanted) in enumerate(zip(results, expected)):
        if wanted is not None and not isinstance(result, Value):
            kind = type(result).__name__
            raise UnsupportedOpError(
                f"Result {position} of its translation should be a symbolic value, but is a {kind}."
            )
    return [None if wanted is None else result for result, wanted in zip(results, expected)]


def _bound(
    op: OpOverload, entry: Entry, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> tuple[list[Any], dict[str, Any]]:
    """The function takes the first arguments by position, and others by name. It may leave out those at defaults."""
    parameters = inspect.signature(entry.function).parameters
    kinds = [each.kind for each in parameters.values()]
    count = kinds.count(inspect.Parameter.POSITIONAL_ONLY) + kinds.count(inspect.Parameter.POSITIONAL_OR_KEYWORD)
    if inspect.Parameter.VAR_POSITIONAL in kinds:
        count = len(args)
    positional, keywords = [], {}
    for position, formal in enumerate(schema(op).arguments):
        default = _plain(formal, formal.default_value)
        given = _plain(formal, kwargs.get(formal.name, default) if formal.kwarg_only else args[position])
        is_default = formal.has_default_value() and not isinstance(given, Value) and given == default
        if position < count and not formal.kwarg_only:
            positional.append(given)
        elif formal.name in parameters or inspect.Parameter.VAR_KEYWORD in kinds:
            keywords[formal.name] = given
        elif not is_default and not (op.namespace == "aten" and formal.name in IMMATERIAL):
            raise UnsupportedOpError(f"Its translation should take the argument {formal.name}, as in {schema(op)}.")
    return positional, keywords


def _plain(formal: Any, given: Any) -> Any:
    """A schema holds a default dtype as its number."""
    if isinstance(given, int) and "ScalarType" in str(formal.real_type):
        return our_dtype(torch.ops.aten.empty([], dtype=given).dtype)
    return tuple(given) if isinstance(given, list) else given
