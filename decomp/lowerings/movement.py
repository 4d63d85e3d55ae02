"""Slices, pads and joins from one another, or from computed positions."""

from collections.abc import Iterable
from functools import reduce

import primitives as p
from decomp.lowerings.instructions import reverse
from decomp.rewrite.algebra import made_by
from decomp.rewrite.rules import lowering
from primitives import Value
from primitives.arrays import along, full, narrow, pad_axis
from primitives.checks import known, simplified
from primitives.ops.movement import with_size
from primitives.ops.windows import Steps
from shape_infer import Shape, Size, ge, maximum, minimum


def picked(x: Value, places: Value, axis: int) -> Value:
    """The elements of x at a vector of places along `axis`."""
    return p.gather(x, as_index(places, x.shape, axis), axis)


def as_index(places: Value, shape: Shape, axis: int) -> Value:
    """A vector of places along `axis`, repeated along the other axes of `shape`."""
    return p.broadcast(along(places, axis, len(shape)), with_size(shape, axis, places.size))


def _join(parts: list[Value], axis: int) -> Value:
    return p.concat([part for part in parts if part.shape[axis] != 0] or parts, axis=axis)


@lowering(p.slice)
def slice_by_gather(x: Value, start: Shape, shape: Shape, step: Steps) -> Value:
    """Gather along each axis that is not taken whole."""
    for axis, (first, count, each) in enumerate(zip(start, shape, step)):
        if (first, count, each) != (0, x.shape[axis], 1):
            x = picked(x, p.iota(count) * each + first, axis)
    return x


@lowering(p.pad)
def pad_by_concat(x: Value, low: Shape, high: Shape, value: float) -> Value:
    """On each axis, join what is kept of x to two filled blocks."""
    for axis, (size, before, after) in enumerate(zip(x.shape, low, high)):
        total = size + before + after
        leading = minimum(maximum(before, 0), total)
        kept = maximum(size + minimum(before, 0) + minimum(after, 0), 0)
        first, last = (full(with_size(x.shape, axis, n), value, x.dtype) for n in (leading, total - leading - kept))
        x = _join([first, narrow(x, axis, minimum(maximum(-before, 0), size), kept), last], axis)
        x = p.reshape(x, with_size(x.shape, axis, total))
    return x


@lowering(p.pad)
def pad_by_gather(x: Value, low: Shape, high: Shape, value: float) -> Value:
    """On each axis, add one filled place, and gather that wherever x has none."""
    for axis, (size, before, after) in enumerate(zip(x.shape, low, high)):
        if (before, after) != (0, 0):
            places = p.iota(size + before + after) - before
            x = picked(pad_axis(x, axis, 0, 1, value), p.where((places < 0) | (places >= size), size, places), axis)
    return x


@lowering(p.concat)
def concat_by_pad(*parts: Value, axis: int) -> Value:
    """Add the parts, each padded to the whole with -0.0, which changes nothing that it is added to."""
    total = sum(part.shape[axis] for part in parts)
    start: Size = 0
    padded = []
    for part in parts:
        padded.append(pad_axis(part, axis, start, total - start - part.shape[axis], -0.0))
        start += part.shape[axis]
    return reduce(p.add, padded)


def reversed_along(x: Value, axes: Iterable[int]) -> Value:
    """x backwards along `axes`. The gradient of a convolution mirrors its weight, which this often undoes."""
    moved = {axis for axis in axes if x.shape[axis] != 1}
    if earlier := made_by(reverse, x):
        x, moved = earlier.operands[0], moved ^ set(earlier.attrs["axes"])
    return reverse(x, sorted(moved)) if moved else x


@lowering(p.slice, when=lambda step: any(each < 0 for each in step))
def slice_then_reverse(x: Value, start: Shape, shape: Shape, step: Steps) -> Value:
    backward = [axis for axis, each in enumerate(step) if each < 0]
    lowest = [first + min(each, 0) * (count - 1) for first, count, each in zip(start, shape, step)]
    return reversed_along(p.slice(x, lowest, shape, list(map(abs, step))), backward)


def positive_part(size: Size) -> Size:
    return simplified(maximum(size, 0))


@lowering(p.pad, when=lambda low, high: not all(known(ge(amount, 0)) for amount in (*low, *high)))
def pad_then_crop(x: Value, low: Shape, high: Shape, value: float) -> Value:
    grown = p.pad(x, list(map(positive_part, low)), list(map(positive_part, high)), value)
    return p.slice(grown, [positive_part(-amount) for amount in low], list(map(sum, zip(x.shape, low, high))))


RULES = (slice_by_gather, pad_by_concat, concat_by_pad)
