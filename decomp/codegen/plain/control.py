"""Loops and branches in plain C. A body works on its node's own arrays, through a pointer for each row."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from decomp.codegen.c.text import ELEMENTS, block, comment
from decomp.codegen.loops.expressions import Buffer
from decomp.codegen.loops.staging import Nesting, Staging
from decomp.codegen.plain.sizes import SizeWriter
from decomp.codegen.plain.steps import Step, steps_of
from decomp.codegen.plain.syntax import words
from primitives.control import scan, scan_parts


class Outline:
    """The steps of a graph, and of all graphs in it."""

    def __init__(self, outermost: Staging) -> None:
        self.steps: dict[Staging, list[Step]] = {}
        #: A loop or a branch stands both before and after its own steps, since its arrays are in use throughout.
        self.timeline = list(self._walk(outermost))
        self.nestings = list(dict.fromkeys(step for step in self.timeline if isinstance(step, Nesting)))

    def _walk(self, staging: Staging) -> Iterator[Step]:
        self.steps[staging] = steps_of(staging.steps)
        for step in self.steps[staging]:
            yield step
            if isinstance(step, Nesting):
                for graph in step.graphs:
                    yield from self._walk(graph)
                yield step


class _Row(NamedTuple):
    buffer: Buffer
    stack: Buffer
    qualifier: str


def borrowed_names(step: Nesting, number: int, names: Mapping[Buffer, str]) -> dict[Buffer, str]:
    """For the inputs and outputs of the step's graphs. A carry is read from its result, and written to its spare."""
    count = len(step.node.results)
    operands, results, spares = step.read[: len(step.node.operands)], step.written[:count], step.written[count:]
    if step.node.op is not scan:
        pairs = (zip([*graph.inputs, *graph.outputs], [*operands[1:], *results]) for graph in step.graphs)
        return {own: names[outer] for each in pairs for own, outer in each}
    (body,) = step.graphs
    inputs = scan_parts(step.node, body.inputs)
    shared = [
        *zip(inputs.carries, results),
        *zip(inputs.whole, scan_parts(step.node, operands).whole),
        *zip(body.outputs, spares),
    ]
    rows = {row.buffer: f"row{number}_{at}_{names[row.stack]}" for at, row in enumerate(_rows(step))}
    return {own: names[outer] for own, outer in shared} | rows


def _rows(loop: Nesting) -> list[_Row]:
    (body,), carries = loop.graphs, loop.node.attrs["carries"]
    read = zip(scan_parts(loop.node, body.inputs).sliced, loop.read[carries:])
    written = zip(list(body.outputs)[carries:], loop.written[carries:])
    return [*(_Row(*pair, "const ") for pair in read), *(_Row(*pair, "") for pair in written)]


def control_statements(
    step: Nesting, number: int, names: Mapping[Buffer, str], sizes: SizeWriter, run: Callable[[Staging], Sequence[str]]
) -> list[str]:
    """`run` gives the statements of one of the step's graphs."""
    heading = comment(step.node.describe())
    if step.node.op is not scan:
        if_true, if_false = map(run, step.graphs)
        return [heading, *block(f"if ({names[step.read[0]]}[0])", if_true)[:-1], *block("} else", if_false)]

    def copies(sources: Sequence[Buffer]) -> list[str]:
        lines = []
        for result, source in zip(step.written[: attrs["carries"]], sources):
            each = f"for (ptrdiff_t i = 0; i < {sizes.product(*result.shape).text}; i++)"
            lines += block(each, [f"{names[result]}[i] = {names[source]}[i];"])
        return lines

    attrs, trip, body = step.node.attrs, f"trip{number}", run(*step.graphs)
    pointers = []
    for row, stack, qualifier in _rows(step):
        if names[row] in words(body):
            elements = sizes.product(*row.shape).text
            start = trip if elements == "1" else f"{trip}*{elements}"
            pointers.append(f"{qualifier}{ELEMENTS[row.dtype]} *const {names[row]} = {names[stack]} + {start};")
    length = sizes(attrs["length"]).text
    counting = f"{length}; {trip}-- > 0;" if attrs["reverse"] else f"0; {trip} < {length}; {trip}++"
    trips = [*pointers, *body, *copies(step.written[len(step.node.results) :])]
    return [heading, *copies(step.read), *block(f"for (ptrdiff_t {trip} = {counting})", trips)]
