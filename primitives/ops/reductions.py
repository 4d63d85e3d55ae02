"""The primitives that run along axes: reductions, running sums and products, and sorting."""

from typing import Any

import numpy as np

from primitives.checks import check
from primitives.ir.builder import record
from primitives.ir.node import Value
from primitives.ir.op import Trait
from primitives.ir.primitive import Primitive, primitive
from primitives.ir.types import BOOL, I64, Array, DType
from shape_infer import Axes, normalize_axes, normalize_axis


def _reduce(op: Primitive[...], x: Value, axes: Axes) -> Value:
    reduced = normalize_axes(axes, x.ndim)
    kept = [size for axis, size in enumerate(x.shape) if axis not in reduced]
    return record(op, [x], x.dtype, kept, axes=reduced) if reduced else x


def accumulator(x: Array) -> np.dtype[Any]:
    """The dtype that the reference sums `x` in, so that it is more exact than what it is compared with."""
    return np.dtype(np.float64) if x.dtype.kind == "f" else x.dtype


@primitive(Trait.ACCUMULATING, Trait.REDUCTION)
def reduce_sum(x: Value, /, axes: Axes = None) -> Value:
    """The sum over `axes`, which are dropped; 0 if they are empty. On bool it is "any"."""
    return _reduce(reduce_sum, x, axes)


reduce_sum.meaning(lambda x, axes: x.sum(axes, accumulator(x)))


@primitive(Trait.ACCUMULATING, Trait.REDUCTION)
def reduce_max(x: Value, /, axes: Axes = None) -> Value:
    """The maximum over `axes`, which are dropped: NaN if any element is, and the dtype's lowest value if none."""
    return _reduce(reduce_max, x, axes)


reduce_max.meaning(lambda x, axes: x.max(axes, initial=DType.of(x.dtype).lowest))


def _along(op: Primitive[...], x: Value, axis: int, dtype: DType) -> Value:
    check(dtype is not BOOL, f"{op.name} does not take bool. Cast it first.")
    return record(op, [x], dtype, x.shape, axis=normalize_axis(axis, x.ndim))


@primitive(Trait.ACCUMULATING, Trait.CUMULATIVE)
def cumsum(x: Value, /, axis: int) -> Value:
    """The running sum along `axis`, each element included in its own."""
    return _along(cumsum, x, axis, x.dtype)


cumsum.meaning(lambda x, axis: x.cumsum(axis, accumulator(x)))


@primitive(Trait.ACCUMULATING, Trait.CUMULATIVE)
def cumprod(x: Value, /, axis: int) -> Value:
    """The running product along `axis`, each element included in its own."""
    return _along(cumprod, x, axis, x.dtype)


cumprod.meaning(lambda x, axis: x.cumprod(axis, accumulator(x)))


@primitive()
def argsort(x: Value, /, axis: int) -> Value:
    """The i64 positions that sort x along `axis`: rising, stable, NaN last."""
    return _along(argsort, x, axis, I64)


argsort.meaning(lambda x, axis: x.argsort(axis, kind="stable"))
