"""A graph in Graphviz's DOT language."""

from collections.abc import Iterator

from decomp.pictures.diagram import GROUP, WIRE, Box, Group, diagram_of
from primitives import Graph, Value

#: Graphviz reads backslash escapes and HTML entities in a label.
_ESCAPES = str.maketrans({"\\": "\\\\", '"': '\\"', "&": "&amp;", "\n": "\\n"})
#: Some releases of Graphviz refuse a string above 16 kB.
_MAX_STRING = 2000


def to_dot(graph: Graph) -> str:
    return "\n".join(_lines(graph)) + "\n"


def _quote(text: str) -> str:
    return f'"{text[:_MAX_STRING].translate(_ESCAPES)}"'


def _lines(graph: Graph) -> Iterator[str]:
    boxes: list[Box] = []

    def declare(box: Box) -> str:
        boxes.append(box)
        label = _quote("\n".join([f"{box.title} {box.aside}".strip(), *box.lines]))
        style = f'fillcolor="{box.colours.fill}", color="{box.colours.line}"'
        return f"n{len(boxes) - 1} [label={label}, tooltip={_quote(box.tooltip)}, {style}];"

    yield "digraph decomp {"
    yield '  graph [fontname="monospace", fontsize=11, labeljust=l, ranksep=0.3];'
    yield '  node [fontname="monospace", fontsize=10, shape=box, style="rounded,filled"];'
    yield f'  edge [color="{WIRE}", arrowsize=0.6];'
    for number, part in enumerate(diagram_of(graph).parts):
        if isinstance(part, Group):
            label = _quote(f"{part.title} {part.aside}".strip())
            yield f"  subgraph cluster_{number} {{"
            yield f'    graph [label={label}, style="rounded,filled", fillcolor="{GROUP.fill}", color="{GROUP.line}"];'
            yield from (f"    {declare(box)}" for box in part.boxes)
            yield "  }"
        else:
            yield f"  {declare(part)}"
    sources: dict[Value, int] = {value: number for number, box in enumerate(boxes) for value in box.gives}
    yield from (f"  n{sources[value]} -> n{number};" for number, box in enumerate(boxes) for value in box.takes)
    yield "}"
