"""Simulated quantization, for training with it in mind. The gradient passes straight through."""

from typing import Any

from decomp import ops
from decomp.frontends.common.importer import importer
from decomp.frontends.common.table import choose, supported
from decomp.frontends.paddle.table import paddle_op
from primitives import Value, reshape, stop_gradient, where
from shape_infer import normalize_axis


def round_half_away(x: Value) -> Value:
    """C's `round`."""
    whole = ops.trunc(x)
    return where(abs(x - whole) >= 0.5, whole + ops.sign(x), whole)


def _snapped(x: Value, scale: Value, bit_length: int, round_type: int) -> Value:
    """x at the nearest of the even steps between `-scale` and `scale`."""
    steps, scale = 2 ** (bit_length - 1) - 1, stop_gradient(scale)
    factor = steps * (1 / where(scale <= 1e-30, scale + 1e-6, scale))
    if choose({0: True, 1: False}, round_type, "round_type"):
        level = ops.hardtanh(ops.round(factor * x), low=-steps - 1, high=steps)
    else:
        level = round_half_away(factor * ops.clamp(x, -scale, scale))
    return stop_gradient(level * scale / steps) + (x - stop_gradient(x))


@paddle_op("fake_quantize_dequantize_abs_max")
def by_largest(x: Value, *, bit_length: int, round_type: int) -> tuple[Value, Value]:
    scale = ops.amax(abs(x))
    return _snapped(x, scale, bit_length, round_type), scale.reshape(1)


@paddle_op("fake_channel_wise_quantize_dequantize_abs_max")
def by_largest_of_channel(x: Value, *, bit_length: int, round_type: int, quant_axis: int) -> tuple[Value, Value]:
    others = [each for each in range(x.ndim) if each != normalize_axis(quant_axis, x.ndim)]
    scale = ops.amax(abs(x), axis=others, keepdim=True)
    return _snapped(x, scale, bit_length, round_type), scale.reshape(scale.size)


@paddle_op("fake_quantize_dequantize_moving_average_abs_max", overwrites=[None, 1])
def by_moving_average(
    x: Value,
    scale: Value,
    total: Value | None,
    count: Value | None,
    *,
    moving_rate: float,
    bit_length: int,
    is_test: bool,
    round_type: int,
) -> tuple[Value | None, ...]:
    importer().freeze(*(each for each in (scale, total, count) if each is not None))
    if not is_test:
        supported(total is not None and count is not None, "Training without in_accum and in_state")
        assert total is not None and count is not None
        count, total = moving_rate * count + 1, moving_rate * total + stop_gradient(ops.amax(abs(x)))
        scale = total / count
    return _snapped(x, reshape(scale, ()), bit_length, round_type), scale, count, total


@paddle_op(
    "fake_quantize_dequantize_abs_max_grad",
    "fake_channel_wise_quantize_dequantize_abs_max_grad",
    "fake_quantize_dequantize_moving_average_abs_max_grad",
    "straight_through_estimator_grad",
)
def straight_through(g: Value, **settings: Any) -> Value:
    return g
