"""`torch.stft`, `torch.istft` and the lists of frequencies, whose C++ takes static sizes only."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from decomp.foreign.torch_internals import active_modes, modes_disabled, tree_map_only
from decomp.frontends.torch.recorder import Recorder
from decomp.frontends.torch.sizes.symbolic import SYMBOLIC, at_example
from decomp.frontends.torch.substitutes import substitute_for
from decomp.frontends.torch.tables.fourier import BY_POINTS, BY_ROOT, UNSCALED
from decomp.ops.spectrograms import overlapping

aten = torch.ops.aten


def _check_arguments(original: Any, *args: Any) -> Tensor:
    """Have PyTorch raise its own errors, on plain tensors of the example's shapes. Returns its result for those."""
    with modes_disabled():
        plain = tree_map_only(Tensor, lambda x: torch.ones(list(map(at_example, x.shape)), dtype=x.dtype), args)
        result: Tensor = original(*plain)
        return result


def _centred(window: Tensor | None, size: int, width: int | None, like: Tensor) -> Tensor:
    """The window, which is flat by default, in the middle of a frame."""
    window = torch.ones(width or size, dtype=like.dtype.to_real()) if window is None else window
    gap = size - (width or size)
    return F.pad(window, [gap // 2, gap - gap // 2]) if gap else window


@substitute_for("stft")
def stft(
    recorder: Recorder,
    original: Any,
    x: Tensor,
    size: int,
    hop: int | None = None,
    width: int | None = None,
    window: Tensor | None = None,
    normalized: bool = False,
    onesided: bool | None = None,
    return_complex: bool | None = None,
    align_to_window: bool | None = None,
) -> Any:
    arguments = x, size, hop, width, window, normalized, onesided, return_complex, align_to_window
    is_complex = _check_arguments(original, *arguments).is_complex()
    if align_to_window and width:
        if (size - width) % 2:  # its last frame may then read past the end of the signal
            return original(*arguments)
        x = F.pad(x, [(size - width) // 2] * 2)
    frames = x.unfold(-1, size, hop or size // 4) * _centred(window, size, width, x)
    axes, scale = [frames.dim() - 1], BY_ROOT if normalized else UNSCALED
    if frames.is_complex():
        spectra = aten._fft_c2c(frames, axes, scale, True)
    else:
        spectra = aten._fft_r2c(frames, axes, scale, onesided is not False)
    return spectra.mT if is_complex else torch.view_as_real(spectra.mT)


@substitute_for("istft")
def istft_as_op(recorder: Recorder, original: Any, *args: Any) -> Any:
    signal = istft(*args)
    return original(*args) if signal is NotImplemented else signal


def istft(
    input: Tensor,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Tensor | None = None,
    center: bool = True,
    normalized: bool = False,
    onesided: bool | None = None,
    length: Any = None,
    return_complex: bool = False,
) -> Any:
    """With the parameters of `torch.istft`, which it also replaces: the op itself cannot take a dynamic `length`."""
    z, size, hop, width = input, n_fft, hop_length, win_length
    if (window is not None and window.is_complex()) or any(isinstance(each, SYMBOLIC) for each in (size, hop, width)):
        return NotImplemented
    settings = center, normalized, onesided, at_example(length), return_complex
    _check_arguments(aten.istft.default, z, size, hop, width, window, *settings)
    hop, window = hop or size // 4, _centred(window, size, width, z)
    axes, scale = [z.dim() - 1], BY_ROOT if normalized else BY_POINTS
    if return_complex:
        frames = aten._fft_c2c(z.mT, axes, scale, False)
    else:
        frames = aten._fft_c2r(z.mT[..., : size // 2 + 1], axes, scale, size)
    count, margin = z.shape[-1], size // 2 if center else 0
    span = size + hop * (count - 1)
    length = span - 2 * margin if length is None else length
    covered = torch.sym_min(length, span - margin)

    def added_up(pieces: Tensor) -> Tensor:
        total = aten.unfold_backward(pieces, [*pieces.shape[:-2], span], pieces.dim() - 2, size, hop)
        return F.pad(total, [-margin, covered + margin - span])

    envelope = added_up((window * window).expand(count, size))
    recorder = next(mode for mode in active_modes() if isinstance(mode, Recorder))
    recorder.restate(envelope, "aten.istft", overlapping, envelope)
    return F.pad(added_up(frames * window) / envelope, [0, length - covered])


def _frequencies(is_half: bool, n: Any, d: Any = 1.0, *, dtype: Any = None, out: Any = None, **options: Any) -> Any:
    if out is not None:
        return NotImplemented
    steps = torch.arange(n // 2 + 1 if is_half else n)
    signed = steps if is_half else torch.where(2 * steps < n, steps, steps - n)
    frequencies = (signed.double() / n / d).to(dtype or torch.get_default_dtype())
    return frequencies.requires_grad_(options.get("requires_grad", False))


#: Replacements for the functions whose ops take a length only as a plain number.
GIVEN_LENGTHS: dict[Any, Callable[..., Any]] = {
    torch.istft: istft,
    Tensor.istft: istft,
    torch.fft.fftfreq: partial(_frequencies, False),
    torch.fft.rfftfreq: partial(_frequencies, True),
}
