"""From a Python function of symbolic values to a graph."""

import inspect
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from primitives import Graph, TensorType, Value
from primitives.ir.builder import Builder
from primitives.ops.operands import lift
from shape_infer import DecompError

#: What to do instead, by the class that Python, NumPy or PyTorch names when it refuses a symbolic operand.
_ADVICE = {
    "Value": "A symbolic tensor has operators, .shape and .dtype. For the rest, use decomp.ops and primitives.",
    "Sym": "A dynamic size takes integer arithmetic. For more, make it a tensor: primitives.dim(size).astype(dtype).",
}


def trace(fn: Callable[..., Any], /, **types: str | TensorType) -> Graph:
    """The graph of `fn`, whose inputs have these types, in keyword order: `trace(fn, x="f32[N, 3, 2*H]")`."""
    _check_parameters(fn, types)
    with Builder() as builder:
        inputs = {name: builder.input(name, type) for name, type in types.items()}
        with advising("This"):
            returned = fn(**inputs)
        outputs = _name_outputs(returned)
    graph = builder.finish(outputs)
    graph.binder  # noqa: B018  (raises now if the inputs do not determine every named size)
    return graph


def expect_graph(graph: object) -> None:
    if not isinstance(graph, Graph):
        raise DecompError(f"Expected a graph, from trace, from_torch or load, but got {type(graph).__name__}.")


def named_inputs(graph: Graph, given: str | Iterable[str], argument: str) -> list[str]:
    """One name or several, each of a different input."""
    names = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    for name in names:
        if not isinstance(name, str):
            raise DecompError(f"{argument} should hold the names of inputs, but has {name!r}.")
        if name not in graph.inputs:
            raise DecompError(f"The graph has no input called {name}. Its inputs are: {', '.join(graph.inputs)}.")
    if len(set(names)) != len(names):
        raise DecompError(f"{argument} names an input twice: {', '.join(names)}.")
    return names


def _check_parameters(fn: Callable[..., Any], types: Mapping[str, Any]) -> None:
    try:
        inspect.signature(fn).bind(**types)
    except (TypeError, ValueError) as error:
        name = getattr(fn, "__name__", type(fn).__name__)
        raise DecompError(f"{name} cannot be called with the inputs ({', '.join(types)}): {error}.") from None


@contextmanager
def advising(subject: str) -> Iterator[None]:
    """Around the user's code: say what to do where it hands a symbolic value to a function of numbers."""
    try:
        yield
    except (TypeError, AttributeError) as error:
        if symbolic := re.search(r"(?:'|not |type )(Value|Sym)\b", str(error)):
            raise DecompError(f"{subject} cannot be traced: {error}. {_ADVICE[symbolic[1]]}") from error
        raise


def _name_outputs(returned: Any) -> dict[str, Value]:
    if not isinstance(returned, Mapping):
        return {f"out{position}": lift(leaf) for position, (_, leaf) in enumerate(named_leaves("", returned))}
    named = [(name, lift(leaf)) for key, part in returned.items() for name, leaf in named_leaves(str(key), part)]
    if len(dict(named)) != len(named):
        raise DecompError(f"Two outputs have one name, among: {', '.join(name for name, _ in named)}.")
    return dict(named)


def named_leaves(name: str, tree: Any) -> Iterator[tuple[str, Any]]:
    """What nested dicts, tuples and lists hold, but for None, each under its dotted path."""
    if isinstance(tree, Mapping | tuple | list):
        for key, part in tree.items() if isinstance(tree, Mapping) else enumerate(tree):
            yield from named_leaves(f"{name}.{key}", part)
    elif tree is not None:
        yield name, tree
