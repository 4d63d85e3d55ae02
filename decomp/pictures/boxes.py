"""The text and the colour of each kind of box. The caller adds what a box takes and gives."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from decomp.pictures.diagram import (
    ARITHMETIC,
    COMPOSITE,
    CONTROL,
    FOLDED,
    MAX_LABEL,
    PLUMBING,
    Box,
    Colours,
    label,
    printable,
)
from primitives import NAMES, Node, Value, broadcast, constant
from primitives.control import Control, nested_operands, scan, scan_parts
from primitives.ir.graph import nodes_within
from primitives.ir.printing import ValueNames, format_attributes

_PLUMBING = frozenset(
    {"constant", "iota", "dim", "reshape", "transpose", "broadcast", "slice", "pad", "concat", "cast"}
)
#: A folded module lists its ops in this many lines, of this many characters.
_COUNT_LINES, _COUNT_WIDTH = 4, 52


def terminal_box(title: str, name: str, value: Value, colours: Colours, aside: str) -> Box:
    """An input, an output or a stub."""
    type = printable(str(value.type))
    return Box(label(title), label(aside), [label(type)], f"{printable(name)}: {type}", colours, types=[type])


def node_box(node: Node, names: ValueNames, numbers: Mapping[Value, str]) -> Box:
    """The operands that are among the `numbers` are written in the box."""
    op, attributes = node.op.spelling, format_attributes(node)
    results = [f"{names[value]}: {value.type}" for value in node.results]
    operands = ["none" if value is None else numbers.get(value, names[value]) for value in node.inputs]
    call = f"{', '.join(results)} = {op}({', '.join([*operands, *attributes])})"
    origin = node.origin
    notes = [call, " > ".join(origin.rules), origin.op, origin.place, origin.failure]
    aside = [each for each in attributes if not each.startswith("shape=")]  # the result's type says it
    if any(value in numbers for value in node.operands):
        aside.insert(0, f"({', '.join(numbers.get(value, '·') for value in node.operands)})")
    return Box(
        label(op),
        label(" ".join(aside), MAX_LABEL * 3 // 4),
        [label(result) for result in results],
        "\n".join(printable(note) for note in notes if note),
        _colours_of(node),
        types=[printable(str(value.type)) for value in node.results],
    )


def _colours_of(node: Node) -> Colours:
    if isinstance(node.op, Control):
        return CONTROL
    if node.op.spelling not in NAMES:
        return COMPOSITE
    return PLUMBING if node.op.spelling in _PLUMBING else ARITHMETIC


def number_in(value: Value) -> str | None:
    """The number, if the value is a scalar constant or a broadcast of one."""
    node = value.node
    if node is not None and node.op is broadcast:
        node = node.operands[0].node
    is_scalar = node is not None and node.op is constant and node.output.ndim == 0
    return format_attributes(node)[0] if node is not None and is_scalar else None


def folded_box(title: str, module: str, nodes: Iterable[Node], facts: Sequence[str]) -> Box:
    """The ops that compute are listed first, since those that move data say little of a module."""
    counts = Counter(node.op.spelling for node in nodes_within(nodes))
    ops = sorted(counts, key=lambda op: (op in _PLUMBING, op in NAMES, -counts[op]))
    entries = [printable(f"{counts[op]} {op}") for op in ops]
    tooltip = "\n".join([printable(module), *entries]).strip()
    size = f"({counted(counts.total(), 'op')})"
    return Box(title, size, [*_in_lines(entries), *map(label, facts)], tooltip, FOLDED)


def _in_lines(counts: Sequence[str]) -> list[str]:
    lines = [counts[0]]
    for count in counts[1:]:
        if len(lines[-1]) + len(count) + 2 <= _COUNT_WIDTH:
            lines[-1] += f", {count}"
        elif len(lines) < _COUNT_LINES:
            lines[-1:] = [f"{lines[-1]},", count]
        else:
            lines[-1] += ", …"
            break
    return [label(line) for line in lines]


def counted(count: int, thing: str) -> str:
    return f"{count:,} {thing}{'s' * (count != 1)}"


def roles_in(node: Node, title: str, outer: ValueNames) -> tuple[list[str], list[str]]:
    """For a graph that `node` holds: which of the node's operands each input is, and which result each output."""
    graph, names = outer.nested[node][title]
    operands = nested_operands(node)
    inputs, outputs = [f"is {outer[x]}" for x in operands], [f"as {outer[x]}" for x in node.results]
    if node.op is scan:
        carries, sliced, _ = scan_parts(node, operands)
        inputs[: len(carries)] = [f"is carried, first {outer[x]}" for x in carries]
        inputs[len(carries) : len(carries) + len(sliced)] = [f"is a row of {outer[x]}" for x in sliced]
        outputs = [f"as a row of {outer[x]}" for x in node.results]
        outputs[: len(carries)] = [f"as the next {names[x]}" for x in list(graph.inputs.values())[: len(carries)]]
    return inputs, outputs
