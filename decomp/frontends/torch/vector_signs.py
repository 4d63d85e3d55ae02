"""Eigenvectors and singular vectors have no signs of their own. LAPACK's are not ours, and are not documented.

These modes change them below autograd, so that the rest of the program and its gradients follow.
"""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor

from decomp.foreign.torch_internals import DispatchMode
from decomp.ops.spectra import eigh, signs_in_torch, svd
from primitives import Node
from primitives.ir.graph import graphs_in

aten = torch.ops.aten
#: Among this many vectors in a row, each and each pair is flipped apart in some pattern.
_PERIOD = 63


class _ChangedVectors(DispatchMode):
    supports_higher_order_operators = True

    def signs(self, vectors: Tensor) -> Any:
        raise NotImplementedError

    def completed(self, vectors: Tensor, further: Tensor) -> Tensor:
        raise NotImplementedError

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        results = op(*args, **(kwargs or {}))
        if op is aten._linalg_eigh.default and results[1].dim() > 1:
            results[1].mul_(self.signs(results[1]))
        elif op is aten._linalg_svd.default and results[0].dim() > 1:
            u, v, count = results[0], results[2].mT, results[1].shape[-1]
            signs = self.signs(u[..., :count])
            for vectors in (u, v):
                vectors[..., :count] *= signs
                if vectors.shape[-1] > count:
                    vectors[..., count:] = self.completed(vectors[..., :count], vectors[..., count:])
        return results


class InOurConvention(_ChangedVectors):
    """LAPACK's vectors with our signs, and our further columns for `full_matrices`."""

    def signs(self, vectors: Tensor) -> Any:
        return signs_in_torch(vectors)

    def completed(self, vectors: Tensor, further: Tensor) -> Tensor:
        whole: Tensor = torch.linalg.qr(vectors, "complete").Q
        return whole[..., vectors.shape[-1] :]


class _Flipped(_ChangedVectors):
    """Numbers the vectors as they come, and flips those whose number has a bit of `pattern`."""

    def __init__(self, pattern: int) -> None:
        super().__init__()
        self.pattern, self.count = pattern, 0

    def signs(self, vectors: Tensor) -> Any:
        shape = torch.Size((*vectors.shape[:-2], 1, vectors.shape[-1]))
        numbers = (self.count + torch.arange(shape.numel())) % _PERIOD + 1
        self.count += shape.numel()
        return torch.where(numbers & self.pattern != 0, -1, 1).view(shape)

    def completed(self, vectors: Tensor, further: Tensor) -> Tensor:
        flipped: Tensor = further * self.signs(further)
        return flipped


def has_vectors(nodes: Iterable[Node]) -> bool:
    return any(node.op in (eigh, svd) or any(has_vectors(each.nodes) for each in graphs_in(node)) for node in nodes)


def result_that_follows_signs(run: Callable[[Any], Any], difference: Callable[[Any, Any], str | None]) -> str | None:
    """The name of a result of `run(mode)` that changes when the mode flips some of the vectors."""
    unflipped = _Flipped(0)
    expected = run(unflipped)
    patterns = (1 << bit for bit in range(min(unflipped.count, _PERIOD).bit_length()))
    return next(filter(None, (difference(expected, run(_Flipped(pattern))) for pattern in patterns)), None)
