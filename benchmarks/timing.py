"""Timing rivals fairly on a noisy machine."""

import statistics
import time
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

OURS, EAGER, INDUCTOR, XLA = "primdecomp", "eager", "torch.compile", "XLA"
ROUNDS = 5
SECONDS_PER_TURN = 0.15
#: Long enough for the threads of the previous rival to stop spinning.
PAUSE_SECONDS = 0.03


class Row(NamedTuple):
    name: str
    shape: str
    seconds: dict[str, float]
    #: How close we come to what the machine can do.
    share: str = ""

    def speedup(self, peer: str | None = None) -> float:
        """Our speed over a peer's; by default, over the fastest one's."""
        theirs = self.seconds[peer] if peer else min(time for name, time in self.seconds.items() if name != OURS)
        return theirs / self.seconds[OURS]

    def beside(self, peer: str) -> "Row":
        """With no other peer."""
        return self._replace(seconds={name: self.seconds[name] for name in (OURS, peer)})


def median_seconds(
    rivals: Mapping[str, Callable[[], Any]], per_turn: float = SECONDS_PER_TURN, pause: float = PAUSE_SECONDS
) -> dict[str, float]:
    """Rivals take turns, so that a slow spell of the machine falls on all. Each turn starts with an untimed call."""
    samples: dict[str, list[float]] = {name: [] for name in rivals}
    for _ in range(ROUNDS):
        for name, run in rivals.items():
            time.sleep(pause)
            run()
            turn: list[float] = []
            while len(turn) < 2 or sum(turn) < per_turn:
                turn.append(seconds(run))
            samples[name] += turn
    return {name: statistics.median(times) for name, times in samples.items()}


def seconds(run: Callable[[], Any]) -> float:
    start = time.perf_counter()
    run()
    return time.perf_counter() - start


def expect_close(who: str, actual: Any, expected: Any, tolerance: float = 1e-4) -> None:
    """The norm of the error stays within `tolerance` of the result's own."""
    actual, expected = (np.asarray(each).astype(np.float64) for each in (actual, expected))
    if actual.shape != expected.shape or not np.linalg.norm(actual - expected) <= tolerance * np.linalg.norm(expected):
        raise SystemExit(f"{who} gives a wrong result, so its time means nothing.")
