"""Carrying gradients backward through nodes, into the current builder."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache, partial
from itertools import zip_longest
from typing import Any

from decomp.language.composite import Composite, op_spelled
from decomp.language.histories import copy_with_history
from decomp.language.templates import signature_of, splice
from primitives import Graph, Node, Value, reshape
from primitives.arrays import zeros_like
from primitives.checks import expect_dtype, expect_shape
from primitives.control import Control
from primitives.ir.attributes import Attributes
from primitives.ir.builder import current_builder, record
from primitives.ir.node import Origin
from primitives.ir.primitive import Primitive

Gradients = Sequence[Value | None]


def backpropagate(nodes: Sequence[Node], seeds: Iterable[tuple[Value, Value]], wrt: Sequence[Value]) -> list[Value]:
    """The gradient of each of `wrt`, given (result, its gradient) pairs. `nodes` lead from the one to the other."""
    builder = current_builder()
    active = set(wrt)
    for node in nodes:
        passes_gradients = not isinstance(node.op, Primitive | Control) or node.op.pullback is not None
        if passes_gradients and not active.isdisjoint(node.inputs):
            active.update(value for value in node.results if value.dtype.is_float)
    gradients: dict[Value, Value] = {}

    def accumulate(value: Value, gradient: Value) -> None:
        gradient = gradient.astype(value.dtype)
        gradients[value] = gradients[value] + gradient if value in gradients else gradient

    for value, gradient in seeds:
        if value in active:
            accumulate(value, gradient)
    for node in reversed(nodes):
        out_grads = [None if value is None else gradients.get(value) for value in node.outputs]
        wanted = [value in active for value in node.inputs]
        if all(gradient is None for gradient in out_grads) or not any(wanted):
            continue
        with builder.at(node.origin):
            for input_grads in _pull_back(node, out_grads, wanted):
                for position, (operand, input_grad) in enumerate(zip(node.inputs, input_grads)):
                    if operand is not None and wanted[position] and input_grad is not None:
                        expect_shape(input_grad, operand.shape, f"The gradient of {node.op.name}'s input {position}")
                        accumulate(operand, input_grad)
    return [gradients[value] if value in gradients else zeros_like(value) for value in wrt]


def _pull_back(node: Node, out_grads: Gradients, wanted: Sequence[bool]) -> Iterable[Gradients]:
    """Terms that add up to the inputs' gradients: the written gradient's, and derived ones for the rest."""
    op = node.op
    if isinstance(op, Primitive):
        assert op.pullback is not None
        yield op.pullback(out_grads[0], node.output, *node.inputs, **node.attrs)
        return
    if isinstance(op, Control):
        assert op.pullback is not None
        yield op.pullback(node, out_grads, wanted)
        return
    assert isinstance(op, Composite)
    written = op.written_gradient
    if written is None:
        yield _call_derived(op, node, out_grads, wanted)
        return
    names = [*op.output_names, *[""] * len(node.outputs)]
    covered = [gradient if written.covers(name) else None for name, gradient in zip(names, out_grads)]
    others = [None if written.covers(name) else gradient for name, gradient in zip(names, out_grads)]
    results: Mapping[str, Value | None] = {}
    wanted_by_name = dict(zip(op.input_names, wanted))
    if any(each is not None for each in covered) and any(wanted_by_name[name] for name in written.wrt):
        results = written.apply(_known_by_name(op, node, covered), wanted_by_name)
        yield [results.get(name) for name in op.input_names]
    not_written = [is_wanted and name not in results for is_wanted, name in zip_longest(wanted, op.input_names)]
    yield _call_derived(op, node, covered, not_written)
    yield _call_derived(op, node, others, wanted)


def _known_by_name(op: Composite[..., Any], node: Node, out_grads: Gradients) -> dict[str, Any]:
    """A result with no gradient gets zeros; or None, if the gradient op can do without that of any result."""
    assert op.written_gradient is not None
    known = dict(node.arguments)
    needs_zeros = any(f"{name}_grad" not in op.written_gradient.op.defaults for name in op.output_names)
    for name, value, gradient in zip(op.output_names, node.outputs, out_grads):
        known[name] = value
        known[f"{name}_grad"] = (
            zeros_like(value) if needs_zeros and gradient is None and value is not None else gradient
        )
    return known


def _call_derived(op: Composite[..., Any], node: Node, out_grads: Gradients, wanted: Sequence[bool]) -> Gradients:
    if not any(wanted) or all(gradient is None for gradient in out_grads):
        return ()
    derived = derived_op(op)
    mask = derived.attribute_names[-1]
    gradients: Gradients = derived(*node.inputs, *out_grads, **node.attrs, **{mask: wanted})
    return gradients


def pull_back_body(
    op: Composite[..., Any], inputs: Sequence[Any], attrs: Attributes, out_grads: Gradients, wanted: Sequence[bool]
) -> tuple[Value | None, ...]:
    """Differentiate an op's body. An input that is not wanted, or not a float, gets None."""
    builder = current_builder()
    template = op.template(signature_of(inputs, builder.facts), attrs)
    graph = template.graph
    for requirement in graph.requirements:
        builder.require(requirement.condition, requirement.reason)
    return pull_back_graph(graph, inputs, out_grads, wanted, builder.origin)


def pull_back_graph(
    graph: Graph, inputs: Sequence[Any], out_grads: Gradients, wanted: Sequence[bool], origin: Origin | None = None
) -> tuple[Value | None, ...]:
    """Record a template or a nested graph on `inputs`, and differentiate that. Requirements are the caller's."""
    builder = current_builder()
    # An input of its own for each place keeps the gradients apart where one tensor is passed twice.
    aliases = [None if value is None else _alias(value) for value in inputs]
    start = len(builder.nodes)
    results = splice(graph, aliases, partial(copy_with_history, origin=origin))
    seeds = []
    for position, value in graph.outputs.items():
        at = int(position)
        if at < len(out_grads) and (gradient := out_grads[at]) is not None:
            expect_dtype(gradient, value.dtype, "out_grad")
            expect_shape(gradient, value.shape, "out_grad", "the forward result")
            seeds.append((results[at], gradient))
    wrt = [value for value, on in zip(aliases, wanted) if on and value is not None and value.dtype.is_float]
    found: dict[Value | None, Value] = dict(zip(wrt, backpropagate(builder.nodes[start:], seeds, wrt)))
    return tuple(found.get(value) for value in aliases)


def pull_back_function(
    function: Callable[..., Gradients], inputs: Sequence[Value], out_grads: Mapping[int, Value], wanted: Sequence[int]
) -> list[Value]:
    """Record `function` on `inputs`. Gives the gradients of those at `wanted`, from those of some of its results."""
    nodes, aliases = current_builder().nodes, list(map(_alias, inputs))
    start = len(nodes)
    results = function(*aliases)
    seeds = [(result, out_grads[at]) for at, result in enumerate(results) if at in out_grads and result is not None]
    return backpropagate(nodes[start:], seeds, [aliases[at] for at in wanted])


def _alias(value: Value) -> Value:
    return record(reshape, [value], value.dtype, value.shape, shape=value.shape)


def derived_op(forward: Composite[..., Any]) -> Composite[..., Any]:
    """The gradient op that follows from `forward`'s body: `<op>_grad`, or `<op>_vjp` where that name is taken.

    It takes the forward inputs and then a gradient or None for each result. Its last attribute has a flag per input.
    """
    taken = forward.written_gradient is not None or op_spelled(f"{forward.spelling}_grad") is not None
    return _derive(forward, f"{forward.name}_{'vjp' if taken else 'grad'}")


@cache
def _derive(forward: Composite[..., Any], name: str) -> Composite[..., Any]:
    mask = "wanted"
    while mask in forward.attribute_names:
        mask += "_"

    def body(*operands: Value | None, **attrs: Any) -> tuple[Value | None, ...]:
        wanted = attrs.pop(mask)
        count = len(wanted)
        return pull_back_body(forward, operands[:count], forward.attributes(attrs), operands[count:], wanted)

    parameters = [inspect.Parameter("operands", inspect.Parameter.VAR_POSITIONAL)]
    parameters += [forward.signature.parameters[each] for each in forward.attribute_names]
    parameters.append(inspect.Parameter(mask, inspect.Parameter.KEYWORD_ONLY))
    body.__name__ = name
    body.__doc__ = f"The gradient of {forward.name}, derived from its rule."
    body.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    op: Composite[..., Any] = Composite(body, widen=forward.widen)
    op.forward, op.is_derived = forward, True
    op.namespace = forward.namespace
    return op
