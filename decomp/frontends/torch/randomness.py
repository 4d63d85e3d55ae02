"""Giving each random op its stream."""

import itertools
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from decomp.foreign.torch_internals import no_dispatch
from primitives import Value
from primitives.ir.builder import Builder


class ReplayingBuilder(Builder):
    """Code that rewinds PyTorch's generator to draw the same again, as `checkpoint` does, gets the same stream."""

    def __init__(self) -> None:
        super().__init__()
        self._by_draw: dict[int, tuple[Value, int]] = {}
        #: The streams that `seeded_by` puts in place of the graph's own.
        self.given_streams: Iterator[tuple[Value, int]] | None = None

    def random_stream(self) -> tuple[Value, int]:
        if self.given_streams is not None:
            return next(self.given_streams)
        with no_dispatch():
            draw = int(torch.randint(2**62, ()))
        if draw not in self._by_draw:
            self._by_draw[draw] = super().random_stream()
        return self._by_draw[draw]


@contextmanager
def seeded_by(key: Any) -> Iterator[None]:
    """What is drawn inside depends on this traced integer alone, in whichever graph it is recorded."""
    builder = key.recorder.builder
    builder.given_streams = ((key.value, stream) for stream in itertools.count())
    try:
        yield
    finally:
        builder.given_streams = None
