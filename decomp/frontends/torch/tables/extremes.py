"""The largest and smallest elements along axes."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from torch import Tensor

from decomp import ops
from decomp.frontends.torch.recorder import Recorder
from decomp.frontends.torch.substitutes import substitute_for
from decomp.frontends.torch.table import aten
from decomp.frontends.torch.tensor import TracedTensor
from primitives import Value


@aten("amax", at_least_1d=True)
def amax(x: Value, axes: tuple[int, ...], keepdim: bool) -> Value:
    return ops.amax(x, axis=axes or None, keepdim=keepdim)


@aten("amin", at_least_1d=True)
def amin(x: Value, axes: tuple[int, ...], keepdim: bool) -> Value:
    return ops.amin(x, axis=axes or None, keepdim=keepdim)


@aten("aminmax", means=[ops.amin, ops.amax], at_least_1d=True)
def aminmax(x: Value, *, dim: int | None, keepdim: bool) -> tuple[Value, Value]:
    return ops.amin(x, axis=dim, keepdim=keepdim), ops.amax(x, axis=dim, keepdim=keepdim)


@substitute_for("amax", "amin")
def with_a_whole_gradient(
    recorder: Recorder, original: Any, x: Tensor, axes: Sequence[int] = (), keepdim: bool = False
) -> Any:
    """ATen has no backward op for these: autograd spells the gradient out in steps, which ours replaces."""
    out = original(x, axes, keepdim)
    if isinstance(out, TracedTensor) and out.grad_fn is not None:
        name = original.__name__
        operand = recorder.adopt(x).value
        formula = partial(getattr(ops, f"{name}_grad"), operand, out.value, axis=axes or None, keepdim=keepdim)
        out.grad_fn.register_hook(lambda grads, given: recorder.restate(grads[0], f"aten.{name}", formula, given[0]))
    return out
