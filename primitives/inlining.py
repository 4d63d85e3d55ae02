"""Calling a finished graph while another is traced, as when a loaded model is given a loss."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from primitives.checks import check, expect_dtype, expect_shape, simplified
from primitives.control import nested_operands
from primitives.ir.attributes import Attributes, map_sizes
from primitives.ir.builder import SEED, Builder, current_builder
from primitives.ir.graph import Graph, arguments_by_name, graphs_in
from primitives.ir.methods import method
from primitives.ir.node import Node, Value
from primitives.ir.results import Results
from primitives.ir.types import I64
from primitives.ops.operands import lift
from primitives.replay import replay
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
    seeded = _drawing_from(graph, [graph.inputs[SEED]]) if SEED in graph.stored and SEED not in given else set()
    streams: dict[int, int] = {}

    def with_own_stream(node: Node, attrs: Attributes) -> Mapping[str, Any]:
        """Each call draws numbers of its own. A gradient op keeps sharing the stream of its forward op."""
        if node not in seeded:
            return attrs
        if attrs["stream"] not in streams:
            streams[attrs["stream"]] = builder.random_stream()[1]
        return attrs | {"stream": streams[attrs["stream"]]}

    results: type[Results[Value]] = Results.named(graph.output_names)
    return results(replay(graph, list(inputs.values()), sizes, with_own_stream))


def _drawing_from(graph: Graph, seeds: Iterable[Value]) -> set[Node]:
    """The random nodes that have one of these seeds, or in a loop, a seed that comes from one."""
    own, found = set(seeds), set()
    for node in graph.nodes:
        if "stream" in node.attrs and not own.isdisjoint(node.operands):
            found.add(node)
        for inner in graphs_in(node):
            derived = graph.dataflow.descendants(own, through=lambda value: value.dtype is I64)
            pairs = zip(inner.inputs.values(), nested_operands(node))
            found |= _drawing_from(inner, [formal for formal, operand in pairs if operand in derived])
    return found


def _stored_input(builder: Builder, graph: Graph, name: str) -> Value:
    """Two calls of one graph share its weights, and all graphs share the seed."""
    array, formal, root = graph.stored[name], graph.inputs[name], builder.root
    if name == SEED and builder is not root:
        return builder.seed()
    if name not in root.inputs:
        return root.input(name, formal.type, array, frozen=name in graph.frozen)
    present = root.stored.get(name)
    if not (name == SEED or present is array or (present is not None and np.array_equal(present, array))):
        raise DecompError(f"The trace already has another input called {name}. Pass a value for it by keyword.")
    return root.inputs[name]


def _bound_sizes(graph: Graph, inputs: Mapping[str, Value]) -> dict[str, Size]:
    """What each of the graph's named sizes is, in the caller's."""
    for name, formal in graph.inputs.items():
        expect_dtype(inputs[name], formal.dtype, f"Input {name}")
        check(inputs[name].ndim == formal.ndim, f"Input {name} should be {formal.type}, but is {inputs[name].type}.")
    sizes = graph.binder.in_terms_of({name: value.shape for name, value in inputs.items()})
    return {name: simplified(size) for name, size in sizes.items()}
