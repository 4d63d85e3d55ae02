"""The nodes that OpenVINO gets wrong on the CPU, and what the target `"openvino"` puts in their place.

The rules give ordinary ops, which an export leaves as they are. So the graph may be saved, or run elsewhere, first.
"""

import math

import ml_dtypes

import primitives as p
from decomp import ops
from decomp.lowerings.limbs import uniform_by_limbs
from decomp.lowerings.sequences import argsort_by_counting
from decomp.rewrite.algebra import made_by, operands_of, scalar_of, unbroadcast
from decomp.rewrite.rules import lowering
from primitives import Value
from primitives.arrays import narrow


def _is_transposed_square(b: Value) -> bool:
    """OpenVINO packs a constant matrix once for each shape, and so takes a square one for its own transpose."""
    rows, columns = b.shape[-2:]
    return isinstance(rows, int) and rows == columns > 1 and made_by(p.transpose, unbroadcast(b)) is not None


@lowering(p.matmul, when=_is_transposed_square)
def matmul_by_copy(a: Value, b: Value) -> Value:
    """Join the matrix again from two parts, which gives it memory of its own."""
    matrix = unbroadcast(b)
    axis, rows = matrix.ndim - 2, matrix.shape[-2]
    return a @ p.broadcast(p.concat(narrow(matrix, axis, 0, 1), narrow(matrix, axis, 1, rows - 1), axis=axis), b.shape)


def _may_be_minus_infinity(x: Value) -> bool:
    """OpenVINO starts a maximum from the lowest finite number, so a wholly masked row of attention goes unnoticed."""
    bounds = map(scalar_of, operands_of(ops.maximum, x))
    return x.dtype.is_float and not any(bound is not None and math.isfinite(bound) for bound in bounds)


@lowering(p.reduce_max, when=_may_be_minus_infinity)
def maximum_of_finite(x: Value, axes: tuple[int, ...]) -> Value:
    """Raise -inf to the lowest finite number, and put it back where there was nothing else."""
    raised = ops.maximum(x, p.constant(ml_dtypes.finfo(x.dtype.numpy).min, x.dtype))
    return p.where(p.reduce_max(x != -math.inf, axes), p.reduce_max(raised, axes), -math.inf)


WORKAROUNDS = [
    uniform_by_limbs,  # it narrows i64 to i32, saturates unsigned integers, and divides in f32
    argsort_by_counting,  # its sort is not stable
    matmul_by_copy,
    maximum_of_finite,
]
