"""How a training step names its outputs: `<input>.grad` is a gradient, and `<input>.new` is the input's next value."""

from primitives import Graph

GRAD, NEW = ".grad", ".new"


def differentiated_inputs(graph: Graph) -> list[str]:
    return [name for name in graph.inputs if name + GRAD in graph.outputs]


def carried_inputs(graph: Graph) -> list[str]:
    """Those that each step hands to the next."""
    return [name for name in graph.inputs if name + NEW in graph.outputs]
