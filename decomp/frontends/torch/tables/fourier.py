"""Fourier transforms. PyTorch spells all of `torch.fft` in three ops, but its C++ around them branches on sizes."""

import functools
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from decomp import ops
from decomp.foreign.torch_internals import composite_kernel
from decomp.frontends.common.complex_numbers import Complex
from decomp.frontends.torch.complex_calls import complex_only
from decomp.frontends.torch.recorder import Recorder
from decomp.frontends.torch.sizes.symbolic import at_example, has_dynamic_sizes
from decomp.frontends.torch.substitutes import substitute_for
from decomp.frontends.torch.table import overload_named
from decomp.frontends.torch.tables.transformed import is_transformed
from primitives import Value
from shape_infer import Size

aten = torch.ops.aten
#: In ATen a norm says whether to divide by nothing, by the root of the number of points, or by that number.
UNSCALED, BY_ROOT, BY_POINTS = range(3)
_FORWARD_NORMS = ("backward", "ortho", "forward")
_INVERSE_NORMS = _FORWARD_NORMS[::-1]


@complex_only("_fft_c2c", means=ops.fft)
def complex_to_complex(z: Complex, axes: tuple[int, ...], scale: int, forward: bool) -> Complex:
    norm = (_FORWARD_NORMS if forward else _INVERSE_NORMS)[scale]
    return Complex(*ops.fft(z.real, z.imag, axes=axes, inverse=not forward, norm=norm)) if axes else z


@complex_only("_fft_r2c", means=ops.rfft)
def real_to_complex(x: Value, axes: tuple[int, ...], scale: int, onesided: bool) -> Complex:
    transform = ops.rfft if onesided else ops.fft
    return Complex(*transform(x, axes=axes, norm=_FORWARD_NORMS[scale]))


@complex_only("_fft_c2r", means=ops.irfft)
def complex_to_real(z: Complex, axes: tuple[int, ...], scale: int, length: Size) -> Value:
    sizes = [*(z.shape[axis] for axis in axes[:-1]), length]
    return ops.irfft(z.real, z.imag, axes=axes, sizes=sizes, norm=_INVERSE_NORMS[scale])


def _resized(x: Tensor, axis: int, size: Any) -> Tensor:
    """Padding by a negative amount crops, so this is right whichever size is the larger."""
    return F.pad(x, [0, 0] * (x.dim() - 1 - axis % x.dim()) + [0, size - x.shape[axis]])


def _multiplicity(spectrum: Tensor, axis: int, length: Any) -> Tensor:
    """How many of a real signal's frequencies each of the first half stands for, laid along `axis`."""
    frequencies = torch.arange(length // 2 + 1).reshape(-1, *[1] * (spectrum.dim() - 1 - axis % spectrum.dim()))
    is_its_own_mirror: Tensor = (frequencies == 0) | (2 * frequencies == length)
    return 2 - is_its_own_mirror.to(spectrum.dtype.to_real())


class _HalfSpectrum(torch.autograd.Function):
    """PyTorch's gradient transforms all frequencies, and branches on whether any were left out."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, axes: Sequence[int], scale: int) -> Any:
        ctx.settings = axes, scale, x.shape[axes[-1]]
        return aten._fft_r2c(x, axes, scale, True)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        axes, scale, length = ctx.settings
        return aten._fft_c2r(grad / _multiplicity(grad, axes[-1], length), axes, scale, length), None, None


class _RealSignal(torch.autograd.Function):
    """PyTorch's gradient branches on whether any frequency stands for two."""

    @staticmethod
    def forward(ctx: Any, z: Tensor, axes: Sequence[int], scale: int, length: Any) -> Any:
        ctx.settings = axes, scale, length
        return aten._fft_c2r(z, axes, scale, length)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        axes, scale, length = ctx.settings
        return aten._fft_r2c(grad, axes, scale, True) * _multiplicity(grad, axes[-1], length), None, None, None


def _is_recorded(x: Tensor) -> bool:
    return torch.is_grad_enabled() and x.requires_grad and not is_transformed()


@substitute_for("_fft_r2c")
def half_spectrum(recorder: Recorder, original: Any, x: Tensor, axes: Sequence[int], scale: int, onesided: bool) -> Any:
    apply: Any = _HalfSpectrum.apply
    return apply(x, axes, scale) if onesided and _is_recorded(x) else original(x, axes, scale, onesided)


@substitute_for("_fft_c2r")
def real_signal(recorder: Recorder, original: Any, z: Tensor, *settings: Any) -> Any:
    apply: Any = _RealSignal.apply
    return apply(z, *settings) if _is_recorded(z) else original(z, *settings)


def _resized_first(
    name: str, recorder: Recorder, original: Any, x: Tensor, sizes: Any = None, axes: Any = None, norm: Any = None
) -> Any:
    """PyTorch asks whether to pad or to crop. Given an input that fits already, it has no need to."""
    is_one_axis = name.endswith("fft")
    if axes is None and not name.endswith("n"):
        axes = -1 if is_one_axis else [-2, -1]
    if sizes is not None:
        lengths = [sizes] if is_one_axis else list(sizes)
        listed = [axes] if is_one_axis else list(range(-len(lengths), 0) if axes is None else axes)
        is_valid = len(listed) == len(lengths) and all(-x.dim() <= axis < x.dim() for axis in listed)
        if is_valid and (has_dynamic_sizes(x) or any(isinstance(length, torch.SymInt) for length in lengths)):
            for axis, length in zip(listed, lengths):
                is_halved = axis == listed[-1] and name.startswith(("fft_irfft", "fft_hfft"))
                if at_example(length) > 0:
                    x = _resized(x, axis, length // 2 + 1 if is_halved else length)
    kernel: Any = composite_kernel(overload_named(name))
    return kernel(x, sizes, axes, norm)


for _kind in ("fft", "ifft", "rfft", "irfft", "hfft", "ihfft"):
    for _name in (f"fft_{_kind}", f"fft_{_kind}2", f"fft_{_kind}n"):
        substitute_for(_name)(functools.partial(_resized_first, _name))
