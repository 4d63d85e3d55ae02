"""The rarer ops that move, pick or make elements."""

from typing import Any

from decomp import ops
from decomp.frontends.common import shapes
from decomp.frontends.common.importer import importer
from decomp.frontends.common.table import Integer, Ints, Sizes, supported
from decomp.frontends.paddle.layouts import channels_first
from decomp.frontends.paddle.table import paddle_op, pull_back
from decomp.frontends.paddle.tables.shapes import full_with_tensor, linspace
from primitives import DType, Value, iota, reshape, transpose, where
from primitives.arrays import expand_dims, flip, full, narrow, pad_axis, positions, squeeze, sum_to, zeros
from primitives.flow import checked
from primitives.ops.operands import broadcast_together, lift
from primitives.subscripts import from_either_end
from shape_infer import Size, normalize_axis


@paddle_op("fill")
def fill(x: Value, value: Value) -> Value:
    return full_with_tensor(value, x.shape, result=x.dtype)


@paddle_op("logspace")
def logspace(start: Value, stop: Value, number: Size, base: Value, *, result: DType) -> Value:
    return (base.reshape().astype(DType.F64) ** linspace(start, stop, number, result=DType.F64)).astype(result)


@paddle_op("sequence_mask")
def sequence_mask(lengths: Value, max_len: Integer, *, out_dtype: Any, result: DType) -> Value:
    """A negative `max_len` stands for the greatest length."""
    if isinstance(max_len, Value) or (isinstance(max_len, int) and max_len < 0):
        given = lift(max_len, DType.I64)
        max_len = where(given < 0, ops.amax(lengths).astype(DType.I64), given)
    return (iota(importer().size_of(max_len)).astype(lengths.dtype) < expand_dims(lengths, -1)).astype(result)


def _on_or_below(rows: int, columns: int, offset: int) -> int:
    """How many elements a lower triangle has: what an endless one has, less its parts above and to the right."""

    def triangle(side: int) -> int:
        return max(side, 0) * (side + 1) // 2

    return triangle(rows + offset) - triangle(offset) - triangle(rows + offset - columns) + triangle(offset - columns)


@paddle_op("tril_indices")
def tril_indices(*, rows: int, cols: int, offset: int, result: DType) -> Value:
    is_inside = iota(cols) - iota(rows)[:, None] <= offset
    return ops.nonzero_static(is_inside, size=_on_or_below(rows, cols, offset)).mT.astype(result)


@paddle_op("triu_indices")
def triu_indices(*, row: int, col: int, offset: int, result: DType) -> Value:
    is_inside = iota(col) - iota(row)[:, None] >= offset
    return ops.nonzero_static(is_inside, size=_on_or_below(col, row, -offset)).mT.astype(result)


@paddle_op("shard_index")
def shard_index(index: Value, *, index_num: int, nshards: int, shard_id: int, ignore_value: int) -> Value:
    size = -(-index_num // nshards)
    index = checked(index, (index >= 0) & (index < index_num), f"Each index should lie in 0..{index_num - 1}.")
    return where(index // size == shard_id, index % size, ignore_value)


@paddle_op("broadcast_tensors")
def broadcast_tensors(parts: list[Value]) -> list[Value]:
    return list(broadcast_together(*parts))


@paddle_op("broadcast_tensors_grad")
def broadcast_tensors_grad(parts: list[Value], gradients: list[Value]) -> list[Value]:
    return [sum_to(g, part.shape) for part, g in zip(parts, gradients, strict=True)]


@paddle_op("crop")
def crop(x: Value, shape: Sizes, offsets: Sizes) -> Value:
    """A size of -1 stands for the rest of the axis."""
    for axis, (size, start) in enumerate(zip(shape, offsets, strict=True)):
        x = narrow(x, axis, start, x.shape[axis] - start if size == -1 else size)
    return x


@paddle_op("crop_grad")
def crop_grad(x: Value, g: Value, offsets: Sizes) -> tuple[Value, ...]:
    return pull_back(lambda x: crop(x, g.shape, offsets), [x], g)


@paddle_op("reverse")
def reverse(x: Value, axis: Ints) -> Value:
    return flip(x, axis)


@paddle_op("trans_layout", means=transpose, grad="x g")
def trans_layout(x: Value, *, perm: Ints) -> Value:
    return transpose(x, perm)


@paddle_op("index_select_strided", grad="x g")
def select(x: Value, *, index: int, axis: int) -> Value:
    return squeeze(narrow(x, axis, from_either_end(index, x.shape[normalize_axis(axis, x.ndim)]), 1), axis)


def _strided_places(dtype: DType, dims: Ints, stride: Ints, offset: int) -> Value:
    """`offset` counts bytes."""
    start, rest = divmod(offset, dtype.numpy.itemsize)
    supported(rest == 0, "An offset that is no whole number of elements")
    steps = (positions(dims, axis) * step for axis, step in enumerate(stride))
    return sum(steps, full(dims, start, DType.I64))


@paddle_op("as_strided")
def as_strided(x: Value, *, dims: Ints, stride: Ints, offset: int) -> Value:
    return ops.index_select(x.reshape(x.size), _strided_places(x.dtype, dims, stride, offset), axis=0)


@paddle_op("as_strided_grad")
def as_strided_grad(x: Value, g: Value, *, dims: Ints, stride: Ints, offset: int) -> Value:
    """Where elements overlap, Paddle keeps the last gradient, and not their sum."""
    places = _strided_places(x.dtype, dims, stride, offset)
    return reshape(ops.scatter(zeros((x.size,), g.dtype), places.reshape(g.size), g.reshape(g.size), axis=0), x.shape)


@paddle_op("multiplex", grad="parts index g")
def multiplex(parts: list[Value], index: Value) -> Value:
    rows = index.shape[0]
    index = checked(index.reshape(rows).astype(DType.I64), index >= 0, "An index should not be negative.")
    return ops.index(shapes.stack(parts), index, iota(rows))


@paddle_op("shuffle_channel", "shuffle_channel_grad")
def shuffle_channel(x: Value, *, group: int) -> Value:
    """Paddle's gradient kernel shuffles once more, where that of `channel_shuffle` shuffles back."""
    return shapes.shuffled_channels(x, group)


@paddle_op("temporal_shift")
def temporal_shift(x: Value, *, seg_num: int, shift_ratio: float, data_format: str) -> Value:
    """A share of the channels comes from the frame before, and as many from the frame after."""
    x, restore = channels_first(x, data_format)
    channels = x.shape[1]
    clips = x.reshape(x.shape[0] // seg_num, seg_num, *x.shape[1:])
    first, second = (shapes.scaled_size(channels, share) for share in (shift_ratio, 2 * shift_ratio))
    channel = positions(clips.shape, 2)
    shifted = where(channel < first, pad_axis(clips, 1, 1, -1), pad_axis(clips, 1, -1, 1))
    return restore(reshape(where(channel < second, shifted, clips), x.shape))


@paddle_op("temporal_shift_grad")
def temporal_shift_grad(g: Value, **settings: Any) -> tuple[Value, ...]:
    """The op is linear, so g can stand in for its operand."""
    return pull_back(lambda x: temporal_shift(x, **settings), [g], g)


@paddle_op("c_embedding", means=ops.embedding, grad="weight index g")
def embedding_shard(weight: Value, index: Value, *, start_index: int, vocab_size: int = -1) -> Value:
    """The rows from `start_index` on of a larger table. Any other is zeros."""
    row = index - start_index
    is_here = (row >= 0) & (row < weight.shape[0])
    return where(expand_dims(is_here, -1), ops.embedding(weight, where(is_here, row, 0)), 0)
