"""Simulated quantization. In training, the gradient passes straight through."""

from collections.abc import Callable
from typing import Any

from decomp import ops
from decomp.frontends.common.importer import importer
from decomp.frontends.common.table import choose, supported
from decomp.frontends.paddle.table import paddle_op
from decomp.ops.formulas import isfinite
from primitives import Value, reshape, stop_gradient, where
from primitives.arrays import along
from shape_infer import normalize_axis

_LARGEST_OF_FLOAT8 = (448, 57344)


def round_half_away(x: Value) -> Value:
    """C's `round`."""
    whole = ops.trunc(x)
    return where(abs(x - whole) >= 0.5, whole + ops.sign(x), whole)


def _levels(x: Value, scale: Value, steps: int, round_type: int) -> Value:
    """The nearest whole number to x, in units of `scale / steps`."""
    factor = steps * (1 / where(scale <= 1e-30, scale + 1e-6, scale))
    if choose({0: True, 1: False}, round_type, "round_type"):
        return ops.hardtanh(ops.round(factor * x), low=-steps - 1, high=steps)
    return round_half_away(factor * ops.clamp(x, -scale, scale))


def _snapped(x: Value, scale: Value, bit_length: int, round_type: int) -> Value:
    steps = 2 ** (bit_length - 1) - 1
    with_slope_1 = where(isfinite(x), x - stop_gradient(x), 0)
    return stop_gradient(_levels(x, scale, steps, round_type) * scale / steps) + with_slope_1


def _define_linear(name: str, convert: Callable[[Value, Value, int, int], Value]) -> None:
    @paddle_op(name)
    def entry(
        x: Value,
        scale: Value,
        zero_point: Value | None,
        total: Value | None,
        count: Value | None,
        *,
        quant_axis: int,
        bit_length: int,
        qmin: int,
        qmax: int,
        round_type: int,
        is_test: bool,
        only_observer: bool,
    ) -> Value:
        """Paddle's kernels take no notice of the zero point, and of the range only `qmax`."""
        supported(is_test, "is_test=False")
        supported(qmax not in _LARGEST_OF_FLOAT8, "Quantizing to float8")
        importer().freeze(*(each for each in (scale, zero_point, total, count) if each is not None))
        if only_observer:
            return x
        scale = reshape(scale, ()) if quant_axis < 0 else along(scale, quant_axis, x.ndim)
        return convert(x.astype(scale.dtype), scale, qmax, round_type)


_define_linear("quantize_linear", _levels)
_define_linear("dequantize_linear", lambda x, scale, steps, round_type: x * scale / steps)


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
)
def straight_through(g: Value, **settings: Any) -> Value:
    return g
