"""The order that the names of sizes from data keep.

All of a graph's requirements are taken as known from its start. That is sound because one on a size from data is never
used to conclude anything about a size with a lower number, which may be in use before the check is made.
"""

from primitives import Graph
from primitives.ir.graph import graphs_in, size_readers
from shape_infer import symbols_in
from shape_infer.size import reading_order


def reading_mistake(graph: Graph, *, is_outermost: bool) -> tuple[str, str] | None:
    """The first size that the graph's own nodes read under a wrong name, and why it is wrong.

    A nested graph may read a lower number than one around it, as a body's copy in a gradient does.
    """
    if not graph.read_sizes:
        return None
    given = [name for value in graph.inputs.values() for size in value.shape for name in symbols_in(size)]
    last = max(given if is_outermost else (), key=reading_order, default="")
    nested = (inner for node in graph.nodes for inner in graphs_in(node))
    read_inside = {node.attrs["name"] for inner in nested for node in size_readers(inner)}
    for name in graph.read_sizes:
        if reading_order(name) <= reading_order(last):
            return name, f"{name} is read after {last} is known. Number the sizes in the order that they are read."
        if name in read_inside:
            return name, f"{name} is read in a graph inside this one too. Give each a name of its own."
        for requirement in graph.requirements_after[name]:
            if (highest := max(requirement.condition.symbols, key=reading_order)) != name:
                advice = "Number the sizes in the order that they are read."
                return name, f"{requirement.condition} ties {name} to {highest}, which is read before it. {advice}"
        last = name
    return None
