"""What a mixture of experts is routed with: a histogram, and a matrix product for each group of rows."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from decomp import ops
from decomp.frontends.torch.formulas import Formula
from decomp.frontends.torch.table import LIBRARY_EXPANSIONS, aten
from decomp.frontends.torch.translation import promote
from decomp.ops.formulas import isfinite
from decomp.ops.resampling import count_at
from primitives import Value, reduce_max, stop_gradient, transpose, where
from primitives.arrays import smaller, zeros
from primitives.flow import checked
from primitives.ir.types import I64
from primitives.ops.operands import lift


@aten("histc")
def histogram(x: Value, bins: int, low: Any, high: Any) -> Value:
    """Equal limits stand for those of the data. Whether symbolic ones are equal, only a run can tell."""
    x = stop_gradient(x).reshape(x.size).astype(x.dtype.compute)
    start, end = (promote(limit, x.dtype) for limit in (low, high))
    are_numbers = isinstance(low, int | float) and isinstance(high, int | float)
    if not are_numbers or low == high:
        is_from_data = (start == end) & (lift(x.size) > 0)
        start, end = where(is_from_data, -reduce_max(-x), start), where(is_from_data, reduce_max(x), end)
        is_valid = isfinite(start) & isfinite(end) & (start <= end)
        start = checked(start, is_valid, "The range of a histogram should be finite, with min no greater than max.")
        start, end = where(start == end, start - 1, start), where(start == end, end + 1, end)
    is_inside = (x >= start) & (x <= end)
    place = where(is_inside, (x - start) * bins / (end - start), 0).astype(I64)
    return count_at(smaller(place, bins - 1), is_inside, 0, bins).astype(x.dtype)


def _as_stored(weight: Value) -> tuple[Value, bool]:
    """The matrices as they lie in memory, and whether that is transposed. A loop would get a copy of a view."""
    node = weight.node
    if node is not None and node.op is transpose and node.attrs["axes"] == (0, 2, 1):
        return node.operands[0], True
    return weight, False


def _by_groups(x: Value, weight: Value, offsets: Value) -> Value:
    stored, transposed = _as_stored(weight)
    return ops.grouped_matmul(x, stored, offsets, transposed=transposed)


def _gradients(x: Value, weight: Value, offsets: Value, grad: Value) -> Sequence[Value]:
    stored, transposed = _as_stored(weight)
    x_grad, weight_grad = ops.grouped_matmul_grad(x, stored, offsets, grad, transposed=transposed)
    assert x_grad is not None and weight_grad is not None
    return x_grad, weight_grad.mT if transposed else weight_grad


@aten("_grouped_mm", means=ops.grouped_matmul)
def grouped_product(a: Value, b: Value, offsets: Value | None, bias: None, dtype: Any) -> Value:
    """The offsets cut a matrix beside a stack of them, or the summed axis of two matrices."""
    if offsets is None:
        return a @ b
    if b.ndim == 3:
        return _by_groups(a, b, offsets)
    if a.ndim == 3:
        return ops.grouped_matmul(b.T, a, offsets, transposed=True).T
    unread = zeros((offsets.shape[0], a.shape[0], b.shape[1]), a.dtype)
    return _gradients(a.T, unread, offsets, b)[1]


def _transformers_op(name: str, of_values: Callable[..., Sequence[Value]]) -> None:
    """transformers takes these in place of `_grouped_mm` when it is told that it is being compiled."""

    def in_eager(*tensors: Tensor) -> Sequence[Tensor]:
        results = getattr(torch.ops.transformers, name)(*tensors)
        return [results] if isinstance(results, Tensor) else results

    def expansion(*tensors: Tensor) -> Any:
        results = Formula(f"transformers.{name}", of_values, in_eager).untracked(*tensors)
        return results[0] if len(results) == 1 else results

    LIBRARY_EXPANSIONS[f"transformers::{name}"] = expansion


_transformers_op("grouped_mm_fallback", lambda *values: [_by_groups(*values)])
_transformers_op("grouped_mm_fallback_backward", _gradients)
