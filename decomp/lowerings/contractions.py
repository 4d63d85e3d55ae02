"""Matrix products and sums from one another."""

import primitives as p
from decomp.lowerings.precision import is_narrow
from decomp.rewrite.rules import lowering
from primitives import DType, Value
from primitives.arrays import expand_dims, full
from shape_infer import product


@lowering(p.matmul, when=lambda a: not is_narrow(a))
def matmul_by_sum(a: Value, b: Value) -> Value:
    """Sum the product of every row with every column."""
    return p.reduce_sum(expand_dims(a, -1) * expand_dims(b, -3), -2)


@lowering(p.reduce_sum, when=lambda x: x.dtype is not DType.BOOL)
def sum_by_matmul(x: Value, axes: tuple[int, ...]) -> Value:
    """Multiply by a column of ones."""
    kept = [axis for axis in range(x.ndim) if axis not in axes]
    shape, length = [x.shape[axis] for axis in kept], product(x.shape[axis] for axis in axes)
    rows = p.transpose(x, [*kept, *axes]).reshape(product(shape), length)
    return p.reshape(rows @ full([length, 1], 1, x.dtype), shape)


RULES = (matmul_by_sum, sum_by_matmul)
