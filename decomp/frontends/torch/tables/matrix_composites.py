"""Linear algebra that PyTorch spells in other ops, in C++ that takes static sizes only or reads elements."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from decomp.foreign.torch_internals import check_sizes, modes_disabled
from decomp.frontends.torch.recorder import Recorder, map_arguments
from decomp.frontends.torch.sizes.symbolic import at_example, has_dynamic_sizes
from decomp.frontends.torch.substitutes import substitute_for
from decomp.frontends.torch.tables.transformed import is_transformed
from decomp.frontends.torch.tensor import TracedTensor
from primitives.flow import checked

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


@substitute_for("linalg_cond.p_str")
def condition_number(recorder: Recorder, original: Any, x: Tensor, order: str) -> Any:
    if not has_dynamic_sizes(x):
        return original(x, order)
    _check_on_the_example(original, x, order)
    if order == "nuc":
        values = torch.linalg.svdvals(x)
        return values.sum(-1) * values.reciprocal().sum(-1)
    inverse, info = torch.linalg.inv_ex(x)
    product = torch.linalg.matrix_norm(x) * torch.linalg.matrix_norm(inverse)
    return torch.where((info > 0) | product.isnan(), math.inf, product)


@substitute_for("linalg_slogdet")
def slogdet(recorder: Recorder, original: Any, x: Tensor) -> Any:
    """Under a transform, PyTorch's formulas would fix the sizes, or read factors that we do not keep."""
    if not is_transformed():
        return aten._linalg_slogdet(x)[:2]
    pivots = torch.linalg.lu_factor_ex(x)[0].diagonal(0, -2, -1)
    return aten._linalg_slogdet(x.detach())[0], pivots.abs().log().sum(-1)


@substitute_for("linalg_matrix_rank.atol_rtol_tensor", "linalg_matrix_rank.atol_rtol_float")
def matrix_rank(
    recorder: Recorder, original: Any, x: Tensor, *, atol: Any = None, rtol: Any = None, hermitian: bool = False
) -> Any:
    if not has_dynamic_sizes(x):
        return original(x, atol=atol, rtol=rtol, hermitian=hermitian)
    _check_on_the_example(original, x, atol=atol, rtol=rtol, hermitian=hermitian)
    values = torch.linalg.eigvalsh(x.detach()).abs() if hermitian else torch.linalg.svdvals(x.detach())
    atol = torch.as_tensor(0 if atol is None else atol, dtype=x.dtype)
    if rtol is None:
        rtol = (atol <= 0).to(x.dtype) * torch.finfo(x.dtype).eps * torch.sym_max(*x.shape[-2:])
    largest = torch.nn.functional.pad(values, (0, 1)).amax(-1)
    return (values > torch.maximum(atol, rtol * largest)[..., None]).sum(-1)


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
    """PyTorch's own reads the weights' elements, to check them."""
    if aweights is not None and aweights.dtype != x.dtype:  # PyTorch would sum them in their own dtype
        return original(x, correction=correction, fweights=fweights, aweights=aweights)
    _check_on_the_example(original, x, correction=correction, fweights=fweights, aweights=aweights)
    rows = x if x.dim() == 2 else x.reshape(1, -1)
    weights = torch.ones(rows.shape[1], dtype=torch.long) if fweights is None else fweights
    weights = weights if aweights is None else weights * aweights
    total = weights.sum()
    if given := [each for each in (fweights, aweights) if each is not None]:
        is_valid = total != 0
        for each in given:
            check_sizes(each.shape[0] == rows.shape[1])
            is_valid = is_valid & (each >= 0).all()
        failure = "The weights of cov cannot be negative, or all 0."
        recorder.restate(total, "aten.cov", partial(checked, failure=failure), total, is_valid)
    lost = correction if aweights is None or not correction else correction * (weights * aweights).sum() / total
    centred = rows - (rows * weights).sum(1, keepdim=True) / total
    return (centred @ (centred * weights).mH / (total - lost).clamp(min=0)).squeeze()
