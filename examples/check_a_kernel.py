"""Check a hand-written kernel. The first version passes any test on random inputs, and is wrong."""

import numpy as np

import decomp
from decomp import ops


def backward(x, g):
    return ops.amax_grad(x, ops.amax(x, axis=1), g, axis=1)


def hasty(x, g):
    return np.where(x == x.max(1, keepdims=True), g[:, None], 0)


def mended(x, g):
    winners = x == x.max(1, keepdims=True)
    return np.where(winners, g[:, None] / winners.sum(1, keepdims=True, dtype=g.dtype), 0)


graph = decomp.trace(backward, x="f32[N, C]", g="f32[N]")
wrong, right = decomp.verify(graph, against=hasty), decomp.verify(graph, against=mended)
print(wrong, right, sep="\n\n")
assert not wrong.ok and right.ok
