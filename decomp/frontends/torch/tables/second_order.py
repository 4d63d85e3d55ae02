"""Backward ops that autograd may differentiate again, with formulas of its own that take static sizes only."""

from typing import Any

import torch
from torch import Tensor

from decomp.foreign.torch_internals import is_in_func_transform
from decomp.frontends.torch.recorder import Recorder
from decomp.frontends.torch.substitutes import substitute_for

aten = torch.ops.aten


def _needs_our_formula(*tensors: Tensor | None) -> bool:
    given = [x for x in tensors if x is not None]
    is_recorded = torch.is_grad_enabled() and any(x.requires_grad for x in given)
    is_dynamic = any(isinstance(size, torch.SymInt) for x in given for size in x.shape)
    return is_recorded and is_dynamic and not is_in_func_transform()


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
            terms.append(_per_channel(of_bias, grad).expand_as(grad))
        return sum(terms[1:], terms[0]) if terms else None, x_grad, weight_grad, None, None, None


def _per_channel(vector: Tensor, like: Tensor) -> Tensor:
    return vector.reshape(-1, *[1] * (like.dim() - 2))


@substitute_for("convolution_backward")
def convolution_backward(recorder: Recorder, original: Any, grad: Tensor, x: Tensor, weight: Tensor, *rest: Any) -> Any:
    if not _needs_our_formula(grad, x, weight):
        return original(grad, x, weight, *rest)
    return _ConvolutionBackward.apply(grad, x, weight, rest[0], rest[1:-1], rest[-1])  # type: ignore[no-untyped-call]


@substitute_for("native_batch_norm_backward")
def batch_norm_backward(
    recorder: Recorder, original: Any, grad: Tensor, x: Tensor, weight: Tensor | None, *rest: Any
) -> Any:
    if not _needs_our_formula(grad, x, weight):
        return original(grad, x, weight, *rest)
    running_mean, running_var, _, _, training, eps, mask = rest
    axes, wide = [0, *range(2, x.dim())], x.to(torch.promote_types(x.dtype, torch.float32))
    centred = wide - (wide.mean(axes, keepdim=True) if training else _per_channel(running_mean, x))
    variance = centred.square().mean(axes, keepdim=True) if training else _per_channel(running_var, x)
    scale = (variance.to(wide.dtype) + eps).rsqrt()
    normal, pull = centred * scale, grad.to(wide.dtype)
    free = (
        pull - pull.mean(axes, keepdim=True) - normal * (pull * normal).mean(axes, keepdim=True) if training else pull
    )
    x_grad = free * (scale if weight is None else scale * _per_channel(weight, x))
    dtype = x.dtype if weight is None else weight.dtype
    results = x_grad.to(x.dtype), (pull * normal).sum(axes).to(dtype), pull.sum(axes).to(dtype)
    return tuple(result if wanted else None for result, wanted in zip(results, mask))
