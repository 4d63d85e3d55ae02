"""Inputs that stand for a forward op's results, which must be computed and never drawn."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import primitives as p
from decomp.verification.forward_calls import ForwardCall, forward_call, is_gradient
from decomp.verification.subgraphs import unused_name
from primitives import Graph, TensorType, Value
from primitives.ir.builder import Builder, ValueMap
from primitives.ir.mapping import map_nodes
from primitives.ir.results import as_results
from shape_infer import DecompError

#: These keep every element, in order.
RELABELLING = frozenset[Any]({p.reshape, p.cast, p.stop_gradient})


class Closure(NamedTuple):
    #: The graph with the forward ops added, and any inputs that only they take.
    graph: Graph
    #: For each computed input, the output that gives it.
    computed: dict[str, str]


def source_of(value: Value, through: frozenset[Any] = RELABELLING, outer: Mapping[Value, Value] = {}) -> Value:
    """`outer` leads out of nested graphs, as `passed_in` gives it."""
    while value in outer or (value.node is not None and value.node.op in through):
        value = outer[value] if value.node is None else value.node.operands[0]
    return value


def with_forward_ops(graph: Graph) -> Closure:
    """Add the forward op of each gradient node that reads a saved result straight from an input."""
    free = {value: name for name, value in graph.inputs.items() if name not in graph.stored}
    calls = []
    for node in filter(is_gradient, graph.nodes):
        with suppress(DecompError):
            call = forward_call(node)
            if any(source_of(value) in free for value in call.saved.values()):
                calls.append(call)
    if not calls:
        return Closure(graph, {})
    computed: dict[str, str] = {}
    with Builder() as builder:
        values = map_nodes(graph.nodes, builder.adopt_inputs(graph))
        outputs = values.named(graph.outputs)
        for call in calls:
            read = {name for x in call.inputs if isinstance(x, Value) for name in graph.inputs_reaching(x)}
            wanted = {at: free.get(source_of(value), "") for at, value in call.saved.items()}
            wanted = {at: name for at, name in wanted.items() if name and name not in read | computed.keys()}
            results = _call_forward(builder, call, values) if wanted else ()
            for at, name in wanted.items():
                if at < len(results) and results[at] is not None:
                    computed[name] = unused_name(name, outputs)
                    target = graph.inputs[name]
                    outputs[computed[name]] = results[at].reshape(target.shape).astype(target.dtype)
    return Closure(builder.finish(outputs), computed)


def _call_forward(builder: Builder, call: ForwardCall, values: ValueMap) -> tuple[Any, ...]:
    def operand(name: str, given: Value | TensorType | None) -> Value | None:
        if isinstance(given, TensorType):
            return builder.input(unused_name(f"forward_{name}", builder.inputs), given)
        return None if given is None else values[given]

    operands = list(map(operand, call.op.input_names, call.inputs))
    try:
        return as_results(call.op(*operands, **call.attrs))
    except DecompError:  # the gradient op accepts what its forward op does not, so there is nothing to compute from
        return ()
