"""One call of an op as a graph. What a gradient op's arguments leave out comes from a call of its forward op."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from decomp.cli.kernel.arguments import result_names, size_names_in, tensor_names
from decomp.cli.kernel.naming import Meant
from decomp.language.composite import Composite
from decomp.language.gradients import MASK
from decomp.verification.differences import Claim
from decomp.verification.examples import checked_through, examples_of
from decomp.verification.forward_calls import forward_call, named_arguments, spec_of
from decomp.verification.round_trips import RoundTrip, round_trip_of_example
from decomp.verification.subgraphs import restricted, standalone
from primitives import Graph, Node, Value
from primitives.ir.attributes import freeze
from primitives.ir.builder import Builder
from primitives.ir.op import Op
from primitives.ir.results import as_results
from shape_infer import DecompError


class Context(NamedTuple):
    """The kernel's op where it is used: behind its forward op, which gives it valid operands and has a reference."""

    #: The op that has the reference.
    op: Op
    trip: RoundTrip
    #: The value of the trip's graph for each input of the kernel.
    operands: Mapping[str, Value]
    #: For an output of the trip's graph, the kernel's output that is the same.
    results: Mapping[str, str]


class Kernel(NamedTuple):
    graph: Graph
    #: The caller passes each, so no shape need have it.
    size_names: Sequence[str]
    #: The call, with every attribute.
    title: str
    context: Context | None


def kernel_of(meant: Meant, given: Mapping[str, Any]) -> Kernel:
    if meant.op is None or meant.forward is None:
        graph, context = _of_forward_op(meant, given)
        attrs = {name: context.trip.arguments.get(name) for name in context.op.attribute_names}
        return _kernel(meant, graph, {**context.op.defaults, **attrs}, given, context)
    assert isinstance(meant.op, Composite)
    arguments = _gradient_arguments(meant, meant.op, given)
    graph = _alone(meant.op, arguments)
    return _kernel(meant, graph, graph.nodes[-1].attrs, given, _context_of(graph, given))


def _kernel(
    meant: Meant, graph: Graph, attrs: Mapping[str, Any], given: Mapping[str, Any], context: Context | None
) -> Kernel:
    if not graph.outputs:
        raise DecompError(f"With these arguments {meant.name} has no result. A gradient needs a floating input.")
    settings = {name: attrs[name] for name in meant.ops[0].attribute_names if attrs.get(name) is not None}
    title = f"{meant.name}({', '.join([*graph.inputs, *(f'{name}={value!r}' for name, value in settings.items())])})"
    used = standalone(graph).size_names
    size_names = [name for name in size_names_in(tuple(given.values())) if name in used]
    return Kernel(graph, size_names, title, context)


def _of_forward_op(meant: Meant, given: Mapping[str, Any]) -> tuple[Graph, Context]:
    """An op that is no gradient; or a gradient that is derived, and so takes the forward inputs."""
    (op,) = meant.ops
    given = _paired(op, ["out"], given)
    _expect_given(meant, _missing(op, given))
    trip = round_trip_of_example(op, given, slice(None if meant.forward else 0))
    results = {output: f"{name}_grad" for name, output in trip.claim.gradients.items()}
    if meant.forward is None:  # `tanh_grad` takes an `out`, so its result has another name
        results = {
            name: "grad" if name == "out" and "out_grad" in op.input_names else name for name in trip.graph.outputs
        }
    names = [*tensor_names(meant), *trip.claim.seeds.values()]
    inputs = {name: x for name, x in trip.graph.inputs.items() if name in names or name.rstrip("0123456789") in names}
    for name in inputs.keys() & given.keys():
        if given[name] != inputs[name].type:
            raise DecompError(f"{name} should be {inputs[name].type}, the forward result, but is {given[name]}.")
    graph = restricted(trip.graph, {ours: trip.graph.outputs[output] for output, ours in results.items()})
    graph = Graph(inputs, graph.nodes, graph.outputs, graph.requirements)
    return graph, Context(op, trip, inputs, results)


def _gradient_arguments(meant: Meant, op: Composite[..., Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """The types and attributes for a gradient op: those that are given, and then those that follow."""
    assert op.forward is not None
    own = _paired(op, op.forward.output_names, {name: given[name] for name in op.signature.parameters if name in given})
    absent = {name: None for name in op.input_names if name in op.forward.defaults}
    lacking, lacking_forward = _missing(op, absent | own), _missing(op.forward, given)
    only_forward = [name for name in given if name not in own]
    has_gradient = any(f"{name}_grad" in own for name in op.forward.output_names)
    if has_gradient and not lacking and not only_forward:
        return absent | own
    _expect_given(meant, lacking_forward, lacking, f", to go with {', '.join(only_forward)}" if only_forward else "")
    with Builder() as builder:
        filled, _, _ = _call_forward(builder, op, given)
    return {name: x.type if isinstance(x, Value) else x for name, x in filled.items()} | own


def _paired(op: Op, results: Sequence[str], given: Mapping[str, Any]) -> dict[str, Any]:
    """A result and its gradient have one type. Gradients that are optional stay out if any is given."""
    chooses_gradients = any(f"{name}_grad" in given for name in results)
    paired = dict(given)
    for name in results:
        pair = [each for each in (name, f"{name}_grad") if each in op.input_names]
        if type := next(filter(None, map(given.get, pair)), None):
            paired = {each: type for each in pair if not (chooses_gradients and each in op.defaults)} | paired
    return paired


def _missing(op: Op, given: Mapping[str, Any]) -> list[str]:
    return [name for name in op.signature.parameters if name not in given and name not in op.defaults]


def _expect_given(meant: Meant, missing: Sequence[str], instead: Sequence[str] = (), because: str = "") -> None:
    if not missing:
        return
    other = f", or else {', '.join(instead)}" if instead and set(instead).isdisjoint(missing) else ""
    examples = examples_of(checked_through(meant.ops[-1]))
    typed = " ".join(as_typed(name, value) for name, value in examples[0].items()) if examples else ""
    example = f" For example:\n  decomp kernel {meant.name} {typed} -o kernel.c" if typed else ""
    raise DecompError(f"{meant.name} needs {', '.join(missing)}{because}{other}.{example}")


def as_typed(name: str, value: Any) -> str:
    """An argument as it is typed in a shell."""
    text = ", ".join(value) if isinstance(value, tuple) and value and isinstance(value[0], str) else str(value)
    return f"{name}={text}" if re.fullmatch(r"[\w.+-]+", text) else f'"{name}={text}"'


def _add_inputs(builder: Builder, op: Op, given: Mapping[str, Any]) -> list[Value | None]:
    return [builder.input(name, given[name]) if given.get(name) else None for name in op.input_names]


def _attributes(op: Op, given: Mapping[str, Any]) -> dict[str, Any]:
    return {name: given[name] for name in op.attribute_names if name in given}


def _alone(op: Composite[..., Any], arguments: Mapping[str, Any]) -> Graph:
    with Builder() as builder:
        results = as_results(builder.call(op, _add_inputs(builder, op, arguments), _attributes(op, arguments)))
    outputs = {name: value for name, value in zip(op.output_names, results) if value is not None}
    if not outputs:
        raise DecompError(f"With these arguments {op.name} has no result. Set a flag of {MASK}.")
    return builder.finish(outputs)


def _call_forward(
    builder: Builder, op: Composite[..., Any], given: Mapping[str, Any]
) -> tuple[dict[str, Any], dict[str, Value], dict[str, Any]]:
    """Record the forward op of `op`. This gives the arguments for `op`, the forward results and the forward call."""
    forward, written = op.forward, op.as_gradient
    assert forward is not None and written is not None
    inputs, attrs = _add_inputs(builder, forward, given), _attributes(forward, given)
    results = dict(zip(result_names(forward), as_results(builder.call(forward, inputs, attrs))))
    call = named_arguments(forward, inputs, forward.attributes(attrs))
    known = {**call, **results}
    for name, result in results.items():
        is_taken = result is not None and written.covers(name) and given.get(f"{name}_grad", True) is not None
        known[f"{name}_grad"] = builder.input(f"{name}_grad", result.type) if is_taken else None
    if MASK in op.attribute_names:
        known[MASK] = given.get(MASK, op.defaults.get(MASK, (True,) * len(written.wrt)))
    return written.arguments(known), {name: x for name, x in results.items() if x is not None}, call


def _context_of(graph: Graph, given: Mapping[str, Any]) -> Context | None:
    """None where no call of the forward op leads to the kernel's, as when the kernel takes a saved total."""
    node = graph.nodes[-1]
    op = node.op
    assert isinstance(op, Composite) and op.forward is not None and op.as_gradient is not None
    wrt = dict(zip(op.as_gradient.wrt, node.outputs))
    # A bias, or an input that the gradient op does without, has the type of its gradient.
    arguments = {name: result.type for name, result in wrt.items() if result is not None and name not in op.input_names}
    with suppress(DecompError):
        arguments |= forward_call(node).attrs if _missing(op.forward, given) else {}
    arguments |= {name: value.type for name, value in graph.inputs.items()} | dict(given)
    with suppress(DecompError), Builder() as builder:
        filled, outputs, call = _call_forward(builder, op, arguments)
        if not _is_same_call(node, filled):
            return None
        operands = {name: filled[name] for name in graph.inputs}
        found = as_results(builder.call(op, [operands.get(name) for name in op.input_names], node.attrs))
        gradients = {name: x for name, x in zip(wrt, found) if x is not None and name in builder.inputs}
        seeds = {name: f"{name}_grad" for name in outputs if f"{name}_grad" in graph.inputs}
        claim = Claim(seeds, {name: f"{name}.grad" for name in gradients}, spec_of(op.forward).symmetric)
        whole = builder.finish(outputs | {f"{name}.grad": value for name, value in gradients.items()})
        results = {f"{name}.grad": f"{name}_grad" for name in gradients}
        return Context(op.forward, RoundTrip(standalone(whole), claim, call), operands, results)
    return None


def _is_same_call(node: Node, filled: Mapping[str, Any]) -> bool:
    for name, value in node.arguments.items():
        theirs = filled.get(name, node.op.defaults.get(name))
        if isinstance(value, Value):
            if not isinstance(theirs, Value) or theirs.type != value.type:
                return False
        elif name in node.attrs and name != MASK and freeze(theirs) != value:
            return False
    return True
