"""A function of tensors as a graph: traced once for each signature, and spliced in wherever it is called."""

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple

from primitives import Graph, TensorType, Value
from primitives.ir.attributes import resized
from primitives.ir.builder import Builder, ValueMap
from primitives.ir.graph import size_readers
from primitives.ir.mapping import Change, all_nodes, map_nodes
from primitives.ir.results import as_results
from shape_infer import DecompError, Facts

Signature = tuple[TensorType | None, ...]

MAX_NESTING = 64
_being_traced: ContextVar[tuple[str, ...]] = ContextVar("being_traced", default=())


class Template(NamedTuple):
    """A function traced for one signature. The graph's inputs and outputs are those that are not None, in order."""

    graph: Graph
    types: Signature
    is_tuple: bool
    #: Such a graph cannot be spliced in, since each call needs sizes of its own.
    reads_sizes: bool
    #: A run may then fail, and should name the user's line.
    checks_data: bool


def trace_template(name: str, function: Callable[..., Any], signature: Signature) -> Template:
    """Trace `function` on fresh inputs, with none of its caller's assumptions about sizes."""
    enclosing = _being_traced.get()
    if len(enclosing) >= MAX_NESTING:
        raise DecompError(f"These ops call one another without end: {' -> '.join(cycle_to(name, enclosing))}.")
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
    reads_sizes = bool(size_readers(graph))
    # Within a body, a node has a place only if its own op checks data.
    checks_data = any(node.origin.failure or node.origin.place for node in all_nodes(graph))
    return Template(graph, types, isinstance(returned, tuple | list), reads_sizes, checks_data)


def signature_of(inputs: Sequence[Value | None], facts: Facts) -> Signature:
    """The inputs' types, with sizes that are known to be equal spelled alike."""
    if not facts.requirements:
        return tuple([None if value is None else value.type for value in inputs])
    return tuple([None if x is None else resized(x.type, facts.simplify) for x in inputs])


def splice(template: Graph, inputs: Sequence[Value | None], change: Change, *, enters: bool = True) -> dict[int, Value]:
    """Record a template's nodes on these inputs, and return its results by position. Requirements are the caller's."""
    values = ValueMap()
    for position, formal in template.inputs.items():
        given = inputs[int(position)]
        assert given is not None
        values[formal] = given
    map_nodes(template.nodes, values, change, enters=enters)
    return {int(position): values[value] for position, value in template.outputs.items()}


def cycle_to(name: str, path: Sequence[str]) -> list[str]:
    """The part of `path` that leads from `name` back to it; all of it, if `name` is new."""
    start = max((at for at, each in enumerate(path) if each == name), default=0)
    return [*path[start:], name]
