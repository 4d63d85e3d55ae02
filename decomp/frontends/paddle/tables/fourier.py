"""Fourier transforms, and cutting a signal into frames."""

from decomp import ops
from decomp.frontends.common.complex_numbers import Complex
from decomp.frontends.common.table import Ints, choose, supported
from decomp.frontends.paddle.complex_calls import complex_op
from decomp.frontends.paddle.table import paddle_op
from decomp.ops.fourier import OPPOSITE_NORMS
from primitives import Value
from primitives.arrays import move_axis, zeros
from primitives.ops.movement import with_size
from shape_infer import window_span


@paddle_op("fft_c2c", means=ops.fft)
@complex_op("fft_c2c")
def complex_to_complex(x: Complex, *, axes: Ints, normalization: str, forward: bool) -> Complex:
    return Complex(*ops.fft(x.real, x.imag, axes=axes, inverse=not forward, norm=normalization))


@complex_op("fft_c2c_grad")
def complex_to_complex_grad(g: Complex, *, axes: Ints, normalization: str, forward: bool) -> Complex:
    opposite = choose(OPPOSITE_NORMS, normalization, "normalization")
    return complex_to_complex(g, axes=axes, normalization=opposite, forward=not forward)


@paddle_op("fft_r2c", means=ops.rfft)
@complex_op("fft_r2c", grad="x g")
def real_to_complex(x: Value, *, axes: Ints, normalization: str, forward: bool, onesided: bool) -> Complex:
    transform = ops.rfft if onesided else ops.fft
    return Complex(*transform(x, axes=axes, inverse=not forward, norm=normalization))


@paddle_op("fft_c2r", means=ops.irfft)
@complex_op("fft_c2r")
def complex_to_real(x: Complex, *, axes: Ints, normalization: str, forward: bool, last_dim_size: int) -> Value:
    sizes = [*(x.shape[axis] for axis in axes[:-1]), last_dim_size] if last_dim_size else None
    return ops.irfft(x.real, x.imag, axes=axes, sizes=sizes, inverse=not forward, norm=normalization)


@complex_op("fft_c2r_grad")
def complex_to_real_grad(g: Value, *, axes: Ints, normalization: str, forward: bool, last_dim_size: int) -> Complex:
    half = zeros(with_size(g.shape, axes[-1], g.shape[axes[-1]] // 2 + 1), g.dtype)
    sizes = [g.shape[axis] for axis in axes]
    return Complex(*ops.irfft_grad(half, g, axes=axes, sizes=sizes, inverse=not forward, norm=normalization))


@paddle_op("stft")
@complex_op("stft", grad="x window g")
def stft(x: Value, window: Value, *, n_fft: int, hop_length: int, normalized: bool, onesided: bool) -> Complex:
    norm = "ortho" if normalized else "backward"
    if onesided:
        parts = ops.stft(x, window, size=n_fft, hop=hop_length, norm=norm)
    else:
        parts = ops.fft(ops.unfold(x, axis=-1, size=n_fft, step=hop_length) * window, norm=norm)
    return Complex(*(part.mT for part in parts))


@paddle_op("frame", means=ops.unfold, grad="x g")
def frame(x: Value, *, frame_length: int, hop_length: int, axis: int) -> Value:
    """`[..., samples]` gives `[..., frame_length, frames]`; `[samples, ...]` gives `[frames, frame_length, ...]`."""
    supported(axis in (0, -1), f"axis={axis}")
    frames = ops.unfold(x, axis=axis, size=frame_length, step=hop_length)
    return move_axis(frames, -1, 1) if axis == 0 else frames.mT


@paddle_op("overlap_add", means=ops.unfold_grad, grad="x g")
def overlap_add(x: Value, *, hop_length: int, axis: int) -> Value:
    """The adjoint of `frame`."""
    supported(axis in (0, -1), f"axis={axis}")
    frames = move_axis(x, 1, -1) if axis == 0 else x.mT
    *counted, size = frames.shape
    shape = with_size(counted, axis, window_span(counted[axis], size, hop_length))
    return ops.unfold_grad(frames, input_shape=shape, axis=axis, size=size, step=hop_length)
