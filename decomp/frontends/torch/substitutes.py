"""Replacements for some ATen ops, which take effect above autograd.

PyTorch spells these in C++ that cannot take a symbolic size, or that hides what the user wrote. They are registered for
a dispatch key that PyTorch leaves unused, and that is only on in a thread that is capturing.
"""

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from decomp.foreign.torch_internals import (
    SPARE_KEY,
    OpOverload,
    active_modes,
    is_alias_of,
    no_dispatch,
    spare_key_off,
    spare_key_on,
)
from decomp.frontends.torch.recorder import Recorder
from decomp.frontends.torch.symbolic import at_example, from_torch_size, to_torch_size
from decomp.frontends.torch.table import entries, overload_named
from decomp.frontends.torch.tensor import TracedTensor
from shape_infer import floor_scale

aten = torch.ops.aten

#: Called with the recorder, the op that is replaced, and that op's arguments.
Substitute = Callable[..., Any]
_SUBSTITUTES: dict[str, Substitute] = {}


def substitute_for(*names: str) -> Callable[[Substitute], Substitute]:
    def register(function: Substitute) -> Substitute:
        _SUBSTITUTES.update(dict.fromkeys(names, function))
        return function

    return register


@contextmanager
def substitutes_enabled() -> Iterator[None]:
    _libraries()
    with spare_key_on():
        yield


@functools.cache
def _libraries() -> tuple[torch.library.Library, ...]:
    """The registrations, which last as long as these objects."""
    entries()  # the tables add substitutes of their own
    everything, ops = torch.library.Library("_", "IMPL"), torch.library.Library("aten", "IMPL")
    everything.fallback(torch.library.fallthrough_kernel, SPARE_KEY)
    for name, function in _SUBSTITUTES.items():
        op = overload_named(name)
        ops.impl(op, functools.partial(_dispatch, function, op), SPARE_KEY)
    return everything, ops


def _dispatch(function: Substitute, op: OpOverload, /, *args: Any, **kwargs: Any) -> Any:
    def original(*args: Any, **kwargs: Any) -> Any:
        with spare_key_off():
            return op(*args, **kwargs)

    recorder = next((mode for mode in active_modes() if isinstance(mode, Recorder)), None)
    original.__name__ = op.overloadpacket.__name__
    return original(*args, **kwargs) if recorder is None else function(recorder, original, *args, **kwargs)


@substitute_for("detach")
def _detach(recorder: Recorder, original: Any, x: Tensor) -> Any:
    with recorder.detaching():
        return original(x)


@substitute_for("detach_")
def _detach_in_place(recorder: Recorder, original: Any, x: Tensor) -> Any:
    if isinstance(x, TracedTensor):
        recorder.assign_data(x, x.detach())  # type: ignore[arg-type]
    return original(x)


@substitute_for("dropout")
def _dropout(recorder: Recorder, original: Any, x: Tensor, p: float, train: bool) -> Any:
    return aten.native_dropout(x, p, True)[0] if train and 0 < p < 1 else original(x, p, train)


@substitute_for("lt.Scalar")
def _less(recorder: Recorder, original: Any, x: Tensor, limit: Any) -> Any:
    """Layer dropping asks `if torch.rand(()) < rate`, which does not depend on chance where the rate is 0."""
    node = x.value.node if isinstance(x, TracedTensor) and x.value is not None else None
    if node is not None and node.origin.op == "aten.rand" and isinstance(limit, int | float) and limit <= 0:
        return torch.zeros(x.shape, dtype=torch.bool)
    return original(x, limit)


@substitute_for("_efficientzerotensor")
def _zeros(recorder: Recorder, original: Any, *args: Any, **kwargs: Any) -> Any:
    return aten.zeros(*args, **kwargs)


@substitute_for("as_strided_copy")
def _as_strided_copy(recorder: Recorder, original: Any, x: Tensor, *geometry: Any) -> Tensor:
    return x.as_strided(*geometry).clone(memory_format=torch.contiguous_format)


@substitute_for("reshape")
def _reshape(recorder: Recorder, original: Any, x: Tensor, shape: Any) -> Any:
    """Whether the result is a view or a copy is the example's to say, and sets no limit on the sizes."""
    if not isinstance(x, TracedTensor):
        return original(x, shape)
    with no_dispatch():
        reshaped = original(x.example, list(map(at_example, shape)))
        is_view = is_alias_of(reshaped, x.example)
    return x.view(shape) if is_view else aten._unsafe_view(x.clone(memory_format=torch.contiguous_format), shape)


@substitute_for("_has_same_storage_numel")
def _has_same_storage(recorder: Recorder, original: Any, a: Tensor, b: Tensor) -> bool:
    """Forward-mode autograd asks, to spare a copy of a tangent."""
    return True


@substitute_for("is_same_size")
def _is_same_size(recorder: Recorder, original: Any, a: Tensor, b: Tensor) -> bool:
    return a.shape == b.shape


@substitute_for(
    *(f"{kind}{rank}d.vec" for kind in ("upsample_nearest", "_upsample_nearest_exact") for rank in (1, 2, 3)),
    "upsample_linear1d.vec", "upsample_bilinear2d.vec", "upsample_trilinear3d.vec", "upsample_bicubic2d.vec",
    "_upsample_bilinear2d_aa.vec", "_upsample_bicubic2d_aa.vec", "_upsample_lanczos2d_aa.vec",
)  # fmt: skip
def _upsample(recorder: Recorder, original: Any, x: Tensor, size: Any, *rest: Any) -> Any:
    *align_corners, scales = rest
    if (size is None) == (scales is None) or len(size or scales) != x.dim() - 2:
        return original(x, size, *rest)  # raises PyTorch's own error
    if size is None:
        extents = map(floor_scale, map(from_torch_size, x.shape[2:]), scales)
        size = [to_torch_size(recorder.guards, extent) for extent in extents]
    return getattr(aten, original.__name__).default(x, size, *align_corners, *(scales or ()))
