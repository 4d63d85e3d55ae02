"""The nodes that OpenVINO gets wrong on the CPU, and what the target `"openvino"` puts in their place.

The rules give ordinary ops, which an export leaves as they are. So the graph may be saved, or run elsewhere, first.
"""

import math
from typing import Any

import primitives as p
from decomp import ops
from decomp.exporters.onnx.composites import KEPT
from decomp.lowerings import ranks, windows
from decomp.lowerings.limbs import uniform_by_limbs
from decomp.lowerings.precision import HALVES, is_narrow, widening
from decomp.lowerings.sequences import argsort_by_counting, cumprod_by_scan
from decomp.lowerings.weight_gradients import is_depthwise_gradient, is_weight_gradient, weight_gradient_by_positions
from decomp.rewrite.algebra import made_by, operands_of, scalar_of, unbroadcast
from decomp.rewrite.rules import lowering
from primitives import Node, Value
from primitives.arrays import narrow
from primitives.ir.op import Trait
from primitives.ir.primitive import primitives_with
from primitives.ir.types import BOOL, F32, I32
from primitives.ops.windows import Steps
from shape_infer import Size
from shape_infer.size import is_static

_MOST_AXES = 6


def _copy(x: Value, axis: int) -> Value:
    """x in memory of its own, as two parts joined.

    OpenVINO packs a constant weight once for each address and shape, and so takes a square one for its own transpose.
    """
    return p.concat(narrow(x, axis, 0, 1), narrow(x, axis, 1, x.shape[axis] - 1), axis=axis)


def _is_copy(x: Value) -> bool:
    sources = {operands_of(p.slice, part) for part in operands_of(p.concat, x)}
    return len(sources) == 1 and all(sources)


def _is_square(rows: Size, columns: Size) -> bool:
    return isinstance(rows, int) and rows > 1 and rows == columns


def _is_transposed_square(b: Value) -> bool:
    return made_by(p.transpose, unbroadcast(b)) is not None and _is_square(*b.shape[-2:])


@lowering(p.matmul, when=_is_transposed_square)
def matmul_by_copy(a: Value, b: Value) -> Value:
    """Multiply by a copy of the transposed matrix."""
    matrix = unbroadcast(b)
    return a @ p.broadcast(_copy(matrix, matrix.ndim - 2), b.shape)


def _is_square_adjoint(weight: Value, input_dilation: Steps, groups: int) -> bool:
    """The gradient of a strided convolution is written as a transposed one, on the forward weight itself."""
    is_square = _is_square(weight.shape[0] // groups, weight.shape[1])
    return max(input_dilation) > 1 and is_square and not _is_copy(weight)


@lowering(p.convolve, when=_is_square_adjoint)
def convolve_by_copy(x: Value, weight: Value, **attrs: Any) -> Value:
    """Convolve by a copy of the weight."""
    return p.convolve(x, _copy(weight, 0), **attrs)


def _is_grouped_filter(node: Node, weight: Value, stride: Steps, groups: int) -> bool:
    """OpenVINO moves a factor from the result into the weight, and so into all else that convolves by that weight."""
    return (
        groups > 1 and is_static(*weight.shape) and not (is_weight_gradient(node, weight, stride) or _is_copy(weight))
    )


@lowering(p.convolve, when=_is_grouped_filter)
def convolve_apart(node: Node, x: Value, weight: Value) -> Value:
    """Convolve by a copy of the weight, and keep the result from what follows by a maximum that changes nothing."""
    out = p.convolve(x, _copy(weight, 0), **node.attrs)
    return ops.maximum(out, out)


def _is_narrow_depthwise_gradient(node: Node, weight: Value, stride: Steps, groups: int) -> bool:
    return is_narrow(weight) and is_depthwise_gradient(node, weight, stride, groups)


def _may_be_minus_infinity(x: Value) -> bool:
    """OpenVINO starts a maximum from the lowest finite number, so a wholly masked row of attention goes unnoticed."""
    bounds = map(scalar_of, operands_of(ops.maximum, x))
    return x.dtype.is_float and not any(bound is not None and math.isfinite(bound) for bound in bounds)


@lowering(p.reduce_max, when=_may_be_minus_infinity)
def maximum_of_finite(x: Value, axes: tuple[int, ...]) -> Value:
    """Raise -inf to the lowest finite number, and put it back where there was nothing else."""
    raised = ops.maximum(x, p.constant(x.dtype.finfo.min, x.dtype))
    return p.where(p.reduce_max(x != -math.inf, axes), p.reduce_max(raised, axes), -math.inf)


@lowering(p.cast, when=lambda dtype: dtype is BOOL)
def truth_by_comparison(x: Value) -> Value:
    """OpenVINO may cast to bool as it does to u8, which makes a negative number false."""
    return x != 0


@lowering(p.gather, when=lambda x: x.dtype is not BOOL and made_by(p.slice, x) is not None)
def gather_apart(x: Value, index: Value, axis: int) -> Value:
    """OpenVINO drops a slice before a gather, and then refuses the shapes. A maximum that changes nothing keeps it."""
    return p.gather(ops.maximum(x, x), index, axis)


def _has_many_axes(node: Node) -> bool:
    """For dynamic sizes, OpenVINO reuses an elementwise kernel at any rank, though it was built for six axes."""
    return any(x.ndim > _MOST_AXES and not is_static(*x.shape) for x in (node.output, *node.operands))


def _folds_many_axes(node: Node, x: Value) -> bool:
    """The sums of a fold have one axis fewer than x."""
    return x.ndim > _MOST_AXES + 1 and _has_many_axes(node) and not is_narrow(x)


_ELEMENTWISE = [
    *(op for op in primitives_with(Trait.ELEMENTWISE) if not op.has(Trait.VIEW)),
    *(op for op in KEPT if op not in (ops.softmax, ops.log_softmax, ops.tril, ops.triu)),
]

WORKAROUNDS = [
    *(rule.only(_has_many_axes) for rule in (*ranks.elementwise_on_vectors(_ELEMENTWISE), ranks.maximum_of_rows)),
    ranks.broadcast_axis_by_axis.only(lambda node, x: x.ndim > 0 and _has_many_axes(node)),
    windows.fold_by_scatter.only(_folds_many_axes),
    uniform_by_limbs,  # it narrows i64 to i32, saturates unsigned integers, and divides in f32
    argsort_by_counting,  # its sort is not stable
    cumprod_by_scan,  # it has no f64 to add logarithms in
    *widening(HALVES, F32, [p.cumprod]),
    matmul_by_copy,
    *(rule.only(_is_narrow_depthwise_gradient) for rule in widening(HALVES, F32, [p.convolve])),
    weight_gradient_by_positions.only(is_depthwise_gradient),  # it has no convolution by a filter of dynamic size
    convolve_apart,
    convolve_by_copy,
    maximum_of_finite,
    truth_by_comparison,
    gather_apart,
    *widening([BOOL], I32, [p.scatter_add, p.fold]),  # it adds bools up to more than 1
]
