"""Steps whose widest matrix is tiled: causal attention, and cross-entropy over a vocabulary."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

import decomp
from benchmarks.processes import in_fresh_process, peak_bytes
from benchmarks.timing import EAGER, OURS, Row, expect_close, median_seconds


class Case(NamedTuple):
    name: str
    loss: Callable[..., Tensor]
    #: The inputs for a number of tokens.
    draw: Callable[[int], list[Tensor]]
    dynamic: list[dict[int, str]]
    tokens: int


def _attention(q: Tensor, k: Tensor, v: Tensor, g: Tensor) -> Tensor:
    return (F.scaled_dot_product_attention(q, k, v, is_causal=True) * g).sum()


def _heads(tokens: int) -> list[Tensor]:
    return [torch.randn(1, 4, tokens, 64, requires_grad=at < 3) for at in range(4)]


def _cross_entropy(hidden: Tensor, weight: Tensor, labels: Tensor) -> Tensor:
    return F.cross_entropy(F.linear(hidden, weight), labels)


def _vocabulary(tokens: int) -> list[Tensor]:
    hidden, weight = torch.randn(tokens, 256), torch.randn(32000, 256) / 16
    return [hidden.requires_grad_(), weight.requires_grad_(), torch.randint(32000, (tokens,))]


CASES = [
    Case("causal attention", _attention, _heads, [{2: "T"}] * 4, 4096),
    Case("causal attention", _attention, _heads, [{2: "T"}] * 4, 2501),
    Case("cross-entropy", _cross_entropy, _vocabulary, [{0: "T"}, {}, {0: "T"}], 4096),
]


def measure(case: Case, threads: int) -> tuple[Row, dict[str, int]]:
    """The times, and how far a step raises the peak memory, its results included."""
    rivals = {rival: _prepare(case, rival, threads) for rival in (OURS, EAGER)}
    for ours, theirs in zip(rivals[OURS]()[1:], rivals[EAGER]()[1:], strict=True):
        expect_close(case.name, ours, theirs)
    peaks = {rival: in_fresh_process(_peak_bytes, case, rival, threads) for rival in rivals}
    return Row(case.name, f"{case.tokens:,}", median_seconds(rivals)), peaks


def _prepare(case: Case, rival: str, threads: int) -> Callable[[], Any]:
    torch.manual_seed(0)
    torch.set_num_threads(threads)
    inputs = case.draw(case.tokens)
    if rival == OURS:
        graph = decomp.from_torch(case.loss, tuple(case.draw(5)), case.dynamic, backward=True)
        return partial(decomp.compile(graph, "native", threads), *(x.detach().numpy() for x in inputs))

    def run() -> Any:
        loss = case.loss(*inputs)
        return loss.detach(), *torch.autograd.grad(loss, [x for x in inputs if x.requires_grad])

    return run


def _peak_bytes(case: Case, rival: str, threads: int) -> int:
    return peak_bytes(_prepare(case, rival, threads))
