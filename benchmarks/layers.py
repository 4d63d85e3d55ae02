"""Timing ordinary layers, forward and backward, beside eager PyTorch."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

import decomp
from benchmarks.layer_cases import Layer
from benchmarks.timing import EAGER, OURS, PAUSE_SECONDS, Row, expect_close, median_seconds

BLAS = "NumPy's BLAS"
_SECONDS_PER_TURN = 0.06
#: OpenBLAS's threads spin for longer than PyTorch's and ours.
_PAUSE_AFTER_BLAS = 0.2


def measure(layer: Layer, threads: int) -> Row:
    shape = "x".join(map(str, _shapes(layer)[0]))
    pause = _PAUSE_AFTER_BLAS if layer.is_product else PAUSE_SECONDS
    return Row(layer.name, shape, median_seconds(checked_rivals(layer, threads), _SECONDS_PER_TURN, pause))


def checked_rivals(layer: Layer, threads: int) -> dict[str, Callable[[], Any]]:
    """Each gives the layer's result and its gradients, and has been compared with PyTorch in float64."""

    def both_passes(*tensors: Tensor) -> tuple[Tensor, ...]:
        *inputs, out_grad = tensors
        out = layer.forward(*inputs)
        gradients = torch.autograd.grad(out, [x for x in inputs if x.requires_grad], out_grad)
        return out.detach(), *(each.contiguous() for each in gradients)  # dense, as `backward` leaves them

    tensors = _example(layer)
    arrays = [tensor.detach().numpy() for tensor in tensors]
    dynamic = [{at: name for at, name in enumerate(each.axes) if isinstance(name, str)} for each in layer.arguments]
    (out,) = decomp.from_torch(layer.forward, tensors[:-1], dynamic).outputs.values()
    dynamic.append({axis: f"out{axis}" for axis, size in enumerate(out.shape) if not isinstance(size, int)})
    ours = decomp.compile(decomp.from_torch(both_passes, tensors, dynamic), backend="native", threads=threads)
    rivals: dict[str, Callable[[], Any]] = {OURS: lambda: ours(*arrays), EAGER: lambda: both_passes(*tensors)}
    if layer.is_product:
        rivals[BLAS] = lambda: _product_in_numpy(*arrays)
    expected = both_passes(*(x.double() if x.is_floating_point() else x for x in tensors))
    for name, run in rivals.items():
        for actual, wanted in zip(run(), expected, strict=True):
            expect_close(f"{layer.name}: {name}", actual, wanted)
    return rivals


def _shapes(layer: Layer) -> list[tuple[int, ...]]:
    return [
        tuple(layer.sizes[axis] if isinstance(axis, str) else axis for axis in argument.axes)
        for argument in layer.arguments
    ]


def _example(layer: Layer) -> list[Tensor]:
    """The layer's arguments, and a gradient for its result."""
    torch.manual_seed(0)
    pairs = zip(layer.arguments, _shapes(layer))
    inputs = [argument.fill(shape).requires_grad_(argument.has_gradient) for argument, shape in pairs]
    return [*inputs, torch.randn(layer.forward(*inputs).shape)]


def _product_in_numpy(a: Any, b: Any, out_grad: Any) -> Sequence[Any]:
    return a @ b, out_grad @ np.swapaxes(b, -1, -2), np.swapaxes(a, -1, -2) @ out_grad
