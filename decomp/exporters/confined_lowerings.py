"""Lowerings that keep within a target's limits, where a printer's usual ones would pass them."""

import math
from collections.abc import Collection

import primitives as p
from decomp.exporters.confines import Confines
from decomp.language.variants import INDICES_IN_I32, variant
from decomp.lowerings.convolution import convolve_by_kernel, spaced_and_padded
from decomp.lowerings.formats import FOR_EVERY_FORMAT
from decomp.lowerings.instructions import add_at, instruction, plain_convolve, take
from decomp.lowerings.movement import positive_part
from decomp.lowerings.precision import cast_through_i64
from decomp.lowerings.randomness import BIT_OPS, hashed_uniform
from decomp.rewrite.rules import Rule, lowering, rule
from primitives import DType, Node, Value
from primitives.arrays import along
from primitives.checks import require, simplified
from primitives.ir.builder import record
from primitives.ir.op import Trait
from primitives.ir.types import F16, I32
from primitives.ops.contractions import Pairs
from primitives.ops.windows import Steps
from shape_infer import Shape, Size, le, maximum, product, window_span
from shape_infer.size import is_static

#: These are computed in f32 for any target, since a runtime may add up f16 in f16.
SUMS = (p.reduce_sum, p.cumsum, p.cumprod, p.scatter_add, p.fold)


@instruction(Trait.SOURCE)
def iota_in_i32(size: Size) -> Value:
    """`iota`, with no i64 on the way."""
    return record(iota_in_i32, [], I32, [size], size=size)


@instruction(Trait.SOURCE)
def dim_in_i32(size: Size) -> Value:
    """`dim`, with no i64 on the way."""
    return p.constant(size, I32) if isinstance(size, int) else record(dim_in_i32, [], I32, [], size=size)


@lowering(variant(p.iota, INDICES_IN_I32))
def _iota(size: Size) -> Value:
    return iota_in_i32(size)


@lowering(variant(p.dim, INDICES_IN_I32))
def _dim(size: Size) -> Value:
    return dim_in_i32(size)


@rule(variant(p.uniform, INDICES_IN_I32))
def _uniform(seed: Value, shape: Shape, stream: int) -> Value:
    """As `uniform_by_bit_ops`, with the seed and the positions in i32."""
    require(le(product(shape), I32.highest), "Random numbers are counted in the target's i32.")
    return hashed_uniform(BIT_OPS, seed, shape, stream, iota_in_i32)


_SOURCES = _iota, _dim, _uniform
#: The variants that every format spells.
SOURCES_IN_I32 = frozenset(each.root for each in _SOURCES)


def for_every_format(confines: Confines) -> list[Rule]:
    rules: list[Rule] = [*FOR_EVERY_FORMAT, *_SOURCES]
    if confines.index_dtype is I32:
        rules[rules.index(cast_through_i64)] = _cast_through_i32
    return rules


def convolutions(confines: Confines, dtypes: Collection[DType], max_rank: float = math.inf) -> list[Rule]:
    """A target's `convolve` stays one convolution, even where slices and products would run faster."""
    if not confines.has_target:
        return []
    kept = [*dtypes, F16] if confines.computes_in_f16 else dtypes

    def has_dynamic_filter(weight: Value) -> bool:
        return not is_static(*weight.shape) and weight.dtype in kept and weight.ndim - 2 <= max_rank

    return [convolve_by_kernel(kept, max_rank), lowering(p.convolve, when=has_dynamic_filter)(_by_dynamic_filter)]


def _by_dynamic_filter(
    node: Node,
    x: Value,
    weight: Value,
    stride: Steps,
    padding: Pairs,
    dilation: Steps,
    input_dilation: Steps,
    groups: int,
) -> Value:
    """A kernel takes nothing that is empty. So an axis that may be gains zeros, and the result is cut to size."""
    shape, corner = node.output.shape, [0] * x.ndim
    filters, channels, *taps = (positive_part(1 - size) for size in weight.shape)
    weight = p.pad(weight, corner, [groups * filters, channels, *taps])
    if max(input_dilation) > 1:
        x, padding = spaced_and_padded(x, padding, input_dilation), [(0, 0)] * len(taps)
    lows = [low for low, _ in padding]
    spans = map(window_span, [simplified(maximum(count, 1)) for count in shape[2:]], weight.shape[2:], stride, dilation)
    highs = [simplified(span - extent - low) for span, extent, low in zip(spans, x.shape[2:], lows)]
    x = p.pad(x, [0, 0, *lows], [0, groups * channels, *highs])
    whole = plain_convolve(x, weight, stride, [(0, 0)] * len(taps), dilation, (1,) * len(taps), groups)
    return p.slice(whole, corner, shape)


def _is_float_to_byte(x: Value, dtype: DType) -> bool:
    return x.dtype.is_float and dtype.is_integer and dtype.numpy.itemsize == 1


@lowering(p.cast, when=_is_float_to_byte)
def _cast_through_i32(x: Value, dtype: DType) -> Value:
    return x.astype(I32).astype(dtype)


def _flat_positions(x: Value, index: Value, axis: int) -> Value:
    require(le(x.size, I32.highest), "StableHLO indexes the flattened tensor, and the target's indices are i32.")
    terms = [index if each == axis else along(iota_in_i32(size), each, x.ndim) for each, size in enumerate(index.shape)]
    strides = (dim_in_i32(product(x.shape[each + 1 :])) for each in range(x.ndim))
    first, *others = (term * stride for term, stride in zip(terms, strides))
    return sum(others, first).reshape(index.size)


@rule(p.gather, when=lambda index: index.dtype is I32)
def gather_from_flat_in_i32(x: Value, index: Value, axis: int) -> Value:
    return take(x.reshape(x.size), _flat_positions(x, index, axis), 0).reshape(index.shape)


@rule(p.scatter_add, when=lambda index: index.dtype is I32)
def scatter_into_flat_in_i32(x: Value, index: Value, updates: Value, axis: int) -> Value:
    return add_at(x.reshape(x.size), _flat_positions(x, index, axis), updates.reshape(index.size), 0).reshape(x.shape)
