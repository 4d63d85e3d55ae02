"""A graph in Graphviz's DOT language."""

from collections.abc import Iterable, Iterator
from itertools import chain, count, islice

from decomp.pictures.diagram import GROUP, NESTED, WIRE, Box, Colours, Diagram, Group, diagram_of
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
    yield "digraph decomp {"
    yield '  graph [fontname="monospace", fontsize=11, labeljust=l, ranksep=0.3];'
    yield '  node [fontname="monospace", fontsize=10, shape=box, style="rounded,filled"];'
    yield f'  edge [color="{WIRE}", arrowsize=0.6];'
    writer = _Writer()
    yield from _indented(writer.declare(diagram_of(graph), ()))
    yield from _indented(writer.edges)
    yield "}"


def _indented(lines: Iterable[str]) -> Iterator[str]:
    return (f"  {line}" for line in lines)


class _Writer:
    """The edges come last, since one that stood in a cluster would draw both its ends into it."""

    def __init__(self) -> None:
        self.edges: list[str] = []
        self._boxes, self._clusters = count(), count()

    def declare(self, diagram: Diagram, feeds: Iterable[int], ends: list[int] | None = None) -> Iterator[str]:
        """For a nested graph, the boxes in `feeds` lead to its inputs, and `ends` gains those of its outputs."""
        sources: dict[Value, int] = {}
        supply = iter(feeds)

        def box_lines(box: Box) -> Iterator[str]:
            results: list[int] = []
            for nested in box.holds:
                inside = self.declare(nested.diagram, [sources[value] for value in nested.operands], results)
                yield from self._cluster(nested.title, NESTED, inside)
            number = next(self._boxes)
            label = _quote("\n".join([f"{box.title} {box.aside}".strip(), *box.lines]))
            style = f'fillcolor="{box.colours.fill}", color="{box.colours.line}"'
            yield f"n{number} [label={label}, tooltip={_quote(box.tooltip)}, {style}];"
            passed_in = {value for nested in box.holds for value in nested.operands}
            starts = [*islice(supply, 1), *(sources[value] for value in box.takes if value not in passed_in), *results]
            self.edges += [f"n{start} -> n{number};" for start in starts]
            sources.update(dict.fromkeys(box.gives, number))
            if ends is not None and not box.gives:
                ends.append(number)

        for part in diagram.parts:
            if isinstance(part, Group):
                inside = chain.from_iterable(map(box_lines, part.boxes))
                yield from self._cluster(f"{part.title} {part.aside}".strip(), GROUP, inside)
            else:
                yield from box_lines(part)

    def _cluster(self, title: str, colours: Colours, inside: Iterable[str]) -> Iterator[str]:
        yield f"subgraph cluster_{next(self._clusters)} {{"
        style = f'style="rounded,filled", fillcolor="{colours.fill}", color="{colours.line}"'
        yield f"  graph [label={_quote(title)}, {style}];"
        yield from _indented(inside)
        yield "}"
