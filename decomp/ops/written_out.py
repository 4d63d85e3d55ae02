"""GELU as models and exporters write it out, and its gradient as autograd then derives it. Patterns read these."""

import math

from decomp.ops.smooth_activations import gelu, gelu_grad, tanh_grad
from decomp.rewrite.spellings import spelling_of
from primitives import Value, erf, exp, tanh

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
