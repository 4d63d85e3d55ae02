"""Pictures of a graph, with its symbolic shapes, and its primitives grouped under the op that they came from."""

from decomp.pictures.dot import to_dot
from decomp.pictures.svg import to_svg
from decomp.support.atomic import write_text
from decomp.support.paths import PathLike, as_path
from primitives import Graph
from shape_infer import DecompError

_WRITERS = {".svg": to_svg, ".dot": to_dot}
#: A notebook stays responsive with this many nodes in one cell.
MAX_INLINE_NODES = 2000


def write_picture(graph: Graph, path: PathLike) -> None:
    """Draw the graph as it is, decomposed or not, to an `.svg` or `.dot` file."""
    suffix = as_path(path).suffix.lower()
    if suffix not in _WRITERS:
        raise DecompError(f"A picture is an .svg or .dot file, but the path is {path}.")
    write_text(path, _WRITERS[suffix](graph))


def inline_picture(graph: Graph) -> str | None:
    """What a notebook shows for the graph. None makes it show the one-line summary."""
    return to_svg(graph) if sum(graph.op_counts().values()) <= MAX_INLINE_NODES else None


Graph.painter = inline_picture
