"""Ops whose result's size depends on data, and those that take a size or a truth from a tensor."""

from collections.abc import Sequence
from functools import partial
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor

import primitives as p
from decomp import ops
from decomp.foreign.torch_internals import check_sizes, is_in_func_transform
from decomp.frontends.torch.assertions import is_checking
from decomp.frontends.torch.origins import direct_caller
from decomp.frontends.torch.recorder import Recorder
from decomp.frontends.torch.sizes.data import Data
from decomp.frontends.torch.sizes.symbolic import at_example
from decomp.frontends.torch.substitutes import substitute_for
from decomp.frontends.torch.table import aten
from primitives import DType, Value
from primitives.flow import checked
from shape_infer import Size

MASK_DTYPES = (torch.bool, torch.uint8)


@aten("nonzero", means=ops.nonzero_static)
def nonzero(x: Value, *, data: Data) -> Value:
    return ops.nonzero_static(x, size=data.count(x))


@aten("nonzero_static")
def nonzero_static(x: Value, *, size: Size, fill_value: int) -> Value:
    return ops.nonzero_static(x, size=size, fill=fill_value)


def masks_as_positions(x: Tensor, indices: Sequence[Tensor | None]) -> list[Tensor | None]:
    """The indices, with an integer tensor for each axis of a mask. One that does not fit is left to raise."""
    positions: list[Tensor | None] = []
    for index in indices:
        if index is not None and _is_mask_for(x, index, len(positions)):
            positions += index.nonzero().unbind(1)
        else:
            positions.append(index)
    return positions


def _is_mask_for(x: Tensor, index: Tensor, axis: int) -> bool:
    extents = x.shape[axis : axis + index.dim()]
    if (
        index.dtype not in MASK_DTYPES
        or not index.dim()
        or [*map(at_example, extents)] != [*map(at_example, index.shape)]
    ):
        return False
    for extent, size in zip(extents, index.shape):
        check_sizes(extent == size)
    return True


@substitute_for("index.Tensor", "_unsafe_index.Tensor")
def index_by_masks(recorder: Recorder, original: Any, x: Tensor, indices: Sequence[Tensor | None]) -> Any:
    given = [(axis, index) for axis, index in enumerate(indices) if index is not None]
    if len(given) == 1 and _is_mask_for(x, given[0][1], given[0][0]):
        ((axis, mask),) = given
        return x.flatten(axis, axis + mask.dim() - 1).index_select(axis, mask.flatten().nonzero().select(1, 0))
    return original(x, masks_as_positions(x, indices))


@substitute_for("masked_select")
def masked_select(recorder: Recorder, original: Any, x: Tensor, mask: Tensor) -> Any:
    if mask.dtype is not torch.bool:
        return original(x, mask)  # raises PyTorch's own error
    x, mask = torch.broadcast_tensors(x, mask)
    return x.flatten()[mask.flatten()]


def _unique(x: Value, axis: int | None, has_inverse: bool, has_counts: bool, *, consecutive: bool = False) -> Any:
    found = ops.unique(x, axis=axis, consecutive=consecutive)
    return found.values, found.inverse if has_inverse else None, found.counts if has_counts else None


@aten("_unique2", means=ops.unique_static)
def unique(x: Value, is_sorted: bool, has_inverse: bool, has_counts: bool) -> Any:
    return _unique(x, None, has_inverse, has_counts)


@aten("_unique", means=ops.unique_static)
def unique_without_counts(x: Value, is_sorted: bool, has_inverse: bool) -> Any:
    return _unique(x, None, has_inverse, False)[:2]


@aten("unique_dim", means=ops.unique_static)
def unique_slices(x: Value, axis: int, is_sorted: bool, has_inverse: bool, has_counts: bool) -> Any:
    return _unique(x, axis, has_inverse, has_counts)


@aten("unique_consecutive", means=ops.unique_static)
def unique_consecutive(x: Value, has_inverse: bool, has_counts: bool, axis: int | None) -> Any:
    return _unique(x, axis, has_inverse, has_counts, consecutive=True)


aten("unique_dim_consecutive", means=ops.unique_static)(partial(_unique, consecutive=True))


@aten("bincount", means=ops.bincount_static, promote=[1])
def bincount(x: Value, weights: Value | None, minlength: Size) -> Value:
    return ops.bincount(x, weights, minlength=minlength)


@aten("repeat_interleave.Tensor", means=ops.repeat_interleave_static)
def repeat_interleave(repeats: Value, *, output_size: Size | None, data: Data) -> Value:
    repeats = checked(repeats, repeats >= 0, "repeats cannot be negative.")
    total = ops.sum(repeats.astype(DType.I64))
    if output_size is None:
        output_size = data.size(total)
    else:
        repeats = checked(repeats, total == output_size, "output_size should be the sum of repeats.")
    return ops.repeat_interleave_static(p.iota(repeats.size), repeats, size=output_size).astype(repeats.dtype)


@substitute_for("one_hot")
def one_hot(recorder: Recorder, original: Any, x: Tensor, classes: Any = -1) -> Any:
    if at_example(classes) == -1 and x.dtype is torch.int64:
        classes = x.max().item() + 1
        return x.new_zeros((*x.shape, classes)).scatter(-1, x[..., None], 1)
    return (x[..., None] == torch.arange(classes)).long() if is_in_func_transform() else original(x, classes)


@substitute_for("narrow.Tensor")
def narrow(recorder: Recorder, original: Any, x: Tensor, axis: int, start: Tensor, length: Any) -> Any:
    if start.dim() or start.is_floating_point() or not x.dim():
        return original(x, axis, start, length)
    first: Any = torch.where(start < 0, start + x.shape[axis], start).item()
    check_sizes(first >= 0)
    return x.narrow(axis, first, length)


@substitute_for("tensor_split.tensor_indices_or_sections")
def tensor_split(recorder: Recorder, original: Any, x: Tensor, edges: Tensor, axis: int = 0) -> Any:
    if edges.dim() != 1 or edges.dtype is not torch.int64 or not x.dim():
        return original(x, edges, axis)
    return [torch.ops.aten.slice(x, axis, start, stop) for start, stop in pairwise([None, *edges.tolist(), None])]


@substitute_for("is_nonzero")
def is_nonzero(recorder: Recorder, original: Any, x: Tensor) -> Any:
    """PyTorch's own would ask for the number, and not only whether it is 0."""
    return original(x if x.dtype is torch.bool or is_checking(direct_caller()) else x != 0)


@substitute_for("equal")
def equal(recorder: Recorder, original: Any, x: Tensor, y: Tensor) -> Any:
    return original(x, y) if is_checking(direct_caller()) else x.shape == y.shape and bool((x == y).all())


@substitute_for("allclose")
def allclose(recorder: Recorder, original: Any, *args: Any) -> Any:
    return original(*args) if is_checking(direct_caller()) else bool(torch.isclose(*args).all())
