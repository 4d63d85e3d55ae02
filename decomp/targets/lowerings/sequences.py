"""Counting, scanning, sorting and random numbers from plain arithmetic."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

import primitives as p
from decomp.rewrite.rules import rule
from decomp.targets.lowerings.precision import is_narrow
from primitives import DType, Value, where
from primitives.arrays import expand_dims, full, isnan, pad_axis, positions
from primitives.builder import current_builder
from primitives.checks import require
from primitives.sources import MIX_MULTIPLIERS, STREAM_OFFSET
from shape_infer import Shape, Size, le, minimum, product

_WORD = 2**32
_MAX_TABULATED = 2**16


@rule(p.iota, when=lambda size: isinstance(size, int) and size <= _MAX_TABULATED)
def iota_by_constant(size: int) -> Value:
    """A table."""
    return p.constant(np.arange(size), DType.I64)


@rule(p.iota)
def iota_by_cumsum(size: Size) -> Value:
    """A running count."""
    return p.cumsum(full([size], 1, DType.I64), 0) + -1


def _scan_by_doubling(x: Value, axis: int, combine: Callable[[Any, Any], Value], identity: float) -> Value:
    size = x.shape[axis]
    longest = current_builder().facts.bounds(size)[1]
    if math.isinf(longest):
        longest = _WORD
        require(le(size, _WORD), "The scan is written out in 32 steps.")
    for step in range((max(int(longest), 1) - 1).bit_length()):
        shift = minimum(2**step, size)
        x = combine(x, pad_axis(x, axis, shift, -shift, identity))
    return x


@rule(p.cumsum, when=lambda x: not is_narrow(x))
def cumsum_by_doubling(x: Value, axis: int) -> Value:
    """Add a copy shifted by 1, then by 2, 4, 8..."""
    return _scan_by_doubling(x, axis, p.add, -0.0)


@rule(p.cumprod, when=lambda x: not is_narrow(x))
def cumprod_by_doubling(x: Value, axis: int) -> Value:
    """Multiply by a copy shifted by 1, then by 2, 4, 8..."""
    return _scan_by_doubling(x, axis, p.mul, 1)


@rule(p.argsort)
def argsort_by_counting(x: Value, axis: int) -> Value:
    """An element's rank is the number that come before it. This compares every pair."""
    this, other = expand_dims(x, axis + 1), expand_dims(x, axis)
    here, there = positions(this.shape, axis), positions(other.shape, axis + 1)
    tied = (this == other) | (isnan(this) & isnan(other))
    before = where(tied, there < here, (other < this) | isnan(this))
    ranks = p.reduce_sum(before.astype(DType.I64), axis + 1)
    return p.reduce_sum(where(expand_dims(ranks, axis) == here, there, 0), axis + 1)


def _xor(a: Value, b: Value) -> Value:
    bits = p.constant(1 << np.arange(32, dtype=np.int64))
    return p.reduce_sum((a[..., None] // bits + b[..., None] // bits) % 2 * bits, -1)


def _mix(x: Value) -> Value:
    x = _xor(x, x // 2**16) * MIX_MULTIPLIERS[0] % _WORD
    x = _xor(x, x // 2**15) * MIX_MULTIPLIERS[1] % _WORD
    return _xor(x, x // 2**15)


@rule(p.uniform)
def uniform_by_hash(seed: Value, shape: Shape, stream: int) -> Value:
    """The documented hash in i64, with each exclusive or taken bit by bit."""
    low, high = seed % _WORD, seed // _WORD % _WORD
    first = _mix(_xor(_mix(_xor(_mix(full((), (stream + STREAM_OFFSET) % _WORD, DType.I64)), low)), high))
    second = _mix((first + low) % _WORD)
    bits = _mix((_mix(_xor(p.iota(product(shape)), first)) + second) % _WORD)
    return p.reshape((bits // 2**8).astype(DType.F32) * 2.0**-24, shape)


RULES = (
    iota_by_constant,
    iota_by_cumsum,
    cumsum_by_doubling,
    cumprod_by_doubling,
    argsort_by_counting,
    uniform_by_hash,
)
