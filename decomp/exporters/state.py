"""`state="external"`: what training changes is fed to the exported graph, and the rest is built in."""

from dataclasses import replace

from decomp.language.steps import carried_inputs, differentiated_inputs
from primitives import Graph, constant
from primitives.ir.builder import Builder
from primitives.ir.mapping import map_nodes
from primitives.ir.node import Origin
from primitives.ir.types import Array


def first_values(graph: Graph) -> dict[str, Array]:
    """The stored values that have a `.new` or a `.grad` output."""
    changing = {*carried_inputs(graph), *differentiated_inputs(graph)}
    return {name: array for name, array in graph.stored.items() if name in changing}


def with_external_state(graph: Graph) -> Graph:
    """The graph with no stored value: those that change are plain inputs, and the others are constants."""
    external = first_values(graph)
    with Builder() as builder:
        values = builder.adopt_inputs(graph)
        for name in graph.stored:
            del builder.stored[name]
            if name not in external:
                del builder.inputs[name]
                builder.frozen.discard(name)
                with builder.at(Origin(place=name)):
                    values[graph.inputs[name]] = constant(graph.stored[name])
        outputs = map_nodes(graph.nodes, values).named(graph.outputs)
    return builder.finish(outputs, replace(graph.provenance, composite=None))
