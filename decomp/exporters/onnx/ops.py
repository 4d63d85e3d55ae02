"""Each op in ONNX."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

import primitives as p
from decomp.exporters.confined_lowerings import dim_in_i32, iota_in_i32
from decomp.exporters.onnx import composites
from decomp.exporters.onnx.writer import Writer
from decomp.exporters.spellings import Spellings
from decomp.foreign.onnx_types import UINT32
from decomp.lowerings import instructions as i
from decomp.rewrite.algebra import scalar_of
from primitives import DType, Value
from primitives.ir.op import Op, Trait
from primitives.ir.primitive import primitives_with
from primitives.ir.types import BF16, BOOL, F32, F64, I32, I64, Array
from primitives.ops.contractions import Pairs
from primitives.ops.movement import with_size
from primitives.ops.windows import Steps
from shape_infer import Shape, Size, ceil_divide, maximum
from shape_infer.size import is_static

_SUM_BLOCK = 4096
#: Out of range, OpenVINO's `Gather` gives 0.
RAISING_GATHER = "GatherElements"
_CAPITALIZED: dict[Op, str] = {op: op.name.capitalize() for op in primitives_with(Trait.ARITHMETIC, Trait.COMPARISON)}
_RENAMED: dict[Op, str] = {
    i.less_equal: "LessOrEqual", i.logical_not: "Not", i.truncated_div: "Div", i.bit_xor: "BitwiseXor",
}  # fmt: skip

SPELLINGS = Spellings(composites.SPELLINGS)
SPELLINGS.one_to_one(
    _CAPITALIZED | _RENAMED,
    lambda op_type, w, out, *inputs: w.op(op_type, *inputs),
)


@SPELLINGS.of(p.constant)
def _(w: Writer, out: Value, value: Array) -> str:
    return w.constant(value, value.dtype)


@SPELLINGS.of(p.iota)
def _(w: Writer, out: Value, size: Size) -> str:
    return w.op("Range", w.scalar(0), w.scalar(size), w.scalar(1))


@SPELLINGS.of(p.dim)
def _(w: Writer, out: Value, size: Size) -> str:
    return w.scalar(size)


@SPELLINGS.of(iota_in_i32)
def _(w: Writer, out: Value, size: Size) -> str:
    limit = w.constant(size, np.int32) if isinstance(size, int) else w.cast(w.scalar(size), I32)
    return w.op("Range", w.constant(0, np.int32), limit, w.constant(1, np.int32))


@SPELLINGS.of(dim_in_i32)
def _(w: Writer, out: Value, size: Size) -> str:
    return w.cast(w.scalar(size), I32)


@SPELLINGS.of(p.cast)
def _(w: Writer, out: Value, x: Value, dtype: DType) -> str:
    return w.cast(x, dtype)


@SPELLINGS.of(p.stop_gradient)
def _(w: Writer, out: Value, x: Value) -> str:
    return w.names[x]


@SPELLINGS.of(p.add)
def _(w: Writer, out: Value, x: Value, y: Value) -> str:
    return w.op("Or" if x.dtype is BOOL else "Add", x, y)


@SPELLINGS.of(p.mul)
def _(w: Writer, out: Value, x: Value, y: Value) -> str:
    return w.op("And" if x.dtype is BOOL else "Mul", x, y)


def _is_minus_zero(x: Value) -> bool:
    number = scalar_of(x)
    return number == 0 and math.copysign(1, number) < 0


@SPELLINGS.of(p.where)
def _(w: Writer, out: Value, condition: Value, x: Value, y: Value) -> str:
    """ONNX Runtime's `Where` turns a -0.0 of its first choice into 0.0, and keeps that of its second.

    A constant -0.0 says that signs of zero matter, as in `scatter`. Negated it is 0.0, which is safe in first place.
    """
    if _is_minus_zero(x):
        return w.op("Neg", w.op("Where", condition, w.op("Neg", x), w.op("Neg", y)))
    if _is_minus_zero(y):
        opposite = w.op("Xor", condition, w.constant(True, bool))  # after a `Not`, its optimiser swaps the choices back
        return w.op("Neg", w.op("Where", opposite, w.op("Neg", y), w.op("Neg", x)))
    return w.op("Where", condition, x, y)


@SPELLINGS.of(p.erf)
def _(w: Writer, out: Value, x: Value) -> str:
    """In ONNX Runtime 1.22, `Erf` drops a NaN. The second term is that NaN, or else zero."""
    zero = w.constant(0, x.dtype.numpy)
    return w.op("Add", w.op("Erf", x), w.op("Clip", x, zero, zero))


@SPELLINGS.of(p.matmul)
def _(w: Writer, out: Value, a: Value, b: Value) -> str:
    """ONNX Runtime 1.22 has two faults here.

    It fuses a transpose into a kernel that it lacks for f64, unless a reshape lies between. And where there is nothing
    to sum, it clears only the first matrix of a batch.
    """
    product = w.op("MatMul", *(_reshaped(w, x, x.shape) if x.dtype is F64 else x for x in (a, b)))
    depth = a.shape[-1]
    if w.facts.bounds(depth)[0] > 0 or depth in out.shape or all(size == 1 for size in out.shape[:-2]):
        return product
    return w.op("Where", w.op("Equal", w(depth), w(0)), w.constant(0, a.dtype.numpy), product)


@SPELLINGS.of(i.shift_right)
def _(w: Writer, out: Value, x: Value, bits: int) -> str:
    return w.cast(w.op("BitShift", w.op("Cast", x, to=UINT32), w.constant(bits, np.uint32), direction="RIGHT"), I32)


def _reshaped(w: Writer, x: Value | str, shape: Shape) -> str:
    """Without `allowzero`, which needs a later opset, a 0 would stand for the size that x has there."""
    if is_static(*shape):  # an empty one has been lowered away
        return w.op("Reshape", x, w.vector(shape))
    return w.op("Reshape", x, w.vector(shape), allowzero=1)


@SPELLINGS.of(p.reshape)
def _(w: Writer, out: Value, x: Value, shape: Shape) -> str:
    return _reshaped(w, x, shape)


@SPELLINGS.of(p.transpose)
def _(w: Writer, out: Value, x: Value, axes: Sequence[int]) -> str:
    return w.op("Transpose", x, perm=axes)


@SPELLINGS.of(p.broadcast)
def _(w: Writer, out: Value, x: Value, shape: Shape) -> str:
    source = w.cast(x, F32) if x.dtype is BF16 else w.names[x]
    # ONNX Runtime's optimiser drops an Expand that only takes an axis from 1 to a constant 0.
    if emptied := [axis for axis in range(-x.ndim, 0) if shape[axis] == 0 and x.shape[axis] == 1]:
        zeros = w.vector([0] * len(emptied))
        source = w.op("Slice", source, zeros, zeros, w.vector(emptied))
    expanded = w.op("Expand", source, w.vector(shape))
    return w.cast(expanded, BF16) if x.dtype is BF16 else expanded


@SPELLINGS.of(p.slice)
def _(w: Writer, out: Value, x: Value, start: Shape, shape: Shape, step: Steps) -> str:
    cuts = [
        (first, first + count * each, axis, each)
        for axis, (first, count, each) in enumerate(zip(start, shape, step))
        if (first, count, each) != (0, x.shape[axis], 1)
    ]
    return w.op("Slice", x, *map(w.vector, zip(*cuts))) if cuts else w.names[x]


@SPELLINGS.of(i.reverse)
def _(w: Writer, out: Value, x: Value, axes: Sequence[int]) -> str:
    return reversed_along(w, x, axes)


def reversed_along(w: Writer, x: Value | str, axes: Sequence[int]) -> str:
    minus_ones = w.vector([-1] * len(axes))
    return w.op("Slice", x, minus_ones, w.vector([I64.lowest] * len(axes)), w.vector(axes), minus_ones)


@SPELLINGS.of(p.pad)
def _(w: Writer, out: Value, x: Value, low: Shape, high: Shape, value: float) -> str:
    return w.op("Pad", x, w.vector([*low, *high]), w.constant(value, x.dtype.numpy))


@SPELLINGS.of(p.concat)
def _(w: Writer, out: Value, *parts: Value, axis: int) -> str:
    return w.op("Concat", *parts, axis=axis)


@SPELLINGS.of(p.reduce_sum)
def _(w: Writer, out: Value, x: Value, axes: Sequence[int]) -> str:
    """ONNX Runtime adds one element after another, so short sums of sums lose far fewer digits than one long sum."""
    total, shape = w.names[x], x.shape
    for part in filter(None, (axes[len(axes) // 2 :], axes[: len(axes) // 2])):
        has_room = len(shape) < w.confines.max_rank and w.confines.has(p.pad)
        if x.dtype is F32 and len(part) == 1 and w.facts.bounds(shape[part[0]])[1] > _SUM_BLOCK and has_room:
            total = _sum_blocks(w, total, shape, part[0])
        total = w.op("ReduceSum", total, w.vector(part), keepdims=0)
        shape = tuple(size for axis, size in enumerate(shape) if axis not in part)
    return total


def _sum_blocks(w: Writer, x: str, shape: Shape, axis: int) -> str:
    """Shorten an axis to the sums of its blocks, which are as even as can be so that little padding is needed."""
    blocks = shape[axis] // _SUM_BLOCK + 1
    length = ceil_divide(shape[axis], blocks)
    none = (0,) * len(shape)
    padded = w.op("Pad", x, w.vector([*none, *with_size(none, axis, blocks * length - shape[axis])]))
    split = _reshaped(w, padded, with_size(shape, axis, blocks, length))
    return w.op("ReduceSum", split, w.vector([axis + 1]), keepdims=0)


@SPELLINGS.of(p.reduce_max)
def _(w: Writer, out: Value, x: Value, axes: Sequence[int]) -> str:
    if not x.dtype.is_float:  # in ONNX Runtime 1.22, the largest of no integers is 0 and not the lowest one
        return w.op("ReduceMax", never_empty(w, x, axes), axes=axes, keepdims=0)
    largest = w.op("ReduceMax", x, axes=axes, keepdims=0)
    # ReduceMax may drop a NaN. A sum of magnitudes is NaN just where there is one.
    total = w.op("ReduceSum", w.op("Abs", x), w.vector(axes), keepdims=0)
    return w.op("Where", w.op("IsNaN", total), total, largest)


def never_empty(w: Writer, x: Value, axes: Sequence[int]) -> str:
    """x, with the lowest number added along any of `axes` that turns out to be empty."""
    if all(w.facts.bounds(x.shape[axis])[0] > 0 for axis in axes):
        return w.names[x]
    added = [maximum(1 - size, 0) if axis in axes else 0 for axis, size in enumerate(x.shape)]
    return w.op("Pad", x, w.vector([0] * x.ndim + added), w.constant(x.dtype.lowest, x.dtype.numpy))


@SPELLINGS.of(p.cumsum)
def _(w: Writer, out: Value, x: Value, axis: int) -> str:
    return w.op("CumSum", x, w.scalar(axis))


@SPELLINGS.of(p.argsort)
def _(w: Writer, out: Value, x: Value, axis: int) -> str:
    def order_of(keys: str) -> str:
        return w.op("TopK", keys, w(x.shape[axis]), results=2, axis=axis, largest=0)

    # With no rows to sort, ONNX Runtime 1.22 divides by zero, which ends the process.
    rows = never_empty(w, x, [each for each in range(x.ndim) if each != axis])
    if x.dtype.is_float:
        # TopK is stable, but has no place for NaN. So sort NaN with infinity, and then again by what was NaN.
        is_nan = w.op("IsNaN", rows)
        order = order_of(w.op("Where", is_nan, w.constant(math.inf, x.dtype.numpy), rows))
        was_nan = w.op("GatherElements", w.cast(is_nan, I32), order, axis=axis)
        order = w.op("GatherElements", order, order_of(was_nan), axis=axis)
    else:
        order = order_of(rows)
    return order if rows == w.names[x] else w.op("Slice", order, w.vector([0] * x.ndim), w.vector(x.shape))


def _strict(w: Writer, index: Value) -> Value | str:
    """ONNX counts a negative position from the end. Ours is an error, so it is put out of range."""
    if index not in w.unchecked:
        return index
    zero, outside = (w.constant(number, index.dtype.numpy) for number in (0, index.dtype.lowest))
    return w.op("Where", w.op("Less", index, zero), outside, index)


@SPELLINGS.of(p.gather)
def _(w: Writer, out: Value, x: Value, index: Value, axis: int) -> str:
    return w.op("GatherElements", x, _strict(w, index), axis=axis)


@SPELLINGS.of(i.take)
def _(w: Writer, out: Value, x: Value, index: Value, axis: int) -> str:
    is_check = x.ndim == 1 and out.node is not None and out.node.is_check
    return w.op(RAISING_GATHER if is_check else "Gather", x, _strict(w, index), axis=axis)


@SPELLINGS.of(p.scatter_add)
def _(w: Writer, out: Value, x: Value, index: Value, updates: Value, axis: int) -> str:
    # Not ScatterND, even for whole rows: with several threads, ONNX Runtime loses its repeated indices.
    return w.op("ScatterElements", x, _strict(w, index), updates, axis=axis, reduction="add")


@SPELLINGS.of(i.plain_convolve)
def _(w: Writer, out: Value, x: Value, weight: Value, stride: Steps, padding: Pairs, dilation: Steps,
      input_dilation: Steps, groups: int) -> str:  # fmt: skip
    pads = sum(zip(*padding), ())
    taps: dict[str, Any] = {"kernel_shape": weight.shape[2:]} if is_static(*weight.shape[2:]) else {}
    return w.op("Conv", x, weight, strides=stride, pads=pads, dilations=dilation, group=groups, **taps)


@SPELLINGS.of(i.convolve_transposed)
def _(w: Writer, out: Value, x: Value, weight: Value, stride: Steps, dilation: Steps, groups: int) -> str:
    return w.op(
        "ConvTranspose", x, weight, kernel_shape=weight.shape[2:], strides=stride, dilations=dilation, group=groups
    )
