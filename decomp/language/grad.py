"""Adding gradients to a whole graph."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from decomp.language.backpropagation import backpropagate
from decomp.language.histories import copy_with_history
from decomp.language.tracing import expect_graph
from primitives import Graph
from primitives.arrays import full_like
from primitives.ir.builder import Builder
from primitives.ir.graph import GradientOutput
from primitives.ir.mapping import map_nodes
from shape_infer import DecompError, ShapeError


def grad(graph: Graph, of: str | None = None, wrt: str | Sequence[str] | None = None) -> Graph:
    """The graph with an output `<input>.grad` for each input in `wrt`: the gradient of the scalar output `of`.

    By default that is the first output, and every floating input but buffers and frozen parameters.
    """
    expect_graph(graph)
    of = _differentiated_output(graph, of)
    names = _differentiated_inputs(graph, wrt)
    with Builder() as builder:
        outputs = map_nodes(graph.nodes, builder.adopt_inputs(graph), copy_with_history).named(graph.outputs)
        forward = tuple(builder.nodes)
        seeds = [(outputs[of], full_like(outputs[of], 1))]
        gradients = backpropagate(forward, seeds, [builder.inputs[name] for name in names])
    added = []
    for name, gradient in zip(names, gradients):
        output = f"{name}.grad"
        while output in outputs:
            output += ".grad"
        outputs[output] = gradient
        added.append(GradientOutput(output, of, name))
    provenance = replace(graph.provenance, composite=None, gradients=(*graph.provenance.gradients, *added))
    return builder.finish(outputs, provenance)


def _differentiated_output(graph: Graph, of: str | None) -> str:
    name = next(iter(graph.outputs), None) if of is None else of
    if not isinstance(name, str) or name not in graph.outputs:
        raise DecompError(f"The graph has no output called {name}. Its outputs are: {', '.join(graph.outputs)}.")
    type = graph.outputs[name].type
    if not type.dtype.is_float or type.size != 1:
        raise ShapeError(f"grad needs a floating scalar, but the output {name} is {type}. Sum it, or choose `of`.")
    return name


def _differentiated_inputs(graph: Graph, wrt: str | Sequence[str] | None) -> list[str]:
    if wrt is None:
        return [name for name, value in graph.inputs.items() if value.dtype.is_float and name not in graph.frozen]
    names = list(wrt) if isinstance(wrt, Iterable) and not isinstance(wrt, str) else [wrt]
    for name in names:
        if not isinstance(name, str):
            raise DecompError(f"wrt should hold the names of inputs, but has {name!r}.")
        if name not in graph.inputs:
            raise DecompError(f"The graph has no input called {name}. Its inputs are: {', '.join(graph.inputs)}.")
        if not graph.inputs[name].dtype.is_float:
            raise ShapeError(f"The input {name} is {graph.inputs[name].type}, so it has no gradient.")
    if len(set(names)) != len(names):
        raise DecompError(f"wrt names an input twice: {', '.join(names)}.")
    return names
