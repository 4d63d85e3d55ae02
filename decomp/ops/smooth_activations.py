"""Activations made of exponentials. None of them overflows, however far out its input is."""

import math

from decomp.language.composite import op
from decomp.language.gradients import gradient_of
from decomp.language.spec import checked
from decomp.ops.exponentials import expm1, log1p
from decomp.ops.formulas import UNARY, expect_like, expect_option, magnitude, undefined_in_torch
from primitives import Value, concat, erf, exp, log, tanh, where
from primitives.arrays import larger, narrow, smaller
from primitives.checks import check, require
from shape_infer import ShapeError, eq, normalize_axis


@checked(
    UNARY,
    reference=lambda torch, x: x.sigmoid(),
    conventions="The tails reach 0 and 1 without overflow. The gradient reads the result, so it is 0 once that rounds"
    " to 1.",
)
@op
def sigmoid(x: Value) -> Value:
    """`1 / (1 + exp(-x))`."""
    small = exp(-magnitude(x))
    return where(x < 0, small, 1) / (1 + small)


@gradient_of(sigmoid)
def sigmoid_grad(out: Value, out_grad: Value) -> Value:
    """`out * (1 - out)`, times the gradient."""
    expect_like(out_grad, out)
    return out_grad * (1 - out) * out


@checked(
    dict(out="f32[N, C]", out_grad="f32[N, C]"),
    reference=lambda torch, out, out_grad: torch.ops.aten.tanh_backward(out_grad, out),
    domain=dict(out=(-1, 1)),
    conventions="It is 0 where the result has rounded to -1 or 1.",
)
@op
def tanh_grad(out: Value, out_grad: Value) -> Value:
    """The gradient of the primitive `tanh`, from its result."""
    expect_like(out_grad, out)
    return out_grad * (1 - out * out)


@checked(
    UNARY,
    dict(UNARY, eps=0.125),
    reference=lambda torch, x, eps: undefined_in_torch(x, x.isnan()).logit(eps),
    domain=dict(x=(0, 1)),
    conventions="Outside [0, 1] the gradient is NaN; with eps, it is 0 outside [eps, 1 - eps].",
)
@op
def logit(x: Value, *, eps: float | None = None) -> Value:
    """The inverse of sigmoid. With `eps`, x is first held that far from 0 and 1."""
    held = x if eps is None else where(x < eps, eps, smaller(x, 1 - eps))
    return log(held / (1 - held))


@gradient_of(logit)
def logit_grad(x: Value, out_grad: Value, *, eps: float | None = None) -> Value:
    """The gradient over `x * (1 - x)`."""
    expect_like(out_grad, x)
    margin, outside = (0, math.nan) if eps is None else (eps, 0)
    return where((x < margin) | (x > 1 - margin), outside, out_grad / (x * (1 - x)))


@checked(
    UNARY,
    reference=lambda torch, x: torch.nn.functional.logsigmoid(x),
    conventions="Both tails keep their digits. The gradient is 0.5 at 0.",
)
@op
def log_sigmoid(x: Value) -> Value:
    """`log(sigmoid(x))`."""
    return where(x < 0, x, 0) - log1p(exp(-magnitude(x)))


@gradient_of(log_sigmoid)
def log_sigmoid_grad(x: Value, out_grad: Value) -> Value:
    """`sigmoid(-x)`, times the gradient."""
    expect_like(out_grad, x)
    return out_grad * sigmoid(-x)


@checked(
    UNARY,
    dict(UNARY, beta=2.0, threshold=1.0),
    reference=lambda torch, x, beta, threshold: torch.nn.functional.softplus(x, beta, threshold),
    conventions="It does not overflow, whatever the threshold. Right on the threshold it is still the curve.",
)
@op
def softplus(x: Value, *, beta: float = 1, threshold: float = 20) -> Value:
    """`log(1 + exp(beta * x)) / beta`, or x itself where `beta * x` is above `threshold`."""
    return where(beta * x > threshold, x, log_sigmoid(-beta * x) / -beta)


@gradient_of(softplus)
def softplus_grad(x: Value, out_grad: Value, *, beta: float = 1, threshold: float = 20) -> Value:
    """`sigmoid(beta * x)`, times the gradient."""
    expect_like(out_grad, x)
    return where(beta * x > threshold, out_grad, out_grad * sigmoid(beta * x))


@checked(
    UNARY,
    reference=lambda torch, x: torch.nn.functional.silu(x),
    conventions="Finite input never overflows. -inf gives NaN, as in PyTorch.",
)
@op
def silu(x: Value) -> Value:
    """`x * sigmoid(x)`, also called swish."""
    return x * sigmoid(x)


@gradient_of(silu)
def silu_grad(x: Value, out_grad: Value) -> Value:
    """`s * (1 + x * (1 - s))` for `s = sigmoid(x)`, times the gradient."""
    expect_like(out_grad, x)
    gate = sigmoid(x)
    return out_grad * (gate * (1 + x * (1 - gate)))


@checked(
    UNARY,
    reference=lambda torch, x: torch.nn.functional.mish(x),
    conventions="Finite input never overflows. -inf gives NaN, as in PyTorch.",
)
@op
def mish(x: Value) -> Value:
    """`x * tanh(softplus(x))`."""
    return x * tanh(softplus(x))


@gradient_of(mish)
def mish_grad(x: Value, out_grad: Value) -> Value:
    """`t + x * sigmoid(x) * (1 - t**2)` for `t = tanh(softplus(x))`, times the gradient."""
    expect_like(out_grad, x)
    gate = tanh(softplus(x))
    return out_grad * (gate + x * sigmoid(x) * (1 - gate * gate))


_GELU_LINEAR = 2 * math.sqrt(2 / math.pi)
_GELU_CUBIC = 0.044715 * _GELU_LINEAR
#: Beyond this the approximate gate is exactly 0 or 1, and the cube of x could overflow.
_GELU_SATURATED = 32


def _gelu_gate(x: Value, approximate: str) -> tuple[Value, Value]:
    """The normal distribution function or its approximation, and the derivative of that."""
    expect_option(approximate, ("none", "tanh"), "approximate")
    if approximate == "none":
        return 0.5 + 0.5 * erf(x * math.sqrt(0.5)), exp(-0.5 * x * x) * (1 / math.sqrt(2 * math.pi))
    x = smaller(larger(x, -_GELU_SATURATED), _GELU_SATURATED)
    square = x * x
    gate = sigmoid(x * (_GELU_LINEAR + _GELU_CUBIC * square))  # (1 + tanh(u)) / 2 is sigmoid(2u)
    return gate, gate * (1 - gate) * (_GELU_LINEAR + 3 * _GELU_CUBIC * square)


@checked(
    UNARY,
    dict(UNARY, approximate="tanh"),
    reference=lambda torch, x, approximate: torch.nn.functional.gelu(x, approximate=approximate),
    conventions="Finite input never overflows. -inf gives NaN, as in PyTorch.",
)
@op
def gelu(x: Value, *, approximate: str = "none") -> Value:
    """x times the normal distribution function at x; `approximate` is "none" or "tanh"."""
    gate, _ = _gelu_gate(x, approximate)
    return x * gate


@gradient_of(gelu)
def gelu_grad(x: Value, out_grad: Value, *, approximate: str = "none") -> Value:
    """The distribution function plus x times the density, times the gradient."""
    expect_like(out_grad, x)
    gate, density = _gelu_gate(x, approximate)
    return out_grad * (gate + x * density)


@checked(
    UNARY,
    dict(UNARY, alpha=1.5, scale=2.0, input_scale=0.5),
    reference=lambda torch, x, alpha, scale, input_scale: torch.ops.aten.elu(
        undefined_in_torch(x, x.isnan()), alpha, scale, input_scale
    ),
    conventions="At 0 the gradient is that of the negative side. At NaN it is NaN.",
)
@op
def elu(x: Value, *, alpha: float = 1, scale: float = 1, input_scale: float = 1) -> Value:
    """`scale * x` where x is positive, else `scale * alpha * expm1(input_scale * x)`. It is also selu and celu."""
    return where(x > 0, scale * x, scale * alpha * expm1(input_scale * smaller(x, 0)))


@gradient_of(elu)
def elu_grad(
    x: Value | None, out: Value | None, out_grad: Value, *, alpha: float = 1, scale: float = 1, input_scale: float = 1
) -> Value:
    """The gradient from x; or, where that is None, from `out`, which is less exact in the tail."""
    known = out if x is None else x
    if known is None:
        raise ShapeError("x or out should be a tensor, but both are None.")
    expect_like(out_grad, known)
    curve = known + scale * alpha if x is None else scale * alpha * exp(input_scale * smaller(x, 0))
    return out_grad * where(known > 0, scale, input_scale * curve)


def _halves(x: Value, axis: int) -> tuple[Value, Value]:
    check(x.ndim > 0, f"x should have an axis to halve, but is {x.type}.")
    size = x.shape[normalize_axis(axis, x.ndim)]
    require(eq(size % 2, 0), f"Axis {axis} of x, {x.type}, is halved, so its size should be even.")
    return narrow(x, axis, 0, size // 2), narrow(x, axis, size // 2, size // 2)


@checked(
    dict(x="f32[N, 2*C]"),
    dict(x="f32[2*N, C]", axis=0),
    reference=lambda torch, x, axis: torch.nn.functional.glu(x, axis),
    conventions="The gate does not overflow. An axis of odd size is an error.",
)
@op
def glu(x: Value, *, axis: int = -1) -> Value:
    """The first half of `axis`, times the sigmoid of the second."""
    signal, control = _halves(x, axis)
    return signal * sigmoid(control)


@gradient_of(glu)
def glu_grad(x: Value, out_grad: Value, *, axis: int = -1) -> Value:
    """The gradients of the two halves, joined."""
    signal, control = _halves(x, axis)
    expect_like(out_grad, signal)
    gate = sigmoid(control)
    return concat(out_grad * gate, sigmoid_grad(gate, out_grad * signal), axis=axis).reshape(x.shape)
