"""Timing rivals fairly on a noisy machine."""

import statistics
import time
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

ROUNDS = 5
SECONDS_PER_TURN = 0.15
#: Long enough for the threads of the previous rival to stop spinning.
PAUSE_SECONDS = 0.03


def median_seconds(rivals: Mapping[str, Callable[[], Any]]) -> dict[str, float]:
    """Rivals take turns, so that a slow spell of the machine falls on all. Each turn starts with an untimed call."""
    samples: dict[str, list[float]] = {name: [] for name in rivals}
    for _ in range(ROUNDS):
        for name, run in rivals.items():
            time.sleep(PAUSE_SECONDS)
            run()
            turn: list[float] = []
            while len(turn) < 2 or sum(turn) < SECONDS_PER_TURN:
                turn.append(seconds(run))
            samples[name] += turn
    return {name: statistics.median(times) for name, times in samples.items()}


def seconds(run: Callable[[], Any]) -> float:
    start = time.perf_counter()
    run()
    return time.perf_counter() - start


def expect_close(who: str, actual: Any, expected: Any, scale: float | None = None) -> None:
    """The error, as a norm, stays within what float32 allows beside the result's own norm or `scale`."""
    actual, expected = (np.asarray(each, np.float64) for each in (actual, expected))
    allowed = 2e-3 * (np.linalg.norm(expected) if scale is None else scale)
    if actual.shape != expected.shape or not np.linalg.norm(actual - expected) <= allowed:
        raise SystemExit(f"{who} gives a wrong result, so its time means nothing.")
