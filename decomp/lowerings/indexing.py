"""`gather` and `scatter_add`, for a format that indexes whole rows."""

import primitives as p
from decomp.lowerings.instructions import add_at, take
from decomp.rewrite.algebra import unbroadcast
from decomp.rewrite.rules import lowering
from primitives import Value
from primitives.arrays import positions
from primitives.checks import same_shape
from primitives.ir.types import I64
from primitives.ops.movement import with_size
from shape_infer import product


def is_one_vector(index: Value, axis: int) -> bool:
    """Whether `index` repeats one vector along the other axes."""
    source = unbroadcast(index)
    aligned = (1,) * (index.ndim - source.ndim) + source.shape
    return same_shape(aligned, with_size((1,) * index.ndim, axis, index.shape[axis]))


def vector_of(index: Value, axis: int) -> Value:
    """For an index that `is_one_vector`."""
    return unbroadcast(index).reshape(index.shape[axis])


@lowering(p.gather, when=is_one_vector)
def gather_whole_rows(x: Value, index: Value, axis: int) -> Value:
    return take(x, vector_of(index, axis), axis)


@lowering(p.scatter_add, when=is_one_vector)
def scatter_whole_rows(x: Value, index: Value, updates: Value, axis: int) -> Value:
    return add_at(x, vector_of(index, axis), updates, axis)


def _flat_positions(x: Value, index: Value, axis: int) -> Value:
    terms = [index.astype(I64) if each == axis else positions(index.shape, each) for each in range(x.ndim)]
    first, *others = (term * product(x.shape[each + 1 :]) for each, term in enumerate(terms))
    return sum(others, first).reshape(index.size)


@lowering(p.gather)
def gather_from_flat(x: Value, index: Value, axis: int) -> Value:
    return take(x.reshape(x.size), _flat_positions(x, index, axis), 0).reshape(index.shape)


@lowering(p.scatter_add)
def scatter_into_flat(x: Value, index: Value, updates: Value, axis: int) -> Value:
    return add_at(x.reshape(x.size), _flat_positions(x, index, axis), updates.reshape(index.size), 0).reshape(x.shape)
