"""Activations. Relu, relu6, sigmoid and tanh are with the elementwise functions."""

from decomp import ops
from decomp.frontends.common.elementwise import softsign
from decomp.frontends.common.shapes import split
from decomp.frontends.common.table import choose
from decomp.frontends.paddle.layouts import channels_first
from decomp.frontends.paddle.table import paddle_op
from primitives import Value, tanh, where


@paddle_op("prelu", grad="x slope g")
def prelu(x: Value, slope: Value, *, data_format: str, mode: str) -> Value:
    if choose({"all": False, "channel": False, "element": True}, mode, "mode"):
        return ops.prelu(x, slope.reshape(1, *x.shape[1:]))
    x, restore = channels_first(x, data_format if mode == "channel" else "NCHW")
    return restore(ops.prelu(x, slope.reshape(slope.size)))


@paddle_op("leaky_relu")
def leaky_relu(x: Value, *, negative_slope: float) -> Value:
    return ops.leaky_relu(x, slope=negative_slope)


@paddle_op("leaky_relu_grad")
def leaky_relu_grad(x: Value, g: Value, *, negative_slope: float) -> Value:
    """At 0, Paddle's kernel passes the whole gradient."""
    return where(x == 0, g, ops.leaky_relu_grad(x, g, slope=negative_slope))


@paddle_op("hardsigmoid")
def hardsigmoid(x: Value, *, slope: float, offset: float) -> Value:
    return ops.hardsigmoid(x, slope=slope, offset=offset)


@paddle_op("hardsigmoid_grad", means=ops.hardtanh_grad)
def hardsigmoid_grad(out: Value, g: Value, *, slope: float, offset: float) -> Value:
    return ops.hardtanh_grad(out, g * slope, low=0, high=1)


@paddle_op("hardswish", grad="x g")
def hardswish(x: Value) -> Value:
    return ops.hardswish(x)


@paddle_op("hardtanh", grad="x g")
def hardtanh(x: Value, *, t_min: float, t_max: float) -> Value:
    return ops.hardtanh(x, low=t_min, high=t_max)


@paddle_op("hardshrink", means=[], grad="x g")
def hardshrink(x: Value, *, threshold: float) -> Value:
    """Unlike PyTorch's, it keeps an element that is right on the threshold."""
    return where(abs(x) < threshold, 0, x)


@paddle_op("softshrink", grad="x g")
def softshrink(x: Value, *, threshold: float) -> Value:
    return ops.softshrink(x, limit=threshold)


@paddle_op("thresholded_relu", means=ops.threshold, grad="x g")
def thresholded_relu(x: Value, *, threshold: float, value: float = 0) -> Value:
    return ops.threshold(x, limit=threshold, value=value)


@paddle_op("gelu", grad="x g")
def gelu(x: Value, *, approximate: bool) -> Value:
    return ops.gelu(x, approximate="tanh" if approximate else "none")


@paddle_op("silu", grad="x _ g")
@paddle_op("swish", means=ops.silu, grad="x g")
def silu(x: Value) -> Value:
    return ops.silu(x)


@paddle_op("swiglu", grad="x y g")
def swiglu(x: Value, y: Value | None) -> Value:
    if y is None:
        x, y = split(x, [x.shape[-1] // 2] * 2, -1)
    return ops.silu(x) * y


@paddle_op("mish", means=[], grad="x g")
def mish(x: Value, **threshold: float) -> Value:
    """Its attribute is called `lambda`."""
    return x * tanh(ops.softplus(x, threshold=threshold["lambda"]))


@paddle_op("elu", grad="x _ g")
def elu(x: Value, *, alpha: float) -> Value:
    return ops.elu(x, alpha=alpha)


@paddle_op("celu", means=ops.elu, grad="x g")
def celu(x: Value, *, alpha: float) -> Value:
    return ops.elu(x, alpha=alpha, input_scale=1 / alpha)


@paddle_op("selu", means=ops.elu)
def selu(x: Value, *, scale: float, alpha: float) -> Value:
    return ops.elu(x, alpha=alpha, scale=scale)


@paddle_op("selu_grad")
def selu_grad(out: Value, g: Value, *, scale: float, alpha: float) -> Value:
    return g * where(out > 0, scale, out + scale * alpha)


@paddle_op("softplus", grad="x g")
def softplus(x: Value, *, beta: float, threshold: float) -> Value:
    return ops.softplus(x, beta=beta, threshold=threshold)


paddle_op("softsign", grad="x g")(softsign)


@paddle_op("logsigmoid", grad="x g")
def log_sigmoid(x: Value) -> Value:
    return ops.log_sigmoid(x)


@paddle_op("logit", grad="x g")
def logit(x: Value, *, eps: float) -> Value:
    return ops.logit(x, eps=eps or None)


@paddle_op("tanh_shrink", grad="x g")
def tanh_shrink(x: Value) -> Value:
    return x - tanh(x)


@paddle_op("stanh", grad="x g")
def scaled_tanh(x: Value, *, scale_a: float, scale_b: float) -> Value:
    return scale_b * tanh(scale_a * x)


@paddle_op("softmax")
def softmax(x: Value, *, axis: int) -> Value:
    return ops.softmax(x, axis=axis)


@paddle_op("softmax_grad")
def softmax_grad(out: Value, g: Value, *, axis: int) -> Value:
    return ops.softmax_grad(out, g, axis=axis)


@paddle_op("log_softmax")
def log_softmax(x: Value, *, axis: int) -> Value:
    return ops.log_softmax(x, axis=axis)


@paddle_op("log_softmax_grad")
def log_softmax_grad(out: Value, g: Value, *, axis: int) -> Value:
    return ops.log_softmax_grad(out, g, axis=axis)
