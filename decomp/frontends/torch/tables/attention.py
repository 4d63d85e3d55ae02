"""Fused attention. With dropout, or a mask that needs a gradient, PyTorch spells attention out in smaller ops."""

from typing import Any

from decomp import ops
from decomp.frontends.torch.table import aten
from decomp.ops.dot_attention import Heads
from primitives import Value, where


def _with_static_scale(query: Value, scale: Value | float | None) -> tuple[Value, float | None]:
    """A scale that is computed from a dynamic size cannot be an attribute, so the query takes it."""
    if isinstance(scale, Value):
        return (query.astype(query.dtype.compute) * scale).astype(query.dtype), 1.0
    return query, scale


@aten("_scaled_dot_product_flash_attention_for_cpu", means=ops.attention)
def attention(
    query: Value, key: Value, value: Value, dropout: float, causal: bool, *, attn_mask: Value | None, scale: Any
) -> tuple[Value, Value]:
    query, scale = _with_static_scale(query, scale)
    log_totals = ops.logsumexp(Heads(query, key, value, scale).scores(attn_mask, causal), axis=-1)
    out = ops.attention(query, key, value, attn_mask, causal=causal, scale=scale, dropout=dropout)
    return out, where(log_totals == log_totals.dtype.lowest, 0, log_totals)


@aten("_scaled_dot_product_flash_attention_for_cpu_backward", means=ops.attention_grad)
def attention_backward(
    grad: Value, query: Value, key: Value, value: Value, out: Value, log_totals: Value, dropout: float, causal: bool,
    *, attn_mask: Value | None, scale: Any,
) -> Any:  # fmt: skip
    query, static = _with_static_scale(query, scale)
    settings: dict[str, Any] = dict(causal=causal, scale=static, dropout=dropout, output_mask=(True, True, True, False))
    query_grad, key_grad, value_grad, _ = ops.attention_grad(query, key, value, attn_mask, grad, **settings)
    assert query_grad is not None
    return _with_static_scale(query_grad, scale)[0], key_grad, value_grad
