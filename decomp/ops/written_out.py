"""Ops as models and exporters write them out, and gradients as autograd then derives them. Patterns read these."""

import math
from collections.abc import Mapping
from dataclasses import replace

from decomp.ops.convolution import conv
from decomp.ops.smooth_activations import gelu, gelu_grad, tanh_grad
from decomp.rewrite.patterns import OpPattern, Variable
from decomp.rewrite.respellings import Respelled, is_variable, other_operand, respelling
from decomp.rewrite.spellings import spelling_of
from decomp.rewrite.views import View
from primitives import Value, add, erf, exp, tanh

_LINEAR, _CUBIC = math.sqrt(2 / math.pi), 0.044715


def _tanh_gate(x: Value) -> Value:
    return tanh(_LINEAR * (x + _CUBIC * x**3))


def _erf_gate(x: Value) -> Value:
    return erf(x / math.sqrt(2))


@spelling_of(gelu, approximate="tanh")
def _in_gpt2(x: Value) -> Value:
    return 0.5 * x * (1 + _tanh_gate(x))


@spelling_of(gelu_grad, approximate="tanh")
def _in_gpt2_grad(x: Value, out_grad: Value) -> Value:
    gate = _tanh_gate(x)
    inner_grad = tanh_grad(gate, out_grad * (0.5 * x)) * _LINEAR
    return inner_grad + inner_grad * _CUBIC * (3 * x**2) + out_grad * (1 + gate) * 0.5


@spelling_of(gelu, approximate="none")
def _in_bert(x: Value) -> Value:
    return 0.5 * x * (1 + _erf_gate(x))


@spelling_of(gelu, approximate="none")
def _before_opset_20(x: Value) -> Value:
    return x * (1 + _erf_gate(x)) * 0.5


@spelling_of(gelu_grad, approximate="none")
def _before_opset_20_grad(x: Value, out_grad: Value) -> Value:
    half, scaled = out_grad * 0.5, x / math.sqrt(2)
    return half * (1 + erf(scaled)) + half * x * exp(-scaled * scaled) * (2 / math.sqrt(math.pi)) / math.sqrt(2)


@respelling
def _bias_after_conv(call: OpPattern, name: str) -> Respelled | None:
    """`conv(x, w, b)` as `conv(x, w) + b`, which is how Paddle has it."""
    if call.op is not conv:
        return None
    x, weight, bias = call.inputs
    if not isinstance(weight, Variable) or is_variable(weight, name) or is_variable(x, name):
        return None

    def as_vector(views: Mapping[str, View]) -> View | None:
        shape, rank = views[name].shape, views[weight.name].ndim
        batch, channels, *image = (1,) * (rank - len(shape)) + shape
        is_per_channel = len(shape) <= rank and all(size == 1 for size in (batch, *image))
        return views[name].reshaped([channels]) if is_per_channel else None

    return Respelled(OpPattern(add, [replace(call, inputs=[x, weight, None]), bias], {}), as_vector)


@respelling
def _bias_within_conv(call: OpPattern, name: str) -> Respelled | None:
    """`conv(x, w) + b` as `conv(x, w, b)`, which is how PyTorch and ONNX have it."""
    unbiased = other_operand(call, name) if call.op is add else None
    if not isinstance(unbiased, OpPattern) or unbiased.op is not conv:
        return None
    x, weight, bias = unbiased.inputs
    if not isinstance(weight, Variable) or bias is not None:
        return None

    def as_image(views: Mapping[str, View]) -> View:
        return views[name].reshaped([*views[name].shape, *[1] * (views[weight.name].ndim - 2)])

    return Respelled(replace(unbiased, inputs=[x, weight, Variable(name)]), as_image)
