"""Replacements for PyTorch's Python functions that would turn a symbolic size into a plain number."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from decomp.frontends.torch.symbolic import SYMBOLIC, at_example


class KeepSizesSymbolic(TorchFunctionMode):
    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        replacement = _REPLACEMENTS.get(function)
        if replacement is not None and any(isinstance(leaf, SYMBOLIC) for leaf in _leaves([args, kwargs])):
            result = replacement(*args, **(kwargs or {}))
            if result is not NotImplemented:
                return result
        return function(*args, **(kwargs or {}))


def _leaves(item: Any) -> list[Any]:
    return [leaf for part in tree_leaves(item) for leaf in (part if isinstance(part, torch.Size) else [part])]


def _tensor(data: Any, dtype: torch.dtype | None = None, *, requires_grad: bool = False, **placement: Any) -> Tensor:
    def stacked(item: Any) -> Tensor:
        if isinstance(item, list | tuple):
            return torch.stack([stacked(part) for part in item])
        return item.detach().to(dtype) if isinstance(item, Tensor) else torch.full((), item, dtype=dtype)

    dtype = dtype or torch.tensor([at_example(leaf) for leaf in _leaves(data)]).dtype
    return stacked(data).requires_grad_(requires_grad)


def _linspace(start: Any, end: Any, steps: Any, *, dtype: torch.dtype | None = None, **placement: Any) -> Tensor:
    """Like PyTorch, step from the nearer end, so that both ends are exact."""
    index = torch.arange(steps, dtype=torch.float64)
    step = (end - start) / torch.full((), torch.sym_max(steps - 1, 1), dtype=torch.float64)
    from_the_end = end - step * (steps - 1 - index)
    values = torch.where(index < torch.sym_max(steps // 2, 1), start + step * index, from_the_end)
    return values.to(dtype or torch.get_default_dtype())


def _pool_everything(
    adaptive: Callable[..., Any], rank: int, x: Tensor, kernel_size: Any, *rest: Any, **more: Any
) -> Any:
    """A window as large as the image, which is a common way to write global pooling."""
    sizes = kernel_size if isinstance(kernel_size, list | tuple) else [kernel_size] * rank
    options = more | dict(zip(("stride", "padding"), rest))
    changes_the_result = any(options.get(name) for name in ("padding", "return_indices", "divisor_override"))
    if changes_the_result or len(rest) > 2 or options.get("dilation", 1) != 1:
        return NotImplemented
    if any(at_example(size) != at_example(extent) for size, extent in zip(sizes, x.shape[-rank:])):
        return NotImplemented
    for size, extent in zip(sizes, x.shape[-rank:]):
        torch._check(size == extent)
    return adaptive(x, 1)


_REPLACEMENTS: dict[Any, Callable[..., Any]] = {
    torch.tensor: _tensor,
    torch.as_tensor: _tensor,
    Tensor.new_tensor: lambda like, data, dtype=None, **options: _tensor(data, dtype or like.dtype, **options),
    torch.linspace: _linspace,
    **{
        getattr(F, name): partial(_pool_everything, getattr(F, f"adaptive_{kind}_pool{rank}d"), rank)
        for rank in (1, 2, 3)
        for kind, name in (("avg", f"avg_pool{rank}d"), ("max", f"max_pool{rank}d"))
    },
}
