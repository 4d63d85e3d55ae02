"""A run's results, small enough to keep while another run is compared with them."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor

from decomp.foreign.torch_arrays import packed
from decomp.frontends.torch.sizes.symbolic import at_example
from decomp.frontends.torch.tensor import TracedTensor

#: A longer tensor is folded to this many sums. It is a prime, so that they do not line up with an axis.
_LENGTH = 4093


class Digest(NamedTuple):
    shape: tuple[int, ...]
    elements: Tensor

    @property
    def scale(self) -> float:
        return float(self.elements.nan_to_num(0, 0, 0).abs().max()) if self.elements.numel() else 0.0


Digests = Mapping[str, Digest]


def digest(result: Any) -> Digest:
    result = result.example if isinstance(result, TracedTensor) else at_example(result)
    tensor = result.detach().to_dense() if isinstance(result, Tensor) else torch.tensor(result, dtype=torch.float64)
    flat = packed(tensor).cpu().reshape(-1)
    if len(flat) > _LENGTH:
        rest = len(flat) % _LENGTH
        flat = torch.cat([flat[:rest], flat[rest:].view(-1, _LENGTH).sum(0)])
    return Digest(tuple(tensor.shape), flat.to(torch.float64, copy=True))


def first_difference(expected: Digests, actual: Digests, tolerance: float) -> str | None:
    """The name of a result that differs by more than `tolerance` times its scale.

    A gradient that is zero on paper is all rounding error, so gradients are held to the scale of the largest.
    """
    largest_gradient = max((each.scale for name, each in expected.items() if name.endswith(".grad")), default=0)
    for name in {**expected, **actual}:
        if name not in expected or name not in actual or expected[name].shape != actual[name].shape:
            return name
        scale = largest_gradient if name.endswith(".grad") else expected[name].scale
        if not torch.allclose(expected[name].elements, actual[name].elements, 0, tolerance * scale, equal_nan=True):
            return name
    return None
