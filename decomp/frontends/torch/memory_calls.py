"""Replacements for the methods with which Python asks how a tensor lies in memory, or asks for some layout."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from decomp.frontends.torch.aliasing import is_in_doubt, note_doubt
from decomp.frontends.torch.placement import Placement, is_contiguous, placement_of
from decomp.frontends.torch.sizes.guards import Guards, Question
from decomp.frontends.torch.sizes.symbolic import has_dynamic_sizes, to_torch_size
from decomp.frontends.torch.tensor import TracedTensor

aten = torch.ops.aten

_CHANNELS_LAST = {4: torch.channels_last, 5: torch.channels_last_3d}


def _has_format(memory_format: torch.memory_format, guards: Guards, placement: Placement) -> Question:
    order = list(range(len(placement.shape)))
    if memory_format is not torch.contiguous_format:
        order.append(order.pop(1))
    return is_contiguous(guards, placement, order)


def _in_format(name: str, x: Tensor, result: Tensor, memory_format: torch.memory_format) -> Tensor:
    if is_in_doubt(x) or (memory_format is not torch.contiguous_format and has_dynamic_sizes(x)):
        result = x.view_as(x) if result is x else result
        note_doubt(name, x, result, partial(_has_format, memory_format))
    return result


def _contiguous(x: Tensor, *, memory_format: torch.memory_format = torch.contiguous_format) -> Tensor:
    return _in_format("contiguous", x, x.contiguous(memory_format=memory_format), memory_format)


def _to(x: Tensor, *args: Any, memory_format: Any = None, **kwargs: Any) -> Any:
    """Only a tensor of a rank that has two formats is copied to get one."""
    if memory_format in (None, torch.preserve_format) or x.dim() not in _CHANNELS_LAST or kwargs.get("copy"):
        return NotImplemented
    result = x.to(*args, memory_format=memory_format, **kwargs)
    return _in_format("to", x, result, memory_format) if result.dtype == x.dtype else result


def _ravel(input: Tensor) -> Tensor:
    return _in_format("ravel", input, input.contiguous(), torch.contiguous_format).view(-1)


def _placement(x: Tensor) -> Placement | None:
    # A traced tensor is asked once while it is made, before it has a recorder.
    if not isinstance(x, TracedTensor) or not hasattr(x, "recorder") or not x.recorder.guards.example:
        return None
    return placement_of(x.recorder.guards, x.home, x.views)


def _stride(x: TracedTensor, dim: int | None = None) -> Any:
    if (placement := _placement(x)) is None:
        return NotImplemented
    guards = x.recorder.guards
    # Eager is free in the stride of an axis of size 1.
    strides = tuple(
        to_torch_size(guards, ours if guards.at_example(ours) == eagers else guards.opaque(eagers))
        for ours, eagers in zip(placement.strides, x.example.stride())
    )
    return strides if dim is None else strides[dim]


def _storage_offset(x: TracedTensor) -> Any:
    placement = _placement(x)
    return NotImplemented if placement is None else to_torch_size(x.recorder.guards, placement.offset)


def _is_contiguous(x: TracedTensor, memory_format: torch.memory_format = torch.contiguous_format) -> Any:
    placement = _placement(x)
    if placement is None or memory_format not in (torch.contiguous_format, _CHANNELS_LAST.get(x.dim())):
        return NotImplemented
    guards = x.recorder.guards
    question = _has_format(memory_format, guards, placement)
    known = guards.decide(question)
    return guards.guesses.is_contiguous(question, guards.holds_at_example(question)) if known is None else known


MEMORY_CALLS: dict[Any, Callable[..., Any]] = {
    Tensor.contiguous: _contiguous,
    aten.contiguous: _contiguous,
    aten.contiguous.default: _contiguous,
    Tensor.to: _to,
    Tensor.ravel: _ravel,
    torch.ravel: _ravel,
    aten.ravel.default: _ravel,
    Tensor.stride: _stride,
    Tensor.storage_offset: _storage_offset,
    Tensor.is_contiguous: _is_contiguous,
}
