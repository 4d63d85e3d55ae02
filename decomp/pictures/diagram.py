"""What a picture shows, whichever format draws it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import NamedTuple

from primitives import NAMES, Graph, Node, Value
from primitives.control import Control, nested_operands, scan, scan_parts
from primitives.ir.printing import ValueNames, format_attributes, value_names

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
CONTROL = Colours("#ccfbf1", "#0d9488")
NESTED = Colours("#f7fffd", "#7fd1c7")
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
    #: A loop's body, or the two branches.
    holds: tuple[Nested, ...] = ()


class Nested(NamedTuple):
    title: str
    diagram: Diagram
    #: The outer value that each of its inputs comes from. Their boxes are the diagram's first.
    operands: Sequence[Value]


class Group(NamedTuple):
    """The nodes that one op became."""

    title: str
    aside: str
    boxes: list[Box]


class Diagram(NamedTuple):
    #: Each comes after those that it takes a value from.
    parts: list[Box | Group]
    names: Mapping[Value, str]

    @property
    def boxes(self) -> list[Box]:
        return [box for part in self.parts for box in (part.boxes if isinstance(part, Group) else [part])]


def diagram_of(graph: Graph) -> Diagram:
    inputs = [
        _terminal(name, x, STORED if name in graph.stored else INPUT, gives=(x,)) for name, x in graph.inputs.items()
    ]
    outputs = [_terminal(name, value, OUTPUT, takes=(value,)) for name, value in graph.outputs.items()]
    return _diagram(inputs, graph, outputs, value_names(graph), 0)


def _diagram(inputs: list[Box], graph: Graph, outputs: list[Box], names: ValueNames, rules_shown: int) -> Diagram:
    """The first `rules_shown` of each node's rules are those of the loop or branch around it."""
    parts: list[Box | Group] = [*inputs]
    # Grouping only neighbours in the running order keeps the groups free of cycles.
    for (op, _), run in groupby(graph.nodes, lambda node: (node.origin.rules[rules_shown:][:1], node.origin.group)):
        nodes = list(run)
        boxes = [_node_box(node, names) for node in nodes]
        parts += [Group(_label(op[0]), _label(nodes[0].origin.place), boxes)] if op else boxes
    return Diagram([*parts, *outputs], {value: printable(name) for value, name in names.items()})


def _terminal(
    name: str,
    value: Value,
    colours: Colours,
    takes: tuple[Value, ...] = (),
    gives: tuple[Value, ...] = (),
    aside: str = "",
) -> Box:
    lines, tooltip = (_label(str(value.type)),), printable(f"{name}: {value.type}")
    return Box(_label(name), _label(aside), lines, tooltip, colours, takes, gives)


def _node_box(node: Node, names: ValueNames) -> Box:
    op, attributes = node.op.spelling, format_attributes(node)
    gives = node.results
    results = [f"{names[value]}: {value.type}" for value in gives]
    operands = ["none" if value is None else names[value] for value in node.inputs]
    call = f"{op}({', '.join([*operands, *attributes])})"
    notes = [f"{', '.join(results)} = {call}", " > ".join(node.origin.rules), node.origin.op, node.origin.place]
    notes.append(node.origin.failure)
    shown = " ".join(each for each in attributes if not each.startswith("shape="))  # the result's type says it
    return Box(
        _label(op),
        _label(shown, _MAX_LABEL * 3 // 4),
        tuple(map(_label, results)),
        "\n".join(printable(note) for note in notes if note),
        CONTROL if isinstance(node.op, Control) else _colours_of(op),
        tuple(dict.fromkeys(value for value in node.inputs if value is not None)),
        gives,
        tuple(_nested(node, title, names) for title in names.nested.get(node, ())),
    )


def _nested(node: Node, title: str, outer: ValueNames) -> Nested:
    """Its inputs and outputs say which of the node's operands and results they are."""
    graph, names = outer.nested[node][title]
    operands = nested_operands(node)
    sources, targets = [f"is {outer[x]}" for x in operands], [f"as {outer[x]}" for x in node.results]
    if node.op is scan:
        carries, sliced, _ = scan_parts(node, operands)
        sources[: len(carries)] = [f"is carried, first {outer[x]}" for x in carries]
        sources[len(carries) : len(carries) + len(sliced)] = [f"is a row of {outer[x]}" for x in sliced]
        targets = [f"as a row of {outer[x]}" for x in node.results]
        targets[: len(carries)] = [f"as the next {names[x]}" for x in list(graph.inputs.values())[: len(carries)]]
    inputs = [_terminal(names[x], x, INPUT, gives=(x,), aside=text) for x, text in zip(graph.inputs.values(), sources)]
    outputs = [_terminal(names[x], x, OUTPUT, (x,), aside=text) for x, text in zip(graph.outputs.values(), targets)]
    return Nested(title, _diagram(inputs, graph, outputs, names, len(node.origin.rules)), operands)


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
