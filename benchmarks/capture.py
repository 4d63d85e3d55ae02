"""The memory that capturing a pretrained model's training step takes. It downloads the model."""

from typing import NamedTuple

import torch

import decomp
from benchmarks.processes import in_fresh_process, peak_bytes

MODEL = "distilbert/distilgpt2"
BATCH_SHAPE = 2, 32


class Memory(NamedTuple):
    weight_bytes: int
    peak_bytes: int


def measure() -> Memory:
    return in_fresh_process(_measure)


def _measure() -> Memory:
    from transformers import AutoModelForCausalLM

    model = AutoModelForCausalLM.from_pretrained(MODEL).train()
    for parameter in model.parameters():
        parameter.data = parameter.data.clone()  # or reading the mapped file would count as capture's memory
    ids = torch.randint(model.config.vocab_size, BATCH_SHAPE)
    batch = {"input_ids": ids, "labels": ids}
    dynamic = {name: {0: "B", 1: "T"} for name in batch}
    peak = peak_bytes(lambda: decomp.from_torch(model, kwargs=batch, dynamic=dynamic, backward=True))
    return Memory(sum(parameter.nbytes for parameter in model.parameters()), peak)
