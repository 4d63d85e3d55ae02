"""The strides that a traced tensor shows to PyTorch.

Our graphs have no strides, but PyTorch reads them to decide whether `reshape` or `contiguous` returns an alias or a
copy, which matters once either is written to. So a traced tensor has the layout that eager gave its example.
"""

import numpy as np
import torch

from decomp.frontends.torch.sizes.guards import Guards
from shape_infer import Shape, Size


def memory_order(example: torch.Tensor) -> list[int]:
    """The axes, from the one that changes slowest in memory to the one that changes fastest."""
    axes = list(range(example.dim()))
    if example.is_contiguous():
        return axes
    # The stride of an axis of size 1 says nothing, so that axis keeps its place.
    longer = iter(sorted((axis for axis in axes if example.size(axis) != 1), key=lambda axis: -example.stride()[axis]))
    return [axis if example.size(axis) == 1 else next(longer) for axis in axes]


def fills_its_memory(example: torch.Tensor) -> bool:
    return example.storage_offset() == 0 and example.permute(memory_order(example)).is_contiguous()


def strides_like(example: torch.Tensor, shape: Shape, guards: Guards) -> list[Size]:
    """Strides for `shape` with the example's order, repeats and gaps."""
    strides: list[Size] = [0] * len(shape)
    is_contiguous = example.is_contiguous()
    step: Size = 1
    step_at_example = 1
    for axis in reversed(memory_order(example)):
        extent, stride = example.size(axis), example.stride(axis)
        if not is_contiguous and extent > 1:
            if stride == 0:
                continue
            if stride != step_at_example:
                step, step_at_example = guards.opaque(stride), stride
        strides[axis] = step
        step, step_at_example = step * shape[axis], step_at_example * extent
    return strides


def overlap(a: torch.Tensor, b: torch.Tensor) -> bool:
    """Whether they share an element. Slices of one matrix's columns interleave, and still share none."""
    if not (a.numel() and b.numel()) or a.data_ptr() > _last_address(b) or b.data_ptr() > _last_address(a):
        return False
    if not a.is_cpu:
        return True
    first, second = (np.from_dlpack(x.detach().unsqueeze(-1).view(torch.uint8)) for x in (a, b))
    return np.shares_memory(first, second)


def _last_address(x: torch.Tensor) -> int:
    return x.data_ptr() + x.element_size() * sum((size - 1) * stride for size, stride in zip(x.shape, x.stride()))
