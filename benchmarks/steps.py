"""Timing whole training steps, their cold starts and their memory."""

import os
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
import torch

import decomp
from benchmarks.models import TrainingStep, build
from benchmarks.processes import in_fresh_process, peak_bytes
from benchmarks.timing import EAGER, INDUCTOR, OURS, Row, expect_close, median_seconds

Step = Callable[[], Sequence[Any]]


class Start(NamedTuple):
    #: From the module to the first result, with empty caches.
    cold_seconds: dict[str, float]
    warm_seconds: float
    rebuilt_when_warm: int
    peak_bytes: dict[str, int]


def measure(name: str, threads: int) -> Row:
    return in_fresh_process(time_checked, build, name, (OURS, EAGER, INDUCTOR), threads)


def measure_start(name: str, threads: int) -> Start:
    with tempfile.TemporaryDirectory() as caches, mock.patch.dict(os.environ):
        os.environ.update(XDG_CACHE_HOME=caches, TORCHINDUCTOR_CACHE_DIR=f"{caches}/inductor")
        cold = {rival: in_fresh_process(_start_seconds, name, rival, threads) for rival in (OURS, INDUCTOR)}
        libraries = _libraries(caches)
        warm = in_fresh_process(_start_seconds, name, OURS, threads)
        rebuilt = len(_libraries(caches) - libraries)
        peaks = {rival: in_fresh_process(_peak_bytes, name, rival, threads) for rival in (OURS, EAGER)}
        return Start(cold, warm, rebuilt, peaks)


def _libraries(caches: str) -> set[tuple[Path, int]]:
    found = {(path, path.stat().st_ino) for path in Path(caches, "primdecomp").iterdir()}
    assert found, "the native cache is elsewhere"
    return found


def _prepare(step: TrainingStep, rival: str, threads: int) -> Step:
    """A function that gives the loss, and then each parameter's gradient."""
    torch.set_num_threads(threads)
    if rival == OURS:
        graph = decomp.from_torch(step.module, step.inputs, dynamic=step.dynamic, backward=True)
        compiled, arrays = decomp.compile(graph, "native", threads), [tensor.numpy() for tensor in step.inputs]
        return lambda: compiled(*arrays)
    forward = step.module if rival == EAGER else torch.compile(step.module, dynamic=True)
    parameters = list(step.module.parameters())

    def run() -> Sequence[Any]:
        loss = forward(*step.inputs)
        return loss.detach(), *torch.autograd.grad(loss, parameters)

    return run


def _start_seconds(name: str, rival: str, threads: int) -> float:
    step = build(name)
    start = time.perf_counter()
    _prepare(step, rival, threads)()
    return time.perf_counter() - start


def _peak_bytes(name: str, rival: str, threads: int) -> int:
    """Of three steps, in a process that has run none."""
    run = _prepare(build(name), rival, threads)
    return peak_bytes(lambda: [len(run()) for _ in range(3)])


def time_checked(build: Callable[[str], TrainingStep], name: str, names: Sequence[str], threads: int) -> Row:
    """The times of the rivals called `names`, once each has given the step that PyTorch gives in float64."""
    rivals = {rival: _prepare(build(name), rival, threads) for rival in names}
    module, inputs, dynamic = build(name)
    precise = TrainingStep(module.double(), tuple(x.double() if x.is_floating_point() else x for x in inputs), dynamic)
    loss, *gradients = _prepare(precise, EAGER, threads)()
    for rival, run in rivals.items():
        results = run()
        expect_close(f"{name}: {rival}", results[0], loss)
        expect_close(f"{name}: {rival}", _joined(results[1 : 1 + len(gradients)]), _joined(gradients), tolerance=2e-2)
    return Row(name, "x".join(map(str, inputs[0].shape)), median_seconds(rivals))


def _joined(arrays: Sequence[Any]) -> Any:
    return np.concatenate([np.asarray(array).ravel() for array in arrays])
