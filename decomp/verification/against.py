"""What a caller gives as `against`, as an oracle: a function, another graph or a file."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from os import PathLike
from typing import Any

import primitives as p
from decomp.dg.files import SUFFIX, load_dg
from decomp.language.tracing import named_leaves
from decomp.runtime.compiled import compile
from decomp.support.paths import existing_file
from decomp.verification.exported import file_oracle
from decomp.verification.oracles import Oracle
from decomp.verification.pairing import Holdings, changed, pair_inputs, pair_outputs, pair_weights, unstored
from primitives import Graph
from primitives.ir.mapping import all_nodes
from primitives.ir.results import Results
from primitives.ir.types import Array
from shape_infer import Condition, DecompError, Size, eq, substitute
from shape_infer.errors import listed


def oracle_for(against: Any, graph: Graph) -> Oracle:
    if isinstance(against, str | PathLike):
        path = existing_file(against)
        is_ours = path.suffix.lower() == SUFFIX
        return _other_graph(load_dg(path), graph, path.name) if is_ours else file_oracle(path, graph)
    if isinstance(against, Graph):
        return _other_graph(against, graph, "the other graph")
    if callable(against):
        return _function(against, graph)
    raise DecompError(f"against should be a function, a graph or a file's path, but is {type(against).__name__}.")


def _function(function: Callable[..., Any], graph: Graph) -> Oracle:
    """It is called as a compiled graph is. If it has parameters for the stored inputs too, it gets them."""
    name = getattr(function, "__name__", type(function).__name__)
    whose = f"the function {name}"
    positional, by_name = _arguments_of(function, name, graph)
    weights = pair_weights(graph, [*positional, *by_name], Holdings(), whose)
    notes = list(weights.notes)

    def run(arrays: Mapping[str, Array]) -> list[Any]:
        returned = function(*(arrays[key].copy() for key in positional), **{key: arrays[key].copy() for key in by_name})
        outputs = _named_outputs(returned)
        if graph.outputs.keys() < dict(outputs).keys() and isinstance(returned, Mapping):  # it may keep more in a dict
            extra = listed(key for key, _ in outputs if key not in graph.outputs)
            notes[len(weights.notes) :] = [f"The graph lacks {extra}, extra in {whose}."]
            outputs = [(key, output) for key, output in outputs if key in graph.outputs]
        return pair_outputs(outputs, graph, whose)

    return Oracle(whose, run, perturbed=weights.perturbed, notes=notes)


def _arguments_of(function: Callable[..., Any], name: str, graph: Graph) -> tuple[Sequence[str], Sequence[str]]:
    """The inputs to give by position, and those to give by name."""
    plain, every = unstored(graph), graph.input_names
    try:
        signature = inspect.signature(function)
    except ValueError:  # a built-in function may have no signature
        return plain, ()
    calls: list[tuple[Sequence[str], Sequence[str]]] = [(plain, ()), (every, ()), ((), plain), ((), every)]
    for positional, by_name in calls:
        with suppress(TypeError):
            signature.bind(*positional, **dict.fromkeys(by_name))
            return positional, by_name
    raise DecompError(f"{name}{signature} cannot be called with the inputs ({', '.join(plain)}).")


def _named_outputs(returned: Any) -> list[tuple[str, Any]]:
    """Named as `trace` names those of a dict. A plain tuple's have the empty name."""
    if isinstance(returned, Results):
        return list(zip(returned.positions, returned))
    if isinstance(returned, Mapping):
        named = [leaf for key, part in returned.items() for leaf in named_leaves(str(key), part)]
    else:
        named = [("", output) for _, output in named_leaves("", returned)]
    return [(name, output.detach() if hasattr(output, "detach") else output) for name, output in named]


def _other_graph(other: Graph, graph: Graph, name: str) -> Oracle:
    sources = pair_inputs(unstored(other), graph, name)
    sources |= {key: key for key in unstored(graph) if key in other.stored}
    weights = pair_weights(graph, sources.values(), _holdings(other, sources), name)
    compiled = compile(other, "numpy")

    def run(arrays: Mapping[str, Array]) -> list[Array]:
        given = {theirs: arrays[ours] for theirs, ours in sources.items()}
        results = compiled(**given, **changed(weights.overridden, arrays, graph))
        return pair_outputs(list(zip(other.outputs, results)), graph, name)

    shapes = {key: array.shape for key, array in other.stored.items()}
    shapes |= {theirs: graph.inputs[ours].shape for theirs, ours in sources.items()}
    conditions = _conditions_of(other, shapes)
    return Oracle(name, run, conditions=conditions, graph=other, perturbed=weights.perturbed, notes=list(weights.notes))


def _holdings(other: Graph, given: Mapping[str, str]) -> Holdings:
    stored = {key: array for key, array in other.stored.items() if other.inputs[key].dtype.is_float}
    literals = [node for node in all_nodes(other) if node.op is p.constant and node.output.dtype.is_float]
    constants = {f"#{at}": node.attrs["value"] for at, node in enumerate(literals)}
    return Holdings({key: array for key, array in stored.items() if key not in given}, constants)


def _conditions_of(other: Graph, shapes: Mapping[str, Sequence[Size]]) -> list[Condition]:
    """What `other` requires of its sizes, in terms of the shapes that it will be given."""
    if any(len(shapes[name]) != value.ndim for name, value in other.inputs.items()):
        return []
    ours = other.binder.in_terms_of(shapes)
    pairs = (pair for name, value in other.inputs.items() for pair in zip(value.shape, shapes[name]))
    conditions = [eq(substitute(declared, ours), given) for declared, given in pairs]
    return conditions + [
        each.condition.map_sizes(lambda size: substitute(size, ours)) for each in other.entry_requirements
    ]
