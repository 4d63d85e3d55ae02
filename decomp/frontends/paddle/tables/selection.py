"""Ops that select or repeat: the size of their results comes from data."""

from decomp import ops
from decomp.frontends.common.table import Ints, supported
from decomp.frontends.paddle.table import dtype_of, paddle_op, pull_back
from primitives import DType, Value
from primitives.checks import require
from primitives.ops.operands import broadcast_together
from shape_infer import Size, eq


@paddle_op("nonzero", means=ops.nonzero_static)
def nonzero(x: Value) -> Value:
    return ops.nonzero(x)


@paddle_op("masked_select", means=ops.masked_select_static)
def masked_select(x: Value, mask: Value) -> Value:
    return ops.masked_select(*broadcast_together(x, mask))


@paddle_op("masked_select_grad")
def masked_select_grad(x: Value, mask: Value, g: Value) -> tuple[Value, ...]:
    """The size has been read already: it is g's."""
    return pull_back(lambda x: ops.masked_select_static(*broadcast_together(x, mask), size=g.size), [x], g)


@paddle_op("repeat_interleave_with_tensor_index", means=ops.repeat_interleave_static)
def repeat_by_tensor(x: Value, repeats: Value, *, axis: int, output_size: int = -1) -> Value:
    out = ops.repeat_interleave(x, repeats, axis=axis)
    if output_size > 0:
        require(eq(out.shape[axis], output_size), "output_size should be the sum of the repeats.")
    return out


@paddle_op("repeat_interleave_with_tensor_index_grad")
def repeat_by_tensor_grad(x: Value, repeats: Value, g: Value, *, axis: int, output_size: int = -1) -> tuple[Value, ...]:
    return pull_back(lambda x: ops.repeat_interleave_static(x, repeats, size=g.shape[axis], axis=axis), [x], g)


@paddle_op("unique", means=ops.unique_static)
def unique(
    x: Value, *, axis: Ints, dtype: str, return_index: bool, return_inverse: bool, return_counts: bool, is_sorted: bool
) -> tuple[Value | None, ...]:
    supported(is_sorted, "is_sorted=False")
    values, inverse, counts, first = ops.unique(x, axis=axis[0] if axis else None)
    return values, *_if_asked(dtype, (first, return_index), (inverse, return_inverse), (counts, return_counts))


@paddle_op("unique_consecutive", means=ops.unique_static)
def unique_consecutive(
    x: Value, *, axis: Ints, dtype: str, return_inverse: bool, return_counts: bool
) -> tuple[Value | None, ...]:
    values, inverse, counts, _ = ops.unique(x, axis=axis[0] if axis else None, consecutive=True)
    return values, *_if_asked(dtype, (inverse, return_inverse), (counts, return_counts))


def _if_asked(dtype: str, *results: tuple[Value, bool]) -> list[Value | None]:
    return [x.reshape(x.size).astype(dtype_of(dtype)) if is_asked else None for x, is_asked in results]


@paddle_op("bincount", means=ops.bincount_static)
def bincount(x: Value, weights: Value | None, minlength: Size) -> Value:
    wide = weights if weights is None or weights.dtype is DType.F32 else weights.astype(DType.F64)
    return ops.bincount(x, wide, minlength=minlength)
