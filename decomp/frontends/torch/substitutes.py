"""Replacements for some ATen ops, which take effect above autograd.

PyTorch spells these in C++ that cannot take a symbolic size, or that hides what the user wrote. They are registered for
a dispatch key that PyTorch leaves unused, and that is only on in a thread that is capturing.
"""

import functools
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from decomp.foreign.torch_internals import (
    SPARE_KEY,
    OpOverload,
    is_alias_of,
    is_in_func_transform,
    is_mapped,
    no_dispatch,
    old_vmap_replaced,
    past_the_spare_key,
    spare_key_off,
    spare_key_on,
    tree_leaves,
)
from decomp.frontends.torch.aliasing import is_in_doubt, note_doubt
from decomp.frontends.torch.placement import can_be_viewed_as
from decomp.frontends.torch.recorder import Recorder, active_recorder
from decomp.frontends.torch.sizes.symbolic import at_example, from_torch_size, has_dynamic_sizes, to_torch_size
from decomp.frontends.torch.table import entries, overload_named
from decomp.frontends.torch.tensor import TracedTensor
from shape_infer import floor_scale

aten = torch.ops.aten

#: Called with the recorder, the op that is replaced, and that op's arguments.
Substitute = Callable[..., Any]
_SUBSTITUTES: dict[str, Substitute] = {}
#: Called with the op, and with its arguments, where `vmap` maps one of them and a size is dynamic.
BatchingRule = Callable[..., Any]
_BATCHING_RULES: dict[str, BatchingRule] = {}


def _register(table: dict[str, Substitute], *names: str) -> Callable[[Substitute], Substitute]:
    def register(function: Substitute) -> Substitute:
        for name in names:
            assert name not in table, f"{name} has two replacements"
            table[name] = function
        return function

    return register


substitute_for = functools.partial(_register, _SUBSTITUTES)
batching_rule_for = functools.partial(_register, _BATCHING_RULES)


@contextmanager
def substitutes_enabled() -> Iterator[None]:
    _libraries()
    with spare_key_on(), old_vmap_replaced(_vmap):
        yield


def _vmap(function: Callable[..., Any], in_dims: Any = 0, out_dims: Any = 0, **options: Any) -> Callable[..., Any]:
    """`torch.vmap` of a function that returns a tuple, in which None may stand for a gradient."""

    def mapped(*args: Any) -> tuple[Any, ...]:
        results: list[Any] = []

        def tensors(*samples: Any) -> list[Tensor]:
            results.extend(function(*samples))
            return [each for each in results if each is not None]

        stacked = iter(torch.vmap(tensors, in_dims, out_dims)(*args))
        return tuple(None if each is None else next(stacked) for each in results)

    return mapped


@functools.cache
def _libraries() -> tuple[torch.library.Library, ...]:
    """The registrations, which last as long as these objects."""
    entries()  # the tables add substitutes of their own
    everything, ops = torch.library.Library("_", "IMPL"), torch.library.Library("aten", "IMPL")
    everything.fallback(torch.library.fallthrough_kernel, SPARE_KEY)
    for name in _SUBSTITUTES | _BATCHING_RULES:
        op = overload_named(name)
        ops.impl(op, functools.partial(_dispatch, name, op), SPARE_KEY, with_keyset=True)
    return everything, ops


def _dispatch(name: str, op: OpOverload, keys: Any, /, *args: Any, **kwargs: Any) -> Any:
    def original(*args: Any, **kwargs: Any) -> Any:
        if name in _BATCHING_RULES and is_in_func_transform():  # come back here as each transform hands the call on
            return op.redispatch(past_the_spare_key(keys), *args, **kwargs)
        with spare_key_off():
            return op(*args, **kwargs)

    recorder = active_recorder()
    original.__name__ = op.overloadpacket.__name__
    if recorder is not None and name in _BATCHING_RULES and _is_mapped_at_dynamic_sizes(args):
        return _BATCHING_RULES[name](op, *args, **kwargs)
    if recorder is not None and name in _SUBSTITUTES:
        return _SUBSTITUTES[name](recorder, original, *args, **kwargs)
    return original(*args, **kwargs)


def _is_mapped_at_dynamic_sizes(args: Any) -> bool:
    tensors = [leaf for leaf in tree_leaves(args) if isinstance(leaf, Tensor)] if is_in_func_transform() else []
    return any(map(is_mapped, tensors)) and has_dynamic_sizes(*tensors)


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


@substitute_for("as_strided_copy")
def _as_strided_copy(recorder: Recorder, original: Any, x: Tensor, *geometry: Any) -> Tensor:
    return x.as_strided(*geometry).clone(memory_format=torch.contiguous_format)


@substitute_for("reshape")
def _reshape(recorder: Recorder, original: Any, x: Tensor, shape: Any) -> Any:
    result = _reshaped_like_the_example(original, x, shape)
    if is_in_doubt(x):
        sizes = tuple(map(from_torch_size, result.shape))
        note_doubt("reshape", x, result, functools.partial(can_be_viewed_as, shape=sizes))
    return result


@substitute_for("flatten.using_ints")
def _flatten(recorder: Recorder, original: Any, x: Tensor, first: int = 0, last: int = -1) -> Any:
    """PyTorch's own would go past our `reshape`."""
    if not is_in_doubt(x) or not all(-x.dim() <= axis < x.dim() for axis in (first, last)):
        return original(x, first, last)
    start, stop = first % x.dim(), last % x.dim() + 1
    if stop - start < 2:
        return original(x, first, last)
    return x.reshape(*x.shape[:start], math.prod(x.shape[start:stop]), *x.shape[stop:])


def _reshaped_like_the_example(original: Any, x: Tensor, shape: Any) -> Any:
    if not isinstance(x, TracedTensor):
        return original(x, shape)
    with no_dispatch():
        reshaped = original(x.example, list(map(at_example, shape)))
        is_view = is_alias_of(reshaped, x.example)
    return x.view(shape) if is_view else aten._unsafe_view(x.clone(memory_format=torch.contiguous_format), shape)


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
