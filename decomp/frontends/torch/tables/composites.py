"""Ops that PyTorch spells in other ops, in C++ that takes static sizes only or picks its method by them."""

import functools
from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from decomp.frontends.torch.recorder import Recorder
from decomp.frontends.torch.sizes.symbolic import at_example
from decomp.frontends.torch.substitutes import substitute_for

aten = torch.ops.aten
#: Above this many points, `cdist` prefers a matrix product to differences.
_FEW_POINTS = 25


@substitute_for("unsafe_chunk")
def unsafe_chunk(recorder: Recorder, original: Any, x: Tensor, count: int, axis: int = 0) -> Any:
    """Recurrent cells cut their gates with this."""
    return aten.unsafe_split(x, (x.shape[axis] + count - 1) // count, axis) if count > 0 else original(x, count, axis)


@substitute_for("tensor_split.sections")
def tensor_split(recorder: Recorder, original: Any, x: Tensor, count: Any, axis: int = 0) -> Any:
    if count <= 0 or not x.dim():
        return original(x, count, axis)
    length, longer = x.shape[axis] // count, x.shape[axis] % count
    edges = [part * length + torch.sym_min(part, longer) for part in range(count + 1)]
    return [aten.slice(x, axis, start, stop) for start, stop in pairwise(edges)]


@substitute_for("cdist")
def cdist(recorder: Recorder, original: Any, x: Tensor, y: Tensor, p: float = 2, method: int | None = None) -> Any:
    """Either method is right at every size, so the example chooses."""
    if p == 2 and not method and min(x.dim(), y.dim()) >= 2:
        method = 1 if max(at_example(x.shape[-2]), at_example(y.shape[-2])) > _FEW_POINTS else 2
    return original(x, y, p, method)


@substitute_for("sgn")
def sgn(recorder: Recorder, original: Any, x: Tensor) -> Any:
    return original(x) if x.is_complex() else x.sign()


@substitute_for("kron")
def kron(recorder: Recorder, original: Any, a: Tensor, b: Tensor) -> Tensor:
    pairs = list(zip((1,) * (b.dim() - a.dim()) + a.shape, (1,) * (a.dim() - b.dim()) + b.shape))
    coarse = a.reshape([size for m, _ in pairs for size in (m, 1)])
    fine = b.reshape([size for _, n in pairs for size in (1, n)])
    return (coarse * fine).reshape([m * n for m, n in pairs])


@substitute_for("block_diag")
def block_diag(recorder: Recorder, original: Any, parts: Sequence[Tensor]) -> Any:
    if not parts or any(part.dim() > 2 for part in parts):
        return original(parts)
    blocks = [part.reshape((1,) * (2 - part.dim()) + part.shape) for part in parts]
    edges = list(accumulate((block.shape[1] for block in blocks), initial=0))
    return torch.cat([F.pad(block, (a, edges[-1] - b)) for block, a, b in zip(blocks, edges, edges[1:])])


@substitute_for("linalg_multi_dot")
def multi_dot(recorder: Recorder, original: Any, factors: Sequence[Tensor]) -> Any:
    is_static = all(isinstance(size, int) for factor in factors for size in factor.shape)
    return original(factors) if is_static else functools.reduce(torch.matmul, factors)


@substitute_for("fill_diagonal_")
def fill_diagonal(recorder: Recorder, original: Any, x: Tensor, value: Any, wrap: bool = False) -> Any:
    if wrap or x.dim() != 2:
        return original(x, value, wrap)
    x.diagonal().fill_(value)
    return x


@substitute_for("pad_sequence")
def pad_sequence(
    recorder: Recorder,
    original: Any,
    sequences: Sequence[Tensor],
    batch_first: bool = False,
    fill: float = 0,
    side: str = "right",
) -> Any:
    if not sequences or side not in ("left", "right"):
        return original(sequences, batch_first, fill, side)
    longest = functools.reduce(torch.sym_max, (x.shape[0] for x in sequences))

    def padded(x: Tensor) -> Tensor:
        gap = x.new_full((longest - x.shape[0], *x.shape[1:]), fill)
        return torch.cat([gap, x] if side == "left" else [x, gap])

    return torch.stack(list(map(padded, sequences)), 0 if batch_first else 1)


@substitute_for("squeeze", "squeeze.dim", "squeeze.dims")
def squeeze(recorder: Recorder, original: Any, x: Tensor, *axes: Any) -> Any:
    """Asked here, whether a size is 1 is a branch like the user's own, and may turn out not to matter."""
    candidates = range(x.dim()) if not axes else axes if isinstance(axes[0], int) else axes[0]
    if all(-x.dim() <= axis < x.dim() for axis in candidates):
        ones = [axis for axis in candidates if x.shape[axis] == 1]
        if len(ones) < len(candidates):
            return x.squeeze(ones)
    return original(x, *axes)
