"""Writing a whole graph in plain C: a function for each loop nest, and the statements that call them in order."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from decomp.codegen.c.text import ELEMENTS, block, comment
from decomp.codegen.loops.expressions import Buffer
from decomp.codegen.loops.preparing import prepare
from decomp.codegen.loops.stages import LibraryCall
from decomp.codegen.loops.staging import Nesting, Staging
from decomp.codegen.plain.backend import BACKEND
from decomp.codegen.plain.control import Outline, borrowed_names, control_statements
from decomp.codegen.plain.nests import NestWriter
from decomp.codegen.plain.sizes import Monomial, SizeWriter, spelled
from decomp.codegen.plain.staging import PlainStaging
from decomp.codegen.plain.steps import Nest, Step
from decomp.codegen.plain.syntax import Code, call, words
from decomp.codegen.plain.workspace import lay_out
from primitives import Graph, Node
from primitives.ir.graph import size_readers
from shape_infer import Shape, UnsupportedOpError, format_shape, maximum

_LONGEST_LABEL, _LONGEST_COMMENT = 40, 110


class Naming(NamedTuple):
    """The names that the interface has chosen."""

    #: The inputs, and then the outputs.
    arrays: Sequence[str]
    #: From a status's own name, such as BAD_INDEX, to its constant.
    status: Callable[[str], str]
    #: From a prefix and any texts, to distinct identifiers.
    spell: Callable[[str, Iterable[str]], list[str]]


class PlainCode:
    """`statements` runs the graph, given its dims, its arrays and a `workspace` of `workspace_bytes`."""

    def __init__(self, graph: Graph, sizes: SizeWriter, naming: Naming) -> None:
        _refuse_sizes_from_data(graph)
        staging = PlainStaging(prepare(graph, BACKEND, may_read_sizes=False))
        self._outline = outline = Outline(staging)
        steps = outline.timeline
        self._sizes, self._naming, self._constants = sizes, naming, staging.constants
        self._names = dict(zip([*staging.inputs, *staging.outputs], naming.arrays))
        makers = {buffer: value.node for each in outline.steps for value, buffer in each.homes.items()}
        self._name("const", {buffer: _place(makers[buffer]) or "table" for buffer in staging.constants})
        users = Counter(buffer for step in steps for buffer in dict.fromkeys([*step.read, *step.written]))
        given = {*self._names, *(buffer for each in outline.steps for buffer in (*each.inputs, *each.outputs))}
        temporaries = {buffer: _label(makers.get(buffer)) for buffer in users if buffer not in given}
        self._name("tmp", temporaries)
        for number, nesting in enumerate(outline.nestings, 1):
            self._names |= borrowed_names(nesting, number, self._names)
        filled = (buffer for step in steps if isinstance(step, Nest) and step.only_assigns for buffer in step.written)
        #: The temporaries that never leave their nest, and so are only variables.
        self._unstored = {buffer for buffer in filled if buffer in temporaries and users[buffer] == 1}

        self.functions: list[str] = []
        calls = self._calls(staging)
        passed, read = words(calls), words([*calls, *self.functions])
        self.constants = {
            self._names[each]: array for each, array in self._constants.items() if self._names[each] in read
        }
        outermost = {buffer for step in outline.steps[staging] for buffer in (*step.read, *step.written)}
        # A branch that is not taken may have negative sizes.
        rooms = {
            each: each.shape if each in outermost else tuple(maximum(size, 0) for size in each.shape)
            for each in temporaries
            if self._names[each] in passed
        }
        self.workspace_bytes, pointers = self._carve(steps, rooms)
        self.statements = [*pointers, *calls]

    def _name(self, prefix: str, labels: dict[Buffer, str]) -> None:
        self._names.update(zip(labels, self._naming.spell(prefix, labels.values())))

    def _calls(self, staging: Staging) -> list[str]:
        lines = []
        for step in self._outline.steps[staging]:
            if isinstance(step, Nesting):
                number = self._outline.nestings.index(step) + 1
                lines += control_statements(step, number, self._names, self._sizes, self._enter)
            else:
                lines.append(self._sort(step) if isinstance(step, LibraryCall) else self._define(step))
        return lines

    def _enter(self, nested: Staging) -> list[str]:
        tests = dict.fromkeys(self._sizes.is_broken(each.condition) for each in nested.graph.requirements)
        return [
            *(f"if ({test}) return {self._naming.status('BROKEN_REQUIREMENT')};" for test in tests),
            *self._calls(nested),
        ]

    def _sort(self, step: LibraryCall) -> str:
        arrays = [Code(self._names[buffer]) for buffer in (*step.read, *step.written)]
        return f"{call(step.kind, *arrays, *map(self._sizes.product, step.sizes)).text};"

    def _define(self, nest: Nest) -> str:
        """Add the nest's function, and return the statement that calls it."""
        body = self._sizes.defined(NestWriter(nest.stages, self._names, self._sizes).write(self._unstored))
        parameters = self._parameters(nest, words(body))
        (name,) = self._naming.spell(f"step{len(self.functions) + 1}", [_label(nest.node)])
        may_fail = any(stage.reader.lookups for stage in nest.stages)
        signature = f"static {'int' if may_fail else 'void'} {name}({', '.join(parameters.values()) or 'void'})"
        definition = block(signature, [*body, "return 0;"] if may_fail else body)
        self.functions.append("\n".join([*self._heading(nest), *definition]))
        invocation = f"{name}({', '.join(parameters)})"
        return f"if ({invocation}) return {self._naming.status('BAD_INDEX')};" if may_fail else f"{invocation};"

    def _parameters(self, nest: Nest, used: Collection[str]) -> dict[str, str]:
        """The declaration of each, by name."""
        parameters = {dim: f"ptrdiff_t {dim}" for dim in self._sizes.dims.values()}
        constants = {self._names[buffer] for buffer in self._constants}
        qualifiers = {buffer: "const " for buffer in nest.read if buffer not in nest.written}
        for buffer, qualifier in (qualifiers | dict.fromkeys(nest.written, "")).items():
            if buffer not in self._unstored and self._names[buffer] not in constants:
                parameters[self._names[buffer]] = f"{qualifier}{ELEMENTS[buffer.dtype]} *{self._names[buffer]}"
        return {name: declaration for name, declaration in parameters.items() if name in used}

    def _heading(self, nest: Nest) -> list[str]:
        source = f"{nest.node.describe() if nest.node else 'A copy'} gives"
        results = [f"{self._names[each]}: {_type(each)}" for each in nest.written if each not in self._unstored]
        if len(line := f"{source} {', '.join(results)}") <= _LONGEST_COMMENT:
            return [comment(line)]
        return [comment(source)[:-3], *(f" *   {comment(result)[3:-3]}" for result in results), " */"]

    def _carve(self, steps: Sequence[Step], temporaries: Mapping[Buffer, Shape]) -> tuple[Code, list[str]]:
        """The workspace's size, and the definitions of the pointers into it."""
        if not temporaries:
            return Code("0"), []
        alignment = max(4, *(buffer.dtype.numpy.itemsize for buffer in temporaries))
        areas = lay_out(steps, temporaries, self._sizes, alignment)
        lines = ["", "/* Temporaries that are never needed at once share memory. */"]
        start = f"(unsigned char *)workspace + (0 - (uintptr_t)workspace) % {alignment}"
        for number, area in enumerate(areas, 1):
            base = "memory" if len(areas) == 1 else f"area{number}"
            lines.append(f"unsigned char *const {base} = {start};")
            for buffer, offset in area.offsets.items():
                place = f"({base} + {spelled([offset]).text})" if offset.coefficient else base
                pointer = f"{ELEMENTS[buffer.dtype]} *const {self._names[buffer]}"
                lines.append(f"{pointer} = (void *){place}; {comment(_type(buffer))}")
            start = f"{base} + {spelled([area.bytes]).text}"
        terms = [area.bytes for area in areas if area.bytes.factors]
        fixed = sum(area.bytes.coefficient for area in areas if not area.bytes.factors)
        return self._sizes.total([*terms, Monomial(fixed + alignment - 1)]), [*lines, ""]


def _refuse_sizes_from_data(graph: Graph) -> None:
    if readers := size_readers(graph):
        error = UnsupportedOpError(
            'Plain C checks every size before it runs, so it cannot take one from data. Use style="fast", or keep a '
            "size that the inputs give and mask what is beyond the count."
        )
        error.where = readers[0].describe()
        raise error


def _type(buffer: Buffer) -> str:
    return f"{buffer.dtype}{format_shape(buffer.shape)}"


def _place(node: Node | None) -> str:
    """A module's path makes a good name, and a source line does not."""
    place = "" if node is None or ":" in node.origin.place else node.origin.place
    return place.removeprefix("the ")[-_LONGEST_LABEL:]


def _label(node: Node | None) -> str:
    """Where the node is, and the op that it was before decomposition."""
    return "copy" if node is None else f"{_place(node)} {(*node.origin.rules, node.op.name)[0][:_LONGEST_LABEL]}"
