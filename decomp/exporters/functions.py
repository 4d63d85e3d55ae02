"""A node that stays whole in a format that lacks its op: a call of a function, whose body is the op's decomposition."""

import inspect
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import chain, count
from typing import Any, NamedTuple

from decomp.decomposition.expansions import have_one_type
from decomp.language.composite import Composite
from decomp.language.templates import Signature, signature_of
from primitives import DType, Graph, Node, TensorType
from primitives.ir.attributes import Attributes, resized
from primitives.ir.builder import Builder, ValueMap, current_builder
from primitives.ir.node import Origin, Slots
from primitives.ir.op import Op
from shape_infer import DecompError, Facts, Requirement, Size, Sym, substitute, symbol, symbol_name, symbols_in
from shape_infer.size import reading_order

#: Its attributes are the `function`, the `settings` of the node that it stands for, and the `sizes` to pass.
call = Op("call", inspect.Signature(), (), "A call of a function.")
#: The attributes that say which of the op's operands and results a call has.
DESCRIPTIONS = "decomp.operands", "decomp.results"


@dataclass(frozen=True, eq=False)
class Function:
    op: Op
    #: Ready for the printer. Its inputs are the operands and then, if any size is passed, an empty one that has those.
    body: Graph
    #: The operands that are present, by the op's names for them.
    operands: Sequence[str]
    #: The sizes that no operand's shape gives. A call passes them after the operands.
    size_names: Sequence[str]
    #: What the body requires beyond what the op does, which the caller has checked.
    requirements: Sequence[Requirement]

    @property
    def domain(self) -> str:
        """A user's op may have the name of a built-in one."""
        return "decomp" if self.op.is_built_in else "decomp.user"


def attributes_of(node: Node) -> dict[str, Any]:
    """What a call says of itself: the op's attributes that are not None, and what its operands and results are."""
    function: Function = node.attrs["function"]
    settings = {name: value for name, value in node.attrs["settings"] if value is not None}
    operands = (*function.operands, *map(str, node.attrs["sizes"]))
    return settings | dict(zip(DESCRIPTIONS, (operands, function.body.output_names)))


def is_number(value: Any) -> bool:
    """Whether the formats have a type for it."""
    return isinstance(value, float) or (isinstance(value, int) and -(2**63) <= value < 2**63)


class _Form(NamedTuple):
    """A node's types and attributes, in terms of a function's sizes."""

    inputs: Signature
    attrs: Attributes
    outputs: Signature
    #: For each size that has to be passed, the caller's.
    passed: Mapping[str, Size]


class Functions:
    """Makes calls of nodes. Like nodes share one function."""

    def __init__(self, decompose: Callable[[Graph], Graph], lower: Callable[[Graph], Graph]) -> None:
        self._decompose, self._lower = decompose, lower
        self._made: dict[Hashable, Function] = {}

    def call(self, node: Node, values: ValueMap) -> Slots:
        builder = current_builder()
        form = _form_of(node, builder.facts)
        key = node.op, form.inputs, form.attrs.key, form.outputs, node.origin.failure
        if key not in self._made:
            self._made[key] = self._function(node, form)
        settings, sizes = tuple(node.attrs.items()), tuple(form.passed.values())
        attrs = Attributes(function=self._made[key], settings=settings, sizes=sizes)
        types = [None if value is None else value.type for value in node.outputs]
        return builder.emit(call, values.of(node.operands), attrs, types, node.origin)

    def _function(self, node: Node, form: _Form) -> Function:
        op, taken = node.op, set[str]()
        input_names = chain(op.input_names, (f"{op.variadic}{number}" for number in count()))
        output_names = getattr(op, "output_names", ("out",))
        if len(output_names) < len(form.outputs):
            output_names = [f"out{number}" for number in range(len(form.outputs))]
        with Builder() as builder:
            inputs = [type and builder.input(_new(name, taken), type) for type, name in zip(form.inputs, input_names)]
            operands = tuple(builder.inputs)
            if form.passed:
                builder.input(_new("sizes", taken), TensorType(DType.U8, (0, *map(symbol, form.passed))))
            results = builder.emit(op, tuple(inputs), form.attrs, form.outputs, Origin(failure=node.origin.failure))
        outputs = {_new(name, taken): value for name, value in zip(output_names, results) if value is not None}
        decomposed = self._decompose(builder.finish(outputs))
        body = self._lower(decomposed)
        added = [each for each in body.entry_requirements if each not in decomposed.requirements]
        return Function(op, body, operands, tuple(form.passed), added)


def _new(name: str, taken: set[str]) -> str:
    chosen = next(each for each in chain([name], (f"{name}{number}" for number in count(1))) if each not in taken)
    taken.add(chosen)
    return chosen


def _form_of(node: Node, facts: Facts) -> _Form:
    """A function sees only its operands, and a shape such as `[(H + 1)//2]` does not tell it H.

    So such a size gets a name of its own, if the op then gives the same results. Otherwise H is passed.
    """
    inputs, outputs = signature_of(node.inputs, facts), signature_of(node.outputs, facts)
    attrs = node.attrs.map_sizes(facts.simplify)
    extents = list(_dynamic_sizes(inputs))
    given = {name for size in extents if (name := symbol_name(size))}
    used = {name for size in _dynamic_sizes((inputs, outputs, tuple(attrs.values()))) for name in symbols_in(size)}
    exact = _Form(inputs, attrs, outputs, {name: symbol(name) for name in sorted(used - given)})
    if exact.passed and isinstance(node.op, Composite):
        with suppress(DecompError):
            return _renamed(node.op, exact, facts) or exact
    return exact


def _renamed(op: Composite[..., Any], exact: _Form, facts: Facts) -> _Form | None:
    if any(reading_order(name) >= 0 for name in exact.passed):  # a printer has to know that it comes from data
        return None
    extents = list(_dynamic_sizes(exact.inputs))
    sizes = dict.fromkeys([*extents, *_dynamic_sizes(tuple(exact.attrs.values()))])
    hidden = [size for size in sizes if not symbols_in(size).isdisjoint(exact.passed)]
    names = {size: f"#{number}" for number, size in enumerate(hidden)}

    def rename(size: Sym) -> Size:
        return symbol(names[size]) if size in names else size

    inputs, attrs = tuple(type and resized(type, rename) for type in exact.inputs), exact.attrs.map_sizes(rename)
    template = op.template(inputs, attrs)
    restore = partial(substitute, values={name: size for size, name in names.items()})
    if not all(facts.decide(each.condition.map_sizes(restore)) for each in template.graph.requirements):
        return None
    outputs = tuple(ours and theirs for ours, theirs in zip(exact.outputs, template.types))
    for ours, theirs in zip(exact.outputs, outputs):
        if ours and not (theirs and have_one_type(ours, resized(theirs, restore), facts)):
            return None
    return _Form(inputs, attrs, outputs, {name: size for size, name in names.items() if size not in extents})


def _dynamic_sizes(part: Any) -> Iterator[Sym]:
    if isinstance(part, Sym):
        yield part
    elif isinstance(part, tuple):  # a type is one too
        for each in part:
            yield from _dynamic_sizes(each)
