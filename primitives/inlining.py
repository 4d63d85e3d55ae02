"""Calling a finished graph while another is traced, as when a loaded model is given a loss."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from primitives.checks import check, expect_dtype, expect_shape, simplified
from primitives.ir.attributes import map_sizes
from primitives.ir.builder import SEED, Builder, current_builder
from primitives.ir.graph import Graph, arguments_by_name
from primitives.ir.methods import method
from primitives.ir.node import Node, Value
from primitives.ir.replay import replay
from primitives.ir.results import Results
from primitives.ops.operands import lift
from shape_infer import DecompError, Size, substitute


@method
def inline(graph: Graph, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Results[Value]:
    """Record the graph's nodes and requirements in the current trace, at the sizes of the arguments."""
    try:
        builder = current_builder()
    except DecompError:
        raise DecompError("A graph is called only inside decomp.trace. To run it, use decomp.compile(graph).") from None
    given = arguments_by_name(graph, args, kwargs)
    inputs = {
        name: lift(given[name], formal.dtype) if name in given else _stored_input(builder, graph, name)
        for name, formal in graph.inputs.items()
    }
    sizes = _bound_sizes(graph, inputs)

    def bind(size: Size) -> Size:
        return substitute(size, sizes)

    for name, formal in graph.inputs.items():
        expect_shape(inputs[name], map_sizes(formal.shape, bind), f"Input {name}")
    for condition, reason, where in graph.requirements:
        builder.facts.require(condition.map_sizes(bind), reason, where)
    own_seed = None if SEED in given or SEED not in graph.stored else graph.inputs[SEED]
    streams: dict[int, int] = {}

    def attributes(node: Node) -> Mapping[str, Any]:
        """Each call draws numbers of its own. A gradient op keeps sharing the stream of its forward op."""
        attrs = node.attrs.map_sizes(bind)
        if "stream" not in attrs or own_seed is None or not any(operand is own_seed for operand in node.inputs):
            return attrs
        if attrs["stream"] not in streams:
            streams[attrs["stream"]] = builder.random_stream()[1]
        return attrs | {"stream": streams[attrs["stream"]]}

    results: type[Results[Value]] = Results.named(graph.output_names)
    return results(replay(graph, list(inputs.values()), attributes))


def _stored_input(builder: Builder, graph: Graph, name: str) -> Value:
    """Two calls of one graph share its weights, and all graphs share the seed."""
    array, formal = graph.stored[name], graph.inputs[name]
    if name not in builder.inputs:
        return builder.input(name, formal.type, array, frozen=name in graph.frozen)
    present = builder.stored.get(name)
    if not (name == SEED or present is array or (present is not None and np.array_equal(present, array))):
        raise DecompError(f"The trace already has another input called {name}. Pass a value for it by keyword.")
    return builder.inputs[name]


def _bound_sizes(graph: Graph, inputs: Mapping[str, Value]) -> dict[str, Size]:
    """What each of the graph's named sizes is, in the caller's."""
    for name, formal in graph.inputs.items():
        expect_dtype(inputs[name], formal.dtype, f"Input {name}")
        check(inputs[name].ndim == formal.ndim, f"Input {name} should be {formal.type}, but is {inputs[name].type}.")
    sizes = graph.binder.in_terms_of({name: value.shape for name, value in inputs.items()})
    return {name: simplified(size) for name, size in sizes.items()}
