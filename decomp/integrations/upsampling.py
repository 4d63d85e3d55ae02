"""Keeping interpolation whole while PyTorch traces.

With symbolic sizes PyTorch rewrites it as indexing, above autograd. Those rules disagree with its own kernels at some
fractional scales, and would hide the op and its gradient from ours.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor

from decomp.foreign.torch_internals import (
    DispatchKey,
    OpOverload,
    python_kernels,
    suggest_memory_format,
    upsampled_size,
)

_NAMES = (
    *(f"{stem}{rank}d" for stem in ("upsample_nearest", "_upsample_nearest_exact") for rank in (1, 2, 3)),
    *(f"upsample_{mode}" for mode in ("linear1d", "bilinear2d", "trilinear3d", "bicubic2d")),
)
_ABOVE_AUTOGRAD = (DispatchKey.Autograd, DispatchKey.CompositeImplicitAutograd)


@contextmanager
def upsampling_kept_whole() -> Iterator[None]:
    """This changes the whole process while it lasts. `torch.compile` traces one function at a time."""
    with ExitStack() as undo:
        for name in _NAMES:
            forward, backward = getattr(torch.ops.aten, name), getattr(torch.ops.aten, f"{name}_backward")
            changes: dict[OpOverload, dict[DispatchKey, Any]] = {
                forward.vec: dict.fromkeys(_ABOVE_AUTOGRAD, partial(_with_size, forward.default)),
                forward.default: {**dict.fromkeys(_ABOVE_AUTOGRAD), DispatchKey.Meta: _forward_shape},
                backward.default: {DispatchKey.Meta: _backward_shape},
            }
            for op, kernels in changes.items():
                undo.enter_context(python_kernels(op, kernels))
        yield


def _with_size(op: OpOverload, x: Tensor, size: Any, *settings: Any) -> Any:
    *align_corners, scales = settings
    size = upsampled_size(x.shape, size, scales)
    return op(x, size, *align_corners, *(scales or [None] * len(size)))


def _forward_shape(x: Tensor, size: Any, *_: Any, **__: Any) -> Tensor:
    return _empty_like(x, [*x.shape[:2], *size])


def _backward_shape(grad: Tensor, _size: Any, input_shape: Any, *_: Any, **__: Any) -> Tensor:
    return _empty_like(grad, input_shape)


def _empty_like(x: Tensor, shape: Any) -> Tensor:
    return torch.empty(shape, dtype=x.dtype, device=x.device, memory_format=suggest_memory_format(x))
