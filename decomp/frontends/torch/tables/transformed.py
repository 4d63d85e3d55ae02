"""Ops under `torch.func` or forward-mode autograd, where PyTorch's formulas for them take static sizes only."""

from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from decomp.foreign.torch_internals import composite_kernel, is_in_dual_level, is_in_func_transform
from decomp.frontends.torch.recorder import Recorder
from decomp.frontends.torch.sizes.symbolic import has_dynamic_sizes
from decomp.frontends.torch.substitutes import substitute_for
from decomp.frontends.torch.table import expansion
from decomp.frontends.torch.tables.spellings import MEAN, UNREDUCED, per_channel, standardized, widened

aten = torch.ops.aten
Optional = Tensor | None


def is_transformed() -> bool:
    return is_in_func_transform() or is_in_dual_level()


def _is_spelled(x: Tensor) -> bool:
    return is_transformed() and has_dynamic_sizes(x)


@expansion("_efficientzerotensor")
def zero_tangent(*args: Any, **kwargs: Any) -> Any:
    """PyTorch's own has no memory, and the key that makes up for that is off where the example runs."""
    return aten.zeros(*args, **kwargs)


@expansion("_new_zeros_with_same_feature_meta")
def blank_tangent(tangent: Tensor, primal: Tensor, *, self_num_batch_dims: int = 0) -> Tensor:
    """Zeros that lie in memory as `primal` does, for each of the tangent's samples."""
    return torch.zeros_like(primal.expand(*tangent.shape[:self_num_batch_dims], *primal.shape), dtype=tangent.dtype)


@expansion("_has_same_storage_numel")
def has_same_storage(a: Tensor, b: Tensor) -> bool:
    """Forward-mode autograd asks, to spare a copy of a tangent."""
    return True


@expansion("is_same_size")
def is_same_size(a: Tensor, b: Tensor) -> bool:
    return a.shape == b.shape


def _affine(normal: Tensor, like: Tensor, weight: Optional, bias: Optional) -> Tensor:
    scaled = normal if weight is None else normal * weight
    return (scaled if bias is None else scaled + bias).to(like.dtype)


def _affine_by_channel(normal: Tensor, like: Tensor, *vectors: Optional) -> Tensor:
    return _affine(normal, like, *(None if each is None else per_channel(each, like) for each in vectors))


@substitute_for("linear")
def linear(recorder: Recorder, original: Any, x: Tensor, weight: Tensor, bias: Optional = None) -> Any:
    if bias is None or not _is_spelled(x):
        return original(x, weight, bias)
    product = original(x, weight)
    return product + bias.to(product.dtype)


@substitute_for("layer_norm")
def layer_norm(
    recorder: Recorder, original: Any, x: Tensor, shape: Any, weight: Optional = None, bias: Optional = None,
    eps: float = 1e-5, *rest: Any,
) -> Any:  # fmt: skip
    if not _is_spelled(x) or x.shape[-len(shape) :] != tuple(shape):
        return original(x, shape, weight, bias, eps, *rest)
    return _affine(standardized(x, [*range(-len(shape), 0)], eps), x, weight, bias)


@substitute_for("group_norm")
def group_norm(
    recorder: Recorder, original: Any, x: Tensor, groups: int, weight: Optional = None, bias: Optional = None,
    eps: float = 1e-5, *rest: Any,
) -> Any:  # fmt: skip
    if not has_dynamic_sizes(x):
        return original(x, groups, weight, bias, eps, *rest)
    if not is_transformed():
        pytorchs: Any = composite_kernel(aten.group_norm.default)  # unlike `original`, it reaches our other substitutes
        return pytorchs(x, groups, weight, bias, eps, *rest)
    normal = standardized(x.unflatten(1, (groups, -1)), [*range(2, x.dim() + 1)], eps)
    return _affine_by_channel(normal.flatten(1, 2), x, weight, bias)


@substitute_for("batch_norm")
def batch_norm(recorder: Recorder, original: Any, x: Tensor, weight: Optional, bias: Optional, *rest: Any) -> Any:
    if not _is_spelled(x):
        return original(x, weight, bias, *rest)
    running_mean, running_var, training, _, eps, _ = rest
    if training:
        normal = standardized(x, [0, *range(2, x.dim())], eps)
        if running_mean is not None:
            original(x.detach(), None, None, *rest)  # updates the running statistics
    else:
        normal = (widened(x) - per_channel(running_mean, x)) * per_channel(widened(running_var) + eps, x).rsqrt()
    return _affine_by_channel(normal, x, weight, bias)


@substitute_for("scaled_dot_product_attention")
def attention(recorder: Recorder, original: Any, query: Tensor, *args: Any, **kwargs: Any) -> Any:
    with sdpa_kernel(SDPBackend.MATH) if _is_spelled(query) else nullcontext():
        return original(query, *args, **kwargs)


@substitute_for("nll_loss_nd")
def nll_loss(
    recorder: Recorder, original: Any, x: Tensor, target: Tensor, weight: Optional = None, reduction: int = MEAN,
    ignored: int = -100,
) -> Any:  # fmt: skip
    if not _is_spelled(x):
        return original(x, target, weight, reduction, ignored)
    axis, counts = min(x.dim() - 1, 1), target != ignored
    classes = torch.where(counts, target, 0).long()
    shares = torch.where(counts, 1 if weight is None else weight[classes], 0).to(x.dtype)
    terms = torch.where(counts, -x.gather(axis, classes.unsqueeze(axis)).squeeze(axis) * shares, 0)
    if reduction == UNREDUCED:
        return terms
    return terms.sum() / shares.sum() if reduction == MEAN else terms.sum()


@substitute_for("cat", "stack")
def join(recorder: Recorder, original: Any, parts: Sequence[Tensor], *axis: int) -> Any:
    """PyTorch cannot make up a tangent of dynamic size, so a zero that has all their tangents is added to each part."""
    if is_in_dual_level() and has_dynamic_sizes(*parts) and all(part.is_floating_point() for part in parts):
        zero = sum(part[..., None][..., :0].sum() for part in parts)
        parts = [part + zero for part in parts]
    return original(parts, *axis)


@substitute_for("feature_dropout")
def drop_channels(recorder: Recorder, original: Any, x: Tensor, p: float, train: bool) -> Any:
    if not _is_spelled(x) or x.dim() < 2:
        return original(x, p, train)
    return x * torch.dropout(x.new_ones(*x.shape[:2], *[1] * (x.dim() - 2)), p, train)


@substitute_for("glu")
def glu(recorder: Recorder, original: Any, x: Tensor, axis: int = -1) -> Any:
    if not is_transformed():
        return original(x, axis)
    value, gate = x.split([x.shape[axis] // 2] * 2, axis)
    return value * gate.sigmoid()
