"""A table from a framework's ops to ours.

    @onnx_op("Reshape")
    def reshape(x: Value, shape: Sizes, *, allowzero: bool = False) -> Value: ...

An entry takes the op's operands by position, and its attributes by name. A setting that is an attribute in one version
of a format and an operand in the next reaches the same parameter either way. The annotation says what the entry gets:

    Value, list[Value]     tensors as they are
    int, Ints, float, Floats, bool    the contents of a tensor, which are static
    Size, Sizes            the same, but they may depend on sizes. What depends on data is read in the run
    Offsets                the same, where what is read may be negative
    Integer, Integers      the same, but what depends on data stays an i64 scalar, for the entry to make sense of

An attribute that the entry does not declare is refused, never ignored. For `means`, see `names.py`.
"""

import functools
import importlib
import inspect
import pkgutil
import typing
from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any, TypeAlias, TypeVar

import numpy as np

from decomp.frontends.common.importer import importer
from decomp.frontends.common.limits import MAX_READ
from decomp.frontends.common.names import Meaning, by_our_name, ops_meant
from primitives import Value
from primitives.arrays import larger
from primitives.ir.op import Op
from shape_infer import FormatError, Size, Sym, UnsupportedOpError

F = TypeVar("F", bound=Callable[..., Any])
T = TypeVar("T")
Sizes: TypeAlias = Sequence[Size]
Offsets: TypeAlias = Annotated[Sizes, "of either sign"]
Integer: TypeAlias = Size | Value
Integers: TypeAlias = Sequence[Integer]
Ints: TypeAlias = Sequence[int]
Floats: TypeAlias = Sequence[float]


def supported(condition: object, form: str) -> None:
    """Refuse the op being translated, unless `condition` holds. `form` names what it would be otherwise."""
    if not condition:
        raise UnsupportedOpError(f"{form} is not supported.")


def choose(options: Mapping[Any, T], key: Any, name: str) -> T:
    """The option that an attribute names."""
    supported(key in options, f"{name}={key!r}")
    return options[key]


def _elements(given: Any, name: str) -> list[Any]:
    if isinstance(given, list | tuple):
        return [element for part in given for element in _elements(part, name)]
    if isinstance(given, Value):
        elements = importer().elements(given)
        if elements is None:
            raise UnsupportedOpError(
                f"Its operand {name}, {given.type}, should have a static length, and if it depends on data, "
                f"no more than {MAX_READ} elements."
            )
        return elements
    return list(given.ravel().tolist()) if isinstance(given, np.ndarray) else [given]


def _scalar(kind: type, element: Any, name: str) -> Any:
    if kind is Sym and isinstance(element, Sym | Value):
        return element
    if isinstance(element, Value):
        raise UnsupportedOpError(f"Its operand {name} depends on data. Store it in the model, as a constant.")
    if isinstance(element, Sym | tuple):
        raise UnsupportedOpError(f"Its operand {name} depends on a dynamic size. It should be a constant.")
    if not isinstance(element, int | float):
        raise FormatError(f"Its setting {name} should hold numbers, but has {element!r:.60}.")
    if kind is int and element % 1:
        raise FormatError(f"Its setting {name} should hold whole numbers, but has {element}.")
    return int(element) if kind is Sym else kind(element)


def _one(kind: type, given: Any, name: str) -> Any:
    elements = _elements(given, name)
    if len(elements) != 1:
        raise FormatError(f"Its setting {name} should be one number, but has {len(elements)}.")
    return _scalar(kind, elements[0], name)


def _several(kind: type, given: Any, name: str) -> tuple[Any, ...]:
    return tuple(_scalar(kind, element, name) for element in _elements(given, name))


def as_offset(number: Integer) -> Size:
    """A size is never negative, so one of either sign is the difference of two."""
    if not isinstance(number, Value):
        return number
    return importer().size_of(larger(number, 0)) - importer().size_of(larger(-number, 0))


def _tensor(given: Any, name: str) -> Value:
    supported(isinstance(given, Value), f"A value other than a tensor, for its operand {name},")
    return typing.cast(Value, given)


_READERS: dict[Any, Callable[[Any, str], Any]] = {
    Value: _tensor,
    list[Value]: lambda given, name: [_tensor(each, name) for each in given],
    **{kind: functools.partial(_one, kind) for kind in (int, float, bool)},
    Integer: functools.partial(_one, Sym),
    Integers: functools.partial(_several, Sym),
    Size: lambda given, name: importer().size_of(_one(Sym, given, name)),
    Sizes: lambda given, name: tuple(map(importer().size_of, _several(Sym, given, name))),
    Offsets: lambda given, name: tuple(map(as_offset, _several(Sym, given, name))),
    Ints: functools.partial(_several, int),
    Floats: functools.partial(_several, float),
}
_OPTIONAL_READERS = {kind | None: reader for kind, reader in _READERS.items()}


def read_as(kind: Any, given: Any, name: str) -> Any:
    """An operand or attribute, as a parameter annotated with `kind` takes it."""
    if kind in _OPTIONAL_READERS:
        return None if given is None else _OPTIONAL_READERS[kind](given, name)
    return _READERS[kind](given, name) if kind in _READERS else given


class Entry:
    """One translation."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        self.parameters = inspect.signature(function).parameters
        self.operand_names = [name for name, each in self.parameters.items() if each.kind is each.POSITIONAL_OR_KEYWORD]
        kinds = {each.kind: name for name, each in self.parameters.items()}
        self._variadic = kinds.get(inspect.Parameter.VAR_POSITIONAL)
        self.takes_any_attribute = inspect.Parameter.VAR_KEYWORD in kinds

    def declares(self, name: str) -> bool:
        return name in self.parameters

    def __call__(self, operands: Sequence[Any], attributes: Mapping[str, Any]) -> list[Any]:
        """The op's results. An operand that is None is omitted."""
        for name, setting in attributes.items():
            supported(self.declares(name) or self.takes_any_attribute, f"Its attribute {name}={setting!r:.60}")
        given = dict(attributes) | {name: each for name, each in zip(self.operand_names, operands) if each is not None}
        extra = operands[len(self.operand_names) :]
        if self._variadic is None:
            supported(all(each is None for each in extra), f"A form with {len(operands)} operands")
            extra = ()
        positional = [self._argument(name, given) for name in self.operand_names]
        positional += [self._read(str(self._variadic), each) for each in extra]
        keywords = {name: self._read(name, each) for name, each in given.items() if name not in self.operand_names}
        results = self.function(*positional, **keywords)
        return list(results) if isinstance(results, tuple) else [results]

    def _argument(self, name: str, given: Mapping[str, Any]) -> Any:
        parameter = self.parameters[name]
        if name in given:
            return self._read(name, given[name])
        if parameter.default is parameter.empty and parameter.annotation not in _OPTIONAL_READERS:
            raise FormatError(f"Its operand {name} is missing.")
        return None if parameter.default is parameter.empty else parameter.default

    def _read(self, name: str, given: Any) -> Any:
        return read_as(self.parameters[name].annotation, given, name) if self.declares(name) else given


class Table:
    """The entries that the modules of a package define, by the foreign op's name."""

    def __init__(self, package: str) -> None:
        self._package = package
        self._entries: dict[str, Entry] = {}
        self._meanings: dict[str, list[Op]] = {}

    def __call__(self, *names: str, means: Meaning | None = None) -> Callable[[F], F]:
        def register(function: F) -> F:
            for name in names:
                assert name not in self._entries, f"{name} has two translations"
                self._entries[name] = Entry(function)
                self._meanings[name] = ops_meant(name, function if means is None else means)
            return function

        return register

    @functools.cached_property
    def entries(self) -> Mapping[str, Entry]:
        for module in pkgutil.iter_modules(importlib.import_module(self._package).__path__):
            importlib.import_module(f"{self._package}.{module.name}")
        return self._entries

    def meanings(self) -> dict[str, list[Op]]:
        """For each foreign op, those of ours that it is."""
        return {name: self._meanings[name] for name in self.entries}

    def foreign_names(self) -> dict[str, list[str]]:
        return by_our_name(self.meanings().items())
