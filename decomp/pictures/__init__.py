"""Pictures of a graph, or of a part of it.

view        which part, and in how much detail
modules     the module and the pass that a node belongs to
selection   the nodes in view, their frames, and which are folded
viewing     a selection as a diagram, with the text of its `boxes`
comparison  one op beside its decomposition, as a diagram
diagram     what `svg` (with `layout`), `dot` and `explorer` print
network     a graph for networkx
"""

from dataclasses import replace
from pathlib import Path

from decomp.pictures.diagram import Diagram, box_count, printable
from decomp.pictures.dot import to_dot
from decomp.pictures.explorer import MARK, to_json
from decomp.pictures.svg import to_svg
from decomp.pictures.view import MAX_READABLE, View
from decomp.pictures.viewing import diagram_of
from decomp.support.atomic import reporting_failure, starts_with, write_text
from primitives import Graph
from shape_infer import DecompError

_PRINTERS = {".svg": to_svg, ".dot": to_dot, ".json": to_json}
PICTURES = tuple(_PRINTERS)
#: A notebook stays responsive with this many nodes in one cell.
MAX_INLINE_NODES = 2000


def write_picture(graph: Graph, file: Path, view: View) -> None:
    """Draw the graph as it is, decomposed or not."""
    if file.suffix.lower() == ".json":  # Model Explorer folds by itself, so no diagram is too large
        write_diagram(diagram_of(graph, replace(view, has_frames=True)), file)
    else:
        write_diagram(_with_advice(graph, view), file)


def write_diagram(diagram: Diagram, file: Path) -> None:
    suffix = file.suffix.lower()
    with reporting_failure(file):
        is_anothers = suffix == ".json" and file.is_file() and file.stat().st_size and not starts_with(file, MARK)
    if is_anothers:
        raise DecompError(
            f"Cannot write {file}: it exists, and is not a picture of primdecomp's. It may be a Paddle program. "
            "Move that file, or choose another name. Nothing was changed."
        )
    write_text(file, _PRINTERS[suffix](diagram))


def _with_advice(graph: Graph, view: View) -> Diagram:
    diagram = diagram_of(graph, view)
    boxes = box_count(diagram)
    advice = view.ways_to_see_less(graph, boxes) if boxes > MAX_READABLE else []
    return diagram._replace(caption=[*diagram.caption, *map(printable, advice)])


def inline_picture(graph: Graph) -> str | None:
    """What a notebook shows for the graph. None makes it show the one-line summary."""
    return to_svg(_with_advice(graph, View())) if sum(graph.op_counts().values()) <= MAX_INLINE_NODES else None


Graph.painter = inline_picture
