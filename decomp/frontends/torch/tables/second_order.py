"""Backward ops that autograd may differentiate again, with formulas of its own that take static sizes only."""

from typing import Any

import torch
from torch import Tensor

from decomp.frontends.torch.recorder import Recorder
from decomp.frontends.torch.sizes.symbolic import has_dynamic_sizes
from decomp.frontends.torch.substitutes import substitute_for
from decomp.frontends.torch.tables.spellings import (
    embedding_gradient,
    for_each_axis,
    grid_sample,
    patches,
    per_channel,
    widened,
)
from decomp.frontends.torch.tables.transformed import is_transformed

aten = torch.ops.aten


def _needs_our_formula(*tensors: Tensor | None) -> bool:
    is_recorded = torch.is_grad_enabled() and any(x is not None and x.requires_grad for x in tensors)
    return (is_recorded or is_transformed()) and has_dynamic_sizes(*tensors)


class _ConvolutionBackward(torch.autograd.Function):
    """It is linear in each operand, so its gradients are convolutions and their backward ops again."""

    @staticmethod
    def forward(ctx: Any, grad: Tensor, x: Tensor, weight: Tensor, bias_shape: Any, settings: Any, mask: Any) -> Any:
        ctx.save_for_backward(grad, x, weight)
        ctx.set_materialize_grads(False)
        ctx.settings = settings
        return aten.convolution_backward(grad, x, weight, bias_shape, *settings, mask)

    @staticmethod
    def backward(ctx: Any, of_x: Tensor | None, of_weight: Tensor | None, of_bias: Tensor | None) -> Any:
        grad, x, weight = ctx.saved_tensors
        terms, x_grad, weight_grad = [], None, None
        if of_x is not None:
            terms.append(aten.convolution(of_x, weight, None, *ctx.settings))
            weight_grad = aten.convolution_backward(grad, of_x, weight, None, *ctx.settings, [False, True, False])[1]
        if of_weight is not None:
            terms.append(aten.convolution(x, of_weight, None, *ctx.settings))
            x_grad = aten.convolution_backward(grad, x, of_weight, None, *ctx.settings, [True, False, False])[0]
        if of_bias is not None:
            terms.append(per_channel(of_bias, grad).expand_as(grad))
        return sum(terms[1:], terms[0]) if terms else None, x_grad, weight_grad, None, None, None


def _convolution_gradients(grad: Tensor, x: Tensor, weight: Tensor, settings: Any, mask: Any) -> Any:
    """In ops that `vmap` can map, so that each sample may have a gradient of the weight."""
    stride, padding, dilation = (for_each_axis(each, x.dim() - 2) for each in settings[:3])
    transposed, _, groups = settings[3:]
    x_grad = weight_grad = None
    if mask[0]:
        none, slack = [0] * len(stride), [step - 1 for step in stride]
        if transposed:
            x_grad, starts = aten.convolution(grad, weight, None, stride, padding, dilation, False, none, groups), none
        else:
            x_grad, starts = aten.convolution(grad, weight, None, stride, none, dilation, True, slack, groups), padding
        x_grad = x_grad[:, :, *(slice(start, start + size) for start, size in zip(starts, x.shape[2:]))]
        x_grad = x_grad.reshape(x.shape)
    if mask[1]:
        image, factor = (grad, x) if transposed else (x, grad)
        windows = patches(image, weight.shape[2:], stride, padding, dilation)
        used: list[Any] = [slice(size) for size in factor.shape[2:]]
        windows = windows[:, :, :, *used].reshape(*windows.shape[:3], *factor.shape[2:])
        by_group = (each.unflatten(1, (groups, -1)) for each in (windows, factor))
        weight_grad = torch.einsum("ngik...,ngo...->goik", *by_group).reshape(weight.shape)
    return x_grad, weight_grad, grad.sum([0, *range(2, grad.dim())]) if mask[2] else None


@substitute_for("convolution_backward")
def convolution_backward(recorder: Recorder, original: Any, grad: Tensor, x: Tensor, weight: Tensor, *rest: Any) -> Any:
    if not _needs_our_formula(grad, x, weight):
        return original(grad, x, weight, *rest)
    if is_transformed():
        return _convolution_gradients(grad, x, weight, rest[1:-1], rest[-1])
    return _ConvolutionBackward.apply(grad, x, weight, rest[0], rest[1:-1], rest[-1])  # type: ignore[no-untyped-call]


def _through_statistics(pull: Tensor, normal: Tensor, axes: list[int]) -> Tensor:
    """The gradient of a standardized tensor, less the parts that its mean and its variance take up."""
    return pull - pull.mean(axes, keepdim=True) - normal * (pull * normal).mean(axes, keepdim=True)


@substitute_for("native_batch_norm_backward")
def batch_norm_backward(
    recorder: Recorder, original: Any, grad: Tensor, x: Tensor, weight: Tensor | None, *rest: Any
) -> Any:
    if not _needs_our_formula(grad, x, weight):
        return original(grad, x, weight, *rest)
    running_mean, running_var, _, _, training, eps, mask = rest
    axes, wide = [0, *range(2, x.dim())], widened(x)
    centred = wide - (wide.mean(axes, keepdim=True) if training else per_channel(running_mean, x))
    variance = centred.square().mean(axes, keepdim=True) if training else per_channel(running_var, x)
    scale = (variance.to(wide.dtype) + eps).rsqrt()
    normal, pull = centred * scale, grad.to(wide.dtype)
    factor = scale if weight is None else scale * per_channel(weight, x)
    x_grad = factor * (_through_statistics(pull, normal, axes) if training else pull)
    dtype = x.dtype if weight is None else weight.dtype
    results = x_grad.to(x.dtype), (pull * normal).sum(axes).to(dtype), pull.sum(axes).to(dtype)
    return tuple(result if wanted else None for result, wanted in zip(results, mask))


@substitute_for("embedding_dense_backward")
def embedding_backward(recorder: Recorder, original: Any, grad: Tensor, indices: Tensor, *rest: Any) -> Any:
    if not _needs_our_formula(grad, indices):
        return original(grad, indices, *rest)
    return embedding_gradient(grad, indices, *rest)


@substitute_for("glu_backward")
def glu_backward(recorder: Recorder, original: Any, grad: Tensor, x: Tensor, axis: int) -> Any:
    if not _needs_our_formula(grad, x):
        return original(grad, x, axis)
    value, gate = x.split([x.shape[axis] // 2] * 2, axis)
    opening = gate.sigmoid()
    return torch.cat([grad * opening, grad * value * opening * (1 - opening)], axis)


@substitute_for("grid_sampler_2d_backward", "grid_sampler_3d_backward")
def grid_sample_backward(recorder: Recorder, original: Any, grad: Tensor, x: Tensor, grid: Tensor, *rest: Any) -> Any:
    if not _needs_our_formula(grad, x, grid):
        return original(grad, x, grid, *rest)
    *settings, mask = rest
    pull_back = torch.func.vjp(lambda x, grid: grid_sample(x, grid, *settings), x, grid)[1]
    return tuple(result if wanted else None for result, wanted in zip(pull_back(grad), mask))


class _GroupNorm(torch.autograd.Function):
    """Where a backward pass is recorded, PyTorch 2.14's own reads the sizes as plain numbers."""

    @staticmethod
    def forward(ctx: Any, original: Any, x: Tensor, weight: Any, bias: Any, layout: Any, eps: float) -> Any:
        out, mean, scale = original(x, weight, bias, *layout, eps)
        ctx.save_for_backward(x, weight, mean, scale)
        ctx.layout, ctx.eps = layout, eps
        ctx.mark_non_differentiable(mean, scale)
        return out, mean, scale

    @staticmethod
    def backward(ctx: Any, grad: Tensor, *unused: Tensor) -> Any:
        x, weight, mean, scale = ctx.saved_tensors
        mask = ctx.needs_input_grad[1:4]
        if torch.is_grad_enabled() or is_transformed():
            grads = _group_norm_gradients(grad, x, weight, ctx.layout[-1], ctx.eps)
        else:
            grad, x = grad.contiguous(), x.contiguous()  # the kernel takes their layouts to be alike
            grads = aten.native_group_norm_backward(grad, x, mean, scale, weight, *ctx.layout, mask)
        return None, *(each if wanted else None for each, wanted in zip(grads, mask)), None, None


def _group_norm_gradients(grad: Tensor, x: Tensor, weight: Tensor | None, groups: int, eps: float) -> Any:
    weighted = grad if weight is None else grad * per_channel(weight, x)
    wide, pull = (widened(each).unflatten(1, (groups, -1)) for each in (x, weighted))
    axes = [*range(2, wide.dim())]
    centred = wide - wide.mean(axes, keepdim=True)
    scale = (centred.square().mean(axes, keepdim=True) + eps).rsqrt()
    normal = centred * scale
    x_grad = scale * _through_statistics(pull, normal, axes)
    all_but_channels = [0, *range(2, x.dim())]
    return x_grad.flatten(1, 2), (grad * normal.flatten(1, 2)).sum(all_but_channels), grad.sum(all_but_channels)


@substitute_for("native_group_norm")
def group_norm(recorder: Recorder, original: Any, x: Tensor, weight: Any, bias: Any, *rest: Any) -> Any:
    if is_transformed() or not _needs_our_formula(x, weight, bias):
        return original(x, weight, bias, *rest)
    return _GroupNorm.apply(original, x, weight, bias, rest[:-1], rest[-1])  # type: ignore[no-untyped-call]
