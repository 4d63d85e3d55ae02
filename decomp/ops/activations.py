"""Piecewise activations; and `activation`, one op for the kinds that kernels commonly fuse."""

from collections.abc import Callable
from functools import partial
from typing import Any

from decomp.language.composite import op
from decomp.language.gradients import gradient_of
from decomp.language.spec import checked
from decomp.ops.formulas import UNARY, expect_like, expect_option, passing_nan_in_torch, undefined_in_torch
from decomp.ops.smooth_activations import sigmoid, sigmoid_grad, tanh_grad
from primitives import Value, broadcast, tanh, where
from primitives.arrays import along, isnan, larger, smaller, sum_to
from primitives.checks import check, expect_dtype, expect_float, require
from shape_infer import eq


@checked(UNARY, reference=lambda torch, x: x.relu(), conventions="The gradient is 0 at 0, and passes at NaN.")
@op(widen=False)
def relu(x: Value) -> Value:
    """max(x, 0)."""
    return where(x <= 0, 0, x)


@gradient_of(relu, widen=False)
def relu_grad(out: Value, out_grad: Value) -> Value:
    """Pass the gradient where the result is positive."""
    expect_like(out_grad, out)
    return where(out <= 0, 0, out_grad)


@checked(
    dict(UNARY, limit=0.5, value=-2.0),
    reference=lambda torch, x, limit, value: torch.threshold(x, limit, value),
    conventions="The gradient is 0 at the limit, and passes at NaN.",
)
@op
def threshold(x: Value, *, limit: float, value: float = 0) -> Value:
    """x where it is above `limit`, else `value`."""
    return where(x <= limit, value, x)


@gradient_of(threshold)
def threshold_grad(x: Value, out_grad: Value, *, limit: float) -> Value:
    """Pass the gradient where x is above `limit`."""
    expect_like(out_grad, x)
    return where(x <= limit, 0, out_grad)


@checked(
    UNARY,
    dict(UNARY, low=-2.0, high=0.5),
    reference=lambda torch, x, low, high: passing_nan_in_torch(x, torch.nn.functional.hardtanh(x, low, high)),
    conventions="The gradient is 0 at the bounds, unlike clamp's, and passes at NaN.",
)
@op
def hardtanh(x: Value, *, low: float = -1, high: float = 1) -> Value:
    """x, held between `low` and `high`."""
    return where(x >= high, high, where(x <= low, min(low, high), x))


@gradient_of(hardtanh)
def hardtanh_grad(x: Value, out_grad: Value, *, low: float = -1, high: float = 1) -> Value:
    """Pass the gradient strictly between the bounds. You may pass the forward result as x."""
    expect_like(out_grad, x)
    return where((x > low) & (x < high) | isnan(x), out_grad, 0)


@checked(
    dict(UNARY, slope=0.2),
    reference=lambda torch, x, slope: torch.nn.functional.leaky_relu(x, slope),
    conventions="The gradient takes the slope at 0 and at NaN.",
)
@op
def leaky_relu(x: Value, *, slope: float = 0.01) -> Value:
    """x where it is positive, else `slope * x`."""
    return where(x > 0, x, slope * x)


@gradient_of(leaky_relu)
def leaky_relu_grad(x: Value, out_grad: Value, *, slope: float = 0.01) -> Value:
    """Scale the gradient by `slope` where x is not positive."""
    expect_like(out_grad, x)
    return where(x > 0, out_grad, slope * out_grad)


def _slopes(x: Value, weight: Value) -> Value:
    """The weight, with as many axes as it needs to broadcast to x."""
    expect_float(x)
    expect_dtype(weight, x.dtype, "weight")
    if weight.ndim != 1:
        return weight
    channels = x.shape[min(x.ndim - 1, 1)] if x.ndim else 1
    reason = f"weight should have one slope, or one for each channel of x, {x.type}, but is {weight.type}."
    require(eq(weight.size, 1) | eq(channels, weight.size), reason)
    if x.ndim == 0:
        return weight.reshape()
    return along(weight, 1, x.ndim) if x.ndim > 1 else weight


@checked(
    dict(x="f32[N, C, H]", weight="f32[C]"),
    dict(x="f32[N, C]", weight="f32[1]"),
    dict(x="f32[N]", weight="f32[]"),
    dict(x="f32[]", weight="f32[1]"),
    dict(x="f32[N, C, H]", weight="f32[1, C, H]"),
    reference=lambda torch, x, weight: (torch.prelu if weight.dim() < 2 else torch.ops.aten._prelu_kernel)(x, weight),
    conventions="The gradient takes the slope at 0 and at NaN. Channels are axis 1.",
)
@op
def prelu(x: Value, weight: Value) -> Value:
    """x where it is positive, else `weight * x`.

    A vector of weights has one slope, or one for each channel. A weight of any other rank broadcasts to x.
    """
    return where(x > 0, x, broadcast(_slopes(x, weight), x.shape) * x)


@gradient_of(prelu)
def prelu_grad(x: Value, weight: Value, out_grad: Value) -> tuple[Value, Value]:
    """The gradients of x and of the weight, which has the weight's shape."""
    slopes = _slopes(x, weight)
    expect_like(out_grad, x)
    x_grad = where(x > 0, out_grad, broadcast(slopes, x.shape) * out_grad)
    return x_grad, sum_to(where(x > 0, 0, x * out_grad), slopes.shape).reshape(weight.shape)


@checked(
    UNARY,
    dict(UNARY, slope=0.25, offset=0.75),
    reference=lambda torch, x, slope, offset: torch.nn.functional.hardtanh(slope * x + offset, 0, 1).where(
        ~x.isnan(), x.detach()
    ),
    conventions="The gradient is 0 at both corners, and at NaN. PyTorch's slope is 1/6, and ONNX's is 0.2.",
)
@op
def hardsigmoid(x: Value, *, slope: float = 1 / 6, offset: float = 0.5) -> Value:
    """`slope * x + offset`, held between 0 and 1."""
    return hardtanh(slope * x + offset, low=0, high=1)


@gradient_of(hardsigmoid)
def hardsigmoid_grad(x: Value, out_grad: Value, *, slope: float = 1 / 6, offset: float = 0.5) -> Value:
    """The slope, strictly between the corners."""
    low, high = sorted((-offset / slope, (1 - offset) / slope)) if slope else (0, 0)
    expect_like(out_grad, x)
    return where((x > low) & (x < high), slope * out_grad, 0)


@checked(
    UNARY,
    reference=lambda torch, x: torch.nn.functional.hardswish(undefined_in_torch(x, x.isnan())),
    conventions="The gradient is 0 at -3, and 1 at 3. -inf gives NaN.",
)
@op
def hardswish(x: Value) -> Value:
    """`x * hardsigmoid(x)`."""
    return x * (hardtanh(x + 3, low=0, high=6) / 6)


@gradient_of(hardswish)
def hardswish_grad(x: Value, out_grad: Value) -> Value:
    """0 up to -3, 1 from 3 on, and `x/3 + 1/2` between."""
    expect_like(out_grad, x)
    return where(x <= -3, 0, where(x >= 3, out_grad, out_grad * (x * (1 / 3) + 0.5)))


_SHRINKING = "The gradient is 0 at both limits, and passes at NaN."


def _beyond(x: Value, limit: float, out_grad: Value) -> Value:
    expect_like(out_grad, x)
    return where((x >= -limit) & (x <= limit), 0, out_grad)


@checked(UNARY, reference=lambda torch, x, limit: passing_nan_in_torch(x, x.hardshrink(limit)), conventions=_SHRINKING)
@op
def hardshrink(x: Value, *, limit: float = 0.5) -> Value:
    """0 within `limit` of 0, else x."""
    return where((x >= -limit) & (x <= limit), 0, x)


@gradient_of(hardshrink)
def hardshrink_grad(x: Value, out_grad: Value, *, limit: float = 0.5) -> Value:
    """Pass the gradient beyond the limits."""
    return _beyond(x, limit, out_grad)


def _not_negative(limit: float) -> float:
    check(limit >= 0, f"limit cannot be negative, but is {limit}.")
    return limit


@checked(
    UNARY,
    reference=lambda torch, x, limit: passing_nan_in_torch(x, torch.nn.functional.softshrink(x, limit)),
    conventions=_SHRINKING,
)
@op
def softshrink(x: Value, *, limit: float = 0.5) -> Value:
    """x, moved toward 0 by `limit`, and no further than 0."""
    return x - smaller(larger(x, -_not_negative(limit)), limit)


@gradient_of(softshrink)
def softshrink_grad(x: Value, out_grad: Value, *, limit: float = 0.5) -> Value:
    """Pass the gradient beyond the limits."""
    return _beyond(x, _not_negative(limit), out_grad)


#: For each kind, the activation, and its gradient from the result.
_KINDS: dict[str, tuple[Callable[..., Value], Callable[..., Value]]] = {
    "none": (lambda x: x, lambda out, out_grad: out_grad),
    "relu": (relu, relu_grad),
    "relu1": (hardtanh, hardtanh_grad),
    "relu6": (partial(hardtanh, low=0, high=6), partial(hardtanh_grad, low=0, high=6)),
    "tanh": (tanh, tanh_grad),
    "sigmoid": (sigmoid, sigmoid_grad),
}


def _activation_in_torch(torch: Any, x: Any, kind: str) -> Any:
    name = "hardtanh" if kind == "relu1" else kind
    result = x if kind == "none" else getattr(torch.nn.functional, name)(x)
    return passing_nan_in_torch(x, result) if kind.startswith("relu") else result


@checked(
    *(dict(UNARY, kind=kind) for kind in _KINDS),
    reference=_activation_in_torch,
    conventions="relu1 clamps to [-1, 1]. The gradient of a clamp is 0 at its bounds, and passes at NaN.",
)
@op(widen=False)
def activation(x: Value, *, kind: str) -> Value:
    """The activation that `kind` names: "none", "relu", "relu1", "relu6", "tanh" or "sigmoid"."""
    expect_option(kind, _KINDS, "kind")
    return _KINDS[kind][0](x)


@gradient_of(activation, widen=False)
def activation_grad(out: Value, out_grad: Value, *, kind: str) -> Value:
    """The gradient from the forward result, so that the input need not be kept."""
    expect_option(kind, _KINDS, "kind")
    expect_like(out_grad, out)
    return _KINDS[kind][1](out, out_grad)
