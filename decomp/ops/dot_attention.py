"""Scaled dot-product attention, with masks, grouped heads and dropout."""

import math
from typing import Any

from decomp.language.gradients import gradient_of
from decomp.language.spec import checked
from decomp.ops.formulas import masked
from decomp.ops.randomness import dropout_grad, random_op, survivor_scale, survivors
from decomp.ops.softmaxes import softmax, softmax_grad
from primitives import DType, Value, broadcast, sqrt, where
from primitives.arrays import positions, sum_to
from primitives.checks import check, expect_dtype, expect_float, expect_shape, require, same_size
from primitives.ops.operands import lift
from shape_infer import eq, maximum


class Heads:
    """Query, key and value in the dtype of the arithmetic. Query heads that share a key are stacked as more queries."""

    def __init__(self, query: Value, key: Value, value: Value, scale: float | None) -> None:
        expect_float(query, "query")
        types = f"{query.type}, {key.type} and {value.type}"
        check(
            query.ndim == key.ndim == value.ndim >= 2, f"query, key and value should have one rank, 2 or more: {types}."
        )
        for name, each in (("key", key), ("value", value)):
            expect_dtype(each, query.dtype, name)
        expect_shape(key, (*query.shape[:-3], *key.shape[-3:-1], query.shape[-1]), "key", f"for query {query.type}")
        expect_shape(value, (*key.shape[:-1], value.shape[-1]), "value", f"for key {key.type}")
        self._rows, self._stacked_rows = query.shape[:-1], query.shape[:-1]
        if query.ndim > 2 and not same_size(heads := query.shape[-3], groups := key.shape[-3]):
            per_group = heads // maximum(groups, 1)
            require(eq(groups * per_group, heads), f"The heads of query should be a multiple of key's: {types}.")
            self._stacked_rows = *key.shape[:-2], per_group * query.shape[-2]
        dtype = query.dtype.compute
        self.query, self.key, self.value = self.stack(query.astype(dtype)), key.astype(dtype), value.astype(dtype)
        self.scale = 1 / sqrt(lift(maximum(query.shape[-1], 1), dtype)) if scale is None else lift(scale, dtype)

    def stack(self, per_query: Value) -> Value:
        return per_query.reshape(*self._stacked_rows, per_query.shape[-1])

    def unstack(self, stacked: Value) -> Value:
        return stacked.reshape(*self._rows, stacked.shape[-1])

    def scores(self, mask: Value | None, causal: bool) -> Value:
        """`[..., heads, queries, keys]`, and -inf where a query may not see a key."""
        scores = self.unstack(self.query @ self.key.mT) * self.scale
        if mask is not None:
            check(not mask.dtype.is_integer, f"mask should be bool or floating, but is {mask.type}.")
            mask = broadcast(mask, scores.shape)
            scores = where(mask, scores, -math.inf) if mask.dtype is DType.BOOL else scores + mask.astype(scores.dtype)
        return where(positions(scores.shape, -1) > positions(scores.shape, -2), -math.inf, scores) if causal else scores


def _dropped(weights: Value, dropout: float, seed: Value | None, stream: int) -> Value:
    """Dropout is linear, so this is its gradient too."""
    if dropout == 0:
        return weights
    return dropout_grad(survivors(weights.shape, dropout, seed, stream), weights, scale=survivor_scale(dropout))


def _attention_in_torch(torch: Any, query: Any, key: Any, value: Any, mask: Any, causal: bool, scale: Any) -> Any:
    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
        options = dict(is_causal=causal, scale=scale, enable_gqa=query.dim() > 2)
        return torch.nn.functional.scaled_dot_product_attention(query, key, value, mask, **options)


_HEADS = dict(query="f32[B, 2, L, E + 1]", key="f32[B, 2, S, E + 1]", value="f32[B, 2, S, 3]")


@checked(
    dict(_HEADS, causal=True),
    dict(_HEADS, mask="bool[B, 1, L, S]", scale=0.75),
    dict(query="f32[6, L, 3]", key="f32[2, S, 3]", value="f32[2, S, 2]", mask="f32[6, 1, S]"),
    dict(query="f32[L, 2]", key="f32[S, 2]", value="f32[S, V]"),
    reference=_attention_in_torch,
    departs=["NaN results", "NaN gradients"],
    conventions="A query that may see no key gives zeros, and a zero gradient. Causal query i sees keys 0 to i.",
)
@random_op(widen=False, rate="dropout")
def attention(
    query: Value,
    key: Value,
    value: Value,
    mask: Value | None = None,
    seed: Value | None = None,
    *,
    causal: bool = False,
    scale: float | None = None,
    dropout: float = 0,
    stream: int = 0,
) -> Value:
    """`softmax(query @ key.mT * scale) @ value`, on `[..., heads, length, width]`.

    A bool mask is true where a query may see a key; a floating one is added to the scores. Key and value may have
    fewer heads than query, as in grouped-query attention. The scale is `1 / sqrt(width)` by default.
    """
    heads = Heads(query, key, value, scale)
    weights = _dropped(softmax(heads.scores(mask, causal), safe=True), dropout, seed, stream)
    return heads.unstack(heads.stack(weights) @ heads.value).astype(query.dtype)


@gradient_of(attention, wrt=("query", "key", "value", "mask"), widen=False)
def attention_grad(
    query: Value,
    key: Value,
    value: Value,
    mask: Value | None,
    out_grad: Value,
    seed: Value | None = None,
    *,
    causal: bool = False,
    scale: float | None = None,
    dropout: float = 0,
    stream: int = 0,
    output_mask: tuple[bool, ...] = (True, True, True, True),
) -> tuple[Value | None, ...]:
    """The gradients of query, key, value and a floating mask. It reuses the softmax of the forward op."""
    heads = Heads(query, key, value, scale)
    expect_dtype(out_grad, query.dtype, "out_grad")
    expect_shape(out_grad, (*query.shape[:-1], value.shape[-1]), "out_grad", "the forward result")
    grad = heads.stack(out_grad.astype(heads.query.dtype))
    weights = softmax(heads.scores(mask, causal), safe=True)
    scores_grad = softmax_grad(weights, _dropped(heads.unstack(grad @ heads.value.mT), dropout, seed, stream))
    products_grad = heads.stack(scores_grad * heads.scale)
    return masked(
        output_mask,
        heads.unstack(products_grad @ heads.key).astype(query.dtype),
        (products_grad.mT @ heads.query).astype(key.dtype),
        (heads.stack(_dropped(weights, dropout, seed, stream)).mT @ grad).astype(value.dtype),
        sum_to(scores_grad, mask.shape).astype(mask.dtype) if mask is not None and mask.dtype.is_float else None,
    )
