"""The primitives that make a tensor from nothing."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from primitives.builder import record
from primitives.checks import as_shape, as_size, check
from primitives.op import Array, primitive
from primitives.types import F32, I64, DType
from primitives.value import Value
from shape_infer import Size


@primitive
def constant(value: Any, dtype: DType | str | None = None) -> Value:
    """A fixed array."""
    given = np.asarray(value)
    check(given.dtype.kind not in "OUSc", f"A constant should hold real numbers, but is {value!r}.")
    target = DType.of(given.dtype if dtype is None else dtype)
    with np.errstate(all="ignore"):
        array = np.array(given, target.numpy, order="C")
    array.flags.writeable = False
    return record(constant, [], target, array.shape, value=array)


@constant.meaning
def _(value: Array) -> Array:
    return value


@primitive
def iota(size: Size) -> Value:
    """0, 1, ..., size - 1, as i64."""
    shape = as_shape([size], "size")
    return record(iota, [], I64, shape, size=shape[0])


@iota.meaning
def _(size: int) -> Array:
    return np.arange(size)


@primitive
def dim(size: Size) -> Value:
    """A size expression as an i64 scalar."""
    return record(dim, [], I64, (), size=as_size(size, "size"))


@dim.meaning
def _(size: int) -> Array:
    return np.array(size)


@primitive
def uniform(seed: Value, /, shape: Sequence[Size], stream: int) -> Value:
    """f32 numbers in [0, 1): a hash of the i64 scalar `seed`, `stream`, and each element's row-major position."""
    check(seed.type == (I64, ()), f"seed should be i64[], but is {seed.type}.")
    check(type(stream) is int and 0 <= stream < 2**32, f"stream should be an integer below 2**32, but is {stream!r}.")
    shape = as_shape(shape)
    return record(uniform, [seed], F32, shape, shape=shape, stream=stream)


#: The multipliers are below 2**31, so that a backend with only i64 can follow along without overflow.
MIX_MULTIPLIERS = (0x21F0AAAD, 0x735A2D97)
STREAM_OFFSET = 0x9E3779B9


def _mix(x: Array) -> Array:
    x = (x ^ (x >> 16)) * np.uint32(MIX_MULTIPLIERS[0])
    x = (x ^ (x >> 15)) * np.uint32(MIX_MULTIPLIERS[1])
    return np.asarray(x ^ (x >> 15))


@uniform.meaning
def _(seed: Array, shape: tuple[int, ...], stream: int) -> Array:
    low, high, start = (np.array([word % 2**32], np.uint32) for word in (int(seed), int(seed) >> 32, stream))
    first = _mix(_mix(_mix(start + np.uint32(STREAM_OFFSET)) ^ low) ^ high)
    second = _mix(first + low)
    bits = _mix(_mix(np.arange(math.prod(shape)).astype(np.uint32) ^ first) + second)
    return ((bits >> 8).astype(np.float32) / 2**24).reshape(shape)
