"""Graphs of one forward op and its gradient, with the claim that links the two."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from decomp.language.backpropagation import backpropagate
from decomp.language.composite import Composite
from decomp.language.gradients import MASK
from decomp.ops import index_select
from decomp.rewrite.rules import ByName
from decomp.verification.differences import Claim
from decomp.verification.forward_calls import forward_call, named_arguments, spec_of, written_gradient_of
from decomp.verification.subgraphs import standalone, unused_name
from primitives import DType, Graph, Node, TensorType, Value, iota
from primitives.checks import expect_shape
from primitives.ir.builder import Builder
from primitives.ir.op import Op, Trait
from primitives.ir.results import as_results
from shape_infer import DecompError, Requirement, symbols_in

_SEED_PERIOD = 11


class RoundTrip(NamedTuple):
    """The graph's outputs are the forward results, then the gradients."""

    graph: Graph
    claim: Claim
    #: The forward call, with the graph's inputs as its tensors.
    arguments: Mapping[str, Any]


def is_surrogate(op: Op, arguments: Mapping[str, Any]) -> bool:
    """Whether this call's gradient is, by convention, not its derivative."""
    surrogate = spec_of(op).surrogate
    return surrogate is not None and bool(ByName(surrogate)(arguments))


def round_trip_of_example(op: Op, example: Mapping[str, Any], wrt: slice = slice(None)) -> RoundTrip:
    """`op` called as in one of its spec's examples, and the gradients that `grad` gives its `wrt` floating inputs."""
    tensors = [*map(example.get, op.input_names), *example.get(op.variadic or "", ())]
    attrs = {name: example[name] for name in op.attribute_names if name in example}
    with Builder() as builder:
        inputs = _add_inputs(builder, op, [None if each is None else TensorType.of(each) for each in tensors])
        outputs = _named_results(op, as_results(builder.call(op, inputs, attrs)))
        forward = tuple(builder.nodes)
        varied = dict([(name, value) for name, value in builder.inputs.items() if value.dtype.is_float][wrt])
        seeds = {name: unused_name(f"{name}_grad", builder.inputs) for name, x in outputs.items() if x.dtype.is_float}
        seeds = seeds if varied else {}
        pairs = [(outputs[name], _seed_for(outputs[name], seed, builder)) for name, seed in seeds.items()]
        gradients = dict(zip(varied, backpropagate(forward, pairs, list(varied.values())))) if seeds else {}
    arguments = named_arguments(op, inputs, op.attributes(attrs) if isinstance(op, Composite) else attrs)
    return _finish(op, builder, outputs, seeds, gradients, arguments, ())


def _seed_for(result: Value, name: str, builder: Builder) -> Value:
    """A gradient for `result`, from a new input. Along an axis whose size comes from data, that input is repeated."""
    read = {node.attrs["name"] for node in builder.nodes if node.op.has(Trait.DEFINING)}
    axes = [axis for axis, size in enumerate(result.shape) if read & symbols_in(size)]
    shape = tuple(_SEED_PERIOD if axis in axes else size for axis, size in enumerate(result.shape))
    seed = builder.input(name, TensorType(result.dtype, shape))
    for axis in axes:
        seed = index_select(seed, iota(result.shape[axis]) % _SEED_PERIOD, axis=axis)
    return seed


def round_trip_of_node(node: Node, requirements: Sequence[Requirement]) -> RoundTrip:
    """A gradient node with its own attributes, in float64, behind the forward op that it belongs to."""
    call = forward_call(node)
    with Builder() as builder:
        inputs = _add_inputs(builder, call.op, [None if x is None else _in_float64(x) for x in call.inputs])
        names = {value: name for name, value in builder.inputs.items()}
        results = as_results(call.op(*inputs, **call.attrs))
        outputs = _named_results(call.op, results)
        seeds, out_grads = {}, dict[int, Value]()
        for at, out_grad in call.out_grads.items():
            name = next(name for name, value in outputs.items() if value is results[at])
            seeds[name] = unused_name(f"{name}_grad", builder.inputs)
            out_grads[at] = builder.input(seeds[name], TensorType(results[at].dtype, out_grad.shape))
            expect_shape(out_grads[at], results[at].shape, "out_grad", "the forward result")
        arguments = named_arguments(call.op, inputs, call.attrs)
        operands = _operands(node, inputs, arguments, results, out_grads)
        found = zip(call.wrt, as_results(builder.call(node.op, operands, node.attrs)), node.outputs)
        gradients = {names[inputs[at]]: new for at, new, old in found if old is not None and inputs[at] is not None}
    return _finish(call.op, builder, outputs, seeds, gradients, arguments, requirements)


def _operands(
    node: Node,
    inputs: Sequence[Any],
    arguments: Mapping[str, Any],
    results: Sequence[Any],
    out_grads: Mapping[int, Value],
) -> list[Any]:
    """The gradient op's tensors, filled from the new forward call wherever the node has one."""
    written = written_gradient_of(node)
    if written is None:
        return [*inputs, *map(out_grads.get, range(len(node.inputs) - len(inputs)))]
    known = {**arguments, MASK: node.attrs.get(MASK)}
    for at, (name, result) in enumerate(zip(written.op.forward.output_names, results)):  # type: ignore[union-attr]
        known |= {name: result, f"{name}_grad": out_grads.get(at)}
    filled = written.arguments(known)
    for name, given in node.attrs.items():
        if name not in filled and given != node.op.defaults.get(name):
            raise DecompError(f"The forward op has nothing like its {name}.")
    # An optional tensor that the forward op does not fill, such as a saved total, is left for the op to compute.
    return [None if value is None else filled.get(name) for name, value in zip(node.op.input_names, node.inputs)]


def _in_float64(tensor: Value | TensorType) -> TensorType:
    return TensorType(DType.F64 if tensor.dtype.is_float else tensor.dtype, tensor.shape)


def _add_inputs(builder: Builder, op: Op, types: Sequence[TensorType | None]) -> list[Any]:
    names = [*op.input_names, *(f"{op.variadic}{number}" for number in range(len(types)))]
    return [None if type is None else builder.input(name, type) for name, type in zip(names, types)]


def _named_results(op: Op, results: Sequence[Value | None]) -> dict[str, Value]:
    given = getattr(op, "output_names", ("out",))
    names = given if len(given) >= len(results) else [f"out{at}" for at in range(len(results))]
    return {name: value for name, value in zip(names, results) if value is not None}


def _finish(
    op: Op,
    builder: Builder,
    outputs: Mapping[str, Value],
    seeds: Mapping[str, str],
    gradients: Mapping[str, Value],
    arguments: Mapping[str, Any],
    requirements: Sequence[Requirement],
) -> RoundTrip:
    graph = builder.finish({**outputs, **{f"{name}.grad": value for name, value in gradients.items()}})
    claim = Claim(seeds, {name: f"{name}.grad" for name in gradients}, spec_of(op).symmetric)
    return RoundTrip(standalone(graph, requirements), claim, arguments)
