"""Adding derivatives to a whole graph: `grad`, `vjp` and `jvp`."""

from collections.abc import Container, Mapping, Sequence
from dataclasses import replace

from decomp.language.backpropagation import backpropagate
from decomp.language.histories import copy_with_history
from decomp.language.steps import GRAD
from decomp.language.tracing import expect_graph, named_inputs
from primitives import Graph, Node, TensorType, Value
from primitives.arrays import full_like, zeros_like
from primitives.checks import expect_shape
from primitives.ir.builder import Builder, current_builder
from primitives.ir.graph import GradientOutput, Provenance
from primitives.ir.mapping import map_nodes
from shape_infer import DecompError, ShapeError, symbol, symbols_in


def grad(graph: Graph, of: str | None = None, wrt: str | Sequence[str] | None = None) -> Graph:
    """The graph with an output `<input>.grad` for each input in `wrt`: the gradient of the scalar output `of`.

    By default that is the first output, and every floating input but buffers and frozen parameters.
    """
    expect_graph(graph)
    of = _differentiated_output(graph, of)
    names = _differentiated_inputs(graph, wrt)
    with Builder() as builder:
        outputs, forward = _forward_pass(graph)
        seeds = [(outputs[of], full_like(outputs[of], 1))]
        gradients = backpropagate(forward, seeds, [builder.inputs[name] for name in names])
    added = [GradientOutput(_add_output(outputs, name, GRAD, x), of, name) for name, x in zip(names, gradients)]
    provenance = replace(graph.provenance, composite=None, gradients=(*graph.provenance.gradients, *added))
    return builder.finish(outputs, provenance)


def vjp(graph: Graph, wrt: str | Sequence[str] | None = None) -> Graph:
    """The graph with an input `<output>.cotangent` for each floating output, and `<input>.grad` for each of `wrt`.

    That is the gradient of the sum of each output times its cotangent. `wrt` defaults as in `grad`.
    """
    expect_graph(graph)
    names = _differentiated_inputs(graph, wrt)
    with Builder() as builder:
        outputs, forward = _forward_pass(graph)
        seeds = [(x, _add_input(graph, name, ".cotangent", x)) for name, x in _floating(outputs).items()]
        gradients = backpropagate(forward, seeds, [builder.inputs[name] for name in names])
    for name, gradient in zip(names, gradients):
        _add_output(outputs, name, GRAD, gradient)
    return builder.finish(outputs, _with_more_inputs(graph.provenance))


def jvp(graph: Graph, wrt: str | Sequence[str] | None = None) -> Graph:
    """The graph with an input `<input>.tangent` for each of `wrt`, and `<output>.tangent` for each floating output.

    That is the output's derivative in the direction of the tangents. `wrt` defaults as in `grad`.
    """
    expect_graph(graph)
    names = _differentiated_inputs(graph, wrt)
    with Builder() as builder:
        outputs, forward = _forward_pass(graph)
        floating, varied = _floating(outputs), [builder.inputs[name] for name in names]
        tangents = [_add_input(graph, name, ".tangent", x) for name, x in zip(names, varied)]
        # A backward pass is linear in its cotangents, so its own backward pass is the forward derivative.
        cotangents = list(map(zeros_like, floating.values()))
        gradients = backpropagate(forward, zip(floating.values(), cotangents), varied)
        derivatives = backpropagate(builder.nodes[len(forward) :], zip(gradients, tangents), cotangents)
    for name, derivative in zip(floating, derivatives):
        _add_output(outputs, name, ".tangent", derivative)
    return builder.finish(outputs, _with_more_inputs(graph.provenance))


def _forward_pass(graph: Graph) -> tuple[dict[str, Value], tuple[Node, ...]]:
    """Start the current builder as a copy of the graph. Gives its outputs and its nodes."""
    builder = current_builder()
    outputs = map_nodes(graph.nodes, builder.adopt_inputs(graph), copy_with_history).named(graph.outputs)
    return outputs, tuple(builder.nodes)


def _floating(values: Mapping[str, Value]) -> dict[str, Value]:
    return {name: value for name, value in values.items() if value.dtype.is_float}


def _free_name(name: str, suffix: str, taken: Container[str]) -> str:
    name += suffix
    return _free_name(name, suffix, taken) if name in taken else name


def _add_output(outputs: dict[str, Value], name: str, suffix: str, value: Value) -> str:
    name = _free_name(name, suffix, outputs)
    outputs[name] = value
    return name


def _add_input(graph: Graph, name: str, suffix: str, like: Value) -> Value:
    """An input of the type of `like`. For a size from data it has one of its own, which has to be equal."""
    builder = current_builder()
    name = _free_name(name, suffix, builder.inputs)
    shape = [
        size if symbols_in(size).isdisjoint(graph.read_sizes) else symbol(f"{name}.{axis}")
        for axis, size in enumerate(like.shape)
    ]
    value = builder.input(name, TensorType(like.dtype, tuple(shape)))
    expect_shape(value, like.shape, name)
    return value


def _with_more_inputs(provenance: Provenance) -> Provenance:
    """The source program and its examples no longer fit the graph."""
    return Provenance(gradients=provenance.gradients, has_custom_gradient=provenance.has_custom_gradient)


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
        return [name for name in _floating(graph.inputs) if name not in graph.frozen]
    names = named_inputs(graph, wrt, "wrt")
    for name in names:
        if not graph.inputs[name].dtype.is_float:
            raise ShapeError(f"The input {name} is {graph.inputs[name].type}, so it has no gradient.")
    return names
