"""Composite ops: one Python function over other ops, recorded as one node."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, ParamSpec, TypeVar, overload
from weakref import WeakSet

from decomp.arguments import Expectations
from primitives import DType, Graph, Node, TensorType, Value
from primitives.builder import Builder, current_builder, current_scope
from primitives.node import Attributes, freeze, map_sizes
from primitives.op import PRIMITIVES, Op
from primitives.operands import lift
from primitives.replay import as_results
from shape_infer import DecompError, Facts

if TYPE_CHECKING:
    from decomp.gradients import WrittenGradient
    from decomp.spec import Spec

P = ParamSpec("P")
R = TypeVar("R")
Signature = tuple[TensorType | None, ...]

MAX_NESTING = 64
_MAX_TEMPLATES = 4096
_being_traced: ContextVar[tuple[str, ...]] = ContextVar("being_traced", default=())

COMPOSITES: dict[str, Composite[..., Any]] = {}
_traced: WeakSet[Composite[..., Any]] = WeakSet()


class Template(NamedTuple):
    """A function traced for one signature. The graph's inputs and outputs are those that are not None, in order."""

    graph: Graph
    types: Signature
    is_tuple: bool


def trace_template(name: str, function: Callable[..., Any], signature: Signature) -> Template:
    """Trace `function` on fresh inputs, with none of its caller's assumptions about sizes."""
    enclosing = _being_traced.get()
    if len(enclosing) >= MAX_NESTING:
        loop = enclosing[-1 - enclosing[::-1].index(name) :] if name in enclosing else enclosing
        raise DecompError(f"These ops call one another without end: {' -> '.join([*loop, name])}.")
    entered = _being_traced.set((*enclosing, name))
    try:
        with Builder() as builder:
            inputs = [None if type is None else builder.input(str(at), type) for at, type in enumerate(signature)]
            returned = function(*inputs)
    finally:
        _being_traced.reset(entered)
    results = as_results(returned)
    if returned is None or not all(result is None or isinstance(result, Value) for result in results):
        raise DecompError(f"{name} should return a symbolic tensor or a tuple of them, but returned {returned!r}.")
    if len(builder.inputs) != sum(type is not None for type in signature):
        raise DecompError(f"{name} cannot add an input to the graph. Pass it the seed and stream that it needs.")
    graph = builder.finish({str(at): result for at, result in enumerate(results) if result is not None})
    types = tuple(None if result is None else result.type for result in results)
    return Template(graph, types, isinstance(returned, tuple | list))


def signature_of(inputs: Sequence[Value | None], facts: Facts) -> Signature:
    """The inputs' types, with sizes that are known to be equal spelled alike."""
    if not facts.requirements:
        return tuple([None if value is None else value.type for value in inputs])
    return tuple([None if x is None else TensorType(x.dtype, map_sizes(x.shape, facts.simplify)) for x in inputs])


class Composite(Op, Generic[P, R]):
    """An op whose body is its default rule, and gives its result types."""

    def __init__(self, body: Callable[P, R], outputs: Sequence[str] = ("out",), widen: bool = True) -> None:
        super().__init__(body.__name__, inspect.signature(body), [inspect.Parameter.KEYWORD_ONLY], body.__doc__)
        self.body: Callable[..., Any] = body
        self.output_names = tuple(outputs)
        self.widen = widen
        self.written_gradient: WrittenGradient | None = None
        #: For a gradient op, the op that it is the gradient of.
        self.forward: Composite[..., Any] | None = None
        #: Whether the body was derived from the forward op's, not written.
        self.is_derived = False
        self.spec: Spec | None = None
        self._expectations = Expectations(body)
        self._templates: dict[Hashable, Template] = {}

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        result: R = current_scope().call(self, args, kwargs)
        return result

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
            for requirement in template.graph.requirements:
                builder.require(requirement.condition, requirement.reason)
        except DecompError as error:
            error.call = self._spell_call(inputs, given)
            raise
        outputs = builder.emit(self, inputs, attrs, template.types, builder.origin)
        return outputs if template.is_tuple else outputs[0]

    def _spell_call(self, inputs: Sequence[Value | None], attrs: Mapping[str, Any]) -> str:
        names = [*(f"{name}=" for name in self.input_names), *[""] * len(inputs)]
        tensors = [f"{name}{value.type}" for name, value in zip(names, inputs) if value is not None]
        return f"{self.name}({', '.join([*tensors, *(f'{name}={value!r}' for name, value in attrs.items())])})"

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
        if narrow.compute is narrow:
            return self.body(*inputs, **attrs)
        returned = self.body(*_recast(inputs, narrow, DType.F32), **attrs)
        results = _recast(as_results(returned), DType.F32, narrow)
        return results if isinstance(returned, tuple | list) else results[0]


def forget_templates() -> None:
    """Have every body traced afresh. One that differentiates goes stale when an op gains a written gradient."""
    while _traced:
        _traced.pop()._templates.clear()


def _recast(values: Sequence[Any], source: DType, target: DType) -> tuple[Any, ...]:
    return tuple(x.astype(target) if isinstance(x, Value) and x.dtype is source else x for x in values)


def register(composite: Composite[P, R]) -> Composite[P, R]:
    if composite.name in COMPOSITES or composite.name in PRIMITIVES:
        raise DecompError(f"There is already an op called {composite.name}. Rename it, or override it with a rule.")
    COMPOSITES[composite.name] = composite
    return composite


@overload
def op(body: Callable[P, R], /) -> Composite[P, R]: ...
@overload
def op(*, outputs: Sequence[str] = ..., widen: bool = ...) -> Callable[[Callable[P, R]], Composite[P, R]]: ...
def op(body: Any = None, /, *, outputs: Sequence[str] = ("out",), widen: bool = True) -> Any:
    """Define a composite op. Positional parameters are tensors (or None); keyword-only ones are static attributes.

    `outputs` names the results, for `gradient_of`. An op that only moves data, or that chooses its own dtypes,
    passes `widen=False` to see f16 and bf16 as they are.
    """

    def define(function: Callable[P, R]) -> Composite[P, R]:
        if not callable(function) or not hasattr(function, "__name__"):
            raise DecompError(f"@op goes above a function, and takes its options by keyword, but got {function!r}.")
        return register(Composite(function, outputs, widen))

    return define if body is None else define(body)
