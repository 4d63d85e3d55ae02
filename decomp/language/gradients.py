"""Declaring that one composite op is the gradient of another."""

from __future__ import annotations

import dis
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ParamSpec, TypeVar

from decomp.language.backpropagation import pull_back_body
from decomp.language.composite import Composite, register
from primitives import Value
from primitives.checks import check
from primitives.ir.results import as_results
from shape_infer import DecompError

P = ParamSpec("P")
R = TypeVar("R")

#: The attribute of a gradient op that says which of its results are wanted.
MASK = "output_mask"


@dataclass(frozen=True)
class WrittenGradient:
    """A gradient op, and how its parameters are filled from a call of its forward op."""

    op: Composite[..., Any]
    #: The forward inputs that the results belong to, in order.
    wrt: tuple[str, ...]
    #: Parameters that the forward call does not have, as functions of those that it has.
    computed: Mapping[str, Callable[..., Any]]

    def arguments(self, known: Mapping[str, Any]) -> dict[str, Any]:
        """The gradient op's arguments, from the forward call's inputs, attributes, results and their gradients."""
        arguments = {name: known[name] for name in self.op.signature.parameters if name in known}
        for name, function in self.computed.items():
            arguments[name] = function(*(known[each] for each in inspect.signature(function).parameters))
        return arguments

    def covers(self, output: str) -> bool:
        """Whether the op takes the gradient of the forward result called `output`."""
        return f"{output}_grad" in self.op.input_names

    def apply(self, known: Mapping[str, Any], wanted: Mapping[str, bool]) -> dict[str, Value | None]:
        """Record the gradient op. Returns a gradient for each input that it has a result for."""
        mask = tuple(wanted[name] for name in self.wrt)
        return dict(zip(self.wrt, as_results(self.op(**self.arguments({**known, MASK: mask})))))


def gradient_of(
    forward: Composite[..., Any],
    /,
    *,
    wrt: str | Sequence[str] | None = None,
    widen: bool = True,
    **computed: Callable[..., Any],
) -> Callable[[Callable[P, R]], Composite[P, R]]:
    """Define the gradient op of `forward`. With no body, it is derived from the forward op's.

    Parameters are filled by name, from the forward op's inputs, attributes and results (`out`), the results' gradients
    (`out_grad`), and `output_mask`. Any other needs a default, or a function: `input_size=lambda x: x.shape[2:]`.
    The results are the gradients of `wrt`: by default, of the forward op's inputs in order. Whatever they leave out is
    derived when it is needed. It replaces an earlier gradient op of the user's, but never a built-in one.
    """
    if not isinstance(forward, Composite):
        raise DecompError(f"gradient_of takes a composite op, defined with @op, but got {forward!r}.")
    targets = forward.input_names if wrt is None else (wrt,) if isinstance(wrt, str) else tuple(wrt)

    def define(body: Callable[P, R]) -> Composite[P, R]:
        op = Composite(body, [f"{name}_grad" for name in targets], widen)
        op.forward, op.is_derived = forward, _has_no_body(body)
        gradient = WrittenGradient(op, targets, computed)
        _check_signature(forward, gradient)
        if op.is_derived:
            op.body = _derived_body(forward, gradient)
        op.as_gradient = forward.written_gradient = gradient
        return register(op)

    return define


def _has_no_body(function: Callable[..., Any]) -> bool:
    idle = ("RESUME", "NOP", "RETURN_VALUE")
    return all(
        step.opname in idle or (step.opname in ("LOAD_CONST", "RETURN_CONST") and step.argval is None)
        for step in dis.get_instructions(function)
    )


def _derived_body(forward: Composite[..., Any], gradient: WrittenGradient) -> Callable[..., Any]:
    def body(*tensors: Value | None, **attrs: Any) -> Any:
        given = dict(zip(gradient.op.input_names, tensors))
        flags = attrs.get(MASK, [True] * len(gradient.wrt))
        check(len(flags) == len(gradient.wrt), f"{MASK} should have {len(gradient.wrt)} flags, but is {flags}.")
        mask = dict(zip(gradient.wrt, flags))
        results = pull_back_body(
            forward,
            [given.get(name) for name in forward.input_names],
            forward.attributes(attrs),
            [given.get(f"{name}_grad") for name in forward.output_names],
            [mask.get(name, False) for name in forward.input_names],
        )
        chosen = tuple(results[forward.input_names.index(name)] for name in gradient.wrt)
        return chosen[0] if len(chosen) == 1 else chosen

    return body


def _check_signature(forward: Composite[..., Any], gradient: WrittenGradient) -> None:
    op = gradient.op
    heading = f"{op.name} does not fit {forward.name}({forward.parameter_list()})"
    earlier = forward.written_gradient
    if earlier is not None and earlier.op.is_built_in:
        advice = "Override that with a rule, or define an op of your own."
        raise DecompError(f"The built-in {forward.name} already has the gradient op {earlier.op.name}. {advice}")
    if strangers := [name for name in gradient.wrt if name not in forward.input_names]:
        raise DecompError(f"{heading}: wrt names {', '.join(strangers)}, which is not an input.")
    if op.variadic or not any(map(gradient.covers, forward.output_names)):
        raise DecompError(f"{heading}: it should take named tensors, among them {forward.output_names[0]}_grad.")
    tensors = [*forward.input_names, *(name + suffix for name in forward.output_names for suffix in ("", "_grad"))]
    for names, offered in ((op.input_names, tensors), (op.attribute_names, [*forward.attribute_names, MASK])):
        if unfilled := [name for name in names if name not in (*offered, *gradient.computed, *op.defaults)]:
            raise DecompError(f"{heading}: nothing fills {', '.join(unfilled)}. There are: {', '.join(offered)}.")
    lacking = [name for name in forward.signature.parameters if name not in op.signature.parameters]
    if op.is_derived and lacking:
        raise DecompError(f"{heading}: with no body, it needs {', '.join(lacking)} too.")
