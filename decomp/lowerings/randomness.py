"""`uniform` as integer arithmetic, with the same bits."""

from collections.abc import Callable

import numpy as np

import primitives as p
from decomp import ops
from decomp.lowerings.instructions import bit_xor, shift_right
from decomp.rewrite.rules import lowering, rule
from primitives import Value
from primitives.ir.types import F32, I32, I64
from primitives.ops.operands import broadcast_together
from primitives.ops.sources import Words, random_bits
from shape_infer import Shape, Size, product


def hashed_uniform(
    words: Words, seed: Value, shape: Shape, stream: Value | int, iota: Callable[[Size], Value] = p.iota
) -> Value:
    """`uniform`, with its hash computed in `words` and its positions counted by `iota`."""
    bits: Value = random_bits(words, seed, stream, iota(product(shape)))
    return p.reshape(bits.astype(F32) * 2.0**-24, shape)


def _xor_bit_by_bit(a: Value, b: Value) -> Value:
    bits = p.constant([2**bit for bit in range(32)], I64)
    return p.reduce_sum((a[..., None] // bits + b[..., None] // bits) % 2 * bits, -1)


@lowering(p.uniform)
def uniform_by_hash(seed: Value, shape: Shape, stream: int) -> Value:
    """The documented hash in i64, with each exclusive or taken bit by bit."""
    words = Words(_xor_bit_by_bit, lambda x, bits: x // 2**bits, lambda x: x % 2**32)
    return hashed_uniform(words, seed, shape, p.constant(stream, I64))


def _xor_in_i32(a: Value, b: Value) -> Value:
    return ops.bitwise_xor(*broadcast_together(a, b))


def _shift_right_in_i32(x: Value, bits: int) -> Value:
    return x // (1 << bits) % (1 << (32 - bits))


def _word_in_i32(x: Value | int) -> Value:
    return p.constant(np.uint32(x % 2**32).view(np.int32)) if isinstance(x, int) else x.astype(I32)


@rule(p.uniform)
def uniform_in_i32(seed: Value, shape: Shape, stream: int) -> Value:
    """The hash in i32, with no constant that i32 lacks."""
    return hashed_uniform(Words(_xor_in_i32, _shift_right_in_i32, _word_in_i32), seed, shape, stream)


#: For a format that has instructions on bits.
BIT_OPS = Words(lambda a, b: bit_xor(*broadcast_together(a, b)), shift_right, _word_in_i32)


@lowering(p.uniform)
def uniform_by_bit_ops(seed: Value, shape: Shape, stream: int) -> Value:
    """The hash in i32, whose sums and products wrap to the same bits as unsigned ones."""
    return hashed_uniform(BIT_OPS, seed, shape, p.constant(stream, I64))


RULES = (uniform_by_hash,)
