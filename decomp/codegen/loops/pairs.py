"""Products of bf16 matrices, for a processor that multiplies two pairs of them and adds both to an f32 in one step.

Each pair travels as one 32-bit word, so the contraction packs and tiles words as it does f32, and has half the terms.
"""

import primitives as p
from decomp.lowerings.instructions import instruction
from decomp.rewrite.algebra import made_by
from decomp.rewrite.rules import lowering
from primitives import Graph, Value
from primitives.arrays import narrow, pad_axis
from primitives.ir.builder import record
from primitives.ir.mapping import all_nodes
from primitives.ir.op import Trait
from primitives.ir.types import BF16, F32
from shape_infer import ceil_divide


@instruction(Trait.ELEMENTWISE, Trait.ARITHMETIC)
def pair(x: Value, y: Value, /) -> Value:
    """The word that holds two f32 which are bf16 numbers."""
    return record(pair, [x, y], F32, x.shape)


@instruction(Trait.ACCUMULATING, Trait.CONTRACTION)
def matmul_of_pairs(a: Value, b: Value, /) -> Value:
    """`matmul`, in which a term is the sum of two products."""
    return record(matmul_of_pairs, [a, b], F32, (*a.shape[:-1], b.shape[-1]))


def may_gain_from_pairs(graph: Graph) -> bool:
    """If not, the graph's code is the same on a processor with bf16 dot products as on any other."""
    return any(x.dtype is BF16 for node in all_nodes(graph) for x in node.operands)


def _holds_bf16(x: Value) -> bool:
    while x.node is not None and x.node.op.has(Trait.VIEW):
        x = x.node.operands[0]
    cast = made_by(p.cast, x)
    return x.dtype is F32 and cast is not None and cast.operands[0].dtype is BF16


def _paired(x: Value, axis: int) -> Value:
    """Each element of the first half of `axis` with that of the second. The words lie in memory as x does."""
    if moved := made_by(p.transpose, x):
        return p.transpose(_paired(moved.operands[0], moved.attrs["axes"][axis]), moved.attrs["axes"])
    size = x.shape[axis]
    half = ceil_divide(size, 2)
    return pair(narrow(x, axis, 0, half), pad_axis(x, axis, -half, 2 * half - size))


@lowering(p.matmul, when=lambda a, b: _holds_bf16(a) and _holds_bf16(b))
def matmul_by_pairs(a: Value, b: Value) -> Value:
    return matmul_of_pairs(_paired(a, a.ndim - 1), _paired(b, b.ndim - 2))
