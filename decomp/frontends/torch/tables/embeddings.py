"""Embeddings, embedding bags and segments."""

from typing import Any

import torch
from torch import Tensor

import primitives as p
from decomp import ops
from decomp.frontends.torch.recorder import Recorder
from decomp.frontends.torch.substitutes import substitute_for
from decomp.frontends.torch.table import aten
from decomp.frontends.torch.tables.indexing import reduction_name
from primitives import Value
from primitives.arrays import pad_axis
from primitives.checks import known
from shape_infer import Size, eq

_MODES = ("sum", "mean", "max")


def _padding(padding_idx: Size) -> Size | None:
    return None if isinstance(padding_idx, int) and padding_idx < 0 else padding_idx


@substitute_for("embedding")
def embed_densely(
    recorder: Recorder, original: Any, weight: Tensor, indices: Tensor, padding_idx: Any = -1, *flags: bool
) -> Any:
    """A graph has no sparse tensors, so `sparse=True` gives the same gradient in full."""
    return original(weight, indices, padding_idx, *flags[:1])


@substitute_for("embedding_bag.padding_idx")
def bag_densely(recorder: Recorder, original: Any, weight: Tensor, indices: Tensor, offsets: Tensor, *rest: Any) -> Any:
    """Likewise; and PyTorch's own would fix the number of rows."""
    by_frequency, mode, _, weights, include_last_offset, padding_idx = rest
    padding = -1 if padding_idx is None else padding_idx + len(weight) if padding_idx < 0 else padding_idx
    return torch.ops.aten._embedding_bag(
        weight, indices, offsets, by_frequency, mode, False, weights, include_last_offset, padding
    )


@aten("embedding")
def embedding(weight: Value, indices: Value, padding_idx: Size, by_frequency: bool, sparse: bool) -> Value:
    return ops.embedding(weight, indices, padding_idx=_padding(padding_idx), scale_grad_by_freq=by_frequency)


@aten("embedding_dense_backward", means=ops.embedding_grad)
def embedding_backward(grad: Value, indices: Value, rows: Size, padding_idx: Size, by_frequency: bool) -> Value:
    padding = _padding(padding_idx)
    return ops.embedding_grad(indices, grad, num_weights=rows, padding_idx=padding, scale_grad_by_freq=by_frequency)


@aten("embedding_renorm", promote=1)
def embedding_renorm(weight: Value, indices: Value, max_norm: float, order: float) -> Value:
    rows = ops.index(weight, indices)
    norms = ops.vector_norm(rows, p=order, axis=-1, keepdim=True)
    return ops.index_put(weight, p.where(norms > max_norm, rows * (max_norm / (norms + 1e-7)), rows), indices)


@aten("_embedding_bag", "_embedding_bag_forward_only", means=ops.embedding_bag)
def embedding_bag(
    weight: Value,
    indices: Value,
    offsets: Value,
    by_frequency: bool,
    mode: int,
    sparse: bool,
    weights: Value | None,
    include_last_offset: bool,
    padding_idx: Size,
) -> tuple[Value | None, ...]:
    attrs: dict[str, Any] = dict(padding_idx=_padding(padding_idx), include_last_offset=include_last_offset)
    out = ops.embedding_bag(
        weight, indices, offsets, weights, mode=_MODES[mode], scale_grad_by_freq=by_frequency, **attrs
    )
    return (
        out,
        None,
        None,
        ops.embedding_bag_indices(weight, indices, offsets, **attrs) if _MODES[mode] == "max" else None,
    )


def _bag_bounds(grad: Value, offsets: Value, padding_idx: Size) -> dict[str, Any]:
    """The backward ops are not told whether `offsets` holds the last bag's end, but the number of bags shows it."""
    return dict(padding_idx=_padding(padding_idx), include_last_offset=known(eq(offsets.size, grad.shape[0] + 1)))


@aten("_embedding_bag_backward")
def embedding_bag_backward(
    grad: Value,
    indices: Value,
    offsets: Value,
    bags: Value | None,
    sizes: Value | None,
    max_indices: Value | None,
    rows: Size,
    by_frequency: bool,
    mode: int,
    sparse: bool,
    weights: Value | None,
    padding_idx: Size,
) -> Value:
    attrs = dict(mode=_MODES[mode], scale_grad_by_freq=by_frequency, **_bag_bounds(grad, offsets, padding_idx))
    winners = max_indices if _MODES[mode] == "max" else None
    return ops.embedding_bag_grad(indices, offsets, grad, weights, winners, num_weights=rows, **attrs)


@aten("_embedding_bag_dense_backward", means=ops.embedding_bag_grad)
def embedding_bag_dense_backward(
    grad: Value, indices: Value, bags: Value, sizes: Value, max_indices: Value, *settings: Any
) -> Value:
    rows, by_frequency, mode, weights, padding_idx = settings
    offsets = ops.searchsorted(bags, p.iota(grad.shape[0]).astype(bags.dtype))
    return embedding_bag_backward(
        grad, indices, offsets, bags, sizes, max_indices, rows, by_frequency, mode, False, weights, padding_idx
    )


@aten("_embedding_bag_per_sample_weights_backward", means=ops.embedding_bag_weights_grad)
def embedding_bag_weights_backward(
    grad: Value, weight: Value, indices: Value, offsets: Value, bags: Value | None, mode: int, padding_idx: Size
) -> Value:
    return ops.embedding_bag_weights_grad(weight, indices, offsets, grad, **_bag_bounds(grad, offsets, padding_idx))


def _offsets(lengths: Value | None, offsets: Value | None) -> Value:
    if offsets is not None:
        return offsets
    assert lengths is not None
    return pad_axis(p.cumsum(lengths, -1), -1, 1, 0)


@aten("segment_reduce")
def segment_reduce(
    x: Value, reduce: str, *, lengths: Value | None, offsets: Value | None, axis: int, unsafe: bool, initial: Any
) -> Value:
    return ops.segment_reduce(x, _offsets(lengths, offsets), reduce=reduction_name(reduce), initial=initial)


@aten("_segment_reduce_backward")
def segment_reduce_backward(
    grad: Value,
    out: Value,
    x: Value,
    reduce: str,
    *,
    lengths: Value | None,
    offsets: Value | None,
    axis: int,
    initial: Any,
) -> Value:
    return ops.segment_reduce_grad(x, _offsets(lengths, offsets), grad, reduce=reduction_name(reduce), initial=initial)
