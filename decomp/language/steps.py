"""How a training step names its outputs: `<input>.grad` is a gradient, and `<input>.new` is the input's next value."""

from primitives import Graph
from primitives.ir.graph import live_nodes

GRAD, NEW = ".grad", ".new"


def differentiated_inputs(graph: Graph) -> list[str]:
    return [name for name in graph.inputs if name + GRAD in graph.outputs]


def carried_inputs(graph: Graph) -> list[str]:
    """Those that each step hands to the next."""
    return [name for name in graph.inputs if name + NEW in graph.outputs]


def as_trainer_runs_it(graph: Graph) -> tuple[Graph, list[str]]:
    """The graph with its updates last, less those that change nothing; and the inputs that they update."""
    outputs, updated = dict(graph.outputs), []
    for name in carried_inputs(graph):
        old, new = graph.inputs[name], outputs[name + NEW]
        if new is old:
            del outputs[name + NEW]
        elif new.type == old.type:
            outputs[name + NEW] = outputs.pop(name + NEW)
            updated.append(name)
    nodes = live_nodes(graph.nodes, outputs.values())
    return Graph(graph.inputs, nodes, outputs, graph.requirements, graph.stored, graph.frozen), updated
