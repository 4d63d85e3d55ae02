"""Fuse attention and linear + GELU, forward and backward, in a captured training step."""

import torch

import decomp
import primitives as p
from decomp import Value, ops


def attend(q: Value, k: Value, v: Value, scale: Value) -> Value:
    return ops.softmax(q @ k.mT * scale) @ v


def attend_backward(q: Value, k: Value, v: Value, scale: Value, g: Value) -> tuple[Value, ...]:
    weights = ops.softmax(q @ k.mT * scale)
    scores_grad = ops.softmax_grad(weights, g @ v.mT) * scale
    return scores_grad @ k, scores_grad.mT @ q, weights.mT @ g


def linear_gelu(x: Value, w: Value, b: Value) -> Value:
    return ops.gelu(x @ w.T + b)


def linear_gelu_backward(x: Value, w: Value, b: Value, g: Value) -> tuple[Value, ...]:
    linear_grad = ops.gelu_grad(x @ w.T + b, g)
    return linear_grad @ w, linear_grad.T @ x, ops.sum(linear_grad, axis=0)


class Block(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.qkv, self.hidden = torch.nn.Linear(16, 48), torch.nn.Linear(16, 32)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        q, k, v = self.qkv(x).unflatten(-1, (3, 2, 8)).permute(2, 0, 3, 1, 4)
        mixed = (q @ k.mT * 8**-0.5).softmax(-1) @ v
        return torch.nn.functional.gelu(self.hidden(mixed.transpose(1, 2).flatten(2))).square().mean()


# Each formula is both the pattern, and the body of the op that replaces it.
formulas = attend, attend_backward, linear_gelu, linear_gelu_backward
kernels = [decomp.op(formula) for formula in formulas]
rules = [decomp.rule(formula)(kernel) for formula, kernel in zip(formulas, kernels)]
npu = decomp.Target("npu", {*p.NAMES, *(kernel.name for kernel in kernels)}, rules=rules)

step = decomp.from_torch(Block(), (torch.randn(3, 5, 16),), [{0: "B", 1: "T"}], backward=True)
fused = decomp.decompose(step, target=npu)

counts = fused.op_counts()
print({name: counts[name] for name in (*(kernel.name for kernel in kernels), "matmul")})
assert all(counts[kernel.name] == 1 for kernel in kernels)
assert counts["matmul"] == 2  # the first layer, and its weight's gradient
print(decomp.verify(fused))
