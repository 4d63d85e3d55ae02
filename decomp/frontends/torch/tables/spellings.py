"""Ops in terms of plainer ones, which PyTorch can differentiate and map at dynamic sizes, to any order."""

import itertools
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

UNREDUCED, MEAN, SUM = range(3)
_LINEAR, _NEAREST, _CUBIC = range(3)
_ZEROS, _BORDER, _REFLECTION = range(3)
#: The slope of PyTorch's cubic filter at a distance of 1.
_CUBIC_SLOPE = -0.75


def widened(x: Tensor) -> Tensor:
    return x.to(torch.promote_types(x.dtype, torch.float32))


def per_channel(vector: Tensor, like: Tensor) -> Tensor:
    return vector.reshape(-1, *[1] * (like.dim() - 2))


def standardized(x: Tensor, axes: list[int], eps: float) -> Tensor:
    centred = widened(x) - widened(x).mean(axes, keepdim=True)
    return centred * (centred.square().mean(axes, keepdim=True) + eps).rsqrt()


def for_each_axis(setting: Sequence[Any], rank: int) -> list[Any]:
    return list(setting) * (rank if len(setting) == 1 else 1)


def patches(x: Tensor, kernel: Sequence[int], *settings: Sequence[int]) -> Tensor:
    """What a convolution with this stride, padding and dilation reads: `[N, C, kernel elements, *positions]`."""
    stride, padding, dilation = (for_each_axis(each, len(kernel)) for each in settings)
    padded = F.pad(x, [width for width in reversed(padding) for _ in range(2)])
    reads = []
    for extent, size, step, gap in zip(padded.shape[2:], kernel, stride, dilation):
        last_start = (extent - gap * (size - 1) - 1) // step * step
        reads.append([slice(tap * gap, tap * gap + last_start + 1, step) for tap in range(size)])
    counts = [(each[0].stop - 1) // each[0].step + 1 for each in reads]
    taps = [padded[:, :, *tap].reshape(*x.shape[:2], *counts) for tap in itertools.product(*reads)]
    return torch.stack(taps, 2)


def embedding_gradient(grad: Tensor, indices: Tensor, rows: Any, padding_idx: Any, by_frequency: bool) -> Tensor:
    width = grad.shape[-1]
    places, terms = indices.reshape(-1, 1).long(), grad.reshape(indices.numel(), width)
    terms = terms.masked_fill(places == padding_idx, 0)
    if by_frequency:
        counts = places.new_zeros(rows, 1).scatter_add(0, places, torch.ones_like(places))
        terms = terms / counts.gather(0, places)
    return terms.new_zeros(rows, width).scatter_add(0, places.expand_as(terms), terms)


def grid_sample(x: Tensor, grid: Tensor, mode: int, padding_mode: int, align_corners: bool) -> Tensor:
    points = grid.flatten(1, -2)[:, None].unbind(-1)[::-1]
    axes = [_taps(point, extent, mode, padding_mode, align_corners) for point, extent in zip(points, x.shape[2:])]
    terms = []
    for taps in itertools.product(*axes):
        place: Any = 0
        share: Any = 1
        for (position, weight), extent in zip(taps, x.shape[2:]):
            inside = (position >= 0) & (position <= extent - 1)
            place = place * extent + torch.where(inside, position, 0).long()
            share = share * torch.where(inside, weight, 0)
        terms.append(x.flatten(2).gather(2, place.expand(-1, x.shape[1], -1)) * share)
    total: Tensor = sum(terms[1:], terms[0])
    return total.reshape(*x.shape[:2], *grid.shape[1:-1])


def _taps(point: Tensor, extent: Any, mode: int, padding_mode: int, align_corners: bool) -> list[tuple[Tensor, Tensor]]:
    """The positions that each point reads along one axis, with their weights."""
    last = torch.full((), extent - 1, dtype=point.dtype)
    point = (point + 1) * last / 2 if align_corners else ((point + 1) * (last + 1) - 1) / 2
    if mode != _CUBIC:
        point = _folded(point, last, padding_mode, align_corners)
    if mode == _NEAREST:
        return [(point.round(), torch.ones_like(point))]
    below = point.floor()
    fraction = point - below
    if mode == _LINEAR:
        return [(below, 1 - fraction), (below + 1, fraction)]
    near = [((_CUBIC_SLOPE + 2) * d - _CUBIC_SLOPE - 3) * d * d + 1 for d in (fraction, 1 - fraction)]
    far = [_CUBIC_SLOPE * (((d - 5) * d + 8) * d - 4) for d in (1 + fraction, 2 - fraction)]
    weights = enumerate((far[0], *near, far[1]), -1)
    return [(_folded(below + offset, last, padding_mode, align_corners), weight) for offset, weight in weights]


def _folded(point: Tensor, last: Tensor, padding_mode: int, align_corners: bool) -> Tensor:
    if padding_mode == _ZEROS:
        return point
    if padding_mode == _REFLECTION:
        margin = 0 if align_corners else 0.5
        span = (last + 2 * margin).clamp(min=1)
        distance = (point + margin).abs()
        flips = (distance / span).floor()
        rest = distance - flips * span
        point = torch.where(flips % 2 == 0, rest, span - rest) - margin
    return torch.where(point > 0, torch.where(point < last, point, last), 0)
