"""Random draws, in the ways that PyTorch and Paddle have in common."""

from decomp import ops
from decomp.frontends.common.table import Sizes
from decomp.ops.randomness import random_uniform
from primitives import DType, Value, argsort, cumsum, floor, stop_gradient
from primitives.arrays import larger
from primitives.checks import require
from shape_infer import Size, le


def waits(shape: Sizes, dtype: DType) -> Value:
    """Exponential with rate 1. Never 0, since code often takes its logarithm."""
    return -ops.log1p(-larger(random_uniform(shape, dtype), 2.0**-25))


def multinomial(weights: Value, count: Size, replacement: bool) -> Value:
    weights = stop_gradient(weights).astype(weights.dtype.compute)
    if not replacement:  # the first to finish in a race of exponential waits
        return ops.topk(weights / waits(weights.shape, weights.dtype), k=count, axis=-1)[1]
    totals = cumsum(weights, -1)
    draws = 1 - random_uniform((*weights.shape[:-1], count), weights.dtype)
    return ops.searchsorted(totals, draws * totals[..., -1:])


def integers(low: Size, high: Size, shape: Sizes, dtype: DType) -> Value:
    """From two draws of 24 bits."""
    require(le(high - low, 2**48), f"Random integers span at most 2**48, not {low} to {high}.")
    coarse, fine = (random_uniform(shape, DType.F64) for _ in range(2))
    return (floor((coarse + fine * 2.0**-24) * (high - low)).astype(DType.I64) + low).astype(dtype)


def permutation(count: Size) -> Value:
    return argsort(integers(0, 2**48, (count,), DType.I64), 0)
