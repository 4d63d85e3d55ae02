"""The primitives that make a tensor from nothing."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from primitives.checks import as_shape, as_size, check
from primitives.ir.builder import record
from primitives.ir.node import Value
from primitives.ir.op import Trait
from primitives.ir.primitive import primitive
from primitives.ir.types import F32, I64, Array, DType
from shape_infer import Size


@primitive(Trait.SOURCE)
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


@primitive(Trait.SOURCE)
def iota(size: Size) -> Value:
    """0, 1, ..., size - 1, as i64."""
    shape = as_shape([size], "size")
    return record(iota, [], I64, shape, size=shape[0])


@iota.meaning
def _(size: int) -> Array:
    return np.arange(size)


@primitive(Trait.SOURCE)
def dim(size: Size) -> Value:
    """A size expression as an i64 scalar."""
    return record(dim, [], I64, (), size=as_size(size, "size"))


@dim.meaning
def _(size: int) -> Array:
    return np.array(size)


@primitive(Trait.SOURCE, Trait.COSTLY, Trait.REPEATING)
def uniform(seed: Value, /, shape: Sequence[Size], stream: int) -> Value:
    """f32 numbers in [0, 1): a hash of the i64 scalar `seed`, `stream`, and each element's row-major position."""
    check(seed.type == (I64, ()), f"seed should be i64[], but is {seed.type}.")
    check(type(stream) is int and 0 <= stream < 2**32, f"stream should be an integer below 2**32, but is {stream!r}.")
    shape = as_shape(shape)
    return record(uniform, [seed], F32, shape, shape=shape, stream=stream)


#: The multipliers are below 2**31, so that a backend with only i64 can follow along without overflow.
_MIX_MULTIPLIERS = (0x21F0AAAD, 0x735A2D97)
_STREAM_OFFSET = 0x9E3779B9


class Words(NamedTuple):
    """Arithmetic on 32-bit words, in arrays or in symbolic tensors, besides their own `+` and `*`."""

    xor: Callable[[Any, Any], Any]
    #: Brings in zeros.
    shift_right: Callable[[Any, int], Any]
    #: Keeps the low 32 bits of an i64, a sum or a product.
    wrap: Callable[[Any], Any]


def random_bits(words: Words, seed: Any, stream: Any, positions: Any) -> Any:
    """The 24 bits of `uniform` at each position. The last three arguments are i64."""
    xor, shift_right, wrap = words

    def mix(x: Any) -> Any:
        x = wrap(xor(x, shift_right(x, 16)) * _MIX_MULTIPLIERS[0])
        x = wrap(xor(x, shift_right(x, 15)) * _MIX_MULTIPLIERS[1])
        return xor(x, shift_right(x, 15))

    low, high = wrap(seed), wrap(seed // 2**16 // 2**16)  # in two steps, for a seed in i32
    first = mix(xor(mix(xor(mix(wrap(stream + _STREAM_OFFSET)), low)), high))
    second = mix(wrap(first + low))
    return shift_right(mix(wrap(mix(xor(wrap(positions), first)) + second)), 8)


@uniform.meaning
def _(seed: Array, shape: tuple[int, ...], stream: int) -> Array:
    words = Words(np.bitwise_xor, np.right_shift, lambda x: x.astype(np.uint32, copy=False))
    bits: Array = random_bits(words, seed.reshape(1), np.array([stream]), np.arange(math.prod(shape)))
    return (bits.astype(np.float32) / 2**24).reshape(shape)
