"""A convolution in the form that suits it: a contraction that stays within its input, or a short sum."""

import math
from collections.abc import Mapping
from typing import Any

import primitives as p
from decomp.runtime.native.storing import MAX_UNROLLED_TERMS
from primitives import Value
from primitives.arrays import spread
from primitives.builder import record
from primitives.checks import known
from primitives.node import Attributes
from shape_infer import Shape, Size, le, maximum, product, window_span

#: Past this many phases, the zeros of an input dilation are written out.
_MAX_PHASES = 1024


def prepare_convolution(x: Value, weight: Value, shape: Shape, attrs: Mapping[str, Any]) -> Value:
    """Pad x by whole elements, leaving low paddings below the input dilation. High ones only decide `shape`."""
    spacings = list(attrs["input_dilation"])
    too_many_phases = math.prod(spacings) > _MAX_PHASES
    for axis, dilation in enumerate(attrs["dilation"]):
        if too_many_phases or math.gcd(spacings[axis], dilation) > 1:
            x, spacings[axis] = spread(x, 2 + axis, spacings[axis]), 1
    low, high, left_over = [], [], []
    spans = map(window_span, shape[2:], weight.shape[2:], attrs["stride"], attrs["dilation"])
    for size, span, spacing, (before, _) in zip(x.shape[2:], spans, spacings, attrs["padding"]):
        low.append(before // spacing)
        left_over.append((before % spacing, 0))
        needed = maximum((span - 1 - before % spacing) // spacing + 1, 0)
        high.append(0 if known(le(needed, size + low[-1])) else needed - size - low[-1])
    settings = Attributes(attrs, padding=tuple(left_over), input_dilation=tuple(spacings))
    x = p.pad(x, [0, 0, *low], [0, 0, *high])
    if weight.shape[:2] == (attrs["groups"], 1) and set(spacings) == {1} and _is_short(product(weight.shape[2:])):
        return _filter_each_channel(x, weight, shape, settings)
    return record(p.convolve, [x, weight], x.dtype, shape, **settings)


def _is_short(terms: Size) -> bool:
    return isinstance(terms, int) and 0 < terms <= MAX_UNROLLED_TERMS


def _filter_each_channel(x: Value, weight: Value, shape: Shape, attrs: Mapping[str, Any]) -> Value:
    """A small depthwise filter reuses too little to gain from a contraction. As a short sum, it can fuse."""
    taps, stride, dilation = weight.shape[2:], attrs["stride"], attrs["dilation"]
    windows = record(
        p.window, [x], x.dtype, (*shape[:2], *taps, *shape[2:]), size=taps, stride=stride, dilation=dilation
    )
    return p.reduce_sum(windows * weight.reshape(shape[1], *taps, *[1] * len(taps)), tuple(range(2, x.ndim)))
