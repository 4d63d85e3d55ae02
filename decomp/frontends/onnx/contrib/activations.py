"""Activations, alone or behind a bias."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from decomp import ops
from decomp.frontends.common import shapes
from decomp.frontends.common.elementwise import softsign
from decomp.frontends.common.table import Floats, choose, supported
from decomp.frontends.onnx.table import contrib_op
from decomp.frontends.onnx.tables import elementwise, randomness
from primitives import Value, tanh
from primitives.checks import check, expect_shape
from shape_infer import normalize_axis, product


def biased(x: Value, bias: Value | None) -> Value:
    if bias is None:
        return x
    expect_shape(bias, x.shape[-1:], "bias", f"one for each feature of {x.type}")
    return x + bias


@contrib_op("com.microsoft.Gelu")
def gelu(x: Value) -> Value:
    return ops.gelu(x)


@contrib_op("com.microsoft.BiasGelu")
def bias_gelu(x: Value, bias: Value) -> Value:
    return ops.gelu(biased(x, bias))


@contrib_op("com.microsoft.FastGelu")
def fast_gelu(x: Value, bias: Value | None) -> Value:
    return ops.gelu(biased(x, bias), approximate="tanh")


@contrib_op("com.microsoft.QuickGelu")
def quick_gelu(x: Value, *, alpha: float = 1.702) -> Value:
    return elementwise.swish(x, alpha=alpha)


@contrib_op("com.microsoft.BiasSplitGelu")
def bias_split_gelu(x: Value, bias: Value) -> Value:
    values, gates = shapes.split(biased(x, bias), [x.shape[-1] // 2] * 2, -1)
    return values * ops.gelu(gates)


@contrib_op("com.microsoft.BiasAdd")
def bias_add(x: Value, bias: Value, skip: Value) -> Value:
    return biased(x, bias) + skip


@contrib_op("com.microsoft.BiasDropout")
def bias_dropout(
    x: Value,
    bias: Value,
    residual: Value | None,
    ratio: Any = 0.5,
    training: Value | None = None,
    *,
    seed: int | None = None,
) -> tuple[Value, Value]:
    """The bias may also have the whole shape of x."""
    out, kept = randomness.dropout(
        biased(x, bias) if bias.ndim == 1 else x + bias, ratio, training, seed=seed, version=13
    )
    return out if residual is None else out + residual, kept


@contrib_op("com.microsoft.BiasSoftmax")
def bias_softmax(x: Value, bias: Value, *, is_inner_broadcast: bool, axis: int = 1) -> Value:
    """A row is everything from `axis` on. Each of the bias's serves neighbouring rows of x, or they repeat in turn."""
    row = x.shape[normalize_axis(axis, x.ndim) :]
    count, length = product(bias.shape[: -len(row)]), product(row)
    if is_inner_broadcast:
        scores = x.reshape(count, -1, length) + bias.reshape(count, 1, length)
    else:
        scores = x.reshape(-1, count, length) + bias.reshape(count, length)
    return ops.softmax(scores).reshape(x.shape)


@contrib_op("onnx.ScaledTanh")
def scaled_tanh(x: Value, *, alpha: float, beta: float) -> Value:
    return alpha * tanh(beta * x)


@contrib_op("onnx.ParametricSoftplus")
def parametric_softplus(x: Value, *, alpha: float, beta: float) -> Value:
    return alpha * ops.softplus(beta * x, threshold=float("inf"))


@contrib_op("onnx.ThresholdedRelu")
def thresholded_relu(x: Value, *, alpha: float = 1) -> Value:
    return elementwise.thresholded_relu(x, alpha=alpha)


#: What a fused op may end in, and the names of its settings in their order.
_EPILOGUES: dict[str, tuple[Callable[..., Value], tuple[str, ...]]] = {
    "": (lambda x: x, ()),
    "Celu": (elementwise.celu, ("alpha",)),
    "Clip": (elementwise.clip, ("min", "max")),
    "Elu": (elementwise.elu, ("alpha",)),
    "HardSigmoid": (elementwise.hardsigmoid, ("alpha", "beta")),
    "HardSwish": (ops.hardswish, ()),
    "LeakyRelu": (elementwise.leaky_relu, ("alpha",)),
    "ParametricSoftplus": (parametric_softplus, ("alpha", "beta")),
    "Relu": (ops.relu, ()),
    "ScaledTanh": (scaled_tanh, ("alpha", "beta")),
    "Selu": (elementwise.elu, ("alpha", "gamma")),
    "Sigmoid": (ops.sigmoid, ()),
    "Softplus": (partial(parametric_softplus, alpha=1, beta=1), ()),
    "Softsign": (softsign, ()),
    "Tanh": (tanh, ()),
    "ThresholdedRelu": (thresholded_relu, ("alpha",)),
}


def activated(x: Value, activation: str, settings: Floats | Mapping[str, float]) -> Value:
    """The settings come in order, or by name."""
    function, names = choose(_EPILOGUES, activation, "activation")
    supported(len(settings) <= len(names), f"activation={activation!r} with the settings {settings}")
    named = settings if isinstance(settings, Mapping) else dict(zip(names, settings))
    check(named.keys() == set(names), f"activation={activation!r} takes {' and '.join(names)}, but has {settings}.")
    return function(x, **named)
