"""The two files of an export: what each placeholder of their templates stands for."""

import re
import zlib
from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate
from pathlib import Path
from string import Template
from typing import NamedTuple

from decomp.codegen.c.graph_code import GraphCode
from decomp.codegen.c.sizes import size_table
from decomp.codegen.c.text import comment, indented
from decomp.exporters.c.literals import array_definition, string
from decomp.exporters.c.names import argument_names, in_ascii, library_name
from decomp.exporters.c.runtime import runtime_for
from decomp.runtime.calling import as_input
from primitives import DType, Graph, TensorType, Value
from primitives.ir.types import Array
from shape_infer import FormatError, ShapeError, Size

_ELEMENTS = {
    DType.BOOL: "uint8_t", DType.I8: "int8_t", DType.U8: "uint8_t", DType.I32: "int32_t", DType.I64: "int64_t",
    DType.F16: "uint16_t", DType.BF16: "uint16_t", DType.F32: "float", DType.F64: "double",
}  # fmt: skip
_SHORT_LIST = 72
#: `#include` has no escapes.
_NOT_INCLUDABLE = re.compile(r'["\\\x00-\x1f]|\?\?')


class _Argument(NamedTuple):
    """An input or an output."""

    name: str
    identifier: str
    type: TensorType
    stored: Array | None

    def declaration(self, qualifier: str) -> str:
        return f"{qualifier}{_ELEMENTS[self.type.dtype]} *{self.identifier},"

    @property
    def note(self) -> str:
        return _comment(f"{self.name}: {self.type}{'' if self.stored is None else ', or NULL for the stored value'}")

    @property
    def description(self) -> str:
        fields = [string(self.name), string(str(self.type)), self.type.ndim, self.type.dtype.numpy.itemsize]
        if self.stored is None:
            fields += ["NULL", "NULL"]
        else:
            fields += [f"&stored_{self.identifier}", f"(const int64_t[]){{{_listed(self.stored.shape)}}}"]
        return f"{{{', '.join(map(str, fields))}}},"


class Interface:
    def __init__(self, graph: Graph, header_name: str) -> None:
        if _NOT_INCLUDABLE.search(header_name):
            raise FormatError(f"C cannot include a file called {header_name!r}. Leave out quotes, backslashes and ??.")
        self._graph, self._header_name = graph, header_name
        self._name = library_name(header_name.removesuffix(".h"))
        self._dims = argument_names("dim", graph.size_names)
        self._inputs = _arguments("in", graph.inputs, graph.stored)
        self._outputs = _arguments("out", graph.outputs, {})
        self._arrays = [*self._inputs, *self._outputs]

    def header(self) -> str:
        requirements = [_comment(f"{condition}. {reason}".strip()) for condition, reason, _ in self._graph.requirements]
        return self._fill(
            "graph.h.in",
            input_positions=self._positions(self._inputs, "INPUT_COUNT"),
            output_positions=self._positions(self._outputs, "OUTPUT_COUNT"),
            most_axes=max([1, *(each.type.ndim for each in self._arrays)]),
            requirements="\n".join(f" *   {line[3:-3]}" for line in requirements) or " *   nothing more",
        )

    def source(self) -> str:
        code = GraphCode(self._graph)
        constants = {f"constant{number}": array for number, array in enumerate(code.constants)}
        stored = {f"stored_{each.identifier}": each.stored for each in self._inputs if each.stored is not None}
        sizes, tests = self._sizes_and_tests()
        return self._fill(
            "graph.c.in",
            header_name=self._header_name,
            runtime=runtime_for(code),
            kernels="\n".join(map(str, code.functions.values())),
            tables=code.tables(linkage="static "),
            arrays="\n\n".join(array_definition(*each) for each in (constants | stored).items()),
            constant_count=len(constants),
            constants=_listed(f"&{name}" for name in constants),
            dim_names=_listed(map(string, self._graph.size_names)),
            input_descriptions=_lines(each.description for each in self._inputs),
            output_descriptions=_lines(each.description for each in self._outputs),
            first_extents=_listed(accumulate((each.type.ndim for each in self._arrays), initial=0)),
            extent_count=sum(each.type.ndim for each in self._arrays),
            dim_count=len(self._dims),
            size_count=len(sizes),
            size_table="\n".join(size_table("pd_interface_sizes", sizes, self._graph.size_names)),
            requirement_tests=_lines(tests),
            dim_values=_listed(self._dims),
            dim_arguments="".join(f"{dim}, " for dim in self._dims),
            input_arguments=_listed(each.identifier for each in self._inputs),
            output_arguments=_listed(each.identifier for each in self._outputs),
        )

    def _fill(self, template: str, **fields: object) -> str:
        return Template(Path(__file__).with_name(template).read_text("utf-8")).substitute(
            fields,
            name=self._name,
            NAME=self._name.upper(),
            digest=self._digest(),
            dims="".join(f"int64_t {dim}, " for dim in self._dims),
            run_parameters=_lines(self._run_parameters()),
        )

    def _digest(self) -> str:
        """Two files cannot be replaced at once, so a kill may leave one old. The compiler then notices."""
        conditions = [str(requirement.condition) for requirement in self._graph.requirements]
        return hex(zlib.crc32(ascii([*self._run_parameters(), *conditions]).encode()))

    def _run_parameters(self) -> list[str]:
        rows = [(f"int64_t {dim},", _comment(name)) for dim, name in zip(self._dims, self._graph.size_names)]
        rows += [(each.declaration("const "), each.note) for each in self._inputs]
        rows += [(each.declaration(""), each.note) for each in self._outputs]
        width = max((len(declaration) for declaration, _ in rows), default=0)
        return [f"{declaration:{width}} {note}" for declaration, note in rows]

    def _positions(self, arguments: Sequence[_Argument], last: str) -> str:
        return _lines(
            [*(f"{self._name.upper()}_{each.identifier}," for each in arguments), f"{self._name.upper()}_{last}"]
        )

    def _sizes_and_tests(self) -> tuple[list[Size], list[str]]:
        """Every array's extents and then the sizes that requirements compare; and a statement for each requirement."""
        sizes = [size for each in self._arrays for size in each.type.shape]
        tests = []
        for condition, _, _ in self._graph.requirements:
            comparisons = []
            for left, relation, right in condition.alternatives:
                comparisons.append(f"sizes[{len(sizes)}] {relation} sizes[{len(sizes) + 1}]")
                sizes += [left, right]
            tests.append(f"met &= {' || '.join(comparisons)}; {_comment(str(condition))}")
        return sizes, tests


def _arguments(prefix: str, values: Mapping[str, Value], stored: Mapping[str, Array]) -> list[_Argument]:
    identifiers = argument_names(prefix, values)
    stored = {name: as_input(name, array, values[name].type) for name, array in stored.items()}
    for name, array in stored.items():
        if array.ndim != values[name].ndim:
            raise ShapeError(f"Input {name} is {values[name].type}, but its stored value is {TensorType.of(array)}.")
    return [_Argument(name, spelled, values[name].type, stored.get(name)) for name, spelled in zip(values, identifiers)]


def _comment(text: str) -> str:
    return comment(in_ascii(text))


def _lines(lines: Iterable[str]) -> str:
    return "\n".join(indented(lines))


def _listed(items: Iterable[object]) -> str:
    """An array's elements. They end with a spare 0, because C has no empty arrays."""
    texts = [*map(str, items), "0"]
    return (", " if sum(map(len, texts)) < _SHORT_LIST else ",\n        ").join(texts)
