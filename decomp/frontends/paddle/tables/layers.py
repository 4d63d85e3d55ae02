"""Small layers that Paddle has as single ops."""

from collections.abc import Callable

from decomp import ops
from decomp.frontends.common.shapes import split
from decomp.frontends.common.table import choose
from decomp.frontends.paddle.table import paddle_op
from primitives import DType, Value, concat, cos, iota, log, sin, tanh
from primitives.arrays import larger
from primitives.checks import check, expect_shape
from primitives.ops.operands import lift

_ACTIVATIONS: dict[int, Callable[[Value], Value]] = {0: lambda x: x, 1: ops.sigmoid, 2: tanh, 3: ops.relu}


@paddle_op("add_position_encoding", grad="x g")
def add_position_encoding(x: Value, *, alpha: float, beta: float) -> Value:
    check(x.ndim == 3, f"x should be [batch, positions, features], but is {x.type}.")
    half = x.shape[2] // 2
    share = iota(half).astype(DType.F64) / larger(lift(half - 1, DType.F64), 1)
    share = share + (lift(half) == 1).astype(DType.F64)  # a lone frequency is the lowest
    angles = iota(x.shape[1]).astype(DType.F64)[:, None] / 10000.0**share
    waves = concat([sin(angles), cos(angles)], axis=1).astype(x.dtype)
    expect_shape(x, (x.shape[0], *waves.shape), "x", "an even number of features")
    return alpha * x + beta * waves


@paddle_op("fused_softmax_mask", means=ops.softmax)
def masked_softmax(x: Value, mask: Value) -> Value:
    return ops.softmax(x + mask.astype(x.dtype))


@paddle_op("fused_softmax_mask_grad", means=ops.softmax_grad)
def masked_softmax_grad(out: Value, g: Value) -> Value:
    return ops.softmax_grad(out, g)


@paddle_op("gru_unit", grad="x hidden weight bias _ _ g", of_result=2)
def gru_unit(
    x: Value,
    hidden: Value,
    weight: Value,
    bias: Value | None,
    *,
    activation: int,
    gate_activation: int,
    origin_mode: bool,
) -> tuple[Value, Value, Value]:
    """The weight's memory holds the matrix of both gates, and then that of the candidate."""
    width = hidden.shape[1]
    for_gates, for_candidate = split(weight.reshape(weight.size), [2 * width * width, width * width], 0)
    gates, candidate = split(x if bias is None else x + bias, [2 * width, width], 1)
    squash = choose(_ACTIVATIONS, gate_activation, "gate_activation")
    gates = squash(gates + hidden @ for_gates.reshape(width, 2 * width))
    update, reset = split(gates, [width, width], 1)
    kept = reset * hidden
    candidate = choose(_ACTIVATIONS, activation, "activation")(candidate + kept @ for_candidate.reshape(width, width))
    start, end = (candidate, hidden) if origin_mode else (hidden, candidate)
    return concat([gates, candidate], axis=1), kept, start + update * (end - start)


@paddle_op("cvm")
def click_features(x: Value, counts: Value, *, use_cvm: bool) -> Value:
    """The first two columns count views and clicks. They become logarithms, or are dropped."""
    if not use_cvm:
        return x[:, 2:]
    views, clicks = log(x[:, :1] + 1), log(x[:, 1:2] + 1)
    return concat([views, clicks - views, x[:, 2:]], axis=1)


@paddle_op("cvm_grad")
def click_features_grad(x: Value, counts: Value, g: Value, *, use_cvm: bool) -> Value:
    """The counts take the place of those columns' gradient."""
    return concat([counts, g[:, 2:] if use_cvm else g], axis=1)
