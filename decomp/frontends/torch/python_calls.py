"""Replacements for PyTorch's Python functions that would turn a symbolic size into a plain number."""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torch.backends import opt_einsum
from torch.overrides import TorchFunctionMode

from decomp.foreign.torch_internals import check_sizes, is_in_func_transform, pad_packed_sequence, tree_leaves
from decomp.frontends.torch.memory_calls import MEMORY_CALLS
from decomp.frontends.torch.origins import direct_caller
from decomp.frontends.torch.sizes.guards import Guards
from decomp.frontends.torch.sizes.stand_ins import SizeRange
from decomp.frontends.torch.sizes.symbolic import SYMBOLIC, at_example
from decomp.frontends.torch.tables.packing import pad_packed
from decomp.frontends.torch.tables.spectrograms import GIVEN_LENGTHS


class KeepSizesSymbolic(TorchFunctionMode):
    def __init__(self, guards: Guards) -> None:
        super().__init__()
        self._guards = guards

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function in _SIZE_READS and self._guards.example:
            frame = direct_caller()
            self._guards.size_readers[frame.f_code] = frame.f_globals
        replacement = _ALWAYS.get(function)
        if function in _GIVEN_SIZES and any(isinstance(leaf, SYMBOLIC) for leaf in _leaves([args, kwargs])):
            replacement = _GIVEN_SIZES[function]
        elif function in _FROM_NUMBERS and any(map(_lists_tensors, [*args, (kwargs or {}).get("data")])):
            replacement = _FROM_NUMBERS[function]
        if replacement is not None:
            result = replacement(*args, **(kwargs or {}))
            if result is not NotImplemented:
                return result
        return function(*args, **(kwargs or {}))


def _leaves(item: Any) -> list[Any]:
    return [leaf for part in tree_leaves(item) for leaf in (part if isinstance(part, torch.Size) else [part])]


def _lists_tensors(data: Any) -> bool:
    return isinstance(data, list | tuple) and any(isinstance(leaf, Tensor) for leaf in tree_leaves(data))


def _tensor(data: Any, dtype: torch.dtype | None = None, *, requires_grad: bool = False, **placement: Any) -> Tensor:
    def stacked(item: Any) -> Tensor:
        if isinstance(item, list | tuple):
            return torch.stack([stacked(part) for part in item])
        if isinstance(item, Tensor):
            return item.detach().to(dtype).reshape(())
        return torch.full((), item, dtype=dtype)

    leaves = (leaf if isinstance(leaf, Tensor) else torch.tensor(at_example(leaf)) for leaf in _leaves(data))
    dtype = dtype or reduce(torch.promote_types, (leaf.dtype for leaf in leaves))
    return stacked(data).requires_grad_(requires_grad)


def _linspace(start: Any, end: Any, steps: Any, *, dtype: Any = None, out: Any = None, **placement: Any) -> Tensor:
    """Like PyTorch, step from the nearer end, so that both ends are exact."""
    index = torch.arange(steps, dtype=torch.float64)
    step = (end - start) / torch.full((), torch.sym_max(steps - 1, 1), dtype=torch.float64)
    from_the_end = end - step * (steps - 1 - index)
    values = torch.where(index < torch.sym_max(steps // 2, 1), start + step * index, from_the_end)
    return values.to(dtype or torch.get_default_dtype()) if out is None else torch.cat([values.to(out.dtype)], out=out)


def _pool_whole_axes(kind: str, rank: int, x: Tensor, kernel_size: Any, *rest: Any, **more: Any) -> Any:
    """A window that spans some axes and is 1 wide on the others, which is a common way to write global pooling."""
    sizes = kernel_size if isinstance(kernel_size, list | tuple) else [kernel_size] * rank
    options = dict(zip(("stride", "padding"), rest)) | more
    whole = [axis for axis, size in enumerate(sizes, -len(sizes)) if at_example(size) != 1]
    changes_the_result = any(options.get(name) for name in ("padding", "return_indices", "divisor_override"))
    if changes_the_result or len(rest) > 2 or options.get("dilation", 1) != 1 or len(sizes) != rank:
        return NotImplemented
    if len(whole) < rank and options.get("stride") not in (None, 1, kernel_size):
        return NotImplemented
    if not whole or any(at_example(sizes[axis]) != at_example(x.shape[axis]) for axis in whole):
        return NotImplemented
    for axis, size in enumerate(sizes, -rank):
        check_sizes(size == (x.shape[axis] if axis in whole else 1))
    if kind == "avg":
        return x.mean(whole, keepdim=True)
    for axis in reversed(whole):  # in this order, the first of tied elements wins
        x = x.max(axis, keepdim=True).values
    return x


def _ctc_loss(function: Any, log_probs: Tensor, targets: Tensor, *rest: Any, **options: Any) -> Any:
    """Lengths that are listed as sizes become tensors."""
    names = "input_lengths", "target_lengths"
    given = [*rest[:2], *(options.pop(name) for name in names[len(rest) :])]
    lengths = [each if isinstance(each, Tensor) else _tensor(each, torch.int64) for each in given]
    return function(log_probs, targets, *lengths, *rest[2:], **options)


def _einsum(equation: Any, *operands: Any) -> Any:
    """The order in which to contract three or more operands is chosen for the example."""
    operands = tuple(operands[0]) if len(operands) == 1 and isinstance(operands[0], list | tuple) else operands
    if len(operands) < 3 or not (opt_einsum.is_available() and opt_einsum.enabled):
        return NotImplemented
    shapes = [tuple(map(at_example, x.shape)) for x in operands]
    planner = opt_einsum.get_opt_einsum()
    pairs, _ = planner.contract_path(equation, *shapes, shapes=True, optimize=opt_einsum.strategy)
    return torch.ops.aten.einsum(equation, operands, path=[position for pair in pairs for position in pair])


def _subscript(function: Callable[..., Any], x: Tensor, index: Any, *value: Any) -> Any:
    given = list(index) if isinstance(index, tuple) else [index]
    parts = list(map(_with_numbers_for_scalars, given))
    if not any(isinstance(part, SizeRange | torch.SymInt) or part is not old for part, old in zip(parts, given)):
        return NotImplemented
    for place, part in reversed(list(enumerate(parts))):
        if isinstance(part, SizeRange):
            parts[place] = torch.arange(*part.limits)
        elif isinstance(part, torch.SymInt):
            from_the_end = any(earlier is ... for earlier in parts[:place])
            axis = -sum(map(_axes_taken, parts[place:])) if from_the_end else sum(map(_axes_taken, parts[:place]))
            x = x.select(axis, parts.pop(place))
    return function(x, tuple(parts), *value)


def _with_numbers_for_scalars(part: Any) -> Any:
    """PyTorch would read an integer tensor with no axes as a plain number."""
    if isinstance(part, slice) and any(isinstance(each, Tensor) for each in (part.start, part.stop)):
        start, stop = (each.item() if isinstance(each, Tensor) else each for each in (part.start, part.stop))
        return slice(start, stop, part.step)
    is_scalar = isinstance(part, Tensor) and not part.dim() and part.dtype in (torch.int64, torch.int32)
    return part.item() if is_scalar and not is_in_func_transform() else part


def _batch_norm(
    x: Tensor, mean: Any, variance: Any, weight: Any = None, bias: Any = None, training: bool = False, **options: Any
) -> Any:
    """With no `momentum` of its own, a layer passes one over its count of batches."""
    if not isinstance(options.get("momentum"), torch.SymFloat):
        return NotImplemented
    momentum = options.pop("momentum")
    running = [each for each in (mean, variance) if each is not None and training]
    own = [torch.zeros_like(each) for each in running]
    own_mean, own_variance = own or (mean, variance)
    result = F.batch_norm(x, own_mean, own_variance, weight, bias, training, 1.0, **options)
    with torch.no_grad():
        for average, statistic in zip(running, own):
            average.data.copy_(average * (1 - momentum) + statistic * momentum)
    return result


def _axes_taken(part: Any) -> int:
    if isinstance(part, Tensor | np.ndarray) and torch.as_tensor(part).dtype in (torch.bool, torch.uint8):
        return part.ndim
    return int(part is not None and not isinstance(part, bool))


_SIZE_READS = {Tensor.shape.__get__, Tensor.size, Tensor.numel}  # type: ignore[attr-defined]
#: PyTorch would read the elements of a list without an op that the recorder sees.
_FROM_NUMBERS: dict[Any, Callable[..., Any]] = {
    torch.tensor: _tensor,
    torch.as_tensor: _tensor,
    torch.asarray: _tensor,
    Tensor.new_tensor: lambda like, data, dtype=None, **options: _tensor(data, dtype or like.dtype, **options),
}
#: These replace a call that has a symbolic number among its arguments.
_GIVEN_SIZES: dict[Any, Callable[..., Any]] = {
    **_FROM_NUMBERS,
    **GIVEN_LENGTHS,
    torch.linspace: _linspace,
    F.batch_norm: _batch_norm,
    **{function: partial(_ctc_loss, function) for function in (F.ctc_loss, torch.ctc_loss)},
    **{
        getattr(F, f"{kind}_pool{rank}d"): partial(_pool_whole_axes, kind, rank)
        for rank in (1, 2, 3)
        for kind in ("avg", "max")
    },
}
_ALWAYS: dict[Any, Callable[..., Any]] = {
    **MEMORY_CALLS,
    torch.einsum: _einsum,
    pad_packed_sequence: pad_packed,
    **{function: partial(_subscript, function) for function in (Tensor.__getitem__, Tensor.__setitem__)},
}
