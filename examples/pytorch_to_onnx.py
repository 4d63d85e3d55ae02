"""Export a PyTorch training step with its optimizer to ONNX, and train in ONNX Runtime on batches of changing size."""

import numpy as np
import onnxruntime
import torch
from safetensors.numpy import load_file
from torch import nn

import decomp


class Classifier(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            nn.Conv2d(1, 8, 3), nn.BatchNorm2d(8), nn.PReLU(8), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 2)
        )

    def forward(self, images: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        return nn.functional.cross_entropy(self.layers(images), labels)


torch.manual_seed(0)
example = torch.randn(4, 1, 8, 8), torch.tensor([0, 1, 1, 0])
step = decomp.from_torch(Classifier(), example, dynamic=[{0: "B", 2: "H", 3: "W"}, {0: "B"}], backward=True)
train = decomp.with_optimizer(step, decomp.optim.AdamW(lr=0.03))
decomp.export(train, "train.onnx", state="external")  # also writes train.safetensors

# From here on PyTorch has no part. The task is to tell bright images from dark ones.
session = onnxruntime.InferenceSession("train.onnx")
names = [output.name for output in session.get_outputs()]
state, random, losses = load_file("train.safetensors"), np.random.default_rng(0), []
for _ in range(60):
    batch, height, width = random.integers(6, 16, size=3)
    labels = random.integers(2, size=batch)
    images = (random.normal(size=(batch, 1, height, width)) + labels.reshape(-1, 1, 1, 1)).astype(np.float32)
    results = dict(zip(names, session.run(None, {"images": images, "labels": labels, **state})))
    state = {name: results[f"{name}.new"] for name in state}
    losses.append(results["loss"])

first, last = np.mean(losses[:10]), np.mean(losses[-10:])
print(f"The loss fell from {first:.3f} to {last:.3f}.")
assert last < first / 2
