"""Dropout and random numbers. They draw from the graph's `seed` input, whatever the op's own seed is."""

from typing import Any

from decomp import ops
from decomp.frontends.common.table import Sizes, choose
from decomp.frontends.paddle.table import paddle_op
from decomp.ops.randomness import random_normal, random_uniform, survivor_scale
from primitives import DType, Value, where


def _scales_up(mode: str) -> bool:
    """Whether training scales up what it keeps. Otherwise inference scales everything down."""
    return choose({"upscale_in_train": True, "downgrade_in_infer": False}, mode, "mode")


@paddle_op("dropout")
def dropout(
    x: Value, seed_tensor: Any = None, p: float = 0.5, *, is_test: bool, mode: str, seed: int, fix_seed: bool
) -> tuple[Value, Value | None]:
    if is_test or p == 0:
        return x if _scales_up(mode) else x * (1 - p), None
    out, kept = ops.dropout(x, p=p)
    return out if _scales_up(mode) else where(kept, x, 0), kept.astype(DType.U8)


@paddle_op("dropout_grad")
def dropout_grad(mask: Value | None, g: Value, p: float, *, is_test: bool, mode: str) -> Value:
    if is_test or mask is None:
        return g if _scales_up(mode) else g * (1 - p)
    return ops.dropout_grad(mask.astype(DType.BOOL), g, scale=survivor_scale(p) if _scales_up(mode) else 1)


@paddle_op("uniform")
def uniform(shape: Sizes, min: float, max: float, *, seed: int, result: DType) -> Value:
    return (min + (max - min) * random_uniform(shape, result)).astype(result)


@paddle_op("gaussian")
def gaussian(shape: Sizes, *, mean: float, std: float, seed: int, result: DType) -> Value:
    return (mean + std * random_normal(shape, result)).astype(result)
