"""Composite ops: one Python function over other ops, recorded as one node."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial
from itertools import chain, repeat
from typing import TYPE_CHECKING, Any, Generic, ParamSpec, TypeVar, overload
from weakref import WeakSet

from decomp.language.annotations import Expectations
from decomp.language.templates import Signature, Template, signature_of, trace_template
from decomp.support.callers import callers_line
from primitives import DType, Node, Value
from primitives.arrays import computed_in
from primitives.control import CONTROL
from primitives.ir.attributes import Attributes, freeze
from primitives.ir.builder import current_builder
from primitives.ir.names import BUILT_IN, USER, namespace_in_files
from primitives.ir.op import Op, current_scope
from primitives.ir.primitive import PRIMITIVES
from primitives.ops.operands import lift
from shape_infer import DecompError, Facts

if TYPE_CHECKING:
    from decomp.language.gradients import WrittenGradient
    from decomp.language.spec import Spec

P = ParamSpec("P")
R = TypeVar("R")
_MAX_TEMPLATES = 4096

#: The built-in composite ops, and the latest definition of each of the user's.
COMPOSITES: dict[str, Composite[..., Any]] = {}
USER_OPS: dict[str, Composite[..., Any]] = {}
_namespace_of_new_ops = BUILT_IN
_traced: WeakSet[Composite[..., Any]] = WeakSet()


class Composite(Op, Generic[P, R]):
    """An op whose body is its default rule, and gives its result types."""

    def __init__(self, body: Callable[P, R], outputs: Sequence[str] = ("out",), widen: bool = True) -> None:
        super().__init__(body.__name__, inspect.signature(body), [inspect.Parameter.KEYWORD_ONLY], body.__doc__)
        self.namespace = _namespace_of_new_ops
        self.body: Callable[..., Any] = body
        self.output_names = tuple(outputs)
        self.widen = widen
        self.written_gradient: WrittenGradient | None = None
        #: For a gradient op, the op that it is the gradient of.
        self.forward: Composite[..., Any] | None = None
        #: For an op made by `gradient_of`, how it fits its forward op, even after another has taken its place.
        self.as_gradient: WrittenGradient | None = None
        #: Whether the body was derived from the forward op's, not written.
        self.is_derived = False
        self.spec: Spec | None = None
        self._expectations = Expectations(body)
        self._templates: dict[Hashable, Template] = {}

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        result: R = current_scope().call(self, args, kwargs)
        return result

    @property
    def definition(self) -> Op:
        return self.forward.definition if self.forward and not self.as_gradient else self

    def build(self, *args: Any, **kwargs: Any) -> Any:
        builder = current_builder()
        operands, given = self.bind(args, kwargs)
        dtype = next((operand.dtype for operand in operands if isinstance(operand, Value)), None)
        inputs = tuple([None if operand is None else lift(operand, dtype) for operand in operands])
        for value in inputs:
            if value is not None:
                builder.check_owns(value)
        attrs = self.attributes(given)
        try:
            template = self.template(signature_of(inputs, builder.facts), attrs)
            if template.reads_sizes:
                return self._in_line(inputs, attrs)
            for requirement in template.graph.requirements:
                builder.require(requirement.condition, requirement.reason)
        except DecompError as error:
            error.call = self._spell_call(inputs, given)
            raise
        origin = builder.origin
        if template.checks_data and not (origin.op or origin.place):
            origin = origin._replace(place=callers_line())
        outputs = builder.emit(self, inputs, attrs, template.types, origin)
        return outputs if template.is_tuple else outputs[0]

    def _in_line(self, inputs: Sequence[Value | None], attrs: Attributes) -> Any:
        """A body that reads a size is recorded as its own nodes."""
        if self.written_gradient is not None:
            raise DecompError(
                "An op that has a gradient op cannot read a size. Read it first, and pass it as an attribute."
            )
        return self.expand(inputs, attrs)

    def _spell_call(self, inputs: Sequence[Value | None], attrs: Mapping[str, Any]) -> str:
        labels = chain((f"{name}=" for name in self.input_names), repeat(""))
        tensors = [f"{label}{value.type}" for label, value in zip(labels, inputs) if value is not None]
        settings = [f"{name}={value!r}" for name, value in attrs.items()]
        return f"{self.name}({', '.join(tensors + settings)})"

    def attributes(self, given: Mapping[str, Any]) -> Attributes:
        """Every attribute, in order and in its immutable form."""
        chosen = {**self.defaults, **given}
        if missing := [name for name in self.attribute_names if name not in chosen]:
            raise DecompError(f"{self.name}({self.parameter_list()}) is missing {', '.join(missing)}.")
        return Attributes({name: freeze(chosen[name]) for name in self.attribute_names})

    def template(self, signature: Signature, attrs: Attributes) -> Template:
        key = signature, attrs.key
        found = self._templates.get(key)
        if found is None:
            self._expectations.check(dict(zip(self.input_names, signature)), attrs)
            if len(self._templates) >= _MAX_TEMPLATES:
                self._templates.clear()
            found = trace_template(self.name, lambda *inputs: self.expand(inputs, attrs), signature)
            self._templates[key] = found
            _traced.add(self)
        return found

    def template_of(self, node: Node, facts: Facts) -> Template:
        return self.template(signature_of(node.inputs, facts), node.attrs)

    def expand(self, inputs: Sequence[Value | None], attrs: Mapping[str, Any]) -> Any:
        """Run the body in the current builder. Where all floats are f16, or all bf16, it computes in f32."""
        floats = {value.dtype for value in inputs if value is not None and value.dtype.is_float}
        narrow = floats.pop() if self.widen and len(floats) == 1 else DType.F32
        return computed_in(narrow.compute, narrow, partial(self.body, **attrs), inputs)


def forget_templates() -> None:
    """Have every body traced afresh. One goes stale when an op that it calls is replaced, or gains a gradient."""
    while _traced:
        _traced.pop()._templates.clear()


def close_library() -> None:
    """The built-in ops are all defined. Every later op is the user's."""
    global _namespace_of_new_ops
    _namespace_of_new_ops = USER


def register(composite: Composite[P, R]) -> Composite[P, R]:
    name = composite.name
    if composite.is_built_in:
        assert defined_op(BUILT_IN, name) is None, f"Two built-in ops are called {name}."
        COMPOSITES[name] = composite
    else:
        if name in USER_OPS:
            _retire(USER_OPS[name])
        USER_OPS[name] = composite
    forget_templates()
    return composite


def _retire(replaced: Composite[..., Any]) -> None:
    """Take away a user's op and its gradient ops, which are not those of the next definition."""
    del USER_OPS[replaced.name]
    for gradient in [each for each in USER_OPS.values() if each.forward is replaced]:
        _retire(gradient)


def defined_op(namespace: str, name: str) -> Op | None:
    return (
        USER_OPS.get(name) if namespace == USER else PRIMITIVES.get(name) or COMPOSITES.get(name) or CONTROL.get(name)
    )


def split_name(text: str) -> tuple[str | None, str]:
    """The namespace, if one is written, and the bare name."""
    namespace, dot, name = text.partition(".")
    is_qualified = dot and namespace in (BUILT_IN, USER) and text not in USER_OPS
    return (namespace, name) if is_qualified else (None, text)


def op_spelled(spelling: str, version: int = 1) -> Op | None:
    """The defined op that a graph's text means by `spelling`."""
    namespace, name = split_name(spelling)
    return defined_op(namespace or namespace_in_files(name, version), name)


@overload
def op(body: Callable[P, R], /) -> Composite[P, R]: ...
@overload
def op(*, outputs: Sequence[str] = ..., widen: bool = ...) -> Callable[[Callable[P, R]], Composite[P, R]]: ...
def op(body: Any = None, /, *, outputs: Sequence[str] = ("out",), widen: bool = True) -> Any:
    """Define a composite op. Positional parameters are tensors (or None); keyword-only ones are static attributes.

    `outputs` names the results, for `gradient_of`. An op that only moves data, or that chooses its own dtypes,
    passes `widen=False` to see f16 and bf16 as they are. The name may be a built-in op's. Defining an op again
    replaces it.
    """

    def define(function: Callable[P, R]) -> Composite[P, R]:
        if not callable(function) or not hasattr(function, "__name__"):
            raise DecompError(f"@op goes above a function, and takes its options by keyword, but got {function!r}.")
        return register(Composite(function, outputs, widen))

    return define if body is None else define(body)
