"""Each op in ATen."""

from collections.abc import Sequence
from typing import Any

import torch
from torch.fx import Node

import primitives as p
from decomp.exporters.fx.kept import is_even
from decomp.exporters.fx.writer import Writer, aten, torch_dtype
from decomp.exporters.spellings import Spellings
from decomp.lowerings import instructions as i
from primitives import DType, Value
from primitives.ir.op import Op, Trait
from primitives.ir.primitive import primitives_with
from primitives.ir.types import I32, I64, Array
from primitives.ops.contractions import Pairs
from primitives.ops.windows import Steps
from shape_infer import Shape, Size, maximum

SPELLINGS = Spellings()
_IN_ATEN: dict[Op, Any] = {
    **{op: getattr(aten, op.name).default for op in primitives_with(Trait.ARITHMETIC) if len(op.input_names) == 1},
    p.add: aten.add.Tensor,
    p.sub: aten.sub.Tensor,
    p.mul: aten.mul.Tensor,
    p.div: aten.div.Tensor,
    p.pow: aten.pow.Tensor_Tensor,
    p.less: aten.lt.Tensor,
    p.equal: aten.eq.Tensor,
    p.where: aten.where.self,
    p.stop_gradient: aten.detach.default,
    p.matmul: aten.matmul.default,
    i.less_equal: aten.le.Tensor,
    i.logical_not: aten.logical_not.default,
    i.bit_xor: aten.bitwise_xor.Tensor,
}
SPELLINGS.one_to_one(_IN_ATEN, lambda function, w, out, *inputs: w.op(function, *inputs))
SPELLINGS.one_to_one(
    {p.cumsum: aten.cumsum.default, p.cumprod: aten.cumprod.default},
    lambda function, w, out, x, axis: w.op(function, x, axis, dtype=torch_dtype(x.dtype)),
)


@SPELLINGS.of(p.constant)
def _(w: Writer, out: Value, value: Array) -> Node:
    if value.size <= 1:
        return w.full(out.shape, value.item() if value.size else 0, out.dtype)
    # The copy is on the device of the inputs, even if the module was never moved there.
    return w.op(aten.copy.default, w.full(out.shape, 0, out.dtype), w.constant(value))


@SPELLINGS.of(p.iota)
def _(w: Writer, out: Value, size: Size) -> Node:
    # Unlike arange, this needs no device to be named.
    return w.op(aten.sub.Tensor, w.op(aten.cumsum.default, w.full([size], 1, I64), 0), 1)


@SPELLINGS.of(p.dim)
def _(w: Writer, out: Value, size: Size) -> Node:
    return w.full((), w(size), I64)


@SPELLINGS.of(p.cast)
def _(w: Writer, out: Value, x: Value, dtype: DType) -> Node:
    return w.op(aten._to_copy.default, x, dtype=torch_dtype(dtype))


@SPELLINGS.of(i.truncated_div)
def _(w: Writer, out: Value, x: Value, y: Value) -> Node:
    return w.op(aten.div.Tensor_mode, x, y, rounding_mode="trunc")


@SPELLINGS.of(i.shift_right)
def _(w: Writer, out: Value, x: Value, bits: int) -> Node:
    return w.op(aten.bitwise_and.Scalar, w.op(aten.bitwise_right_shift.Tensor_Scalar, x, bits), 2 ** (32 - bits) - 1)


@SPELLINGS.of(p.reshape)
def _(w: Writer, out: Value, x: Value, shape: Shape) -> Node:
    return w.op(aten.reshape.default, x, w.sizes(shape))


@SPELLINGS.of(p.transpose)
def _(w: Writer, out: Value, x: Value, axes: Sequence[int]) -> Node:
    return w.op(aten.permute.default, x, list(axes))


@SPELLINGS.of(p.broadcast)
def _(w: Writer, out: Value, x: Value, shape: Shape) -> Node:
    return w.op(aten.expand.default, x, w.sizes(shape))


@SPELLINGS.of(p.slice)
def _(w: Writer, out: Value, x: Value, start: Shape, shape: Shape, step: Steps) -> Node:
    result = w.nodes[x]
    for axis, (first, count, each) in enumerate(zip(start, shape, step)):
        if (first, count, each) != (0, x.shape[axis], 1):
            result = w.op(aten.slice.Tensor, result, axis, w(first), w(first + count * each), each)
    return result


@SPELLINGS.of(i.reverse)
def _(w: Writer, out: Value, x: Value, axes: Sequence[int]) -> Node:
    return w.op(aten.flip.default, x, list(axes))


def padded(w: Writer, x: Value | Node, padding: Pairs, value: float) -> Node:
    return w.op(aten.constant_pad_nd.default, x, w.sizes(sum(reversed(padding), ())), value)


def split_padding(padding: Pairs) -> tuple[list[Size], Pairs]:
    """ATen's convolution pads both ends of an axis alike, by a fixed amount. Those amounts, and the rest if any."""
    even = [low if is_even(low, high) else 0 for low, high in padding]
    uneven = [(low - both, high - both) for (low, high), both in zip(padding, even)]
    return even, uneven if any(pair != (0, 0) for pair in uneven) else []


@SPELLINGS.of(p.pad)
def _(w: Writer, out: Value, x: Value, low: Shape, high: Shape, value: float) -> Node:
    return padded(w, x, list(zip(low, high)), value)


@SPELLINGS.of(p.concat)
def _(w: Writer, out: Value, *parts: Value, axis: int) -> Node:
    return w.op(aten.cat.default, list(parts), axis)


@SPELLINGS.of(p.reduce_sum)
def _(w: Writer, out: Value, x: Value, axes: Sequence[int]) -> Node:
    return w.op(aten.sum.dim_IntList, x, list(axes), dtype=torch_dtype(x.dtype))


@SPELLINGS.of(p.reduce_max)
def _(w: Writer, out: Value, x: Value, axes: Sequence[int]) -> Node:
    # amax refuses an empty axis.
    padding = [(0, w.facts.simplify(maximum(1 - size, 0)) if axis in axes else 0) for axis, size in enumerate(x.shape)]
    filled = padded(w, x, padding, x.dtype.lowest) if any(high != 0 for _, high in padding) else x
    return w.op(aten.amax.default, filled, list(axes))


@SPELLINGS.of(p.argsort)
def _(w: Writer, out: Value, x: Value, axis: int) -> Node:
    return w.op(aten.argsort.stable, x, stable=True, dim=axis)


def _as_i64(w: Writer, index: Value) -> Value | Node:
    return w.op(aten._to_copy.default, index, dtype=torch.int64) if index.dtype is I32 else index


@SPELLINGS.of(p.gather)
def _(w: Writer, out: Value, x: Value, index: Value, axis: int) -> Node:
    return w.op(aten.gather.default, x, axis, _as_i64(w, index))


@SPELLINGS.of(p.scatter_add)
def _(w: Writer, out: Value, x: Value, index: Value, updates: Value, axis: int) -> Node:
    return w.op(aten.scatter_add.default, x, axis, _as_i64(w, index), updates)


@SPELLINGS.of(i.take)
def _(w: Writer, out: Value, x: Value, index: Value, axis: int) -> Node:
    return w.op(aten.index_select.default, x, axis, index)


@SPELLINGS.of(i.add_at)
def _(w: Writer, out: Value, x: Value, index: Value, updates: Value, axis: int) -> Node:
    return w.op(aten.index_add.default, x, axis, index, updates)


@SPELLINGS.of(i.plain_convolve)
def _(w: Writer, out: Value, x: Value, weight: Value, stride: Steps, padding: Pairs, dilation: Steps,
      input_dilation: Steps, groups: int) -> Node:  # fmt: skip
    even, uneven = split_padding(padding)
    image = padded(w, x, uneven, 0) if uneven else x
    none = [0] * len(stride)
    return w.op(aten.convolution.default, image, weight, None, stride, even, dilation, False, none, groups)


@SPELLINGS.of(i.convolve_transposed)
def _(w: Writer, out: Value, x: Value, weight: Value, stride: Steps, dilation: Steps, groups: int) -> Node:
    none = [0] * len(stride)
    return w.op(aten.convolution.default, x, weight, None, stride, none, dilation, True, none, groups)
