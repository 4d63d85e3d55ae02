"""`convolve` as a matrix product, or as convolution kernels take it: fixed filters and padding, no empty image."""

import math
from collections.abc import Collection, Sequence
from typing import Any

import primitives as p
from decomp.lowerings.instructions import convolve_transposed, plain_convolve
from decomp.lowerings.movement import positive_part, reversed_along
from decomp.ops import conv
from decomp.rewrite.rules import Lowering, lowering, rule
from primitives import DType, Value
from primitives.arrays import move_axis, spread
from primitives.checks import known, simplified
from primitives.ops.contractions import Pairs, padded_extents
from primitives.ops.windows import Steps
from shape_infer import Size, ge, maximum, product, window_span
from shape_infer.size import is_static


def _fit_image(x: Value, low: Sequence[Size], extents: Sequence[Size]) -> Value:
    """x moved along by `low`, and padded or cropped to `extents`."""
    high = [simplified(wanted - have - before) for before, wanted, have in zip(low, extents, x.shape[2:])]
    return p.pad(x, [0, 0, *low], [0, 0, *high])


def spaced_and_padded(x: Value, padding: Pairs, input_dilation: Steps) -> Value:
    """The input with all its zeros put in. Where no window fits, the padding may crop more than there is."""
    extents = padded_extents(x.shape[2:], padding, input_dilation)
    for axis, gap in enumerate(input_dilation, 2):
        x = spread(x, axis, gap)
    return _fit_image(x, [low for low, _ in padding], list(map(positive_part, extents)))


def _is_fixed(padding: Pairs) -> bool:
    return all(isinstance(amount, int) and amount >= 0 for pair in padding for amount in pair)


@rule(p.convolve)
def convolve_by_conv(x: Value, weight: Value, padding: Pairs, input_dilation: Steps, **attrs: Any) -> Value:
    """Call the target's own `conv`. Padding that is dynamic or negative, and spacing, are done first."""
    shape = p.convolve(x, weight, padding=padding, input_dilation=input_dilation, **attrs).shape
    if max(input_dilation) == 1 and _is_fixed(padding):
        return p.reshape(conv(x, weight, padding=padding, **attrs), shape)
    return p.reshape(conv(spaced_and_padded(x, padding, input_dilation), weight, **attrs), shape)


def _pads_its_input(padding: Pairs, input_dilation: Steps) -> bool:
    return any(pair != (0, 0) for pair in padding) or max(input_dilation) > 1


@lowering(p.convolve, when=_pads_its_input)
def convolve_after_padding(x: Value, weight: Value, padding: Pairs, input_dilation: Steps, **attrs: Any) -> Value:
    """Space out and pad the input first, and convolve without either."""
    shape = p.convolve(x, weight, padding=padding, input_dilation=input_dilation, **attrs).shape
    return p.reshape(p.convolve(spaced_and_padded(x, padding, input_dilation), weight, **attrs), shape)


@lowering(p.convolve)
def convolve_by_matmul(
    x: Value, weight: Value, stride: Steps, padding: Pairs, dilation: Steps, input_dilation: Steps, groups: int
) -> Value:
    """Multiply each group's filters by its windows, laid out as columns."""
    batch, filters, *counts = shape = p.convolve(x, weight, stride, padding, dilation, input_dilation, groups).shape
    depth = product(weight.shape[1:])
    windows = p.window(spaced_and_padded(x, padding, input_dilation), weight.shape[2:], stride, dilation)
    columns = windows.reshape(batch, groups, depth, product(counts))
    return p.reshape(weight.reshape(groups, filters // groups, depth) @ columns, shape)


def convolve_by_kernel(dtypes: Collection[DType], max_rank: float = math.inf) -> Lowering:
    """A format's own convolution, for a fixed filter of its dtypes and spatial ranks."""

    def suits_the_kernel(weight: Value) -> bool:
        return is_static(*weight.shape) and weight.dtype in dtypes and weight.ndim - 2 <= max_rank

    return lowering(p.convolve, when=suits_the_kernel)(_by_kernel)


def _by_kernel(
    x: Value, weight: Value, stride: Steps, padding: Pairs, dilation: Steps, input_dilation: Steps, groups: int
) -> Value:
    shape = p.convolve(x, weight, stride, padding, dilation, input_dilation, groups).shape
    counts, taps, lows = shape[2:], weight.shape[2:], [low for low, _ in padding]
    corner = [0] * x.ndim
    if max(input_dilation) > 1:  # compute wherever the filter meets the image, and pick from that
        reaches = [gap * (count - 1) for gap, count in zip(dilation, taps)]
        filled = p.pad(x, corner, [0, 0, *(positive_part(1 - extent) for extent in x.shape[2:])])
        full_padding = [(reach, reach) for reach in reaches]
        whole = plain_convolve(filled, weight, (1,) * len(taps), full_padding, dilation, input_dilation, groups)
        shifts = [low - reach for low, reach in zip(lows, reaches)]
        moved = _fit_image(whole, shifts, [count * step for count, step in zip(counts, stride)])
        return p.slice(moved, corner, shape, [1, 1, *stride])
    if not (_is_fixed(padding) and all(known(ge(size, 1)) for size in (*counts, *x.shape[2:]))):
        computed = [simplified(maximum(count, 1)) for count in counts]
        x = _fit_image(x, lows, list(map(window_span, computed, taps, stride, dilation)))
        padding = [(0, 0)] * len(taps)
    return p.slice(plain_convolve(x, weight, stride, padding, dilation, input_dilation, groups), corner, shape)


@lowering(plain_convolve, when=lambda input_dilation: max(input_dilation) > 1)
def input_dilation_as_transposed(x: Value, weight: Value, dilation: Steps, input_dilation: Steps, groups: int) -> Value:
    """`convolve_by_kernel` dilates an input only with stride 1 and full padding, which is an unpadded adjoint."""
    filters, channels, *taps = weight.shape
    # The taps are flat meanwhile, so that no tensor passes a target's limit of four axes.
    grouped = reversed_along(weight, range(2, x.ndim)).reshape(groups, filters // groups, channels, product(taps))
    swapped = move_axis(grouped, 1, 2).reshape(groups * channels, filters // groups, *taps)
    return convolve_transposed(x, swapped, input_dilation, dilation, groups)
