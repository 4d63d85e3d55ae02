"""What an entry of the zoo is, and the kinds of data that its models are fed."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import nn
from torch.utils._pytree import tree_leaves

VOCABULARY, CLASSES = 61, 5


class Data(NamedTuple):
    """`draw(*sizes)` gives the inputs. A model is captured at the first sizes, and run at the second."""

    draw: Callable
    dynamic: list
    captured_at: tuple
    run_at: tuple


class Entry(NamedTuple):
    build: Callable
    data: Data
    #: Gives the loss, or results to make one from.
    call: Callable = lambda net, *inputs: net(*inputs)
    #: float32 is for models that PyTorch cannot run in float64.
    dtype: torch.dtype = torch.float64


class Loss(nn.Module):
    """An entry's model in training mode, with nothing random."""

    def __init__(self, entry):
        super().__init__()
        self.net, self.call = entry.build().to(entry.dtype).train(), entry.call
        for module in self.net.modules():
            is_a_drop = isinstance(module, nn.modules.dropout._DropoutNd) or type(module).__name__ == "StochasticDepth"
            for name, value in vars(module).items():
                if isinstance(value, float) and ("drop" in name or (name == "p" and is_a_drop)):
                    setattr(module, name, 0.0)
        with torch.no_grad():  # a layer that starts as zeros would hide all that lies before it
            for parameter in self.net.parameters():
                parameter += 0.02 * torch.randn_like(parameter)

    def forward(self, *inputs):
        results = [x for x in tree_leaves(self.call(self.net, *inputs)) if torch.is_tensor(x) and x.is_floating_point()]
        return sum(x.sin().mean() if x.ndim else x for x in results)


def images(captured_at=(3, 64, 64), run_at=(2, 75, 90), channels=3):
    return Data(lambda B, H, W: (torch.randn(B, channels, H, W),), [{0: "B", 2: "H", 3: "W"}], captured_at, run_at)


def batches(*shape):
    """For a model that takes one size only."""
    return Data(lambda B: (torch.randn(B, *shape),), [{0: "B"}], (3,), (2,))


def volumes(captured_at=(3, 8, 8, 16), run_at=(2, 16, 24, 8), channels=1):
    axes = {0: "B", 2: "D", 3: "H", 4: "W"}
    return Data(lambda B, *extents: (torch.randn(B, channels, *extents),), [axes], captured_at, run_at)


IMAGES = images()
