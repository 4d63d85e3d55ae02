"""Rotary position embeddings."""

from decomp import ops
from decomp.frontends.common.importer import importer
from decomp.frontends.common.shapes import split, stack
from decomp.frontends.common.table import supported
from decomp.frontends.onnx.table import contrib_op
from decomp.frontends.onnx.tables.matrices import join_heads, split_heads
from primitives import Value, broadcast, concat, iota
from primitives.checks import check, expect_shape
from primitives.ir.types import I64


def rotated(x: Value, positions: Value, cos: Value, sin: Value, *, interleaved: bool) -> Value:
    """Turn pairs of the first features of `[batch, heads, length, width]` by the angles at `[batch, length]`."""
    check(cos.ndim == 2, f"cos_cache, {cos.type}, should have the axes [positions, pairs].")
    expect_shape(sin, cos.shape, "sin_cache", "like cos_cache")
    importer().freeze(cos, sin)
    pairs, dtype = cos.shape[1], x.dtype.compute
    cos, sin = (ops.embedding(table, positions).astype(dtype)[:, None] for table in (cos, sin))
    turning, rest = split(x.astype(dtype), [2 * pairs, x.shape[3] - 2 * pairs], 3)
    real, imag = (turning[..., 0::2], turning[..., 1::2]) if interleaved else split(turning, [pairs, pairs], 3)
    parts = [broadcast(part, real.shape) for part in (real * cos - imag * sin, real * sin + imag * cos)]
    turned = stack(parts, 4).reshape(turning.shape) if interleaved else concat(parts, axis=3)
    return concat([turned, rest], axis=3).astype(x.dtype)


@contrib_op("com.microsoft.RotaryEmbedding")
def rotary_embedding(
    x: Value,
    positions: Value,
    cos: Value,
    sin: Value,
    *,
    interleaved: bool = False,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: float = 1,
    is_packed_batching: bool = False,
) -> Value:
    """One position alone is that of the first token."""
    supported(scale == 1, f"scale={scale}, which ONNX Runtime does not apply,")
    supported(not is_packed_batching, "is_packed_batching=1")
    heads = x if x.ndim == 4 else split_heads(x, num_heads or x.shape[-1] // (2 * cos.shape[-1]))
    width = rotary_embedding_dim or heads.shape[3]
    expect_shape(cos, (cos.shape[0], width // 2), "cos_cache", "with a column for each pair of features that turns")
    if positions.ndim < 2:
        positions = positions.reshape(1, 1).astype(I64) + iota(heads.shape[2])
    out = rotated(heads, positions, cos, sin, interleaved=interleaved)
    return out if x.ndim == 4 else join_heads(out)
