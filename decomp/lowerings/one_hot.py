"""`gather` and `scatter_add` by comparing each index with every position.

Nothing can raise here, so an index out of range gives NaN, or the lowest integer.
"""

import math

import primitives as p
from decomp.lowerings.indexing import is_one_vector, vector_of
from decomp.lowerings.precision import is_narrow
from decomp.rewrite.rules import lowering
from primitives import Value, where
from primitives.arrays import expand_dims, full_like, isnan, move_axis, positions
from primitives.ops.movement import with_size
from shape_infer import Size, product

#: What kind of number a one-hot product has picked. It gives the first where the index is out of range.
_MISSED, _ORDINARY, _NAN, _MINUS_ZERO, _INFINITY, _MINUS_INFINITY = range(6)


def _unless_outside(result: Value, is_outside: Value) -> Value:
    return where(is_outside, math.nan if result.dtype.is_float else result.dtype.lowest, result)


def _is_outside(index: Value, extent: Size) -> Value:
    return (index < 0) | ~(index < extent)


def _hits(index: Value, extent: Size, axis: int) -> Value:
    """Whether each index is each position. The positions are a new axis, after `axis`."""
    index = expand_dims(index, axis + 1)
    return index == positions(with_size(index.shape, axis + 1, extent), axis + 1).astype(index.dtype)


@lowering(p.gather)
def gather_by_comparing(x: Value, index: Value, axis: int) -> Value:
    """The maximum over the one position that each index equals."""
    candidates = where(_hits(index, x.shape[axis], axis), expand_dims(x, axis), x.dtype.lowest)
    return _unless_outside(p.reduce_max(candidates, axis + 1), _is_outside(index, x.shape[axis]))


@lowering(p.scatter_add, when=lambda x: not is_narrow(x))
def scatter_by_comparing(x: Value, index: Value, updates: Value, axis: int) -> Value:
    """For each position, the sum of the updates whose index it is."""
    terms = where(_hits(index, x.shape[axis], axis), expand_dims(updates, axis + 1), 0)
    return _unless_outside(x + p.reduce_sum(terms, axis), p.reduce_max(_is_outside(index, x.shape[axis])))


def _takes_rows_of_floats(x: Value, index: Value, axis: int) -> bool:
    return x.dtype.is_float and is_one_vector(index, axis) and any(size != 1 for size in with_size(x.shape, axis))


def _combined(weights: Value, x: Value, axis: int) -> Value:
    """Along `axis`, each row of the result is a weighted sum of the rows of x."""
    shape = with_size(x.shape, axis, weights.shape[0])
    before, after = product(x.shape[:axis]), product(x.shape[axis + 1 :])
    if after == 1:
        return p.reshape(x.reshape(before, x.shape[axis]) @ weights.T, shape)
    leading = [] if before == 1 else [before]
    return p.reshape(weights @ x.reshape(*leading, x.shape[axis], after), shape)


def _sum_of_rows(chosen: Value, x: Value, axis: int) -> Value:
    """Each row of the bool matrix `chosen` adds up rows of x.

    A product would spread an infinity or a NaN to the sums that leave it out, so those are counted apart.
    """
    weights = chosen.astype(x.dtype)
    total = _combined(weights, where(x * 0 == 0, x, 0), axis)
    for infinity in (math.inf, -math.inf):  # a NaN counts as both, which add up to one
        count = _combined(weights, ((x == infinity) | isnan(x)).astype(x.dtype), axis)
        total = where(count > 0, total + infinity, total)
    return total


@lowering(p.gather, when=_takes_rows_of_floats)
def gather_by_matmul(x: Value, index: Value, axis: int) -> Value:
    """Multiply by a one-hot matrix. A second product picks a code for what the first would lose."""
    vector, extent = vector_of(index, axis), x.shape[axis]
    weights = _hits(vector, extent, 0).astype(x.dtype)
    code = where(isnan(x), _NAN, where(1 / x == -math.inf, _MINUS_ZERO, full_like(x, _ORDINARY)))
    code = where(x == math.inf, _INFINITY, where(x == -math.inf, _MINUS_INFINITY, code))
    picked, codes = _combined(weights, where(x * 0 == 0, x, 0), axis), _combined(weights, code, axis)
    picked = where((codes == _MINUS_ZERO) & (picked == 0), -0.0, picked)
    for number, meaning in {_MISSED: math.nan, _NAN: math.nan, _INFINITY: math.inf, _MINUS_INFINITY: -math.inf}.items():
        picked = where(codes == number, meaning, picked)
    return picked


@lowering(p.scatter_add, when=lambda x, index, axis: _takes_rows_of_floats(x, index, axis) and not is_narrow(x))
def scatter_by_matmul(x: Value, index: Value, updates: Value, axis: int) -> Value:
    """Multiply by the transpose of a one-hot matrix."""
    vector, extent = vector_of(index, axis), x.shape[axis]
    total = x + _sum_of_rows(move_axis(_hits(vector, extent, 0), 0, 1), updates, axis)
    return _unless_outside(total, p.reduce_max(_is_outside(vector, extent)))


RULES = (gather_by_matmul, gather_by_comparing, scatter_by_matmul, scatter_by_comparing)
