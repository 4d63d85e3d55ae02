"""`torch.cond`."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor

from decomp.foreign.torch_internals import tree_flatten
from decomp.frontends.torch.branches.choice import Choice, failing_the_capture, without_effects
from decomp.frontends.torch.recorder import active_recorder
from shape_infer import UnsupportedOpError


def cond(
    pred: Any,
    if_true: Callable[..., Any],
    if_false: Callable[..., Any],
    operands: Sequence[Any] = (),
    *,
    is_replayed: bool = False,
) -> Any:
    """Outside a capture, a plain `if`. With `is_replayed` the sides are graphs, which cannot change Python's state."""
    recorder = active_recorder()
    if recorder is not None and isinstance(pred, Tensor):
        pred = recorder.adopt(pred).bool().reshape(()).item()
    if recorder is None or not isinstance(pred, torch.SymBool):
        return (if_true if pred else if_false)(*operands)
    if (settled := recorder.guards.decide(pred.node.question)) is not None:
        return (if_true if settled else if_false)(*operands)
    with failing_the_capture(recorder, "torch.cond"):
        choice = Choice(recorder, pred.node, speculate=False)
        returned = []
        for side, function in zip(choice.sides, (if_true, if_false)):
            with nullcontext() if is_replayed else without_effects(function):
                returned.append(side.run(function, *operands))
        (firsts, outline), (seconds, other_outline) = map(tree_flatten, returned)
        if outline != other_outline:
            raise UnsupportedOpError("The branches should give like results, but their nesting differs.")
        return outline.unflatten(choice.merge(list(zip(firsts, seconds))))
