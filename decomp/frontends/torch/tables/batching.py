"""`vmap` of the ops whose rules in PyTorch take static sizes only."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from decomp.foreign.torch_internals import (
    OpOverload,
    all_samples,
    as_mapped,
    is_mapped,
    schema,
    tree_leaves,
    tree_map_only,
)
from decomp.frontends.torch.substitutes import batching_rule_for
from decomp.frontends.torch.tables.spellings import MEAN, UNREDUCED, patches, per_channel
from shape_infer import UnsupportedOpError

aten = torch.ops.aten


def _with_backward(*names: str) -> list[str]:
    return [each for name in names for each in (name, f"{name}_backward")]


_RESIZES = (
    *(f"{kind}{rank}d" for kind in ("upsample_nearest", "_upsample_nearest_exact") for rank in (1, 2, 3)),
    "upsample_linear1d", "upsample_bilinear2d", "upsample_trilinear3d", "upsample_bicubic2d",
)  # fmt: skip
_PADS = [f"{kind}_pad{rank}d" for kind in ("reflection", "replication") for rank in (1, 2, 3)]
_POOLS = [
    name.format(rank)
    for name in ("avg_pool{}d", "_adaptive_avg_pool{}d", "adaptive_max_pool{}d", "max_pool{}d_with_indices")
    for rank in (2, 3)
]


def _stacked(*arguments: Any) -> tuple[Any, list[Any]]:
    """The number of samples, and the arguments with every tensor's samples along a first axis."""
    samples, axis = all_samples(next(x for x in tree_leaves(arguments) if isinstance(x, Tensor) and is_mapped(x)))
    count = samples.shape[axis]

    def stacked(x: Tensor) -> Tensor:
        return torch.movedim(*all_samples(x), 0) if is_mapped(x) else x.expand(count, *x.shape)

    return count, tree_map_only(Tensor, stacked, list(arguments))


def _parted(results: Any, count: Any, rows: Any) -> Any:
    return tree_map_only(Tensor, lambda result: as_mapped(result.unflatten(0, (count, rows))), results)


@batching_rule_for(
    "gelu_backward", "slice_backward", "select_backward", "cat", "gather", "scatter.src", "scatter.value",
    "scatter_add", "scatter_reduce.two", "diagonal_backward", "pixel_shuffle", "pixel_unshuffle",
)  # fmt: skip
def one_axis_further(op: OpOverload, *args: Any, **kwargs: Any) -> Any:
    """These take any number of axes, so the samples can be one more."""
    given = [each.default_value for each in schema(op).arguments if not each.kwarg_only]
    count, stacked = _stacked(*args, *given[len(args) :])
    for position, argument in enumerate(schema(op).arguments):
        if argument.name in ("dim", "dim1", "dim2") and stacked[position] >= 0:
            stacked[position] += 1
        elif argument.name == "input_sizes":
            stacked[position] = [count, *stacked[position]]
    return as_mapped(op(*stacked, **kwargs))


@batching_rule_for(*_with_backward(*_RESIZES, *_PADS, *_POOLS), "grid_sampler_2d", "grid_sampler_3d")
def row_by_row(op: OpOverload, *args: Any) -> Any:
    """These treat each row of the first axis alone, so the samples can be further rows."""
    count, stacked = _stacked(*args)
    rows = stacked[0].shape[1]
    merged = tree_map_only(Tensor, lambda x: x.flatten(0, 1), stacked)
    for position, argument in enumerate(schema(op).arguments):
        if argument.name == "input_size":
            merged[position] = [count * rows, *merged[position][1:]]
    return _parted(op(*merged), count, rows)


@batching_rule_for("im2col", "col2im")
def columns(op: OpOverload, x: Tensor, *settings: Any) -> Any:
    _, (samples,) = _stacked(x)
    rank = 3 if op is aten.im2col.default else 2  # of one image, or of its columns
    return as_mapped(op(samples.flatten(0, -rank - 1), *settings).unflatten(0, samples.shape[:-rank]))


@batching_rule_for("repeat")
def repeat(op: OpOverload, x: Tensor, counts: Sequence[Any]) -> Any:
    _, (samples,) = _stacked(x[(None,) * (len(counts) - x.dim())])
    return as_mapped(op(samples, [1, *counts]))


@batching_rule_for("roll")
def roll(op: OpOverload, x: Tensor, shifts: Any, axes: Sequence[int] = ()) -> Any:
    if not axes:
        return op(x.flatten(), shifts, [0]).view_as(x)
    _, (samples,) = _stacked(x)
    return as_mapped(op(samples, shifts, [axis % x.dim() + 1 for axis in axes]))


@batching_rule_for("index_add")
def index_add(op: OpOverload, x: Tensor, axis: int, index: Tensor, source: Tensor, *, alpha: Any = 1) -> Any:
    places = index.long().reshape(-1, *[1] * (x.dim() - 1 - axis % x.dim()))
    return x.scatter_add(axis, places.expand_as(source), source * alpha)


@batching_rule_for("new_empty_strided")
def blank(op: OpOverload, like: Tensor, shape: Any, strides: Any, **options: Any) -> Any:
    """The gradient of a write to a view starts from this."""
    return like.new_empty(shape, **options)


@batching_rule_for("embedding")
def embedding(op: OpOverload, weight: Tensor, indices: Tensor, padding_idx: Any = -1, *flags: bool) -> Any:
    if not is_mapped(weight):
        return as_mapped(op(weight, _stacked(indices)[1][0], padding_idx, *flags))
    if any(flags):
        raise UnsupportedOpError("vmap of an embedding's weight takes neither scale_grad_by_freq nor sparse.")
    rows = weight.gather(0, indices.reshape(-1, 1).long().expand(-1, weight.shape[1])).view(*indices.shape, -1)
    return torch.where(indices[..., None] == padding_idx, rows.detach(), rows)


@batching_rule_for("binary_cross_entropy")
def binary_cross_entropy(op: OpOverload, x: Tensor, target: Tensor, weight: Any = None, reduction: int = MEAN) -> Any:
    terms = as_mapped(op(*_stacked(x, target, weight)[1][:2], None, UNREDUCED))
    terms = terms if weight is None else terms * weight
    if reduction == UNREDUCED:
        return terms
    return terms.mean() if reduction == MEAN else terms.sum()


@batching_rule_for("binary_cross_entropy_backward")
def binary_cross_entropy_backward(
    op: OpOverload, grad: Tensor, x: Tensor, target: Tensor, weight: Any = None, reduction: int = MEAN
) -> Any:
    pull = grad / x.numel() if reduction == MEAN else grad
    pull = pull if weight is None else pull * weight
    return as_mapped(op(*_stacked(pull.expand_as(x), x, target)[1], None, UNREDUCED))


@batching_rule_for("convolution")
def convolution(op: OpOverload, x: Tensor, weight: Tensor, bias: Tensor | None, *rest: Any) -> Any:
    if bias is not None:
        return op(x, weight, None, *rest) + per_channel(bias, x)
    count, (images, weights) = _stacked(x, weight)
    stride, padding, dilation, transposed, _, groups = rest
    if not is_mapped(weight):
        return _parted(op(images.flatten(0, 1), weight, None, *rest), count, x.shape[0])
    if isinstance(count, torch.SymInt) and not transposed:  # the number of groups has to be static
        windows = patches(x, weight.shape[2:], stride, padding, dilation).unflatten(1, (groups, -1))
        return torch.einsum("ngik...,goik->ngo...", windows, weight.flatten(2).unflatten(0, (groups, -1))).flatten(1, 2)
    side_by_side = images.transpose(0, 1).flatten(1, 2)
    result = op(side_by_side, weights.flatten(0, 1), None, *rest[:-1], int(count) * groups)
    return as_mapped(result.unflatten(1, (count, -1)).transpose(0, 1))


@batching_rule_for(
    "linalg_cholesky_ex", "linalg_inv_ex", "linalg_lu_factor_ex", "_linalg_det", "_linalg_slogdet", "_linalg_eigh",
    "_linalg_svd", "linalg_qr", "linalg_matrix_exp", "linalg_solve_triangular", "cholesky_solve",
)  # fmt: skip
def matrix_by_matrix(op: OpOverload, *args: Any, **kwargs: Any) -> Any:
    """These take batches of matrices, which broadcast. A result that was not asked for has no batch."""
    rank = max(x.dim() for x in args if isinstance(x, Tensor))
    _, stacked = _stacked(*tree_map_only(Tensor, lambda x: x[(None,) * (rank - x.dim())], args))

    def mapped(result: Tensor) -> Tensor:
        is_omitted = result.dim() == 1 and isinstance(result.shape[0], int) and result.shape[0] == 0
        return result if is_omitted else as_mapped(result)

    return tree_map_only(Tensor, mapped, op(*stacked, **kwargs))


@batching_rule_for("linalg_solve")
def solve(op: OpOverload, a: Tensor, b: Tensor, *, left: bool = True) -> Any:
    if b.dim() == 1 or (b.dim() == a.dim() - 1 and b.shape == a.shape[:-1]):
        return matrix_by_matrix(op, a, b[..., None], left=left)[..., 0]
    return matrix_by_matrix(op, a, b, left=left)
