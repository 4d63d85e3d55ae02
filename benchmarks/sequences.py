"""Training steps that are loops: recurrent networks with a dynamic time axis, and mixtures of experts."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from benchmarks.models import TrainingStep
from benchmarks.processes import in_fresh_process
from benchmarks.steps import time_checked
from benchmarks.timing import EAGER, OURS, Row
from tests.models.zoo import TransformersLoss

_TOKENS = {0: "B", 1: "T"}


class _Tagger(nn.Module):
    def __init__(self, kind: type[nn.LSTM | nn.GRU]) -> None:
        super().__init__()
        self.body, self.head = kind(128, 256, num_layers=2, batch_first=True), nn.Linear(256, 32)

    def forward(self, signal: Tensor, labels: Tensor) -> Tensor:
        return F.cross_entropy(self.head(self.body(signal)[0]).flatten(0, 1), labels.flatten())


def _tagger(kind: type[nn.LSTM | nn.GRU]) -> TrainingStep:
    return TrainingStep(_Tagger(kind), (torch.randn(32, 100, 128), torch.randint(32, (32, 100))), [_TOKENS] * 2)


class _Experts(TransformersLoss):
    def double(self) -> Any:
        """The grouped product has no float64, so the reference takes one expert after another."""
        self.net.set_experts_implementation("eager")
        return super().double()


def _experts(architecture: str, **settings: int) -> TrainingStep:
    sizes = dict(vocab_size=1024, hidden_size=256, num_hidden_layers=2, num_attention_heads=4, num_key_value_heads=2)
    module = _Experts(architecture, ("input_ids", "labels"), use_cache=False, **sizes, **settings)
    tokens = torch.randint(1024, (8, 128))
    return TrainingStep(module, (tokens, tokens.clone()), [_TOKENS] * 2)


STEPS: dict[str, Callable[[], TrainingStep]] = {
    "LSTM": partial(_tagger, nn.LSTM),
    "GRU": partial(_tagger, nn.GRU),
    "Mixtral": partial(
        _experts, "MixtralForCausalLM", intermediate_size=896, num_local_experts=8, num_experts_per_tok=2
    ),
    "Qwen3-MoE": partial(
        _experts, "Qwen3MoeForCausalLM", moe_intermediate_size=128, num_experts=64, num_experts_per_tok=8, head_dim=64
    ),
}


def build(name: str) -> TrainingStep:
    torch.manual_seed(0)
    return STEPS[name]()


def measure(name: str, threads: int) -> Row:
    return in_fresh_process(time_checked, build, name, (OURS, EAGER), threads)
