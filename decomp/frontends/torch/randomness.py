"""Giving each random op its stream."""

import torch

from decomp.foreign.torch_internals import no_dispatch
from primitives import Value
from primitives.ir.builder import Builder


class ReplayingBuilder(Builder):
    """Code that rewinds PyTorch's generator to draw the same again, as `checkpoint` does, gets the same stream."""

    def __init__(self) -> None:
        super().__init__()
        self._by_draw: dict[int, tuple[Value, int]] = {}

    def random_stream(self) -> tuple[Value, int]:
        with no_dispatch():
            draw = int(torch.randint(2**62, ()))
        if draw not in self._by_draw:
            self._by_draw[draw] = super().random_stream()
        return self._by_draw[draw]
