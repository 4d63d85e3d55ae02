"""The cost of a call that has next to nothing to compute."""

import timeit
from functools import partial

import numpy as np
import torch

import decomp
from benchmarks.timing import EAGER, OURS, expect_close, median_seconds

_CALLS = 1000


def measure() -> dict[str, float]:
    """Seconds for one call of ours, and for one eager PyTorch op."""
    ours = decomp.compile(decomp.trace(lambda x, y: x * y + x, x="f32[N]", y="f32[N]"), backend="native")
    x, y = np.arange(8, dtype=np.float32).reshape(2, 4)
    a, b = torch.from_numpy(x), torch.from_numpy(y)
    expect_close("the tiny graph", ours(x, y)[0], a * b + a)
    rivals = {OURS: timeit.Timer(lambda: ours(x, y)), EAGER: timeit.Timer(lambda: a * b)}
    seconds = median_seconds({name: partial(timer.timeit, _CALLS) for name, timer in rivals.items()})
    return {name: total / _CALLS for name, total in seconds.items()}
