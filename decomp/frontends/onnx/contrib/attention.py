"""Multi-head attention, with its projections' bias, a padding mask and earlier keys."""

from decomp import ops
from decomp.frontends.common.shapes import split, stack
from decomp.frontends.common.table import Ints, supported
from decomp.frontends.onnx.contrib.activations import biased
from decomp.frontends.onnx.table import contrib_op
from decomp.frontends.onnx.tables.matrices import join_heads, split_heads
from primitives import Value, concat, iota, where
from primitives.arrays import pad_axis, zeros
from primitives.checks import check, require, same_size
from primitives.ops.operands import lift
from shape_infer import Size, eq

_MASK_FILTER_VALUE = -10000.0


@contrib_op("com.microsoft.Attention")
def attention(
    x: Value,
    weight: Value,
    bias: Value | None,
    mask: Value | None,
    past: Value | None,
    score_bias: Value | None,
    *,
    num_heads: int,
    qkv_hidden_sizes: Ints = (),
    unidirectional: bool = False,
    scale: float = 0,
    mask_filter_value: float = _MASK_FILTER_VALUE,
    do_rotary: bool = False,
    past_present_share_buffer: bool = False,
) -> tuple[Value, ...]:
    """One weight holds the three projections, and one tensor the earlier keys and values."""
    supported(not do_rotary, "do_rotary=1")
    supported(not past_present_share_buffer, "past_present_share_buffer=1")
    query, key, value = split(biased(x @ weight, bias), qkv_hidden_sizes or [weight.shape[-1] // 3] * 3, -1)
    past_key, past_value = (None, None) if past is None else (past[0], past[1])
    out, key, value = multi_head_attention(
        query, key, value, None, mask, score_bias, past_key, past_value,
        num_heads=num_heads, unidirectional=unidirectional, scale=scale, mask_filter_value=mask_filter_value,
    )  # fmt: skip
    return (out, stack([key, value])) if same_size(key.shape[3], value.shape[3]) else (out,)


@contrib_op("com.microsoft.MultiHeadAttention")
def multi_head_attention(
    query: Value,
    key: Value | None,
    value: Value | None,
    bias: Value | None,
    mask: Value | None,
    score_bias: Value | None,
    past_key: Value | None,
    past_value: Value | None,
    *,
    num_heads: int,
    unidirectional: bool = False,
    scale: float = 0,
    mask_filter_value: float = _MASK_FILTER_VALUE,
) -> tuple[Value, Value, Value]:
    query, key, value = _heads(query, key, value, bias, num_heads)
    batch, _, length, _ = query.shape
    earlier: Size = 0
    check((past_key is None) == (past_value is None), "past_key and past_value should come together.")
    if past_key is not None and past_value is not None:
        earlier = past_key.shape[2]
        key, value = concat([past_key, key], axis=2), concat([past_value, value], axis=2)
    total, dtype = key.shape[2], query.dtype.compute

    is_plainly_causal = unidirectional and same_size(length, total) and mask is None and past_key is None
    offsets = None if mask is None else where(_visible(mask, batch, total), 0, lift(mask_filter_value, dtype))
    if unidirectional and not is_plainly_causal:
        # A lone query sees every key. The lowest number, unlike -inf, leaves a row that is all padding its meaning.
        is_later = (iota(total) > iota(length)[:, None] + lift(earlier)) & (lift(length) > 1)
        offsets = where(is_later, dtype.lowest, zeros((), dtype) if offsets is None else offsets)
    if score_bias is not None:
        offsets = score_bias if offsets is None else offsets + score_bias.astype(dtype)
    out = ops.attention(query, key, value, offsets, causal=is_plainly_causal, scale=scale or None)
    return join_heads(out), key, value


def _heads(query: Value, key: Value | None, value: Value | None, bias: Value | None, count: int) -> list[Value]:
    """Each as `[batch, heads, length, width]`. Keys and values that come so have had their bias added."""
    if key is None:
        query, key, value = _unpacked(query, 3)
    elif value is None:
        key, value = _unpacked(key, 2)
    assert value is not None
    parts = [query, key, value]
    if bias is not None:
        widths = [x.shape[1] * x.shape[3] if x.ndim == 4 else x.shape[-1] for x in parts]
        parts = [x if x.ndim == 4 else x + each for x, each in zip(parts, split(bias, widths, 0))]
    return [x if x.ndim == 4 else split_heads(x, count) for x in parts]


def _unpacked(x: Value, count: int) -> list[Value]:
    check(x.ndim == 5 and x.shape[3] == count, f"{x.type} should be packed as [batch, length, heads, {count}, width].")
    return [x[:, :, :, at].reshape(*x.shape[:2], x.shape[2] * x.shape[4]) for at in range(count)]


def _visible(mask: Value, batch: Size, total: Size) -> Value:
    """Where a query may see a key, to broadcast to `[batch, heads, queries, keys]`.

    A vector has the end of each sequence, and then perhaps each start.
    """
    supported(mask.ndim in (1, 2, 3), f"The mask {mask.type}")
    if mask.ndim > 1:
        return (mask > 0)[:, None, None] if mask.ndim == 2 else (mask > 0)[:, None]
    supported(not same_size(mask.size, 3 * batch + 2), "A mask of 3 * batch + 2 offsets")
    has_one_or_two_parts = eq(mask.size, batch) | eq(mask.size, 2 * batch)
    require(has_one_or_two_parts, f"The mask, {mask.type}, should have one or two entries for each sequence.")
    ends, starts = split(pad_axis(mask, 0, 0, 2 * batch - mask.size)[:, None, None, None], [batch, batch], 0)
    keys = iota(total).astype(mask.dtype)
    return (keys >= starts) & (keys < ends)
