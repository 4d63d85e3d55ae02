"""PyTorch's own primitives, `torch.ops.prims`, as ATen ops. Dynamo and PyTorch's decompositions leave them in graphs.

They are looked up by name, since some exist only once Inductor has been imported.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from decomp.foreign.torch_internals import OpOverload

aten = torch.ops.aten

#: These take the arguments of the ATen op of the same name.
_AS_IN_ATEN = """
    abs acos acosh add as_strided as_strided_scatter asin asinh atan atan2 atanh bitwise_and bitwise_not bitwise_or
    bitwise_xor cat ceil clone cos cosh digamma eq erf erfc exp exp2 expm1 fill floor fmax fmin fmod ge gt hypot
    isfinite le lgamma log log10 log1p log2 lt maximum minimum mul ne neg pow reciprocal remainder reshape round rsqrt
    sign signbit sin sinh sqrt squeeze sub tan tanh trunc where
""".split()  # noqa: SIM905

_RENAMED = {
    "erf_inv": "erfinv", "rev": "flip", "shift_left": "bitwise_left_shift",
    "shift_right_arithmetic": "bitwise_right_shift", "transpose": "permute", "view_of": "alias",
}  # fmt: skip


def _broadcast_in_dim(x: Tensor, shape: Sequence[Any], kept_axes: Sequence[int]) -> Tensor:
    for axis in range(len(shape)):
        if axis not in kept_axes:
            x = x.unsqueeze(axis)
    return x.expand(shape)


def _divide(x: Tensor, y: Tensor) -> Any:
    return aten.div(x, y, rounding_mode=None if torch.result_type(x, y).is_floating_point else "trunc")


def _iota(length: Any, *, start: Any, step: Any, dtype: torch.dtype, **placement: Any) -> Tensor:
    result: Tensor = start + step * torch.arange(length, dtype=dtype)
    return result


def _product(x: Tensor, axes: Sequence[int], *, output_dtype: torch.dtype | None = None) -> Tensor:
    for axis in sorted(axes, reverse=True):
        x = x.prod(axis, dtype=output_dtype or x.dtype)
    return x


def _sum(x: Tensor, axes: Sequence[int], *, output_dtype: torch.dtype | None = None) -> Tensor:
    return x.sum(list(axes), dtype=output_dtype or x.dtype) if axes else x.clone()


_SPELLINGS: dict[str, Callable[..., Any]] = {
    **{name: getattr(aten, name) for name in _AS_IN_ATEN},
    **{name: getattr(aten, theirs) for name, theirs in _RENAMED.items()},
    "amax": lambda x, axes, output_dtype=None: x.amax(axes),
    "amin": lambda x, axes, output_dtype=None: x.amin(axes),
    "broadcast_in_dim": _broadcast_in_dim,
    "collapse": lambda x, first, last: x.flatten(first, last).clone(),
    "collapse_view": lambda x, first, last: x.flatten(first, last),
    "convert_element_type": lambda x, dtype: x.to(dtype, copy=True),
    "device_put": lambda x, device, non_blocking=False: x.clone(),
    "div": _divide,
    "fma": lambda x, y, z: x * y + z,
    "iota": _iota,
    "prod": _product,
    "split_dim": lambda x, axis, outer: x.unflatten(axis, (outer, -1)),
    "sum": _sum,
    "var": lambda x, axes, correction=1, output_dtype=None: x.var(axes, correction=correction),
}


def prims_expansion(op: Any) -> Callable[..., Any] | None:
    """The spelling of `op` in ATen ops, if it is a primitive that has one."""
    is_primitive = isinstance(op, OpOverload) and op.namespace == "prims"
    return _SPELLINGS.get(op.overloadpacket.__name__) if is_primitive else None
