"""The plain style: what each placeholder of `plain.h.in` and `plain.c.in` stands for."""

import re
import textwrap
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from decomp.codegen.plain.graph_code import Naming, PlainCode
from decomp.codegen.plain.helpers import helpers_for
from decomp.codegen.plain.sizes import LEAST_LIMIT, SizeWriter
from decomp.codegen.plain.syntax import words, wrapped
from decomp.exporters.c.interface import Argument, Interface, lines, note
from decomp.exporters.c.literals import readable_array
from decomp.exporters.c.names import argument_names
from primitives import Graph

_SHORT_TABLE = 80
_TITLE_WIDTH = 112


class PlainInterface(Interface):
    def __init__(
        self, graph: Graph, header_name: str, *, size_names: Sequence[str] | None = None, title: str = ""
    ) -> None:
        super().__init__(graph, header_name, size_names)
        self._title = "".join(f"{note(line)}\n" for line in textwrap.wrap(title, _TITLE_WIDTH))
        self._sizes = SizeWriter(dict(zip(self._size_names, map(_local_name, self._dims))))
        naming = Naming([each.identifier for each in self._arrays], self._status, argument_names)
        self._code = PlainCode(graph, self._sizes, naming)

    def header(self) -> str:
        positions = self._positions(self._inputs, "INPUT_COUNT"), self._positions(self._outputs, "OUTPUT_COUNT")
        requirements = self._requirements()
        return self._fill(
            "plain.h.in",
            spoiling_failures=self._spoiling_failures("After a bad index"),
            requirements="\n".join([", and the graph requires:", *requirements, ""]) if requirements else ".",
            fixed_workspace="".join(self._other_promises()),
            dim_parameters=" ".join(f"int64_t {dim}," for dim in self._dims),
            run_parameters=lines(self._run_parameters()[len(self._dims) :]),
            positions="\n".join(f"enum {{ {', '.join(names)} }};" for names in positions),
        )

    def _fill(self, template: str, **fields: object) -> str:
        return wrapped(super()._fill(template, title=self._title, **fields))

    @property
    def fixed_workspace_bytes(self) -> int | None:
        """None if that depends on a dynamic size."""
        needed = self._code.workspace_bytes.text
        return int(needed) if needed.isdigit() else None

    def _other_promises(self) -> list[str]:
        if (needed := self.fixed_workspace_bytes) is None:
            return []
        remark = "enough for a run; never 0, so that it can size an array"
        return [f"#define {self._name.upper()}_WORKSPACE_BYTES {max(needed, 1)} /* {remark} */\n"]

    def source(self) -> Iterator[str]:
        run, shapes = self._function(self._run()), self._function(self._shapes())
        measure = self._function(self._measure())  # last, since it checks every size that has been written
        functions = [*helpers_for([*self._code.functions, run, shapes, measure]), *self._code.functions]
        parameters = [each.declaration("const ") for each in self._inputs]
        parameters += [each.declaration("") for each in self._outputs]
        sides = {"inputs": self._inputs, "outputs": self._outputs}
        return self._fill_around(
            "plain.c.in",
            (piece for each in (self._code.constants | self._stored).items() for piece in readable_array(*each)),
            address_check=self._address_check(),
            functions="".join(f"{function}\n\n" for function in functions),
            measure=measure,
            array_parameters="".join(f"{parameter} " for parameter in parameters),
            run=run,
            unused_lists="".join(f"    (void){side};\n" for side in sides if not sides[side]),
            listed_arrays="".join(
                f"{side} ? {side}[{at}] : NULL, " for side in sides for at in range(len(sides[side]))
            ),
            input_descriptions=_table(self._inputs),
            output_descriptions=_table(self._outputs),
            shapes=shapes,
        )

    def _address_check(self) -> str:
        largest = self._sizes.largest_number
        check = f'#if PTRDIFF_MAX / 4 + 1 < {largest}\n#error "This graph needs wider addresses."\n#endif\n'
        return check if largest > LEAST_LIMIT else ""

    def _status(self, name: str) -> str:
        return f"{self._name.upper()}_{name}"

    def _refuse_if(self, tests: Iterable[str], status: str = "BAD_SIZE") -> list[str]:
        return [f"if ({test}) return {self._status(status)};" for test in tests]

    def _function(self, body: Sequence[str]) -> str:
        """The body, after the dims that it uses as `ptrdiff_t`."""
        used = words(body)
        dims = [
            f"{short} = (ptrdiff_t){dim}" for dim, short in zip(self._dims, self._sizes.dims.values()) if short in used
        ]
        return lines([f"const ptrdiff_t {', '.join(dims)};", *body] if dims else body)

    def _measure(self) -> list[str]:
        for each in self._arrays:
            self._sizes.monomial(each.type.dtype.numpy.itemsize, *each.type.shape)
        conditions = dict.fromkeys(requirement.condition for requirement in self._graph.requirements)
        body = self._refuse_if(map(self._sizes.is_broken, conditions), "BROKEN_REQUIREMENT")
        needed = self._code.workspace_bytes
        body.append(f"*bytes = {needed.text};" if needed.text.isdigit() else f"*bytes = (size_t)({needed.text});")
        out_of_range = " || ".join(f"(uint64_t){dim} > SIZE_LIMIT" for dim in self._dims)
        range_check = self._refuse_if([out_of_range] if self._dims else [])
        return range_check + self._sizes.checked(self._refuse_if, body)

    def _run(self) -> list[str]:
        body = []
        for each in self._inputs:
            if each.stored is not None:
                pairs = [(size, extent) for size, extent in zip(each.type.shape, each.stored.shape) if size != extent]
                tests = " || ".join(f"{self._sizes(size).text} != {extent}" for size, extent in pairs)
                body += self._refuse_if([f"!{each.identifier} && ({tests})"] if pairs else [])
                body.append(f"if (!{each.identifier}) {each.identifier} = stored_{each.identifier};")
        body += self._refuse_if(self._missing_arrays(), "BAD_ARGUMENT")
        unused = {each.identifier for each in self._arrays} - words([*body, *self._code.statements])
        body += [f"(void){identifier};" for identifier in sorted(unused)]
        return self._sizes.defined([*body, *self._code.statements])

    def _missing_arrays(self) -> Iterator[str]:
        """An array may be NULL if it has no elements. Arrays with the same dynamic extents share a test."""
        alike: dict[str, list[str]] = defaultdict(list)
        for each in self._arrays:
            if each.stored is None and 0 not in each.type.shape:
                extents = self._sizes.monomial(*each.type.shape).factors
                alike["".join(f"{extent} > 0 && " for extent in dict.fromkeys(extents))].append(f"!{each.identifier}")
        for has_elements, tests in alike.items():
            missing = " || ".join(tests)
            yield f"{has_elements}({missing})" if has_elements and len(tests) > 1 else has_elements + missing

    def _shapes(self) -> list[str]:
        shapes = (", ".join(self._sizes(size).text for size in each.type.shape) or "0" for each in self._arrays)
        rows = ", ".join(f"{{{shape}}}" for shape in shapes) or "{0}"
        return self._sizes.defined([f"const ptrdiff_t shapes[][{self._status('MOST_AXES')}] = {{{rows}}};"])


def _local_name(dim: str) -> str:
    """What the loops call the argument `dim`. No header that the file includes has a macro of one letter."""
    name = dim.removeprefix("dim_")
    return name if re.fullmatch("[A-Z]", name) else f"n_{name}"


def _table(arguments: Sequence[Argument]) -> str:
    rows = [each.description for each in arguments]
    is_short = sum(map(len, rows)) <= _SHORT_TABLE
    return "".join(f"{row} " for row in rows) if is_short else f"\n{lines(rows)}\n    "
