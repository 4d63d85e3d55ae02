"""Entering a user's function in the table."""

import warnings
from collections.abc import Callable
from typing import Any

from decomp.foreign.torch_internals import OpOverload, composite_kernel, is_dispatched, overloads_of, schema
from decomp.frontends.torch.table import CustomEntry, F, entries, replace_entry, written_arguments
from decomp.frontends.torch.warning import CaptureWarning
from shape_infer import DecompError, UnsupportedOpError

_TENSOR = ("Tensor", "Optional[Tensor]")
_SPELLED_IN_OTHERS = (
    "PyTorch spells {} in other ops before capture sees it, except under inference_mode, so this translation is "
    "seldom used. Translate those of its parts that are refused."
)


def decorator_for(torch_op: Any, tolerance: float | None) -> Callable[[F], F]:
    if tolerance is not None and not (isinstance(tolerance, int | float) and tolerance >= 0):
        raise DecompError(f"tolerance should be a number, 0 or more, but is {tolerance!r}.")
    overloads = _translatable_overloads(torch_op)

    def register(function: F) -> F:
        if not callable(function):
            raise DecompError(f"The translation of {torch_op} should be a function, but is {function!r}.")
        if all(map(composite_kernel, overloads)):
            warnings.warn(_SPELLED_IN_OTHERS.format(overloads[0].overloadpacket), CaptureWarning, stacklevel=2)
        for op in overloads:
            replace_entry(op, _entry(op, function, tolerance))
        return function

    return register


def _translatable_overloads(torch_op: Any) -> list[OpOverload]:
    every = overloads_of(torch_op)
    if not every:
        raise DecompError(
            "translation takes an op, as torch.library.custom_op returns one or as torch.ops.<namespace>.<name> holds "
            f"it, but got {torch_op!r}."
        )
    if usable := [op for op in every if is_dispatched(op) and obstacle(op) is None]:
        return usable
    reason = obstacle(every[0]) or "It has no kernel to compare one with."
    raise UnsupportedOpError(f"{every[0]} cannot be given a translation. {reason}")


def obstacle(op: OpOverload) -> str | None:
    """Why a user cannot translate an op, if so."""
    results, written = schema(op).returns, written_arguments(op)
    types = [str(each.type) for each in results]
    if op.namespace == "aten" and written and any(each.alias_info is not None for each in results):
        return "Give its plain form one with decomp.translation, which then serves the in-place and out= forms too."
    if any(each.alias_info is not None for each in results):
        return "Only an op whose results share no memory with its arguments can have one."
    if types != ["List[Tensor]"] and not all(each in _TENSOR for each in types):
        return "Only an op that returns tensors, or one list of them, can have one."
    if any(each.kwarg_only or str(each.type) not in _TENSOR for each in written):
        return "An op that writes to a list of tensors, or to a keyword-only argument, cannot have one."
    return None


def _entry(op: OpOverload, function: Callable[..., Any], tolerance: float | None) -> CustomEntry:
    names = {each.name for each in written_arguments(op)}
    updates = tuple(position for position, each in enumerate(schema(op).arguments) if each.name in names)
    # A norm's schema does not say that it updates its statistics, but our own entry knows.
    updates, means = (entries()[op].updates, entries()[op].means) if op in entries() else (updates, ())
    return CustomEntry(function, (), widen=False, at_least_1d=False, updates=updates, means=means, tolerance=tolerance)
