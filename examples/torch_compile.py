"""Train an ordinary PyTorch model with its forward and backward passes on our kernels, at changing batch sizes."""

import torch
from torch import nn

torch.manual_seed(0)
model = nn.Sequential(nn.Linear(2, 32), nn.PReLU(), nn.Dropout(0.05), nn.Linear(32, 1))
compiled = torch.compile(model, backend="decomp", dynamic=True)
optimizer = torch.optim.Adam(model.parameters(), lr=0.02)

losses = []
for step in range(200):
    points = torch.randn(40 + step % 20, 2)
    loss = nn.functional.mse_loss(compiled(points), points.norm(dim=1, keepdim=True))
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    losses.append(loss.item())

print(f"The loss fell from {losses[0]:.3f} to {losses[-1]:.3f}.")
assert losses[-1] < losses[0] / 10
