"""The call of a forward op that a gradient node belongs to, worked out from the node alone."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from decomp.language.composite import Composite
from decomp.language.gradients import MASK, WrittenGradient
from decomp.language.spec import Spec
from decomp.language.templates import signature_of
from decomp.rewrite.rules import ByName
from primitives import Node, TensorType, Value
from primitives.ir.attributes import Attributes
from primitives.ir.op import Op
from shape_infer import DecompError, Facts


class ForwardCall(NamedTuple):
    op: Composite[..., Any]
    #: The node's own operand where it has one; the type of an input that the gradient op does without.
    inputs: Sequence[Value | TensorType | None]
    attrs: Attributes
    #: The node's operands that are forward results, and those that are their gradients, by the result's position.
    saved: Mapping[int, Value]
    out_grads: Mapping[int, Value]
    #: For each result of the node, the position of the forward input that it is the gradient of.
    wrt: Sequence[int]

    @property
    def arguments(self) -> dict[str, Any]:
        return named_arguments(self.op, self.inputs, self.attrs)


def named_arguments(op: Op, inputs: Sequence[Any], attrs: Mapping[str, Any]) -> dict[str, Any]:
    variadic = {op.variadic: tuple(inputs[len(op.input_names) :])} if op.variadic else {}
    return {**dict(zip(op.input_names, inputs)), **variadic, **attrs}


def spec_of(op: Op) -> Spec:
    return getattr(op, "spec", None) or Spec()


def is_gradient(node: Node) -> bool:
    return isinstance(node.op, Composite) and node.op.forward is not None


def written_gradient_of(node: Node) -> WrittenGradient | None:
    """None for a node of a derived op, which takes the forward inputs and then the results' gradients."""
    return node.op.as_gradient if isinstance(node.op, Composite) else None


def forward_call(node: Node) -> ForwardCall:
    """Raises a DecompError where the node does not say enough."""
    forward: Composite[..., Any] = node.op.forward  # type: ignore[attr-defined]
    written = written_gradient_of(node)
    if written is None:
        count = len(node.attrs[node.op.attribute_names[-1]])
        out_grads = {at: value for at, value in enumerate(node.inputs[count:]) if value is not None}
        return ForwardCall(forward, node.inputs[:count], forward.attributes(node.attrs), {}, out_grads, range(count))

    known = {name: value for name, value in node.arguments.items() if value is not None or name in node.attrs}
    recovered = {name: ByName(function)(node.arguments) for name, function in spec_of(forward).recover.items()}
    types = dict(zip(written.wrt, _unmasked_types(node)))
    inputs = []
    for name in forward.input_names:
        is_needed = name not in forward.defaults or (
            name in types and node.outputs[written.wrt.index(name)] is not None
        )
        inputs.append(known.get(name, types.get(name) if is_needed else None))
        if is_needed and inputs[-1] is None:
            raise DecompError(f"{node.op.name} does not say what the {name} of {forward.name} was.")
    results = list(enumerate(forward.output_names))
    return ForwardCall(
        forward,
        inputs,
        forward.attributes({**node.attrs, **recovered}),
        {at: known[name] for at, name in results if name in known},
        {at: known[f"{name}_grad"] for at, name in results if f"{name}_grad" in known},
        [forward.input_names.index(name) for name in written.wrt],
    )


def _unmasked_types(node: Node) -> Sequence[TensorType | None]:
    types = [None if value is None else value.type for value in node.outputs]
    if all(node.attrs.get(MASK, ())):
        return types
    assert isinstance(node.op, Composite)
    unmasked = node.op.attributes({**node.attrs, MASK: [True] * len(node.attrs[MASK])})
    try:
        return node.op.template(signature_of(node.inputs, Facts()), unmasked).types
    except DecompError:  # the mask hides a result that these operands cannot give
        return types
