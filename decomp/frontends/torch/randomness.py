"""Giving each random op its stream."""

import itertools
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, cast

import torch

from decomp.foreign.torch_internals import no_dispatch
from primitives import Value
from primitives.ir.builder import Builder


class ReplayingBuilder(Builder):
    """Code that rewinds PyTorch's generator to draw the same again, as `checkpoint` does, gets the same stream.

    A stream is known by the state in which the example's op left the generator. Asking for one does not advance that,
    so the examples draw just what they would without a capture.
    """

    def __init__(self) -> None:
        super().__init__()
        self._by_draw: dict[tuple[int, int], tuple[Value, int]] = {}
        self._state_before_op: int | None = None
        self._draws_of_op = itertools.count()
        #: The streams that `seeded_by` puts in place of the graph's own.
        self.given_streams: Iterator[tuple[Value, int]] | None = None

    def of_same_kind(self) -> "ReplayingBuilder":
        return ReplayingBuilder()

    def for_a_side(self) -> "ReplayingBuilder":
        """A branch that is recomputed draws what it drew before."""
        inner = cast(ReplayingBuilder, self.for_nested_graph())
        inner._by_draw = self._by_draw
        return inner

    def start_random_op(self) -> None:
        self._state_before_op, self._draws_of_op = _generator_state(), itertools.count()

    def random_stream(self) -> tuple[Value, int]:
        if self.given_streams is not None:
            return next(self.given_streams)
        if _generator_state() == self._state_before_op:  # the example drew nothing, as an empty one does
            with no_dispatch():
                torch.rand(())
        draw = _generator_state(), next(self._draws_of_op)
        if draw not in self._by_draw:
            self._by_draw[draw] = super().random_stream()
        return self._by_draw[draw]


def _generator_state() -> int:
    with no_dispatch():
        return hash(torch.get_rng_state().numpy().tobytes())


@contextmanager
def seeded_by(key: Any) -> Iterator[None]:
    """What is drawn inside depends on this traced integer alone, in whichever graph it is recorded."""
    builder = key.recorder.builder
    builder.given_streams = ((key.value, stream) for stream in itertools.count())
    try:
        yield
    finally:
        builder.given_streams = None
