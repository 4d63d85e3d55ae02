"""Max, average, adaptive and fractional pooling, and unpooling."""

from functools import partial
from typing import Any

import torch

from decomp import ops
from decomp.frontends.torch.recorder import Recorder
from decomp.frontends.torch.substitutes import substitute_for
from decomp.frontends.torch.table import aten
from primitives import Value
from primitives.checks import per_axis, require
from shape_infer import Shape, lt


def _windows(rank: int, kernel_size: Any, stride: Any, padding: Any, **rest: Any) -> dict[str, Any]:
    taps = per_axis(kernel_size, rank, "kernel_size")
    return dict(kernel_size=taps, stride=stride or taps, padding=padding, **rest)


def _maximising(rank: int, x: Value, *settings: Any) -> dict[str, Any]:
    kernel_size, stride, padding, dilation, ceil_mode = settings
    lows, gaps = per_axis(padding, rank, "padding"), per_axis(dilation, rank, "dilation")
    reason = f"A window should hold an element of {x.type}, or PyTorch's indices point outside it."
    for extent, low, gap in zip(x.shape[-rank:], lows, gaps):
        require(lt(-low % gap, extent), reason)
    return _windows(rank, kernel_size, stride, padding, dilation=dilation, ceil_mode=ceil_mode)


def max_pool(rank: int, x: Value, *settings: Any) -> tuple[Value, Value]:
    attrs = _maximising(rank, x, *settings)
    return ops.max_pool(x, **attrs), ops.max_pool_indices(x, **attrs)


def max_pool_backward(rank: int, grad: Value, x: Value, *settings: Any) -> Value:
    return ops.max_pool_grad(x, settings[-1], grad, **_maximising(rank, x, *settings[:-1]))


@substitute_for("max_pool1d")
def max_pool1d(recorder: Recorder, original: Any, *args: Any) -> Any:
    """PyTorch's own would fix the length."""
    return torch.ops.aten.max_pool1d_with_indices(*args)[0]


def _averaging(rank: int, *settings: Any) -> dict[str, Any]:
    *sizes, ceil_mode, count_include_pad, divisor = settings
    return _windows(rank, *sizes, ceil_mode=ceil_mode, count_include_pad=count_include_pad, divisor_override=divisor)


def avg_pool(rank: int, x: Value, *settings: Any) -> Value:
    return ops.avg_pool(x, **_averaging(rank, *settings))


def avg_pool_backward(rank: int, grad: Value, x: Value, *settings: Any) -> Value:
    return ops.avg_pool_grad(x, grad, **_averaging(rank, *settings))


@aten("_adaptive_avg_pool2d", "_adaptive_avg_pool3d")
def adaptive_avg_pool(x: Value, size: Shape) -> Value:
    return ops.adaptive_avg_pool(x, output_size=size)


def adaptive_avg_pool_backward(rank: int, grad: Value, x: Value) -> Value:
    return ops.adaptive_avg_pool_grad(x, grad, output_size=grad.shape[-rank:])


@aten("adaptive_max_pool2d", "adaptive_max_pool3d")
def adaptive_max_pool(x: Value, size: Shape) -> tuple[Value, Value]:
    return ops.adaptive_max_pool(x, output_size=size), ops.adaptive_max_pool_indices(x, output_size=size)


def adaptive_max_pool_backward(rank: int, grad: Value, x: Value, indices: Value) -> Value:
    return ops.adaptive_max_pool_grad(x, indices, grad, output_size=grad.shape[-rank:])


for _rank in (2, 3):
    aten(f"max_pool{_rank}d_with_indices")(partial(max_pool, _rank))
    aten(f"max_pool{_rank}d_with_indices_backward")(partial(max_pool_backward, _rank))
    aten(f"avg_pool{_rank}d")(partial(avg_pool, _rank))
    aten(f"avg_pool{_rank}d_backward")(partial(avg_pool_backward, _rank))
    aten(f"_adaptive_avg_pool{_rank}d_backward")(partial(adaptive_avg_pool_backward, _rank))
    aten(f"adaptive_max_pool{_rank}d_backward")(partial(adaptive_max_pool_backward, _rank))


@aten("fractional_max_pool2d", "fractional_max_pool3d")
def fractional_max_pool(x: Value, kernel_size: Shape, size: Shape, samples: Value) -> tuple[Value, Value]:
    if len(size) == 2:  # in 2-D alone, the width's sample comes first
        samples = samples[..., ::-1]
    samples = samples[0] if x.ndim == len(size) + 1 else samples
    attrs = dict(kernel_size=kernel_size, output_size=size)
    return ops.fractional_max_pool(x, samples, **attrs), ops.fractional_max_pool_indices(x, samples, **attrs)


@aten("fractional_max_pool2d_backward", "fractional_max_pool3d_backward")
def fractional_max_pool_backward(grad: Value, x: Value, kernel_size: Shape, size: Shape, indices: Value) -> Value:
    return ops.fractional_max_pool_grad(x, indices, grad, kernel_size=kernel_size, output_size=size)


@aten("max_unpool2d", "max_unpool3d")
def max_unpool(x: Value, indices: Value, size: Shape, *stride_and_padding: Shape) -> Value:
    return ops.max_unpool(x, indices, output_size=size)
