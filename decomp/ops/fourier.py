"""Fourier transforms. A complex tensor is two real ones of one shape: its real and its imaginary part.

Each of `axes` is cut, or padded with zeros, to its entry of `sizes`, and then transformed. `inverse` flips the sign of
the exponent. `norm` says which direction divides by the number of points: "backward" or "forward". With "ortho", both
divide by its square root.
"""

from collections.abc import Sequence
from typing import Any, TypeAlias

from decomp.language.composite import op
from decomp.language.gradients import gradient_of
from decomp.language.spec import checked
from decomp.ops.butterflies import resized, transform_columns
from decomp.ops.formulas import expect_like, expect_option
from primitives import Value, concat, sqrt, where
from primitives.arrays import move_axis, positions
from primitives.checks import as_shape, check, expect_float, expect_shape, per_axis, require
from primitives.ops.movement import with_size
from primitives.ops.operands import lift
from shape_infer import Shape, Size, ge, normalize_axes, normalize_axis, product

Axes: TypeAlias = int | Sequence[int]
Sizes: TypeAlias = Size | Sequence[Size] | None
Pair: TypeAlias = tuple[Value, Value]

PAIR = ("out_real", "out_imag")
#: For each norm, the one that gives the other direction the same scale.
OPPOSITE_NORMS = {"backward": "forward", "ortho": "ortho", "forward": "backward"}
#: The matrices hold zeros, so one infinite element makes NaN of results that a butterfly would leave infinite.
DEPARTS = ("results", "gradients", "extremes")


def _lengths(x: Value, axes: Axes, sizes: Sizes, *, is_half: bool = False) -> dict[int, Size]:
    """The number of points along each transformed axis, in the order given."""
    expect_float(x, "The input")
    listed = list(axes) if isinstance(axes, Sequence) else [axes]
    check(bool(normalize_axes(listed, x.ndim)), "axes should name at least one axis.")
    lengths = {normalize_axis(axis, x.ndim): x.shape[axis] for axis in listed}
    if sizes is not None:
        lengths = dict(zip(lengths, as_shape(per_axis(sizes, len(listed), "sizes"), "sizes")))
    elif is_half:
        lengths[_halved(lengths)] = 2 * (lengths[_halved(lengths)] - 1)
    for axis, length in lengths.items():
        require(ge(length, 1), f"The transform along axis {axis} of {x.type} should have at least one point.")
    return lengths


def _halved(lengths: dict[int, Size]) -> int:
    """The axis along which a real signal's spectrum keeps only its first half."""
    return list(lengths)[-1]


def _half_lengths(lengths: dict[int, Size]) -> dict[int, Size]:
    return lengths | {_halved(lengths): lengths[_halved(lengths)] // 2 + 1}


def _with_lengths(shape: Shape, lengths: dict[int, Size]) -> Shape:
    return tuple(lengths.get(axis, size) for axis, size in enumerate(shape))


def _fitted(x: Value, shape: Shape) -> Value:
    for axis, size in enumerate(shape):
        x = resized(x, axis, size)
    return x


def _is_own_mirror(x: Value, axis: int, length: Size) -> Value:
    """True at frequency 0 and at half the length, where a real signal's spectrum is real and has no twin."""
    frequencies = positions(x.shape, axis)
    return (frequencies == 0) | (2 * frequencies == length)


def _along(parts: Sequence[Value], axis: int, length: Size, wanted: Size, count: int = 2) -> list[Value]:
    """`count` parts of the first `wanted` frequencies of the forward transform along one axis."""
    moved = [move_axis(part, axis, 0) for part in parts]
    given, *others = moved[0].shape
    stacked = concat([part[None] for part in moved], axis=0).reshape(len(parts), given, product(others))
    result = transform_columns(stacked, length, wanted, count).reshape(count, wanted, *others)
    real, *imag = (move_axis(result[at], 0, axis) for at in range(count))
    if len(parts) == 1:  # exactly +0, so that the phase of a negative number is pi and not -pi by chance
        imag = [where(_is_own_mirror(real, axis, length), 0, part) for part in imag]
    return [real, *imag]


def _conjugated_if(condition: bool, parts: Sequence[Value]) -> list[Value]:
    """The inverse transform is the forward one between two conjugates."""
    return [parts[0], *(0 - part if condition else part for part in parts[1:])]


def _scaled(x: Value, lengths: dict[int, Size], inverse: bool, norm: str) -> Value:
    expect_option(norm, OPPOSITE_NORMS, "norm")
    if norm == ("forward" if inverse else "backward"):
        return x
    points = lift(product(lengths.values()), x.dtype)
    return x * (1 / (sqrt(points) if norm == "ortho" else points))


def _spectrum(
    parts: Sequence[Value], lengths: dict[int, Size], wanted: dict[int, Size], inverse: bool, norm: str
) -> Pair:
    parts = _conjugated_if(inverse, [_fitted(part, _with_lengths(part.shape, lengths)) for part in parts])
    for axis in reversed(lengths):
        parts = _along(parts, axis, lengths[axis], wanted[axis])
    real, imag = (_scaled(part, lengths, inverse, norm) for part in _conjugated_if(inverse, parts))
    return real, imag


def _adjoint(lengths: dict[int, Size], inverse: bool, norm: str) -> dict[str, Any]:
    expect_option(norm, OPPOSITE_NORMS, "norm")
    return dict(axes=tuple(lengths), sizes=tuple(lengths.values()), inverse=not inverse, norm=OPPOSITE_NORMS[norm])


def _expect_spectrum(real_grad: Value, imag_grad: Value, shape: Shape) -> None:
    expect_shape(real_grad, shape, "out_real_grad", "the forward result")
    expect_like(imag_grad, real_grad, "out_imag_grad")


def _in_torch(torch: Any, name: str, real: Any, imag: Any, axes: Axes, sizes: Sizes, norm: str) -> Any:
    listed = list(axes) if isinstance(axes, Sequence) else [axes]
    x = real if imag is None else torch.complex(real, imag)
    lengths = None if sizes is None else per_axis(sizes, len(listed), "sizes")
    # PyTorch's kernels refuse an empty batch, so there is one more row along each axis that is not transformed.
    batch = [axis for axis in range(x.ndim) if axis not in normalize_axes(listed, x.ndim)]
    for axis in batch:
        x = torch.cat([x, x.new_zeros(with_size(x.shape, axis, 1))], axis)
    out = getattr(torch.fft, name)(x, lengths, listed, norm)
    for axis in batch:
        out = out.narrow(axis, 0, real.shape[axis])
    return (out.real, out.imag) if out.is_complex() else out


@checked(
    dict(real="f32[N, 6]", imag="f32[N, 6]"),
    dict(real="f32[N, C, 4]", axes=(2, 1), sizes=(3, 34), inverse=True, norm="ortho"),
    dict(real="f32[L, 2]", imag="f32[L, 2]", axes=0, inverse=True),
    reference=lambda torch, real, imag, axes, sizes, inverse, norm: _in_torch(
        torch, "ifftn" if inverse else "fftn", real, imag, axes, sizes, norm
    ),
    departs=DEPARTS,
    conventions="It needs at least one point. An element that is not finite may make every frequency NaN.",
)
@op(outputs=PAIR)
def fft(
    real: Value,
    imag: Value | None = None,
    *,
    axes: Axes = -1,
    sizes: Sizes = None,
    inverse: bool = False,
    norm: str = "backward",
) -> Pair:
    """The discrete Fourier transform of `real + 1j*imag`, or its inverse, as a real and an imaginary part."""
    lengths = _lengths(real, axes, sizes)
    if imag is not None:
        expect_like(imag, real, "imag")
    return _spectrum([real] if imag is None else [real, imag], lengths, lengths, inverse, norm)


@gradient_of(fft)
def fft_grad(
    real: Value,
    imag: Value | None,
    out_real_grad: Value,
    out_imag_grad: Value,
    *,
    axes: Axes = -1,
    sizes: Sizes = None,
    inverse: bool = False,
    norm: str = "backward",
) -> tuple[Value, Value | None]:
    """The transform in the other direction, at the same scale. Only the inputs' shape matters."""
    lengths = _lengths(real, axes, sizes)
    _expect_spectrum(out_real_grad, out_imag_grad, _with_lengths(real.shape, lengths))
    real_grad, imag_grad = fft(out_real_grad, out_imag_grad, **_adjoint(lengths, inverse, norm))
    return _fitted(real_grad, real.shape), None if imag is None else _fitted(imag_grad, real.shape)


@checked(
    dict(x="f32[N, 6]"),
    dict(x="f32[N, C, 4]", axes=(1, 2), sizes=(2, 35), inverse=True, norm="forward"),
    dict(x="f32[L, 2]", axes=0, norm="ortho"),
    dict(x="f32[N, 5]", sizes=131),  # a prime too large for a matrix of its own
    reference=lambda torch, x, axes, sizes, inverse, norm: _in_torch(
        torch, "ihfftn" if inverse else "rfftn", x, None, axes, sizes, norm
    ),
    departs=DEPARTS,
    conventions="With `inverse` it is NumPy's `ihfft`. Along one axis, a frequency that has to be real has the "
    "imaginary part +0.",
)
@op(outputs=PAIR)
def rfft(x: Value, *, axes: Axes = -1, sizes: Sizes = None, inverse: bool = False, norm: str = "backward") -> Pair:
    """`fft` of a real tensor, with only the first `size//2 + 1` frequencies of the last of `axes`."""
    lengths = _lengths(x, axes, sizes)
    return _spectrum([x], lengths, _half_lengths(lengths), inverse, norm)


@gradient_of(rfft)
def rfft_grad(
    x: Value,
    out_real_grad: Value,
    out_imag_grad: Value,
    *,
    axes: Axes = -1,
    sizes: Sizes = None,
    inverse: bool = False,
    norm: str = "backward",
) -> Value:
    """`irfft`, with the frequencies halved that it counts twice. Only x's shape matters."""
    lengths = _lengths(x, axes, sizes)
    _expect_spectrum(out_real_grad, out_imag_grad, _with_lengths(x.shape, _half_lengths(lengths)))
    is_single = _is_own_mirror(out_real_grad, _halved(lengths), lengths[_halved(lengths)])
    real, imag = (where(is_single, part, part * 0.5) for part in (out_real_grad, out_imag_grad))
    return _fitted(irfft(real, imag, **_adjoint(lengths, inverse, norm)), x.shape)


@checked(
    dict(real="f32[N, 4]", imag="f32[N, 4]"),
    dict(real="f32[N, C, 4]", imag="f32[N, C, 4]", axes=(1, 2), sizes=(2, 35), inverse=False, norm="ortho"),
    dict(real="f32[L + 2, 2]", imag="f32[L + 2, 2]", axes=0),
    reference=lambda torch, real, imag, axes, sizes, inverse, norm: _in_torch(
        torch, "irfftn" if inverse else "hfftn", real, imag, axes, sizes, norm
    ),
    departs=DEPARTS,
    conventions="With `inverse=False` it is NumPy's `hfft`. `sizes` are those of the result; the last is even by "
    "default. The imaginary part of a frequency that has to be real is ignored.",
)
@op
def irfft(
    real: Value, imag: Value, *, axes: Axes = -1, sizes: Sizes = None, inverse: bool = True, norm: str = "backward"
) -> Value:
    """The real tensor whose `rfft` is `real + 1j*imag`."""
    lengths = _lengths(real, axes, sizes, is_half=True)
    expect_like(imag, real, "imag")
    shape = _with_lengths(real.shape, _half_lengths(lengths))
    parts = _conjugated_if(inverse, [_fitted(part, shape) for part in (real, imag)])
    *others, last = lengths
    for axis in others:
        parts = _along(parts, axis, lengths[axis], lengths[axis])
    # A frequency and its missing twin add up to twice the real part of either.
    is_single = _is_own_mirror(parts[0], last, lengths[last])
    parts = [where(is_single, parts[0], 2 * parts[0]), where(is_single, 0, 2 * parts[1])]
    return _scaled(_along(parts, last, lengths[last], lengths[last], count=1)[0], lengths, inverse, norm)


@gradient_of(irfft)
def irfft_grad(
    real: Value, out_grad: Value, *, axes: Axes = -1, sizes: Sizes = None, inverse: bool = True, norm: str = "backward"
) -> Pair:
    """`rfft`, with the frequencies doubled that stand for two. Only the input's shape matters."""
    lengths = _lengths(real, axes, sizes, is_half=True)
    expect_shape(out_grad, _with_lengths(real.shape, lengths), "out_grad", "the forward result")
    parts = rfft(out_grad, **_adjoint(lengths, inverse, norm))
    is_single = _is_own_mirror(parts[0], _halved(lengths), lengths[_halved(lengths)])
    real_grad, imag_grad = (_fitted(where(is_single, part, 2 * part), real.shape) for part in parts)
    return real_grad, imag_grad
