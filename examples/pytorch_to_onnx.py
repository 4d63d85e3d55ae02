"""Export a PyTorch training step to ONNX, and train in ONNX Runtime on batches of changing size."""

import numpy as np
import onnxruntime
import torch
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
decomp.export(step, "step.onnx")

# From here on PyTorch has no part. The task is to tell bright images from dark ones.
onnxruntime.set_default_logger_severity(3)  # it warns of each stored value that a caller may override
session = onnxruntime.InferenceSession("step.onnx")
state, random, losses = dict(step.stored), np.random.default_rng(0), []
for _ in range(60):
    batch, height, width = random.integers(6, 16, size=3)
    labels = random.integers(2, size=batch)
    images = (random.normal(size=(batch, 1, height, width)) + labels.reshape(-1, 1, 1, 1)).astype(np.float32)
    results = dict(zip(step.output_names, session.run(None, {"images": images, "labels": labels, **state})))
    for name, value in state.items():
        state[name] = results[f"{name}.new"] if name in step.frozen else value - 0.2 * results[f"{name}.grad"]
    losses.append(results["loss"])

first, last = np.mean(losses[:10]), np.mean(losses[-10:])
print(f"The loss fell from {first:.3f} to {last:.3f}.")
assert last < first / 2
