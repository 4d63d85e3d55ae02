"""What a picture shows, whichever format draws it."""

from collections.abc import Mapping
from itertools import groupby
from typing import NamedTuple

from primitives import NAMES, Graph, Node, Value
from primitives.ir.printing import format_attributes, value_names

#: Longer lines are cut. The tooltip has them whole.
_MAX_LABEL = 64
_PLUMBING = frozenset(
    {"constant", "iota", "dim", "reshape", "transpose", "broadcast", "slice", "pad", "concat", "cast"}
)


class Colours(NamedTuple):
    fill: str
    line: str


INPUT = Colours("#dbeafe", "#3b82f6")
STORED = Colours("#ede9fe", "#8b5cf6")
OUTPUT = Colours("#dcfce7", "#22a55e")
COMPOSITE = Colours("#ffedd5", "#ea8a2e")
ARITHMETIC = Colours("#ffffff", "#475569")
PLUMBING = Colours("#f8fafc", "#b6c0ce")
GROUP = Colours("#fffaf2", "#f0c08c")
WIRE = "#7c8aa0"


class Box(NamedTuple):
    """An input, a node or an output."""

    title: str
    #: Follows the title, in lighter type: a node's attributes.
    aside: str
    lines: tuple[str, ...]
    tooltip: str
    colours: Colours
    takes: tuple[Value, ...]
    gives: tuple[Value, ...]


class Group(NamedTuple):
    """The nodes that one op became."""

    title: str
    aside: str
    boxes: list[Box]


class Diagram(NamedTuple):
    #: Each comes after those that it takes a value from.
    parts: list[Box | Group]
    names: Mapping[Value, str]


def diagram_of(graph: Graph) -> Diagram:
    names = {value: printable(name) for value, name in value_names(graph).items()}
    parts: list[Box | Group] = [
        _terminal(name, value, STORED if name in graph.stored else INPUT, gives=(value,))
        for name, value in graph.inputs.items()
    ]
    # Grouping only neighbours in the running order keeps the groups free of cycles.
    for (op, _), run in groupby(graph.nodes, lambda node: (node.origin.rules[:1], node.origin.group)):
        nodes = list(run)
        boxes = [_node_box(node, names) for node in nodes]
        parts += [Group(_label(op[0]), _label(nodes[0].origin.place), boxes)] if op else boxes
    parts += [_terminal(name, value, OUTPUT, takes=(value,)) for name, value in graph.outputs.items()]
    return Diagram(parts, names)


def _terminal(
    name: str, value: Value, colours: Colours, takes: tuple[Value, ...] = (), gives: tuple[Value, ...] = ()
) -> Box:
    return Box(_label(name), "", (_label(str(value.type)),), printable(f"{name}: {value.type}"), colours, takes, gives)


def _node_box(node: Node, names: Mapping[Value, str]) -> Box:
    op, attributes = node.op.spelling, format_attributes(node)
    gives = node.results
    results = [f"{names[value]}: {value.type}" for value in gives]
    operands = ["none" if value is None else names[value] for value in node.inputs]
    call = f"{op}({', '.join([*operands, *attributes])})"
    notes = [f"{', '.join(results)} = {call}", " > ".join(node.origin.rules), node.origin.op, node.origin.place]
    shown = " ".join(each for each in attributes if not each.startswith("shape="))  # the result's type says it
    return Box(
        _label(op),
        _label(shown, _MAX_LABEL * 3 // 4),
        tuple(map(_label, results)),
        "\n".join(printable(note) for note in notes if note),
        _colours_of(op),
        tuple(dict.fromkeys(value for value in node.inputs if value is not None)),
        gives,
    )


def _colours_of(op: str) -> Colours:
    if op not in NAMES:
        return COMPOSITE
    return PLUMBING if op in _PLUMBING else ARITHMETIC


def printable(text: str) -> str:
    """`text` with Python's escapes for the characters that cannot be shown, some of which XML forbids."""
    return text if text.isprintable() else "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def _label(text: str, limit: int = _MAX_LABEL) -> str:
    shown = printable(text)
    return shown if len(shown) <= limit else shown[: limit - 1] + "…"
