"""Linear algebra that PyTorch spells in other ops, in C++ that takes static sizes only or reads elements."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from decomp.foreign.torch_internals import modes_disabled
from decomp.frontends.torch.recorder import Recorder, map_arguments
from decomp.frontends.torch.sizes.symbolic import at_example, has_dynamic_sizes
from decomp.frontends.torch.substitutes import substitute_for
from decomp.frontends.torch.tensor import TracedTensor

aten = torch.ops.aten


@substitute_for("linalg_cholesky", "linalg_inv", "linalg_solve", "linalg_lu_factor")
def with_its_check(recorder: Recorder, original: Any, *args: Any, **kwargs: Any) -> Any:
    """PyTorch checks `info` in an op of its own, which has no result that could carry our check."""
    *results, _ = getattr(aten, f"{original.__name__}_ex").default(*args, **kwargs, check_errors=True)
    return results[0] if len(results) == 1 else tuple(results)


def _check_on_the_example(original: Any, *args: Any, **kwargs: Any) -> None:
    """Raise PyTorch's own error for bad arguments."""
    args, kwargs = map_arguments(lambda x: x.example if isinstance(x, TracedTensor) else at_example(x), (args, kwargs))
    with modes_disabled():
        original(*args, **kwargs)


@substitute_for("linalg_tensorinv")
def tensor_inverse(recorder: Recorder, original: Any, x: Tensor, count: int = 2) -> Any:
    _check_on_the_example(original, x, count)
    rows, columns = x.shape[:count], x.shape[count:]
    return torch.linalg.inv(x.reshape(math.prod(rows), math.prod(columns))).reshape((*columns, *rows))


@substitute_for("linalg_matrix_norm")
def matrix_norm(
    recorder: Recorder,
    original: Any,
    x: Tensor,
    order: float,
    axes: Sequence[int] = (-2, -1),
    keepdim: bool = False,
    *,
    dtype: torch.dtype | None = None,
) -> Any:
    if not has_dynamic_sizes(x):
        return original(x, order, axes, keepdim, dtype=dtype)
    _check_on_the_example(original, x, order, axes, keepdim, dtype=dtype)
    matrices = x.to(dtype or x.dtype).movedim(tuple(axes), (-2, -1))
    if abs(order) == 2:
        candidates = torch.linalg.svdvals(matrices)
    else:
        candidates = torch.linalg.vector_norm(matrices, 1, -2 if abs(order) == 1 else -1)
    norm = candidates.amax(-1) if order > 0 else candidates.amin(-1)
    return norm[..., None, None].movedim((-2, -1), tuple(axes)) if keepdim else norm


@substitute_for("cov")
def covariance(
    recorder: Recorder,
    original: Any,
    x: Tensor,
    *,
    correction: int = 1,
    fweights: Tensor | None = None,
    aweights: Tensor | None = None,
) -> Any:
    """As with an `assert`, the weights are checked on the example alone."""
    _check_on_the_example(original, x, correction=correction, fweights=fweights, aweights=aweights)
    rows = x if x.dim() == 2 else x.reshape(1, -1)
    weights = torch.ones(rows.shape[1], dtype=torch.long) if fweights is None else fweights
    weights = weights if aweights is None else weights * aweights
    total = weights.sum()
    lost = correction if aweights is None or not correction else correction * (weights * aweights).sum() / total
    centred = rows - (rows * weights).sum(1, keepdim=True) / total
    return (centred @ (centred * weights).T / (total - lost).clamp(min=0)).squeeze()
