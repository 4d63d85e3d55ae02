"""The fourteen gradient kernels, each written for PyTorch and for XLA, at a round size and an odd one."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import torch
from jax import lax
from torch import Tensor
from torch.nn.functional import interpolate

import decomp
from decomp import ops

aten = torch.ops.aten
Shape = tuple[int, ...]
IMAGES = ((16, 64, 56, 56), (13, 67, 59, 53))
ROWS = ((4096, 1024), (3001, 1237))


@dataclass(frozen=True)
class Case:
    name: str
    shapes: Sequence[Shape]
    inputs: Callable[[Shape], Sequence[Tensor]]
    #: Each input's axes, separated by spaces: a letter for a dynamic size, a dot for a static one.
    axes: str
    in_torch: Callable[..., Any]
    in_jax: Callable[..., Any]
    #: The kernel in our own ops. Without it, the kernel is captured from `in_torch`.
    ours: Callable[[], decomp.Graph] | None = None
    #: Floating-point operations, where those set the limit and not memory.
    flops: Callable[..., float] | None = None
    #: The positions of the inputs that only give a shape.
    unread: Sequence[int] = ()
    #: Where torch.compile cannot trace `in_torch` with dynamic sizes, the same gradient through autograd.
    to_compile: Callable[..., Any] | None = None

    def graph(self) -> decomp.Graph:
        if self.ours is not None:
            return self.ours()
        dynamic = [{axis: name for axis, name in enumerate(names) if name != "."} for names in self.axes.split()]
        return decomp.from_torch(self.in_torch, tuple(self.inputs(self.shapes[1])), dynamic=dynamic)


def pull_back(forward: Callable[..., Any], g: Any, *primals: Any) -> Any:
    """XLA drops the forward pass wherever the gradient does not need it."""
    return jax.vjp(forward, *primals)[1](g)


def amax() -> Case:
    def gradient(x: Any, out: Any, g: Any) -> Any:
        winners = x == out[:, None]
        return winners * (g / winners.sum(1))[:, None]

    def inputs(shape: Shape) -> Sequence[Tensor]:
        x = torch.randn(shape)
        return x, x.amax(1), torch.randn(shape[0])

    def ours() -> decomp.Graph:
        return decomp.trace(lambda x, y, g: ops.amax_grad(x, y, g, axis=1), x="f32[N, C]", y="f32[N]", g="f32[N]")

    return Case("amax", ROWS, inputs, "NC N N", gradient, gradient, ours)


def prelu() -> Case:
    def in_torch(x: Tensor, weight: Tensor, g: Tensor) -> Any:
        x_grad, weight_terms = aten._prelu_kernel_backward(g, x, weight[:, None, None])
        return x_grad, weight_terms.sum((0, 2, 3))

    return Case(
        "prelu",
        IMAGES,
        lambda shape: (torch.randn(shape), torch.rand(shape[1]), torch.randn(shape)),
        "NCHW C NCHW",
        in_torch,
        lambda x, w, g: pull_back(lambda x, w: jnp.where(x > 0, x, w[:, None, None] * x), g, x, w),
        lambda: decomp.trace(ops.prelu_grad, x="f32[N, C, H, W]", weight="f32[C]", out_grad="f32[N, C, H, W]"),
    )


def relu6() -> Case:
    image = "f32[N, C, H, W]"
    return Case(
        "relu6",
        IMAGES,
        lambda shape: ((4 * torch.randn(shape)).clamp(0, 6), torch.randn(shape)),
        "NCHW NCHW",
        lambda out, g: aten.hardtanh_backward(g, out, 0.0, 6.0),
        lambda out, g: jnp.where((out > 0) & (out < 6), g, 0),
        lambda: decomp.trace(lambda out, g: ops.activation_grad(out, g, kind="relu6"), out=image, g=image),
    )


def trilinear() -> Case:
    return Case(
        "trilinear",
        ((2, 16, 32, 32, 32), (3, 11, 29, 35, 31)),
        lambda shape: (torch.randn(shape), torch.randn(*shape[:2], *(2 * n - n % 2 for n in shape[2:]))),
        "NCDHW NCdhw",
        lambda x, g: aten.upsample_trilinear3d_backward(g, g.shape[2:], x.shape, False),
        lambda x, g: pull_back(lambda x: jax.image.resize(x, g.shape, "linear"), g, x),
        unread=[0],
        to_compile=lambda x, g: torch.func.vjp(lambda x: interpolate(x, g.shape[2:], mode="trilinear"), x)[1](g),
    )


def convolution(name: str, shapes: Sequence[Shape], stride: int = 1, groups: int = 1) -> Case:
    rank = len(shapes[0]) - 2

    def inputs(shape: Shape) -> Sequence[Tensor]:
        x, weight = torch.randn(shape), torch.randn(shape[1], shape[1] // groups, *[3] * rank)
        return x, weight, torch.randn(*shape[:2], *((size - 1) // stride + 1 for size in shape[2:]))

    def in_torch(x: Tensor, weight: Tensor, g: Tensor) -> Any:
        settings = [stride] * rank, [1] * rank, [1] * rank, False, [0] * rank, groups
        return aten.convolution_backward(g, x, weight, [weight.shape[0]], *settings, [True] * 3)

    def forward(x: Any, weight: Any) -> Any:
        return lax.conv_general_dilated(x, weight, [stride] * rank, [(1, 1)] * rank, feature_group_count=groups)

    def in_jax(x: Any, weight: Any, g: Any) -> Any:
        return *pull_back(forward, g, x, weight), g.sum((0, *range(2, g.ndim)))

    c, o, space = *("CO" if groups == 1 else ".."), "DHW"[-rank:]
    axes = f"N{c}{space} {o}{c} N{o}{space.lower()}"
    return Case(name, shapes, inputs, axes, in_torch, in_jax, flops=lambda x, w, g: 4 * g.numel() * w[0].numel())


def normalized_grad(x: Any, scale: Any, mean: Any, rstd: Any, g: Any, axes: Shape, across: Shape) -> Any:
    unit, scaled = (x - mean) * rstd, g * scale
    x_grad = rstd * (scaled - scaled.mean(axes, keepdims=True) - unit * (scaled * unit).mean(axes, keepdims=True))
    return x_grad, (g * unit).sum(across), g.sum(across)


def layer_norm() -> Case:
    def inputs(shape: Shape) -> Sequence[Tensor]:
        x, weight = torch.randn(shape), torch.randn(shape[1])
        return x, weight, *aten.native_layer_norm(x, shape[1:], weight, weight, 1e-5)[1:], torch.randn(shape)

    def in_torch(x: Tensor, weight: Tensor, mean: Tensor, rstd: Tensor, g: Tensor) -> Any:
        return aten.native_layer_norm_backward(g, x, x.shape[1:], mean, rstd, weight, weight, [True] * 3)

    return Case("layer norm", ROWS, inputs, "NC C N. N. NC", in_torch, lambda *args: normalized_grad(*args, (1,), (0,)))


def batch_norm() -> Case:
    def inputs(shape: Shape) -> Sequence[Tensor]:
        x, weight = torch.randn(shape), torch.randn(shape[1])
        return (
            x,
            weight,
            *aten.native_batch_norm(x, weight, weight, None, None, True, 0.1, 1e-5)[1:],
            torch.randn(shape),
        )

    def in_torch(x: Tensor, weight: Tensor, mean: Tensor, rstd: Tensor, g: Tensor) -> Any:
        return aten.native_batch_norm_backward(g, x, weight, None, None, mean, rstd, True, 1e-5, [True] * 3)

    def in_jax(x: Any, weight: Any, mean: Any, rstd: Any, g: Any) -> Any:
        weight, mean, rstd = (each[:, None, None] for each in (weight, mean, rstd))
        return normalized_grad(x, weight, mean, rstd, g, (0, 2, 3), (0, 2, 3))

    return Case("batch norm", IMAGES, inputs, "NCHW C C C NCHW", in_torch, in_jax)


def softmax() -> Case:
    return Case(
        "softmax",
        ROWS,
        lambda shape: (torch.randn(shape).softmax(1), torch.randn(shape)),
        "NC NC",
        lambda out, g: aten._softmax_backward_data(g, out, 1, torch.float32),
        lambda out, g: out * (g - (g * out).sum(1, keepdims=True)),
    )


def gelu() -> Case:
    return Case(
        "gelu",
        ROWS,
        lambda shape: (torch.randn(shape), torch.randn(shape)),
        "NC NC",
        lambda x, g: aten.gelu_backward(g, x),
        lambda x, g: g * (0.5 + 0.5 * lax.erf(x / math.sqrt(2)) + x * jnp.exp(-x * x / 2) / math.sqrt(2 * math.pi)),
    )


#: 3x3 windows, stride 2, padding 1.
TORCH_WINDOWS = [3, 3], [2, 2], [1, 1]
JAX_WINDOWS = (1, 1, 3, 3), (1, 1, 2, 2), ((0, 0), (0, 0), (1, 1), (1, 1))


def max_pool() -> Case:
    def inputs(shape: Shape) -> Sequence[Tensor]:
        x = torch.randn(shape)
        out, indices = aten.max_pool2d_with_indices(x, *TORCH_WINDOWS)
        return x, indices, torch.randn_like(out)

    def in_jax(x: Any, indices: Any, g: Any) -> Any:
        planes = x.shape[0] * x.shape[1]
        blank = jnp.zeros((planes, x.shape[2] * x.shape[3]), g.dtype)
        return (
            blank.at[jnp.arange(planes)[:, None], indices.reshape(planes, -1)]
            .add(g.reshape(planes, -1))
            .reshape(x.shape)
        )

    def in_torch(x: Tensor, indices: Tensor, g: Tensor) -> Any:
        return aten.max_pool2d_with_indices_backward(g, x, *TORCH_WINDOWS, [1, 1], False, indices)

    return Case("max pool", IMAGES, inputs, "NCHW NChw NChw", in_torch, in_jax, unread=[0])


def average_pool() -> Case:
    def inputs(shape: Shape) -> Sequence[Tensor]:
        x = torch.randn(shape)
        return x, torch.randn_like(aten.avg_pool2d(x, *TORCH_WINDOWS))

    return Case(
        "average pool",
        IMAGES,
        inputs,
        "NCHW NChw",
        lambda x, g: aten.avg_pool2d_backward(g, x, *TORCH_WINDOWS, False, True, None),
        lambda x, g: pull_back(lambda x: lax.reduce_window(x, 0.0, lax.add, *JAX_WINDOWS) / 9, g, x),
        unread=[0],
    )


CASES = (
    amax(),
    prelu(),
    relu6(),
    trilinear(),
    convolution("conv 3x3", IMAGES),
    convolution("conv strided", IMAGES, stride=2),
    convolution("conv depthwise", (IMAGES[0], (13, 64, 59, 53)), groups=64),
    convolution("conv 3-D", ((2, 16, 32, 32, 32), (3, 19, 27, 31, 29))),
    layer_norm(),
    batch_norm(),
    softmax(),
    gelu(),
    max_pool(),
    average_pool(),
)
