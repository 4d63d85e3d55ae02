"""Slices, pads, joins and windows from one another, or from computed positions."""

from functools import reduce

import primitives as p
from decomp.rewrite.rules import rule
from decomp.targets.lowerings.precision import is_narrow
from primitives import Value
from primitives.arrays import along, expand_dims, full, move_axis, narrow, pad_axis, spread, zeros
from primitives.movement import with_size
from primitives.windows import Steps, count_windows
from shape_infer import Shape, Size, maximum, minimum

#: A window with more taps than this on one axis is not written out tap by tap.
MAX_UNROLLED_TAPS = 64


def _take(x: Value, places: Value, axis: int) -> Value:
    return p.gather(x, p.broadcast(along(places, axis, x.ndim), with_size(x.shape, axis, places.size)), axis)


def _join(parts: list[Value], axis: int) -> Value:
    return p.concat([part for part in parts if part.shape[axis] != 0] or parts, axis=axis)


@rule(p.slice)
def slice_by_gather(x: Value, start: Shape, shape: Shape, step: Steps) -> Value:
    """Gather along each axis that is not taken whole."""
    for axis, (first, count, each) in enumerate(zip(start, shape, step)):
        if (first, count, each) != (0, x.shape[axis], 1):
            x = _take(x, p.iota(count) * each + first, axis)
    return x


@rule(p.pad)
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


@rule(p.concat)
def concat_by_pad(*parts: Value, axis: int) -> Value:
    """Add the parts, each padded to the whole with -0.0, which changes nothing that it is added to."""
    total = sum(part.shape[axis] for part in parts)
    start: Size = 0
    padded = []
    for part in parts:
        padded.append(pad_axis(part, axis, start, total - start - part.shape[axis], -0.0))
        start += part.shape[axis]
    return reduce(p.add, padded)


def _can_unroll(size: Shape) -> bool:
    return all(isinstance(taps, int) and 0 < taps <= MAX_UNROLLED_TAPS for taps in size)


@rule(p.window, when=_can_unroll)
def window_by_slices(x: Value, size: Steps, stride: Steps, dilation: Steps) -> Value:
    """Stack a strided slice for each tap, one axis at a time."""
    leading = x.ndim - len(size)
    counts = count_windows(x.shape[leading:], size, stride, dilation)
    for done, (taps, count, step, gap) in enumerate(zip(size, counts, stride, dilation)):
        slices = [narrow(x, done - len(size), tap * gap, count, step) for tap in range(taps)]
        x = p.concat([expand_dims(each, leading + done) for each in slices], axis=leading + done)
    return x


def _window_places(taps: Size, count: Size, stride: int, dilation: int) -> Value:
    return p.reshape(expand_dims(p.iota(taps) * dilation, 1) + p.iota(count) * stride, [taps * count])


@rule(p.window)
def window_by_gather(x: Value, size: Shape, stride: Steps, dilation: Steps) -> Value:
    """Gather every tap of every window, one axis at a time."""
    leading = x.ndim - len(size)
    counts = count_windows(x.shape[leading:], size, stride, dilation)
    for done, (taps, count, step, gap) in enumerate(zip(size, counts, stride, dilation)):
        axis = leading + 2 * done
        gathered = _take(x, _window_places(taps, count, step, gap), axis)
        x = move_axis(p.reshape(gathered, with_size(x.shape, axis, taps, count)), axis, leading + done)
    return x


def _taps_of(x: Value, extent: Shape) -> Shape:
    return x.shape[x.ndim - 2 * len(extent) : x.ndim - len(extent)]


@rule(p.fold, when=lambda x, extent: _can_unroll(_taps_of(x, extent)) and not is_narrow(x))
def fold_by_pads(x: Value, extent: Shape, stride: Steps, dilation: Steps) -> Value:
    """Add up each tap's elements, spaced out and padded into place, one axis at a time."""
    leading = x.ndim - 2 * len(extent)
    for done, (size, step, gap) in enumerate(zip(extent, stride, dilation)):
        axis, terms = done - len(extent), []
        for tap in range(int(x.shape[leading])):
            spaced = spread(p.arrays.squeeze(narrow(x, leading, tap, 1), leading), axis, step)
            terms.append(pad_axis(spaced, axis, tap * gap, size - tap * gap - spaced.shape[axis]))
        x = reduce(p.add, terms)
    return x


@rule(p.fold, when=lambda x: not is_narrow(x))
def fold_by_scatter(x: Value, extent: Shape, stride: Steps, dilation: Steps) -> Value:
    """Scatter every tap of every window, one axis at a time."""
    leading = x.ndim - 2 * len(extent)
    for done, (size, step, gap) in enumerate(zip(extent, stride, dilation)):
        axis = x.ndim - len(extent) + done - 1
        x = move_axis(x, leading, axis)
        taps, count = x.shape[axis : axis + 2]
        updates = p.reshape(x, (*x.shape[:axis], taps * count, *x.shape[axis + 2 :]))
        index = p.broadcast(along(_window_places(taps, count, step, gap), axis, updates.ndim), updates.shape)
        x = p.scatter_add(zeros(with_size(updates.shape, axis, size), x.dtype), index, updates, axis)
    return x


RULES = (
    slice_by_gather, pad_by_concat, concat_by_pad, window_by_slices, window_by_gather, fold_by_pads, fold_by_scatter,
)  # fmt: skip
