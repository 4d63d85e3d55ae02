"""GroupQueryAttention: causal attention over a cache of keys, which each sequence has filled to its own length."""

import math
from typing import Any

from decomp import ops
from decomp.frontends.common.shapes import split
from decomp.frontends.common.table import supported
from decomp.frontends.onnx.contrib.rotary import rotated
from decomp.frontends.onnx.table import contrib_op
from decomp.frontends.onnx.tables.matrices import join_heads, split_heads
from decomp.ops.dot_attention import Heads
from primitives import Value, broadcast, concat, gather, iota, tanh, where
from primitives.arrays import along, narrow, pad_axis, zeros
from primitives.checks import check, require
from primitives.flow import checked
from primitives.ir.types import I64
from primitives.ops.movement import with_size
from primitives.ops.operands import lift
from shape_infer import Size, eq, le, maximum

#: Attributes that are supported at these values only.
_FIXED = {
    "causal": 1,
    "qk_output": 0,
    "sliding_window_cache": 0,
    "k_quant_type": "NONE",
    "v_quant_type": "NONE",
    "kv_cache_bit_width": 0,
}


@contrib_op("com.microsoft.GroupQueryAttention")
def group_query_attention(
    query: Value,
    key: Value | None,
    value: Value | None,
    past_key: Value | None,
    past_value: Value | None,
    last_positions: Value,
    longest: Size,
    cos: Value | None,
    sin: Value | None,
    position_ids: Value | None,
    score_bias: Value | None,
    sinks: Value | None,
    *,
    num_heads: int,
    kv_num_heads: int,
    scale: float = 0,
    softcap: float = 0,
    local_window_size: int = -1,
    do_rotary: bool = False,
    rotary_interleaved: bool = False,
    smooth_softmax: int = -1,
    **others: Any,
) -> tuple[Value, Value, Value]:
    """A prompt, which is as long as the longest sequence, starts each cache. Other tokens end at `last_positions`."""
    for name, setting in others.items():
        supported(_FIXED.get(name) == setting, f"Its attribute {name}={setting!r:.60}")
    check((key is None) == (value is None), "key and value should come together.")
    check((past_key is None) == (past_value is None), "past_key and past_value should come together.")
    if key is None or value is None:
        packed = split_heads(query, num_heads + 2 * kv_num_heads)
        query, key, value = split(packed, [num_heads, kv_num_heads, kv_num_heads], 1)
    else:
        query, key, value = split_heads(query, num_heads), *(split_heads(x, kv_num_heads) for x in (key, value))
    batch, _, length, _ = query.shape
    require(eq(key.shape[2], length), f"key, {key.type}, should be as long as query, {query.type}.")
    require(
        (eq if past_key is None else le)(length, longest), "total_sequence_length should count the cache and query."
    )

    ends = last_positions.reshape(batch, 1).astype(I64) + 1
    is_prompt = lift(length) == lift(longest)
    starts = where(is_prompt, 0, ends - lift(length))
    is_valid = (ends >= 1) & (ends <= lift(longest)) & (starts >= 0)
    is_valid &= starts <= lift(0 if past_key is None else past_key.shape[2])
    starts = checked(starts, is_valid, "seqlens_k should give the last position of each sequence, cache and query.")
    places = starts + iota(length)
    if do_rotary:
        check(cos is not None and sin is not None, "do_rotary needs cos_cache and sin_cache.")
        assert cos is not None and sin is not None
        # Of a prompt's position_ids, only the very first counts.
        angles = places if position_ids is None else where(is_prompt, position_ids[0, 0] + places, position_ids)
        query, key = (rotated(x, angles, cos, sin, interleaved=rotary_interleaved) for x in (query, key))
    if past_key is not None and past_value is not None:
        key, value = _appended(past_key, key, starts, longest), _appended(past_value, value, starts, longest)

    distance = places[:, None, :, None] - iota(longest)
    is_visible = (distance >= 0) & (iota(longest) < ends[:, None, None])
    if local_window_size >= 0:
        is_visible &= distance < local_window_size
    mask = is_visible if score_bias is None else where(is_visible, score_bias, -math.inf)
    if sinks is None and smooth_softmax == 1:
        sinks = zeros((num_heads,), query.dtype)
    keys, values = narrow(key, 2, 0, longest), narrow(value, 2, 0, longest)
    return join_heads(_attended(query, keys, values, mask, sinks, scale or None, softcap)), key, value


def _appended(past: Value, new: Value, starts: Value, longest: Size) -> Value:
    """Each sequence's cache up to its start, then its new rows, and then zeros."""
    capacity, length = past.shape[2], new.shape[2]
    slots = iota(maximum(capacity, longest))
    zero_row = lift(capacity + length)
    rows = where(slots < starts, slots, where(slots < starts + lift(length), slots - starts + lift(capacity), zero_row))
    sources = pad_axis(concat([past, new], axis=2), 2, 0, 1)
    return gather(sources, broadcast(rows[:, None, :, None], with_size(new.shape, 2, slots.size)), 2)


def _attended(
    query: Value, key: Value, value: Value, mask: Value, sinks: Value | None, scale: float | None, cap: float
) -> Value:
    """A sink is one more score for each head, whose weight goes to no value. A cap squashes the scores first."""
    if sinks is None and cap == 0:
        return ops.attention(query, key, value, mask, scale=scale)
    heads = Heads(query, key, value, scale)
    scores = heads.scores(None, causal=False)
    scores = cap * tanh(scores / cap) if cap else scores
    scores = scores + mask.astype(scores.dtype) if mask.dtype.is_float else where(mask, scores, -math.inf)
    if sinks is not None:
        column = broadcast(along(sinks.astype(scores.dtype), 1, 4), with_size(scores.shape, 3, 1))
        scores = concat([scores, column], axis=3)
    weights = narrow(ops.softmax(scores, safe=True), 3, 0, key.shape[2])
    return heads.unstack(heads.stack(weights) @ heads.value).astype(query.dtype)
