"""The training steps."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from tests.models.zoo import ZOO, TransformersLoss


class TrainingStep(NamedTuple):
    module: nn.Module
    inputs: tuple[Tensor, ...]
    dynamic: list[dict[int, str]]


def resnet18() -> TrainingStep:
    settings = dict(layer_type="basic", depths=[2] * 4, hidden_sizes=[64, 128, 256, 512], num_labels=1000)
    module = TransformersLoss("ResNetForImageClassification", ("pixel_values", "labels"), **settings)
    return TrainingStep(module, (torch.randn(8, 3, 128, 128), torch.randint(1000, (8,))), ZOO["resnet"].dynamic)


def gpt2() -> TrainingStep:
    settings: dict[str, Any] = dict(n_embd=384, n_layer=4, n_head=6, n_positions=256, vocab_size=8192, use_cache=False)
    settings |= dict(embd_pdrop=0.0, attn_pdrop=0.0, resid_pdrop=0.0, bos_token_id=1, eos_token_id=2)
    module = TransformersLoss("GPT2LMHeadModel", ("input_ids", "attention_mask", "labels"), **settings)
    tokens = torch.randint(8192, (8, 128))
    return TrainingStep(module, (tokens, torch.ones_like(tokens), tokens.clone()), ZOO["gpt2"].dynamic)


def llama() -> TrainingStep:
    settings: dict[str, Any] = dict(hidden_size=384, intermediate_size=1024, num_hidden_layers=4, vocab_size=8192)
    settings |= dict(num_attention_heads=6, num_key_value_heads=2, use_cache=False)
    module = TransformersLoss("LlamaForCausalLM", ("input_ids", "attention_mask", "labels"), **settings)
    tokens = torch.randint(8192, (4, 256))
    return TrainingStep(module, (tokens, torch.ones_like(tokens), tokens.clone()), ZOO["llama"].dynamic)


def unet3d() -> TrainingStep:
    model = ZOO["unet3d"]
    return TrainingStep(model.build(), model.inputs(B=2, D=48, H=48, W=48), model.dynamic)


STEPS: dict[str, Callable[[], TrainingStep]] = {"ResNet-18": resnet18, "GPT-2": gpt2, "Llama": llama, "unet3d": unet3d}


def build(name: str) -> TrainingStep:
    torch.manual_seed(0)
    step = STEPS[name]()
    step.module.train()
    return step
