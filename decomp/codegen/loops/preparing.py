"""Bringing a graph of primitives to the narrower form that the rest of the backend handles.

Afterwards arithmetic sees only i32, i64, f32, f64 and (elementwise) bool; a convolution reads nothing outside its
input; sizes that are known to be equal are spelled alike; and nothing uses the result of a `read_size`.
"""

from collections.abc import Sequence

import primitives as p
from decomp.codegen.loops.convolutions import (
    convolve_within_input,
    depthwise_as_fold,
    depthwise_as_long_sums,
    depthwise_as_short_sum,
)
from decomp.codegen.loops.invariants import with_invariants_outside, with_repeats_inside
from decomp.codegen.loops.pairs import matmul_by_pairs, matmul_of_pairs, pair
from decomp.codegen.loops.trimming import with_products_trimmed
from decomp.decomposition.backends import Backend
from decomp.lowerings.arithmetic import drop_stop_gradient
from decomp.lowerings.contractions import matmul_by_sum
from decomp.lowerings.instructions import valid_convolve
from decomp.lowerings.precision import HALVES, widening
from decomp.rewrite.rules import lowering
from primitives import Graph, Node, Value
from primitives.arrays import larger
from primitives.control import CONTROL
from primitives.ir.builder import ValueMap
from primitives.ir.mapping import copy_node, rebuild
from primitives.ir.node import Slots
from primitives.ir.op import Trait
from primitives.ir.primitive import PRIMITIVES, primitives_with
from primitives.ir.types import BOOL, F32, F64, I8, I32, I64, U8
from shape_infer import Facts, product

_MOST_TINY_PRODUCTS = 128


@lowering(p.argsort, when=lambda x: x.dtype not in (F32, F64, I64))
def _sort_wide_keys(x: Value, axis: int) -> Value:
    return p.argsort(x.astype(F32 if x.dtype.is_float else I64), axis)


@lowering(p.reduce_max, when=lambda x: x.dtype in (BOOL, I8, U8))
def _maximum_through_i32(x: Value, axes: Sequence[int]) -> Value:
    """An empty row gives the lowest i32, which has to become the lowest of x's dtype."""
    return larger(p.reduce_max(x.astype(I32), axes), int(x.dtype.lowest)).astype(x.dtype)


def _are_tiny_matrices(a: Value, b: Value) -> bool:
    """In a batch of these, setting up each contraction would take longer than its few products."""
    products = product([*a.shape[-2:], b.shape[-1]])
    return a.ndim > 2 and isinstance(products, int) and 0 < products <= _MOST_TINY_PRODUCTS


_COMPUTING = primitives_with(Trait.ARITHMETIC, Trait.ACCUMULATING)

#: What every printer of C needs.
NARROWING = (
    drop_stop_gradient,
    _maximum_through_i32,
    *widening(HALVES, F32, _COMPUTING),
    *widening([I8, U8], I32, _COMPUTING),
    *widening([BOOL], I32, primitives_with(Trait.ACCUMULATING)),
)

NATIVE = Backend(
    "the native backend",
    [*PRIMITIVES.values(), *CONTROL.values(), valid_convolve],
    [
        *NARROWING,
        _sort_wide_keys,
        matmul_by_sum.only(lambda a, b: a.dtype.is_integer or _are_tiny_matrices(a, b)),
        depthwise_as_fold,
        depthwise_as_long_sums,
        convolve_within_input,
        depthwise_as_short_sum,
    ],
)
#: For a processor that has bf16 dot products.
WITH_PAIRS = NATIVE.extended([pair, matmul_of_pairs], [matmul_by_pairs])


def prepare(graph: Graph, backend: Backend = NATIVE, *, may_read_sizes: bool = True) -> Graph:
    """`may_read_sizes` says whether the printer takes sizes from data, which trimming adds."""
    simplify = Facts(graph.requirements).simplify

    def respell(node: Node, values: ValueMap) -> Slots:
        results = copy_node(node, values, resize=simplify)
        return values.of(node.inputs) if node.op.has(Trait.DEFINING) else results

    respelled = rebuild(graph, respell, resize=simplify)
    inside = with_repeats_inside(respelled)
    if may_read_sizes:
        inside = with_products_trimmed(inside)
    return with_invariants_outside(backend.lower(inside))
