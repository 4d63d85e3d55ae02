"""What both styles of export share: the arguments and their names, the header's fields, and filling in a template."""

import re
import zlib
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from string import Template
from typing import NamedTuple

from decomp.codegen.c.text import ELEMENTS, comment
from decomp.exporters.c.literals import string
from decomp.exporters.c.names import argument_names, in_ascii, library_name
from decomp.runtime.calling import as_input
from primitives import Graph, TensorType, Value
from primitives.ir.graph import has_read_size
from primitives.ir.types import Array
from shape_infer import FormatError, ShapeError, UnsupportedOpError

_SHORT_LIST = 72
#: `#include` has no escapes.
_NOT_INCLUDABLE = re.compile(r'["\\\x00-\x1f]|\?\?')


class Argument(NamedTuple):
    """An input or an output."""

    name: str
    identifier: str
    type: TensorType
    stored: Array | None

    def declaration(self, qualifier: str) -> str:
        return f"{qualifier}{ELEMENTS[self.type.dtype]} *{self.identifier},"

    @property
    def note(self) -> str:
        return note(f"{self.name}: {self.type}{'' if self.stored is None else ', or NULL for the stored value'}")

    @property
    def description(self) -> str:
        fields = [string(self.name), string(str(self.type)), self.type.ndim, self.type.dtype.numpy.itemsize]
        if self.stored is None:
            fields += ["NULL", "NULL"]
        else:
            fields += [f"&stored_{self.identifier}", f"(const int64_t[]){{{listed(self.stored.shape)}}}"]
        return f"{{{', '.join(map(str, fields))}}},"


class Interface(ABC):
    def __init__(self, graph: Graph, header_name: str, size_names: Sequence[str] | None = None) -> None:
        """`size_names` are the sizes that a caller passes: by default, those that the inputs' shapes give."""
        if _NOT_INCLUDABLE.search(header_name):
            raise FormatError(f"C cannot include a file called {header_name!r}. Leave out quotes, backslashes and ??.")
        _expect_known_output_shapes(graph)
        self._graph, self._header_name = graph, header_name
        self._has_control = bool(graph.depth or graph.read_sizes)
        self._name = library_name(header_name.removesuffix(".h"))
        self._size_names = graph.size_names if size_names is None else size_names
        self._dims = argument_names("dim", self._size_names)
        self._inputs = _arguments("in", graph.inputs, graph.stored)
        self._outputs = _arguments("out", graph.outputs, {})
        self._arrays = [*self._inputs, *self._outputs]
        self._stored = {f"stored_{each.identifier}": each.stored for each in self._inputs if each.stored is not None}

    @abstractmethod
    def header(self) -> str: ...

    @abstractmethod
    def source(self) -> Iterator[str]:
        """In pieces, so that the text of large arrays is never in memory at once."""

    def _fill(self, template: str, **fields: object) -> str:
        shared = dict(
            name=self._name,
            NAME=self._name.upper(),
            header_name=self._header_name,
            digest=self._digest(),
            dims="".join(f"int64_t {dim}, " for dim in self._dims),
            dim_arguments="".join(f"{dim}, " for dim in self._dims),
            dim_names=listed(map(string, self._size_names)),
            most_axes=max([1, *(each.type.ndim for each in self._arrays)]),
        )
        return Template(Path(__file__).with_name(template).read_text("utf-8")).substitute(shared, **fields)

    def _fill_around(self, template: str, arrays: Iterable[str], **fields: object) -> Iterator[str]:
        """No text of a user's holds a raw NUL, so that marks the place of the arrays."""
        before, after = self._fill(template, arrays="\0", **fields).split("\0")
        yield before
        yield from arrays
        yield after

    def _requirements(self) -> list[str]:
        """As lines of the header's first comment."""
        notes = (note(f"{condition}. {reason}".strip()) for condition, reason, _ in self._graph.entry_requirements)
        return [f" *   {line.removeprefix('/* ').removesuffix(' */')}" for line in notes]

    def _spoiling_failures(self, bad_index: str) -> str:
        """Those that can happen once a run has begun."""
        return f"{bad_index}, or a size that fails once the run has begun,\n *" if self._has_control else bad_index

    def _digest(self) -> str:
        """Two files cannot be replaced at once, so a kill may leave one old. The compiler then notices."""
        conditions = [str(requirement.condition) for requirement in self._graph.requirements]
        return hex(zlib.crc32(ascii([*self._run_parameters(), *conditions, *self._other_promises()]).encode()))

    def _other_promises(self) -> list[str]:
        """What else the header says of the source."""
        return []

    def _run_parameters(self) -> list[str]:
        rows = [(f"int64_t {dim},", note(name)) for dim, name in zip(self._dims, self._size_names)]
        rows += [(each.declaration("const "), each.note) for each in self._inputs]
        rows += [(each.declaration(""), each.note) for each in self._outputs]
        width = max((len(declaration) for declaration, _ in rows), default=0)
        return [f"{declaration:{width}} {remark}" for declaration, remark in rows]

    def _positions(self, arguments: Sequence[Argument], last: str) -> list[str]:
        return [f"{self._name.upper()}_{name}" for name in (*(each.identifier for each in arguments), last)]


def _expect_known_output_shapes(graph: Graph) -> None:
    for name, value in graph.outputs.items():
        if has_read_size(value, graph):
            raise UnsupportedOpError(
                f"The caller of standalone C allocates each output, but {name} is {value.type}, with a size from data. "
                "Pad it to a size that the inputs give, and return the count too."
            )


def _arguments(prefix: str, values: Mapping[str, Value], stored: Mapping[str, Array]) -> list[Argument]:
    identifiers = argument_names(prefix, values)
    stored = {name: as_input(name, array, values[name].type) for name, array in stored.items()}
    for name, array in stored.items():
        if array.ndim != values[name].ndim:
            raise ShapeError(f"Input {name} is {values[name].type}, but its stored value is {TensorType.of(array)}.")
    return [Argument(name, spelled, values[name].type, stored.get(name)) for name, spelled in zip(values, identifiers)]


def note(text: str) -> str:
    return comment(in_ascii(text))


def lines(rows: Iterable[str]) -> str:
    return "\n".join(f"    {row}" if row else "" for row in rows)


def listed(items: Iterable[object]) -> str:
    """An array's elements. They end with a spare 0, because C has no empty arrays."""
    texts = [*map(str, items), "0"]
    return (", " if sum(map(len, texts)) < _SHORT_LIST else ",\n        ").join(texts)
