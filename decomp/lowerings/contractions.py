"""Matrix products and sums from one another."""

import primitives as p
from decomp.lowerings.precision import is_narrow
from decomp.lowerings.ranks import as_rows
from decomp.rewrite.rules import lowering
from primitives import DType, Value
from primitives.arrays import expand_dims, full


@lowering(p.matmul, when=lambda a: not is_narrow(a))
def matmul_by_sum(a: Value, b: Value) -> Value:
    """Sum the product of every row with every column."""
    return p.reduce_sum(expand_dims(a, -1) * expand_dims(b, -3), -2)


@lowering(p.reduce_sum, when=lambda x: x.dtype is not DType.BOOL)
def sum_by_matmul(x: Value, axes: tuple[int, ...]) -> Value:
    """Multiply by a column of ones."""
    rows = as_rows(x, axes)
    kept = [size for axis, size in enumerate(x.shape) if axis not in axes]
    return p.reshape(rows @ full([rows.shape[1], 1], 1, x.dtype), kept)


RULES = (matmul_by_sum, sum_by_matmul)
