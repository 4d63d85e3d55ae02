"""`uniform` with the same bits, for a runtime that has no i64 and may compute integers as f32.

Each 32-bit word of the hash is held as two limbs of 16 bits, and no sum or product reaches 2**24. Only `bitwise_and`
ever reads a wider integer. A quotient is always whole, since the bits that it would drop are cleared first.
"""

from __future__ import annotations

from typing import Any

import primitives as p
from decomp import ops
from decomp.rewrite.rules import lowering
from primitives import Value
from primitives.ir.types import F32, I32
from primitives.ops.sources import Words, random_bits
from shape_infer import Shape, product

_LIMB = 2**16


def _masked(x: Value, mask: int) -> Value:
    return ops.bitwise_and(x, p.constant(mask, x.dtype))


def _low_bits(x: Value, bits: int = 16) -> Value:
    return _masked(x, 2**bits - 1)


def _high_bits(x: Value, dropped: int = 16) -> Value:
    """x shifted right."""
    step = 1 << dropped
    return _masked(x, -step) // step


class _Limbs:
    """A whole number, as limbs from the lowest up. The two lowest are a word, whose sums and products wrap."""

    def __init__(self, *limbs: Value) -> None:
        self.low, self.high, *self._rest = limbs

    @staticmethod
    def of(x: Value | _Limbs, count: int = 2) -> _Limbs:
        """The lowest limbs of an i64."""
        if isinstance(x, _Limbs):
            return x
        limbs = []
        for _ in range(count):
            limbs.append(_low_bits(x).astype(I32))
            x = _high_bits(x)
        return _Limbs(*limbs)

    def __floordiv__(self, divisor: int) -> _Limbs:
        assert divisor == _LIMB
        return _Limbs(self.high, *self._rest)

    def __add__(self, other: _Limbs) -> _Limbs:
        low = self.low + other.low
        return _Limbs(_low_bits(low), _low_bits(self.high + other.high + _high_bits(low)))

    def __mul__(self, factor: int) -> _Limbs:
        """Each limb times each byte of the factor. Of a product that reaches past the word, the rest is cleared."""
        first, second, third, fourth = factor.to_bytes(4, "little")
        from_bit_8 = _high_bits(self.low * first, 8) + self.low * second
        from_bit_16 = _low_bits(self.low * third) + _low_bits(self.high * first)
        from_bit_24 = _low_bits(self.low * fourth + _low_bits(self.high * second, 8), 8)
        low = _low_bits(self.low * first, 8) + _low_bits(from_bit_8, 8) * 256
        return _Limbs(low, _low_bits(_high_bits(from_bit_8, 8) + from_bit_16 + from_bit_24 * 256))

    def __xor__(self, other: _Limbs) -> _Limbs:
        return _Limbs(ops.bitwise_xor(self.low, other.low), ops.bitwise_xor(self.high, other.high))

    def __rshift__(self, bits: int) -> _Limbs:
        if bits == 16:
            return _Limbs(self.high, p.constant(0, I32))
        low = _high_bits(self.low, bits) + _low_bits(self.high, bits) * 2 ** (16 - bits)
        return _Limbs(low, _high_bits(self.high, bits))


def _as_word(x: Any) -> _Limbs:
    if isinstance(x, int):
        return _Limbs(*(p.constant(limb % _LIMB, I32) for limb in (x, x // _LIMB)))
    return _Limbs.of(x)


@lowering(p.uniform)
def uniform_by_limbs(seed: Value, shape: Shape, stream: int) -> Value:
    """The hash in pieces of 16 bits."""
    words = Words(_Limbs.__xor__, _Limbs.__rshift__, _as_word)
    bits = random_bits(words, _Limbs.of(seed, 4), stream, p.iota(product(shape)))
    return p.reshape((bits.high * _LIMB + bits.low).astype(F32) * 2.0**-24, shape)
