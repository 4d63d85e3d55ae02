"""Normalizations, most of them of a sum, which they also return."""

from decomp import ops
from decomp.foreign.onnx_types import ELEMENT_TYPES
from decomp.frontends.common.table import choose, supported
from decomp.frontends.onnx.contrib.activations import biased
from decomp.frontends.onnx.table import contrib_op, dtype_of
from decomp.frontends.onnx.tables import reductions
from primitives import Value, broadcast
from primitives.arrays import move_axis, narrow, zeros, zeros_like
from primitives.checks import check, require
from primitives.ir.types import F32, I32
from shape_infer import le

_FLOAT = ELEMENT_TYPES[F32]


@contrib_op("onnx.LayerNormalization")
def layer_norm(
    x: Value, weight: Value, bias: Value | None, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = _FLOAT
) -> tuple[Value, ...]:
    """Before opset 17. The result has the dtype of the weight."""
    out, *statistics = reductions.layer_norm(x, weight, bias, axis=axis, epsilon=epsilon, stash_type=stash_type)
    return out.astype(weight.dtype), *statistics


@contrib_op("onnx.SimplifiedLayerNormalization")
def rms_norm(
    x: Value, weight: Value, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = _FLOAT
) -> tuple[Value, Value]:
    out, rstd = reductions.normalized(ops.rms_norm, x, [weight], axis, epsilon)
    return out.astype(weight.dtype), rstd.astype(dtype_of(stash_type))


def _total(x: Value, skip: Value, bias: Value | None) -> Value:
    """In the dtype of the arithmetic."""
    dtype = x.dtype.compute
    return biased(
        x.astype(dtype) + broadcast(skip.astype(dtype), x.shape), None if bias is None else bias.astype(dtype)
    )


@contrib_op("com.microsoft.SkipLayerNormalization")
def skip_layer_norm(
    x: Value, skip: Value, weight: Value, shift: Value | None, bias: Value | None, *, epsilon: float = 1e-12
) -> tuple[Value, ...]:
    total = _total(x, skip, bias)
    out, mean, rstd = ops.layer_norm(total, weight, shift, eps=epsilon)
    return out.astype(x.dtype), mean.astype(F32), rstd.astype(F32), total.astype(x.dtype)


@contrib_op("com.microsoft.SkipSimplifiedLayerNormalization")
def skip_rms_norm(
    x: Value, skip: Value, weight: Value, bias: Value | None, *, epsilon: float = 1e-12
) -> tuple[Value, ...]:
    total = _total(x, skip, bias)
    out, rstd = ops.rms_norm(total, weight, eps=epsilon)
    return out.astype(x.dtype), zeros_like(rstd).astype(F32), rstd.astype(F32), total.astype(x.dtype)


@contrib_op("com.microsoft.EmbedLayerNormalization")
def embed_layer_norm(
    ids: Value,
    segment_ids: Value | None,
    words: Value,
    places: Value,
    segments: Value | None,
    weight: Value,
    shift: Value,
    mask: Value | None,
    position_ids: Value | None,
    *,
    epsilon: float = 1e-12,
    mask_index_type: int = 1,
) -> tuple[Value, Value, Value]:
    """The second result is the length of each sequence. `mask_index_type` says whether the model reads that."""
    supported(mask_index_type in (0, 1), f"mask_index_type={mask_index_type}")
    check(ids.ndim == 2, f"input_ids, {ids.type}, should have the axes [batch, length].")
    check((segment_ids is None) == (segments is None), "segment_ids and segment_embedding should come together.")
    batch, length = ids.shape
    if position_ids is None:
        require(le(length, places.shape[0]), f"position_embedding, {places.type}, should have a row for each token.")
    terms = [narrow(places, 0, 0, length) if position_ids is None else ops.embedding(places, position_ids)]
    if segment_ids is not None and segments is not None:
        terms.append(ops.embedding(segments, segment_ids))
    total = ops.embedding(words, ids).astype(words.dtype.compute)
    for term in terms:
        total = _total(total, term, None)
    lengths = zeros((batch,), I32) if mask is None else ops.sum((mask == 1).astype(I32), axis=1).astype(I32)
    return ops.layer_norm(total, weight, shift, eps=epsilon)[0].astype(words.dtype), lengths, total.astype(words.dtype)


@contrib_op("com.microsoft.GroupNorm")
def group_norm(
    x: Value,
    weight: Value,
    shift: Value,
    *,
    groups: int,
    activation: int,
    epsilon: float = 1e-5,
    channels_last: bool = True,
) -> Value:
    channel_axis = -1 if channels_last else 1
    out = ops.group_norm(move_axis(x, channel_axis, 1), weight, shift, groups=groups, eps=epsilon)[0]
    has_silu = choose({0: False, 1: True}, activation, "activation")
    return move_axis(ops.silu(out) if has_silu else out, 1, channel_axis)


@contrib_op("com.microsoft.SkipGroupNorm")
def skip_group_norm(
    x: Value,
    weight: Value,
    shift: Value,
    skip: Value,
    bias: Value | None,
    *,
    groups: int,
    activation: int,
    epsilon: float = 1e-5,
    channels_last: bool = True,
) -> tuple[Value, Value]:
    supported(channels_last, "channels_last=0")
    total = _total(x, skip[:, None, None] if skip.ndim == 2 else skip, bias).astype(x.dtype)
    return group_norm(total, weight, shift, groups=groups, activation=activation, epsilon=epsilon), total
