"""Which inputs of a step are trained, and by which optimizer."""

from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from typing import TypeAlias

import primitives as p
from decomp.language.steps import GRAD, differentiated_inputs
from decomp.rewrite.algebra import scalar_of
from decomp.training.optimizers import Optimizer
from primitives import Graph, Value
from shape_infer import DecompError
from shape_infer.errors import did_you_mean
from shape_infer.size import is_static

#: One optimizer, or one for each pattern of names. None leaves a parameter as it is.
Optimizers: TypeAlias = Optimizer | Mapping[str, Optimizer | None]


def assign_optimizers(step: Graph, optimizers: Optimizers) -> dict[str, Optimizer]:
    """The optimizer of each input that is to be trained."""
    differentiated = differentiated_inputs(step)
    if not differentiated:
        raise DecompError(
            "with_optimizer needs a step with <input>.grad outputs, and this graph has none. "
            "Capture it with backward=True, or apply decomp.grad."
        )
    groups = optimizers if isinstance(optimizers, Mapping) else {"*": optimizers}
    for pattern, optimizer in groups.items():
        _check_group(pattern, optimizer)
    parameters = _parameters(step, differentiated)
    names = [name for name in differentiated if name in parameters or name in groups]
    if not names:
        raise DecompError(
            f"Only {', '.join(differentiated)} have gradients, and their sizes are dynamic, so they are taken for data."
        )
    assigned = _first_matches(names, groups)
    trained = {name: each for name, each in assigned.items() if each is not None and not _is_unused(step, name)}
    if not trained:
        raise DecompError("Nothing would be trained: no parameter both has an optimizer and reaches the loss.")
    return trained


def _check_group(pattern: object, optimizer: object) -> None:
    if not isinstance(pattern, str):
        raise DecompError(f'A group\'s key should be a pattern of names, such as "*.bias", but is {pattern!r}.')
    if optimizer is not None and not isinstance(optimizer, Optimizer):
        kind = optimizer if isinstance(optimizer, type) else type(optimizer)
        found = f"{'the class ' if kind is optimizer else ''}{kind.__module__}.{kind.__name__}"
        raise DecompError(f"Expected an optimizer such as decomp.optim.AdamW(lr=1e-3), but got {found}.")


def _parameters(step: Graph, differentiated: Sequence[str]) -> set[str]:
    """The inputs that are weights. Without `wrt`, `grad` gives the data a gradient too."""
    if stored := step.stored.keys() & differentiated:
        return stored
    # A function takes its weights as arguments.
    floating = {name for name, value in step.inputs.items() if value.dtype.is_float and name not in step.frozen}
    were_chosen = not floating.issubset(differentiated)
    return {name for name in differentiated if were_chosen or is_static(*step.inputs[name].shape)}


def _first_matches(names: Sequence[str], groups: Mapping[str, Optimizer | None]) -> dict[str, Optimizer | None]:
    matches: dict[str, set[str]] = {}
    for pattern in groups:
        matched = {name for name in names if name == pattern or fnmatchcase(name, pattern)}
        if not matched:
            advice = did_you_mean(pattern, names, or_list=True)
            raise DecompError(f"The pattern {pattern!r} matches the whole name of no trained parameter.{advice}")
        if pattern != "*" and matched <= set().union(*matches.values()):
            earlier = next(each for each in matches if matches[each] & matched)
            raise DecompError(f"The first pattern that matches wins, so put {pattern!r} before {earlier!r}.")
        matches[pattern] = matched
    return {name: next((groups[each] for each in groups if name in matches[each]), None) for name in names}


def _is_unused(step: Graph, name: str) -> bool:
    """Whether PyTorch would give the parameter no gradient at all, and so no weight decay either."""
    if scalar_of(step.outputs[name + GRAD]) != 0:
        return False

    def passes_gradients(value: Value) -> bool:
        return value.dtype.is_float and (value.node is None or value.node.op is not p.stop_gradient)

    loss = next((each.of for each in step.provenance.gradients if each.wrt == name), step.output_names[0])
    return step.outputs[loss] not in step.dataflow.descendants([step.inputs[name]], through=passes_gradients)
