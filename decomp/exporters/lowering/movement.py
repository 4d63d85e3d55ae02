"""Lowerings of slices, padding and indexing."""

from collections.abc import Sequence

import primitives as p
from decomp.exporters.instructions import add_at, reverse, take
from decomp.exporters.lowering import lowers, unbroadcast
from decomp.rewrite.algebra import made_by
from primitives import Value
from primitives.arrays import positions
from primitives.checks import known, same_shape, simplified
from primitives.movement import with_size
from primitives.types import I64
from shape_infer import Shape, Size, ge, maximum, product


def reversed_along(x: Value, axes: Sequence[int]) -> Value:
    """x backwards along `axes`. The gradient of a convolution mirrors its weight, which this often undoes."""
    moved = {axis for axis in axes if x.shape[axis] != 1}
    if earlier := made_by(reverse, x):
        x, moved = earlier.inputs[0], moved ^ set(earlier.attrs["axes"])
    return reverse(x, sorted(moved)) if moved else x


@lowers(p.slice)
def slice_then_reverse(x: Value, start: Shape, shape: Shape, step: Sequence[int]) -> Value | None:
    backward = [axis for axis, each in enumerate(step) if each < 0]
    lowest = [first + min(each, 0) * (count - 1) for first, count, each in zip(start, shape, step)]
    return reversed_along(p.slice(x, lowest, shape, list(map(abs, step))), backward) if backward else None


def positive_part(size: Size) -> Size:
    return simplified(maximum(size, 0))


@lowers(p.pad)
def pad_then_crop(x: Value, low: Shape, high: Shape, value: float) -> Value | None:
    if all(known(ge(amount, 0)) for amount in (*low, *high)):
        return None
    grown = p.pad(x, list(map(positive_part, low)), list(map(positive_part, high)), value)
    return p.slice(grown, [positive_part(-amount) for amount in low], list(map(sum, zip(x.shape, low, high))))


def _shared_positions(index: Value, axis: int) -> Value | None:
    """The vector that `index` repeats along the other axes, if it is one."""
    source, count = unbroadcast(index), index.shape[axis]
    aligned = (1,) * (index.ndim - source.ndim) + source.shape
    return source.reshape(count) if same_shape(aligned, with_size((1,) * index.ndim, axis, count)) else None


@lowers(p.gather)
def gather_whole_rows(x: Value, index: Value, axis: int) -> Value | None:
    vector = _shared_positions(index, axis)
    return None if vector is None else take(x, vector, axis)


@lowers(p.scatter_add)
def scatter_whole_rows(x: Value, index: Value, updates: Value, axis: int) -> Value | None:
    vector = _shared_positions(index, axis)
    return None if vector is None else add_at(x, vector, updates, axis)


def _flat_positions(x: Value, index: Value, axis: int) -> Value:
    terms = [index.astype(I64) if each == axis else positions(index.shape, each) for each in range(x.ndim)]
    first, *others = (term * product(x.shape[each + 1 :]) for each, term in enumerate(terms))
    return sum(others, first).reshape(index.size)


@lowers(p.gather)
def gather_from_flat(x: Value, index: Value, axis: int) -> Value:
    return take(x.reshape(x.size), _flat_positions(x, index, axis), 0).reshape(index.shape)


@lowers(p.scatter_add)
def scatter_into_flat(x: Value, index: Value, updates: Value, axis: int) -> Value:
    return add_at(x.reshape(x.size), _flat_positions(x, index, axis), updates.reshape(index.size), 0).reshape(x.shape)
