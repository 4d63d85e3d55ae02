"""A whole AdamW step of GPT-2: `Trainer` beside PyTorch with its fused optimizer."""

import copy
from collections.abc import Callable
from typing import Any, NamedTuple

import torch

import decomp
from benchmarks.models import build
from benchmarks.processes import in_fresh_process, peak_bytes
from benchmarks.timing import EAGER, INDUCTOR, OURS, Row, expect_close, median_seconds

MODEL = "GPT-2"
_LEARNING_RATE, _CHECKED_STEPS = 1e-3, 3

#: Takes a step, and gives its loss.
Step = Callable[[], Any]


class Costs(NamedTuple):
    row: Row
    peak_bytes: dict[str, int]


def measure(threads: int) -> Costs:
    row = in_fresh_process(_time, threads)
    return Costs(row, {rival: in_fresh_process(_peak_bytes, rival, threads) for rival in (OURS, EAGER)})


def _starter(rival: str, threads: int) -> Callable[[], Step]:
    """A function that starts a training run, on weights and optimizer's state of its own."""
    torch.set_num_threads(threads)
    original, inputs, dynamic = build(MODEL)
    if rival == OURS:
        step = decomp.from_torch(original, inputs, dynamic=dynamic, backward=True)
        graph = decomp.with_optimizer(step, decomp.optim.AdamW(lr=_LEARNING_RATE))

    def start_ours() -> Step:
        trainer, arrays = decomp.Trainer(graph, "native", threads), [tensor.numpy() for tensor in inputs]
        return lambda: trainer(*arrays)["loss"]

    def start_pytorch() -> Step:
        module = copy.deepcopy(original)
        forward = module if rival == EAGER else torch.compile(module, dynamic=True)
        optimizer = torch.optim.AdamW(module.parameters(), lr=_LEARNING_RATE, fused=True)

        def take_step() -> Any:
            optimizer.zero_grad()
            loss = forward(*inputs)
            loss.backward()
            optimizer.step()
            return loss.detach()

        return take_step

    return start_ours if rival == OURS else start_pytorch


def _time(threads: int) -> Row:
    rivals = {rival: _starter(rival, threads)() for rival in (OURS, EAGER, INDUCTOR)}
    losses = {rival: [float(step()) for _ in range(_CHECKED_STEPS)] for rival, step in rivals.items()}
    for rival in (OURS, INDUCTOR):
        expect_close(f"{MODEL} with AdamW: {rival}", losses[rival], losses[EAGER])
    return Row(f"{MODEL} with AdamW", "x".join(map(str, build(MODEL).inputs[0].shape)), median_seconds(rivals))


def _peak_bytes(rival: str, threads: int) -> int:
    """Of starting a run and taking three steps: the weights, the state and all that the steps need."""
    start = _starter(rival, threads)

    def train() -> None:
        step = start()
        for _ in range(3):
            step()

    return peak_bytes(train)
