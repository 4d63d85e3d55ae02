"""A diagram as the JSON that Model Explorer reads. Its frames become layers, which open with a click."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from decomp.pictures.diagram import Box, Diagram, Group, Part, edges_of

#: How our files start. A Paddle program is a `.json` file too, and must not be replaced by a picture.
MARK = b'{"label": "primdecomp"'


def to_json(diagram: Diagram) -> str:
    nodes = {box: _node(str(at), box, layers) for at, (box, layers) in enumerate(_with_layers(diagram.parts, ()))}
    for source, position, target in edges_of(diagram):
        edges = nodes[target]["incomingEdges"]
        ends = {"sourceNodeId": nodes[source]["id"], "sourceNodeOutputId": str(position)}
        edges.append(ends | {"targetNodeInputId": str(len(edges))})
    graph = {"id": next(iter(diagram.caption), "graph"), "nodes": list(nodes.values())}
    return json.dumps({"label": "primdecomp", "graphs": [graph]}) + "\n"


def _with_layers(parts: Iterable[Part], layers: tuple[str, ...]) -> Iterator[tuple[Box, tuple[str, ...]]]:
    """Model Explorer merges the layers of one name, so each further one gets a number."""
    uses: Counter[str] = Counter()

    def inner(title: str) -> tuple[str, ...]:
        name = title.replace("/", "\N{DIVISION SLASH}") or "_"  # a slash would start another layer
        uses[name] += 1
        return (*layers, name if uses[name] == 1 else f"{name} ({uses[name]})")

    for part in parts:
        if isinstance(part, Group):
            yield from _with_layers(part.parts, inner(part.title))
            continue
        for nested in part.holds:
            yield from _with_layers(nested.diagram.parts, inner(f"{part.title} {nested.title}"))
        yield part, layers


def _node(identifier: str, box: Box, layers: Iterable[str]) -> dict[str, Any]:
    facts = {"attributes": box.aside, "summary": "\n".join(box.lines), "details": box.tooltip}
    return {
        "id": identifier,
        "label": box.title,
        "namespace": "/".join(layers),
        "attrs": _pairs(facts),
        "incomingEdges": [],
        "outputsMetadata": [{"id": str(at), "attrs": _pairs({"shape": type})} for at, type in enumerate(box.types)],
        "style": {"backgroundColor": box.colours.fill, "borderColor": box.colours.line},
    }


def _pairs(facts: Mapping[str, str]) -> list[dict[str, str]]:
    return [{"key": key, "value": value} for key, value in facts.items() if value]
