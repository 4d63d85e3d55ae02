"""One small model, and its training in PyTorch, for the expected values."""

import numpy as np
import torch
from torch import nn

import decomp

DYNAMIC = [{0: "B"}, {0: "B"}]


class Net(nn.Module):
    def __init__(self, seed=0, width=5, dropout=0.0, dtype=torch.float64):
        super().__init__()
        torch.manual_seed(seed)
        layers = nn.Linear(3, width, bias=False), nn.BatchNorm1d(width), nn.Tanh(), nn.Dropout(dropout)
        self.layers = nn.Sequential(*layers, nn.Linear(width, 2))
        self.to(dtype)

    def forward(self, x, labels):
        return nn.functional.cross_entropy(self.layers(x), labels)


def batches(count, dtype=np.float64):
    random = np.random.default_rng(1)
    sizes = random.integers(3, 12, count)
    return [(random.normal(size=(size, 3)).astype(dtype), random.integers(2, size=size)) for size in sizes]


def captured(module):
    x, labels = map(torch.from_numpy, batches(1)[0])
    return decomp.from_torch(module, (x.to(next(module.parameters()).dtype), labels), DYNAMIC, backward=True)


def train_in_torch(module, optimizers, data, *, clip_norm=None, accumulate=1, schedule=None):
    """The loss of each batch."""
    losses = []
    for call, batch in enumerate(data):
        loss = module(*map(torch.from_numpy, batch))
        (loss / accumulate).backward()
        losses.append(loss.item())
        if (call + 1) % accumulate:
            continue
        groups = [group for optimizer in optimizers for group in optimizer.param_groups]
        if clip_norm:
            nn.utils.clip_grad_norm_([each for group in groups for each in group["params"]], clip_norm)
        for group in groups if schedule else ():
            group["lr"] = schedule(call // accumulate)
        for optimizer in optimizers:
            optimizer.step()
        module.zero_grad()
    return losses


def losses_of(trainer, data):
    return [trainer(*batch)["loss"] for batch in data]


def assert_follows(trainer, module, tolerance=1e-10):
    stored = trainer.graph.stored
    for name, tensor in module.state_dict().items():
        np.testing.assert_allclose(stored[name], tensor, rtol=tolerance, atol=tolerance, err_msg=name)


def bits(state):
    return {name: array.tobytes() for name, array in state.items()}
