"""The short-time Fourier transform of a real signal `[..., samples]`, as `[..., frames, frequencies]`, and its inverse.

A frame has `size` samples, and starts `hop` after the one before. With `center`, the signal is first padded with its
mirror image by half a frame at each end.
"""

from typing import Any

from decomp.language.composite import op
from decomp.language.gradients import gradient_of
from decomp.language.spec import checked
from decomp.ops.butterflies import resized
from decomp.ops.formulas import expect_like
from decomp.ops.fourier import DEPARTS, PAIR, Pair, irfft, rfft
from decomp.ops.padding import reflection_pad
from decomp.ops.patches import unfold, unfold_grad
from primitives import Value, broadcast, flow
from primitives.arrays import full, pad_axis
from primitives.checks import as_shape, check, expect_shape, positive_per_axis, require
from shape_infer import Size, ge, minimum, window_span

_LEAST_OVERLAP = 1e-11


def _window_of(window: Value | None, size: Size, like: Value) -> Value:
    ones = full(as_shape([size], "size"), 1, like.dtype)
    if window is None:
        return ones
    expect_like(window, ones, "window")
    return window


def _stft_in_torch(torch: Any, x: Any, window: Any, size: int, hop: int, center: bool, norm: str) -> Any:
    signals = torch.cat([x, x.new_zeros(1, x.shape[1])])  # PyTorch refuses an empty batch
    weights = x.new_ones(size) if window is None else window
    out = torch.stft(signals, size, hop, window=weights, center=center, normalized=norm == "ortho", return_complex=True)
    return out[:-1].mT.real, out[:-1].mT.imag


def _istft_in_torch(
    torch: Any, real: Any, imag: Any, window: Any, size: int, hop: int, center: bool, length: int | None
) -> Any:
    spectra = torch.cat([torch.complex(real, imag), real.new_zeros(1, *real.shape[1:])])
    weights = real.new_ones(size) if window is None else window
    return torch.istft(spectra.mT, size, hop, window=weights, center=center, length=length)[:-1]


def overlapping(envelope: Value) -> Value:
    """The sum of the squared windows at each sample, in a run that fails where that is too small to divide by."""
    failure = "The windows leave some samples with no weight. Use a shorter hop, or center=True."
    return flow.checked(envelope, ~(abs(envelope) < _LEAST_OVERLAP), failure)


@checked(
    dict(x="f32[N, L + 4]", window="f32[4]", size=4, hop=2),
    dict(x="f32[N, L + 3]", size=5, hop=3, center=True, norm="ortho"),
    reference=_stft_in_torch,
    departs=DEPARTS,
    conventions="The signal has to fill one frame. Samples past the last whole frame are left out.",
)
@op(outputs=PAIR)
def stft(
    x: Value, window: Value | None = None, *, size: Size, hop: int, center: bool = False, norm: str = "backward"
) -> Pair:
    """`rfft` of each frame, times the window."""
    positive_per_axis(hop, 1, "hop")
    weights = _window_of(window, size, x)
    padded = reflection_pad(x, padding=[size // 2]) if center else x
    return rfft(unfold(padded, axis=-1, size=size, step=hop) * weights, norm=norm)


@gradient_of(stft)
def stft_grad(
    x: Value,
    window: Value | None,
    out_real_grad: Value,
    out_imag_grad: Value,
    *,
    size: Size,
    hop: int,
    center: bool = False,
    norm: str = "backward",
    output_mask: tuple[bool, ...] = (True, True),
) -> tuple[Value | None, Value | None]:
    """`rfft_grad` of each frame, times the window, and added up where frames overlap."""


@checked(
    dict(real="f32[N, T + 1, 3]", imag="f32[N, T + 1, 3]", window="f32[4]", size=4, hop=2),
    dict(real="f32[N, T + 2, 3]", imag="f32[N, T + 2, 3]", size=5, hop=3, center=True, length=7),
    reference=_istft_in_torch,
    domain=dict(window=(0.5, 2)),
    departs=DEPARTS,
    conventions="A sample that no window covers is an error. Past the last frame, `length` pads with zeros.",
)
@op
def istft(
    real: Value,
    imag: Value,
    window: Value | None = None,
    *,
    size: Size,
    hop: int,
    center: bool = False,
    length: Size | None = None,
    norm: str = "backward",
) -> Value:
    """The signal whose `stft` is nearest to `real + 1j*imag`, by least squares."""
    check(real.ndim >= 2, f"real should be [..., frames, frequencies], but is {real.type}.")
    positive_per_axis(hop, 1, "hop")
    weights = _window_of(window, size, real)
    *batch, frames, _ = real.shape
    expect_shape(real, (*batch, frames, size // 2 + 1), "real", f"for size={size}")
    require(ge(frames, 1), f"real, {real.type}, should have at least one frame.")
    span, margin = window_span(frames, size, hop), size // 2 if center else 0
    (wanted,) = as_shape([span - 2 * margin if length is None else length], "length")
    covered = minimum(wanted, span - margin)

    def added_up(pieces: Value) -> Value:
        total = unfold_grad(pieces, input_shape=(*pieces.shape[:-2], span), axis=-1, size=size, step=hop)
        return pad_axis(total, -1, -margin, covered + margin - span)

    signal = added_up(irfft(real, imag, sizes=size, norm=norm) * weights)
    envelope = added_up(broadcast(weights * weights, (frames, size)))
    return resized(signal / overlapping(envelope), -1, wanted)


@gradient_of(istft)
def istft_grad(
    real: Value,
    imag: Value,
    window: Value | None,
    out_grad: Value,
    *,
    size: Size,
    hop: int,
    center: bool = False,
    length: Size | None = None,
    norm: str = "backward",
    output_mask: tuple[bool, ...] = (True, True, True),
) -> tuple[Value | None, Value | None, Value | None]:
    """The gradient over the windows' overlap, cut into frames, windowed, and given to `irfft_grad`."""
