"""Ordinary PyTorch layers and functions, each at one ordinary shape."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor


class Argument(NamedTuple):
    #: A name stands for a dynamic size, and a number for a static one.
    axes: tuple[str | int, ...]
    fill: Callable[[tuple[int, ...]], Tensor]
    has_gradient: bool


class Layer(NamedTuple):
    name: str
    forward: Callable[..., Tensor]
    arguments: list[Argument]
    sizes: dict[str, int]
    #: Whether it is `a @ b`, which NumPy's BLAS does too.
    is_product: bool = False


def normal(*axes: str | int) -> Argument:
    return Argument(axes, torch.randn, True)


def positive(*axes: str | int) -> Argument:
    return Argument(axes, lambda shape: torch.rand(shape) + 0.5, True)


def distinct(*axes: str | int) -> Argument:
    """With no ties, where PyTorch does not say which element it takes."""
    return Argument(axes, lambda shape: torch.randperm(torch.Size(shape).numel()).view(shape) / 2**20, True)


def fractions(*axes: str | int) -> Argument:
    """Between 0 and 1, with no gradient."""
    return Argument(axes, torch.rand, False)


def below(limit: int, *axes: str | int) -> Argument:
    return Argument(axes, lambda shape: torch.randint(limit, shape), False)


def layer(name: str, forward: Callable[..., Any], *arguments: Argument, **sizes: int) -> Layer:
    return Layer(name, forward, list(arguments), sizes)


def product(name: str, a: Argument, b: Argument, **sizes: int) -> Layer:
    return Layer(name, torch.matmul, [a, b], sizes, is_product=True)


def on_rows(name: str, forward: Callable[..., Any], *arguments: Argument) -> Layer:
    """On a matrix, unless other arguments are given."""
    return layer(name, forward, *(arguments or [ROWS]), N=1024, C=1000)


def on_images(name: str, forward: Callable[..., Any], *weights: Argument) -> Layer:
    return layer(name, forward, normal("N", 64, "H", "W"), *weights, N=8, H=56, W=56)


def on_tokens(name: str, forward: Callable[..., Any], *weights: Argument) -> Layer:
    return layer(name, forward, normal("B", "T", 768), *weights, B=8, T=197)


def rotary(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    first, second = x.chunk(2, -1)
    return x * cos + torch.cat([-second, first], -1) * sin


def lstm_cell(x: Tensor, hidden: Tensor, cell: Tensor, *weights: Tensor) -> Tensor:
    return torch.cat(torch.lstm_cell(x, [hidden, cell], *weights), 1)


def cell_weights(gates: int) -> list[Argument]:
    scaled = Argument((gates * 256, 256), lambda shape: torch.randn(shape) / 16, True)
    return [scaled, scaled, normal(gates * 256), normal(gates * 256)]


ROWS, STATE, HEADS = normal("N", "C"), normal("B", 256), normal("B", 8, "T", 64)
PER_CHANNEL, PER_FEATURE = normal(64), normal(768)

PRODUCTS = [
    product("matmul", normal("M", "K"), normal("K", "N"), M=512, K=512, N=512),
    product("matmul, few rows", normal("M", "K"), normal("K", "N"), M=8, K=1024, N=1024),
    product("matmul, tall", normal("M", "K"), normal("K", "N"), M=16384, K=64, N=32),
    product("batched matmul", normal("B", "M", "K"), normal("B", "K", "N"), B=48, M=128, K=64, N=128),
    product("tiny batched matmul", normal("B", 4, 4), normal("B", 4, 4), B=16384),
    on_tokens("linear", F.linear, normal(768, 768), PER_FEATURE),
    layer("attention", F.scaled_dot_product_attention, HEADS, HEADS, HEADS, B=4, T=197),
    layer("LSTM cell", lstm_cell, STATE, STATE, STATE, *cell_weights(4), B=64),
    layer("GRU cell", torch.gru_cell, STATE, STATE, *cell_weights(3), B=64),
]

CONVOLUTIONS = [
    on_images("conv 1x1", F.conv2d, normal(128, 64, 1, 1), normal(128)),
    on_images("conv 3x3", lambda x, w: F.conv2d(x, w, padding=1), normal(64, 64, 3, 3)),
    on_images("conv grouped", lambda x, w: F.conv2d(x, w, padding=1, groups=8), normal(64, 8, 3, 3)),
    on_images("conv transposed", lambda x, w: F.conv_transpose2d(x, w, stride=2), normal(64, 32, 2, 2)),
    on_images("depthwise", lambda x, w: F.conv2d(x, w, padding=1, groups=64), normal(64, 1, 3, 3)),
    on_images("depthwise strided", lambda x, w: F.conv2d(x, w, None, 2, 1, groups=64), normal(64, 1, 3, 3)),
    on_images("depthwise 7x7", lambda x, w: F.conv2d(x, w, padding=3, groups=64), normal(64, 1, 7, 7)),
    layer("conv 1-D", lambda x, w: F.conv1d(x, w, padding=2), normal("N", 64, "T"), normal(128, 64, 5), N=8, T=1000),
]

ELEMENTWISE = [
    on_rows("relu", F.relu),
    on_rows("gelu", F.gelu),
    on_rows("gelu, tanh", lambda x: F.gelu(x, approximate="tanh")),
    on_rows("silu", F.silu),
    on_rows("sigmoid", torch.sigmoid),
    on_rows("tanh", torch.tanh),
    on_rows("elu", F.elu),
    on_rows("softplus", F.softplus),
    on_rows("mish", F.mish),
    on_rows("hardswish", F.hardswish),
    on_tokens("glu", F.glu),
    on_rows("exp", torch.exp),
    on_rows("log", torch.log, positive("N", "C")),
    on_rows("rsqrt", torch.rsqrt, positive("N", "C")),
    on_rows("sin", torch.sin),
    on_rows("cos", torch.cos),
    on_rows("atan2", torch.atan2, ROWS, ROWS),
    on_rows("pow", lambda x: x**1.7, positive("N", "C")),
    on_rows("pow of tensors", torch.pow, positive("N", "C"), ROWS),
    layer("rotary embedding", rotary, HEADS, fractions("T", 64), fractions("T", 64), B=8, T=256),
]

NORMS_AND_SUMS = [
    on_tokens("layer norm", lambda x, w, b: F.layer_norm(x, [768], w, b), PER_FEATURE, PER_FEATURE),
    on_tokens("rms norm", lambda x, w: F.rms_norm(x, [768], w, 1e-6), PER_FEATURE),
    on_images("batch norm", lambda x, w, b: F.batch_norm(x, None, None, w, b, True), PER_CHANNEL, PER_CHANNEL),
    on_images("group norm", lambda x, w, b: F.group_norm(x, 8, w, b), PER_CHANNEL, PER_CHANNEL),
    on_images("instance norm", F.instance_norm),
    on_rows("normalize", F.normalize),
    on_rows("softmax", lambda x: x.softmax(1)),
    on_images("softmax of channels", lambda x: x.softmax(1)),
    on_rows("log softmax", lambda x: x.log_softmax(1)),
    on_rows("logsumexp", lambda x: x.logsumexp(1)),
    on_rows("variance of columns", lambda x: x.var(0)),
    on_rows("max with indices", lambda x: x.max(1).values),
    on_rows("cumsum", lambda x: x.cumsum(1)),
]

LOSSES = [
    on_rows("cross entropy", F.cross_entropy, ROWS, below(1000, "N")),
    on_rows("binary cross entropy", F.binary_cross_entropy_with_logits, ROWS, fractions("N", "C")),
    on_rows("mse loss", F.mse_loss, ROWS, fractions("N", "C")),
    on_rows("smooth l1 loss", F.smooth_l1_loss, ROWS, fractions("N", "C")),
    on_rows("cosine similarity", F.cosine_similarity, ROWS, ROWS),
]

RESAMPLING = [
    on_images("max pool", lambda x: F.max_pool2d(x, 3, 2, 1)),
    on_images("average pool", lambda x: F.avg_pool2d(x, 2)),
    on_images("global average pool", lambda x: F.adaptive_avg_pool2d(x, 1)),
    on_images("adaptive average pool", lambda x: F.adaptive_avg_pool2d(x, 6)),
    on_images("adaptive max pool", lambda x: F.adaptive_max_pool2d(x, 6)),
    on_images("nearest upsampling", lambda x: F.interpolate(x, scale_factor=2)),
    on_images("bilinear upsampling", lambda x: F.interpolate(x, scale_factor=2, mode="bilinear")),
    on_images("pixel shuffle", lambda x: F.pixel_shuffle(x, 2)),
    on_images("zero padding", lambda x: F.pad(x, [1, 1, 1, 1])),
    on_images("reflection padding", lambda x: F.pad(x, [2, 2, 2, 2], mode="reflect")),
]

MOVEMENT = [
    on_rows("transposed copy", lambda x: x.t().contiguous()),
    on_images("channels last", lambda x: x.permute(0, 2, 3, 1).contiguous()),
    on_rows("concatenation", lambda x, y: torch.cat([x, y], 1), ROWS, ROWS),
    layer("embedding", F.embedding, below(8000, "B", "T"), normal(8000, 256), B=32, T=128),
    on_rows("gather", lambda x, at: x.gather(1, at), ROWS, below(1000, "N", 256)),
    layer(
        "index add",
        lambda x, at, rows: x.index_add(0, at, rows),
        *(normal("N", 64), below(4096, "E"), normal("E", 64)),
        N=4096,
        E=20000,
    ),
    on_rows("masked fill", lambda x, mask: x.masked_fill(mask < 0.5, 0), ROWS, fractions("N", "C")),
    on_rows("topk", lambda x: x.topk(5).values, distinct("N", "C")),
    layer("sort", lambda x: x.sort().values, distinct("N", "C"), N=256, C=1000),
]

LAYERS = [*PRODUCTS, *CONVOLUTIONS, *ELEMENTWISE, *NORMS_AND_SUMS, *LOSSES, *RESAMPLING, *MOVEMENT]
