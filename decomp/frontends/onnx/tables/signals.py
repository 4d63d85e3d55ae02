"""Fourier transforms and mel filters. A signal's last axis holds its real part, and perhaps an imaginary one.

The window functions are read from their function bodies.
"""

import primitives as p
from decomp import ops
from decomp.frontends.common.branches import on_axes
from decomp.frontends.common.complex_numbers import Complex
from decomp.frontends.common.table import Integer
from decomp.frontends.onnx.table import dtype_of, onnx_op
from decomp.ops.butterflies import resized
from decomp.ops.resampling import take_rows
from primitives import Value, where
from primitives.arrays import larger
from primitives.checks import check, expect_shape, known, require
from primitives.ir.types import F64
from primitives.ops.operands import lift
from shape_infer import Size, eq, ge, le

_MEL_CORNER_HERTZ = 700


def _parts(x: Value, *, is_real: bool = False) -> list[Value]:
    check(x.ndim >= 2, f"The signal should have a last axis for its parts, but is {x.type}.")
    count = x.shape[-1]
    if is_real:
        require(eq(count, 1), f"A one-sided transform takes a real signal, with a last axis of 1, but got {x.type}.")
    require(eq(count, 1) | eq(count, 2), f"The last axis of the signal, {x.type}, should be 1 or 2.")
    if known(eq(count, 1)):
        return [x.reshape(x.shape[:-1])]
    pair = Complex.unpacked(resized(x, -1, 2))
    return [pair.real, pair.imag]


def _along(x: Value, axis: int, length: Size | None, inverse: bool, onesided: bool) -> Value:
    is_signal_axis = -x.ndim <= axis < x.ndim and axis % x.ndim != x.ndim - 1
    check(is_signal_axis, f"axis should name an axis of {x.type} other than its last, but is {axis}.")
    parts, axis = _parts(x, is_real=onesided and not inverse), axis % x.ndim
    if onesided and inverse:
        spectrum = Complex(*parts) if len(parts) == 2 else Complex.of(parts[0])
        return ops.irfft(spectrum.real, spectrum.imag, axes=axis, sizes=length)[..., None]
    transform = ops.rfft if onesided else ops.fft
    return Complex(*transform(*parts, axes=axis, sizes=length, inverse=inverse)).packed()


@onnx_op("DFT", means=[ops.fft, ops.rfft, ops.irfft])
def dft(x: Value, dft_length: Size | None = None, axis: Integer = -2, *, inverse: bool, onesided: bool) -> Value:
    return on_axes([axis], x.ndim, lambda axes: _along(x, axes[0], dft_length, inverse, onesided))


@onnx_op("STFT")
def stft(
    signal: Value, frame_step: Size, window: Value | None = None, frame_length: Size | None = None, *, onesided: bool
) -> Value:
    if signal.ndim == 2:  # as PyTorch writes a real signal, and ONNX Runtime takes it
        signal = signal[..., None]
    check(signal.ndim == 3, f"The signal should be [batch, samples, parts], but is {signal.type}.")
    samples = signal.shape[1]
    default_size = samples if window is None else window.size
    size = default_size if frame_length is None else frame_length
    parts = _parts(signal, is_real=onesided)
    if onesided and isinstance(frame_step, int):
        return Complex(*ops.stft(parts[0], window, size=size, hop=frame_step)).packed()
    require(ge(frame_step, 1), "frame_step should be positive.")
    require(le(size, samples), f"A frame of {size} samples should fit in the signal, {signal.type}.")
    places = p.iota((samples - size) // frame_step + 1)[:, None] * frame_step + p.iota(size)
    frames = [take_rows(part, places.reshape(places.size), 1).reshape(part.shape[0], *places.shape) for part in parts]
    if window is not None:
        expect_shape(window, (size,), "window", "one frame")
        frames = [part * window for part in frames]
    return Complex(*(ops.rfft if onesided else ops.fft)(*frames)).packed()


@onnx_op("MelWeightMatrix")
def mel_weights(bands: Size, dft_length: Size, rate: Value, low: Value, high: Value, *, output_datatype: int) -> Value:
    """Triangles whose corners are evenly spaced in mels, and then rounded down to whole frequency bins."""
    low, high = (ops.log1p(hertz.reshape().astype(F64) / _MEL_CORNER_HERTZ) for hertz in (low, high))
    mels = low + (high - low) / lift(bands + 2, F64) * p.iota(bands + 2).astype(F64)
    corners = (_MEL_CORNER_HERTZ * ops.expm1(mels) * (dft_length + 1)) // rate.reshape().astype(F64)
    left, peak, right = (p.slice(corners, [start], [bands]) for start in range(3))
    bins = p.iota(dft_length // 2 + 1).astype(F64)[:, None]
    rising, falling = (bins - left) / larger(peak - left, 1), (right - bins) / larger(right - peak, 1)
    weights = where(bins == peak, 1, larger(where(bins < peak, rising, falling), 0))
    return weights.astype(dtype_of(output_datatype))
