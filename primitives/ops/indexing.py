"""The primitives that read and write at computed positions."""

import numpy as np

from primitives.checks import check, expect_dtype, expect_shape
from primitives.ir.builder import record
from primitives.ir.node import Value
from primitives.ir.op import Trait
from primitives.ir.primitive import IndexOutOfRange, primitive
from primitives.ir.types import I32, I64, Array
from primitives.ops.movement import with_size
from primitives.ops.reductions import accumulator
from shape_infer import normalize_axis


def _check_index(x: Value, index: Value, axis: int) -> None:
    check(index.dtype in (I32, I64), f"index should be i64 or i32, but is {index.type}.")
    check(index.ndim == x.ndim, f"index should have the rank of {x.type}, but is {index.type}.")
    expect_shape(index, with_size(x.shape, axis, index.shape[axis]), "index", f"to match {x.type} off axis {axis}")


def _places(x: Array, index: Array, axis: int) -> tuple[Array, ...]:
    outside = (index < 0) | (index >= x.shape[axis])
    if outside.any():
        raise IndexOutOfRange(int(index[outside][0]), x.shape[axis])
    places: list[Array] = list(np.indices(index.shape, sparse=True))
    places[axis] = index
    return tuple(places)


@primitive(Trait.MOVEMENT, Trait.INDEXING, Trait.SELECTIVE, Trait.REPEATING)
def gather(x: Value, index: Value, /, axis: int) -> Value:
    """`out[i, j, k] = x[i, index[i, j, k], k]`, for axis 1. An index that is negative or too large is an error."""
    axis = normalize_axis(axis, x.ndim)
    _check_index(x, index, axis)
    return record(gather, [x, index], x.dtype, index.shape, axis=axis)


gather.meaning(lambda x, index, axis: x[_places(x, index, axis)])


@primitive(Trait.ACCUMULATING, Trait.INDEXING)
def scatter_add(x: Value, index: Value, updates: Value, /, axis: int) -> Value:
    """x, after `x[i, index[i, j, k], k] += updates[i, j, k]` for axis 1. Indices may repeat; the range is gather's."""
    axis = normalize_axis(axis, x.ndim)
    _check_index(x, index, axis)
    expect_dtype(updates, x.dtype, "updates")
    expect_shape(updates, index.shape, "updates", "the shape of index")
    return record(scatter_add, [x, index, updates], x.dtype, x.shape, axis=axis)


@scatter_add.meaning
def _(x: Array, index: Array, updates: Array, axis: int) -> Array:
    out = np.array(x, accumulator(x))
    np.add.at(out, _places(x, index, axis), updates.astype(out.dtype))
    return out
