"""Which of another implementation's inputs, weights and outputs are which of the graph's."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from decomp.verification.inputs.weights import perturbable
from primitives import Graph
from primitives.ir.types import Array
from shape_infer import DecompError
from shape_infer.errors import listed


def unstored(graph: Graph) -> list[str]:
    return [name for name in graph.inputs if name not in graph.stored]


def pair_inputs(theirs: Sequence[str], graph: Graph, whose: str) -> dict[str, str]:
    """Our input for each that they need: by name where the names are the same, else by position."""
    if set(theirs) <= graph.inputs.keys():
        return {name: name for name in theirs}
    ours = graph.input_names if len(theirs) == len(graph.inputs) else unstored(graph)
    if len(theirs) != len(ours):
        raise DecompError(f"The inputs of {whose}, ({', '.join(theirs)}), do not match ({', '.join(ours)}).")
    return dict(zip(theirs, ours))


class MismatchedOutputs(Exception):
    """Its argument says which names only one side has."""


def pair_outputs(theirs: Sequence[tuple[str, Any]], graph: Graph, whose: str) -> list[Any]:
    """Their named outputs in the graph's order. Those with other names go by position, if there are as many."""
    by_name = dict(theirs)
    if by_name.keys().isdisjoint(graph.outputs):
        return [output for _, output in theirs]
    missing = [name for name in graph.outputs if name not in by_name]
    extra = [name for name in by_name if name not in graph.outputs]
    if len(missing) == len(extra):
        by_name |= {ours: by_name[other] for ours, other in zip(missing, extra)}
        return [by_name[name] for name in graph.outputs]
    complaints = [f"The graph gives {listed(missing)}, missing from {whose}."] if missing else []
    complaints += [f"The graph lacks {listed(extra)}, extra in {whose}."] if extra else []
    raise MismatchedOutputs(" ".join(complaints))


class Holdings(NamedTuple):
    """The floating tensors that another implementation brings along, by name."""

    #: Those that a caller may override.
    defaults: Mapping[str, Array] = {}
    #: Those that only a changed copy of it could be given.
    constants: Mapping[str, Array] = {}
    #: The constants that nothing reads.
    unread: Collection[str] = ()


class Weights(NamedTuple):
    #: The stored inputs to perturb.
    perturbed: Sequence[str]
    #: Those of them to give in place of the other side's own.
    overridden: Sequence[str]
    notes: Sequence[str]


def pair_weights(graph: Graph, needed: Collection[str], held: Holdings, whose: str) -> Weights:
    """A weight is perturbed unless the other side may rightly have built its stored value in.

    `needed` are the inputs that it has to be given. Tensors of its own may be weights in another form, such as
    transposed. Where it has any, a constant may have such a copy, and a weight that it lacks may be in one.
    """
    names, tensors = perturbable(graph), {**held.constants, **held.defaults}
    alike = {name for name, array in tensors.items() if name in graph.stored and _is_same(array, graph.stored[name])}
    strangers = {name for name, array in tensors.items() if name in held.defaults or array.size > 1} - alike
    taken = {name for name in names if name in needed or name in held.defaults}
    kinds_taken = {_kind(name, graph) for name in taken}
    absent = [name for name in names if name not in taken and name not in tensors]
    # A step cannot be trained with if it gives the update of a weight that it does not take.
    dropped = [n for n in absent if _kind(n, graph) in kinds_taken and (_is_updated(n, graph) or not strangers)]
    dropped += [name for name in names if name in held.unread]
    overridden = [name for name in names if name in alike and (name in held.defaults or not strangers)]
    # An exporter may keep one tensor for two weights that happen to be equal, as fresh ones are.
    merged = [graph.stored[name] for name in graph.stored.keys() - {*tensors, *needed, *dropped}]
    overridden = [name for name in overridden if not any(_is_same(graph.stored[name], each) for each in merged)]
    if not strangers.isdisjoint(names):  # one name means two things, as where a norm was folded into a convolution
        overridden = []
    perturbed = [name for name in names if name in needed or name in overridden or name in dropped]
    notes = [f"Nothing in {whose} reads {listed(dropped)}."] if dropped else []
    if kept := [name for name in names if name not in perturbed]:
        notes.append(f"Only the stored values of {listed(kept)} were tried: {whose} cannot be given others.")
    return Weights(perturbed, overridden, notes)


def changed(names: Iterable[str], arrays: Mapping[str, Array], graph: Graph) -> dict[str, Array]:
    """Those of these weights that a case perturbs. For the others, the other side's own values are put to the test."""
    return {name: arrays[name] for name in names if arrays[name] is not graph.stored[name]}


def _is_same(a: Array, b: Array) -> bool:
    return a.dtype == b.dtype and np.array_equal(a, b, equal_nan=True)


def _is_updated(name: str, graph: Graph) -> bool:
    return f"{name}.grad" in graph.outputs or f"{name}.new" in graph.outputs


def _kind(name: str, graph: Graph) -> tuple[bool, bool]:
    """An exporter treats the weights of one kind alike."""
    return name in graph.frozen, _is_updated(name, graph)
