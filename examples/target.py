"""Describe a backend that has no convolution, and get a convolution's gradients in the ops that it does have."""

import numpy as np

import decomp
import primitives
from decomp import Value, ops

NPU = decomp.Target(
    "npu",
    (primitives.NAMES - {"convolve", "window", "fold"}) | {"relu"},
    when={"relu": lambda node: node.output.ndim == 4},
)


def loss(x: Value, weight: Value) -> Value:
    return primitives.reduce_sum(ops.relu(ops.conv(x, weight, padding=1)) ** 2)


step = decomp.grad(decomp.trace(loss, x="f64[N, 3, H, W]", weight="f64[8, 3, 3, 3]"), wrt=["x"])
lowered = decomp.decompose(step, target=NPU)
print(f"{step.op_counts()}\nbecomes\n{lowered.op_counts()}")
assert lowered.op_counts().keys() <= NPU.ops

random = np.random.default_rng(0)
arrays = random.normal(size=(2, 3, 7, 10)), random.normal(size=(8, 3, 3, 3))
before, after = (decomp.compile(graph, backend="numpy")(*arrays)["x.grad"] for graph in (step, lowered))
np.testing.assert_allclose(after, before)
