"""Dropout and random numbers. They draw from the graph's `seed` input, so a node with a seed of its own is refused."""

from typing import Any

import primitives
from decomp import ops
from decomp.foreign.onnx_types import ELEMENT_TYPES
from decomp.frontends.common.importer import importer
from decomp.frontends.common.table import Sizes, read_as, supported
from decomp.frontends.onnx.table import dtype_of, onnx_op
from decomp.ops.randomness import random_normal, random_uniform
from primitives import Value, where
from primitives.arrays import full
from primitives.ir.types import BOOL
from primitives.ops.operands import lift


@onnx_op("Dropout")
def dropout(
    x: Value, ratio: Any = 0.5, training: Value | None = None, *, seed: int | None = None, version: int
) -> tuple[Value, Value]:
    mode = False if training is None else importer().peek_constant(training)
    if mode is not None and not mode:
        return x, full(x.shape, 1, BOOL if version >= 10 else x.dtype)
    supported(seed is None, "Training with a seed of its own")
    rate = importer().settle(ratio) if isinstance(ratio, Value) else ratio
    if mode is not None and rate is not None:
        return ops.dropout(x, p=read_as(float, rate, "ratio"))
    assert training is not None
    share = where(training.reshape(), lift(ratio).reshape().astype(x.dtype.compute), 0)
    kept = random_uniform(x.shape, x.dtype) >= share
    return where(kept, x.astype(share.dtype) / (1 - share), 0).astype(x.dtype), kept


@onnx_op("RandomUniform", means=primitives.uniform)
def uniform(*, shape: Sizes, dtype: int, low: float, high: float) -> Value:
    return (low + (high - low) * random_uniform(shape, dtype_of(dtype))).astype(dtype_of(dtype))


@onnx_op("RandomNormal")
def normal(*, shape: Sizes, dtype: int, mean: float, scale: float) -> Value:
    return (mean + scale * random_normal(shape, dtype_of(dtype))).astype(dtype_of(dtype))


@onnx_op("RandomUniformLike", means=primitives.uniform)
def uniform_like(x: Value, *, dtype: int = 0, low: float, high: float) -> Value:
    return uniform(shape=x.shape, dtype=dtype or ELEMENT_TYPES[x.dtype], low=low, high=high)


@onnx_op("RandomNormalLike")
def normal_like(x: Value, *, dtype: int = 0, mean: float, scale: float) -> Value:
    return normal(shape=x.shape, dtype=dtype or ELEMENT_TYPES[x.dtype], mean=mean, scale=scale)
