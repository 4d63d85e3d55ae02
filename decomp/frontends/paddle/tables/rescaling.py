"""Rescaling by a norm, beyond the usual normalization layers."""

from decomp import ops
from decomp.frontends.common.limits import MAX_REPEATS, within
from decomp.frontends.common.table import choose
from decomp.frontends.paddle.layouts import channel_axis
from decomp.frontends.paddle.table import paddle_op
from decomp.frontends.paddle.tables.quantization import round_half_away
from decomp.ops.formulas import magnitude
from primitives import DType, Value, reshape, sqrt, where
from primitives.arrays import along, move_axis
from shape_infer import normalize_axis, product


@paddle_op("norm", grad="x _ g")
def unit_vectors(x: Value, *, axis: int, epsilon: float, is_test: bool) -> tuple[Value, Value]:
    lengths = sqrt(ops.sum(x * x, axis=axis, keepdim=True) + epsilon)
    return x / lengths, lengths


@paddle_op("renorm", grad="x g")
def renorm(x: Value, *, p: float, axis: int, max_norm: float) -> Value:
    others = [each for each in range(x.ndim) if each != normalize_axis(axis, x.ndim)]
    if p == 1:  # at 0, Paddle takes the slope on the right
        lengths = ops.sum(magnitude(x), axis=others, keepdim=True)
    else:
        lengths = ops.vector_norm(x, p=p, axis=others, keepdim=True)
    is_long = lengths > max_norm
    return where(is_long, x * (max_norm / where(is_long, lengths, 1)), x)


@paddle_op("clip_by_norm")
def clip_by_norm(x: Value, *, max_norm: float) -> Value:
    length = ops.vector_norm(x)
    return where(length <= max_norm, x, x * (max_norm / length))


@paddle_op("affine_channel", grad="x scale bias g")
def affine_channel(x: Value, scale: Value, bias: Value, *, data_layout: str) -> Value:
    axis = channel_axis(x, "NHWC" if data_layout.startswith("Any") else data_layout)
    return x * along(scale, axis, x.ndim) + along(bias, axis, x.ndim)


def _largest_singular(
    weight: Value, u: Value, v: Value, *, dim: int, power_iters: int, eps: float
) -> tuple[Value, Value]:
    """The largest singular value by power iteration, and the outer product of its vectors, in the weight's shape."""
    moved = move_axis(weight, dim, 0)
    matrix = moved.reshape(moved.shape[0], product(moved.shape[1:]))
    u, v = u.reshape(u.size), v.reshape(v.size)
    for _ in range(within(MAX_REPEATS, power_iters, "power iterations")):
        v = u @ matrix
        v = v / (ops.vector_norm(v) + eps)
        u = matrix @ v
        u = u / (ops.vector_norm(u) + eps)
    return u @ matrix @ v, move_axis(reshape(u[:, None] * v, moved.shape), 0, dim)


@paddle_op("spectral_norm")
def spectral_norm(weight: Value, u: Value, v: Value, *, dim: int, power_iters: int, eps: float) -> Value:
    return weight / _largest_singular(weight, u, v, dim=dim, power_iters=power_iters, eps=eps)[0]


@paddle_op("spectral_norm_grad")
def spectral_norm_grad(weight: Value, u: Value, v: Value, g: Value, *, dim: int, power_iters: int, eps: float) -> Value:
    """As Paddle's kernel has it, which is the derivative only where g is the same throughout."""
    value, outer = _largest_singular(weight, u, v, dim=dim, power_iters=power_iters, eps=eps)
    return g * (1 - outer * ops.sum(weight / value)) / value


@paddle_op("fused_rms_norm_quant", means=ops.rms_norm)
def fused_rms_norm(
    x: Value,
    bias: Value | None,
    residual: Value | None,
    weight: Value | None,
    shift: Value | None,
    *,
    epsilon: float,
    begin_norm_axis: int,
    quant_scale: float,
    quant_round_type: int,
    quant_max_bound: float,
    quant_min_bound: float,
    result: DType,
) -> tuple[Value | None, ...]:
    """The norm of `x + bias + residual`, that sum, and the factor of each row. A bias needs a residual to count."""
    first_axis, total = normalize_axis(begin_norm_axis, x.ndim), x.astype(x.dtype.compute)
    weight, bias, shift = (
        None if each is None else reshape(each, x.shape[first_axis:]).astype(total.dtype)
        for each in (weight, bias, shift)
    )
    if residual is not None:
        total = total + residual.astype(total.dtype)
        total = total if bias is None else total + bias
    out, rstd = ops.rms_norm(total, weight, axis=range(first_axis, x.ndim), eps=epsilon)
    if shift is not None:
        out = out + shift
    if quant_scale > 0:
        scaled = quant_max_bound * quant_scale * out
        to_even = choose({0: True, 1: False}, quant_round_type, "quant_round_type")
        levels = ops.round(scaled) if to_even else round_half_away(scaled)
        out = ops.hardtanh(levels, low=quant_min_bound, high=quant_max_bound)
    return (
        out.astype(result),
        None if residual is None else total.astype(x.dtype),
        reshape(rstd, x.shape[:first_axis]).astype(DType.F32),
    )
