"""A diagram in Graphviz's DOT language."""

from collections.abc import Iterable, Iterator
from itertools import count

from decomp.pictures.diagram import NESTED, WIRE, Box, Diagram, Group, Part, edges_of

#: Graphviz reads backslash escapes and HTML entities in a label.
_ESCAPES = str.maketrans({"\\": "\\\\", '"': '\\"', "&": "&amp;", "\n": "\\n"})
#: Some releases of Graphviz refuse a string above 16 kB.
_MAX_STRING = 2000


def to_dot(diagram: Diagram) -> str:
    writer = _Writer()
    lines = [
        'graph [fontname="monospace", fontsize=11, labeljust=l, ranksep=0.3];',
        'node [fontname="monospace", fontsize=10, shape=box, style="rounded,filled"];',
        f'edge [color="{WIRE}", arrowsize=0.6];',
        *writer.declare(diagram.parts),
        # The edges come last, since one that stood in a cluster would draw both its ends into it.
        *(f"n{writer.numbers[edge.source]} -> n{writer.numbers[edge.target]};" for edge in edges_of(diagram)),
    ]
    if diagram.caption:
        lines.append(f"graph [label={_quote(*diagram.caption)}, labelloc=t];")
    return "\n".join(["digraph decomp {", *_indented(lines), "}\n"])


def _quote(*lines: str) -> str:
    return '"' + "\n".join(lines)[:_MAX_STRING].translate(_ESCAPES) + '"'


def _indented(lines: Iterable[str]) -> Iterator[str]:
    return (f"  {line}" for line in lines)


class _Writer:
    def __init__(self) -> None:
        self.numbers: dict[Box, int] = {}
        self._clusters = count()

    def declare(self, parts: Iterable[Part]) -> Iterator[str]:
        for part in parts:
            yield from self._cluster(part) if isinstance(part, Group) else self._box(part)

    def _box(self, box: Box) -> Iterator[str]:
        for nested in box.holds:
            yield from self._cluster(Group(nested.title, "", NESTED, nested.diagram.parts))
        self.numbers[box] = len(self.numbers)
        text = _quote(f"{box.title} {box.aside}".strip(), *box.lines)
        style = f'fillcolor="{box.colours.fill}", color="{box.colours.line}"'
        yield f"n{self.numbers[box]} [label={text}, tooltip={_quote(box.tooltip)}, {style}];"

    def _cluster(self, group: Group) -> Iterator[str]:
        fill, line = group.kind.colours
        title = _quote(f"{group.title} {group.aside}".strip())
        yield f"subgraph cluster_{next(self._clusters)} {{"
        yield f'  graph [label={title}, style="rounded,filled", fillcolor="{fill}", color="{line}"];'
        yield from _indented(self.declare(group.parts))
        yield "}"
