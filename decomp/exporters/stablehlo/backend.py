"""What is lowered before a graph is written, so that XLA and IREE have each node and give our results for it."""

from functools import cache

import primitives as p
from decomp.decomposition.backends import Backend
from decomp.exporters.confined_lowerings import (
    SUMS,
    convolutions,
    for_every_format,
    gather_from_flat_in_i32,
    scatter_into_flat_in_i32,
)
from decomp.exporters.confines import Confines
from decomp.exporters.functions import call
from decomp.exporters.sizes import is_from_data
from decomp.exporters.stablehlo import iree
from decomp.exporters.stablehlo.barriers import BARRIERS
from decomp.exporters.stablehlo.composites import KEPT
from decomp.exporters.stablehlo.ops import SPELLINGS
from decomp.lowerings import arithmetic, convolution, indexing, integers, movement, weight_gradients
from decomp.lowerings.empty import without_empty_tensors
from decomp.lowerings.instructions import reverse
from decomp.lowerings.precision import HALVES, widening
from decomp.rewrite.rules import Rule
from primitives.control import CONTROL
from primitives.ir.op import Trait
from primitives.ir.primitive import primitives_with
from primitives.ir.types import BF16, F16, F32, F64, I32, U8

#: One step of these rounds once, even in f16.
_BASIC = (p.add, p.sub, p.mul, p.div)
_ROUNDING_OFTEN = [
    op for op in primitives_with(Trait.ARITHMETIC, Trait.ACCUMULATING) if op not in (*_BASIC, p.reduce_max)
]


def _lowerings(confines: Confines) -> list[Rule]:
    has_i64 = confines.index_dtype is not I32
    return [
        *without_empty_tensors(SPELLINGS),
        integers.any_as_maximum,
        *widening([BF16] if confines.computes_in_f16 else HALVES, F32, [*_ROUNDING_OFTEN, *KEPT]),
        *widening([F16], F32, SUMS if confines.computes_in_f16 else []),
        *widening([BF16], F32, _BASIC),
        *widening([U8], I32, [p.cumsum, p.cumprod, reverse]),
        *BARRIERS,
        movement.slice_by_gather.only(lambda start: is_from_data(*start)),
        movement.pad_by_gather.only(lambda low: is_from_data(*low)),
        *for_every_format(confines),
        *convolutions(confines, [F32, F64], max_rank=3),
        integers.power_by_squaring,
        arithmetic.erf_by_polynomial,  # `chlo.erf` cannot be serialised as a portable artifact
        indexing.gather_from_flat if has_i64 else gather_from_flat_in_i32,
        indexing.scatter_whole_rows,
        indexing.scatter_into_flat if has_i64 else scatter_into_flat_in_i32,
        weight_gradients.weight_gradient_by_matmul,
        convolution.convolve_by_kernel([F32, F64], max_rank=3),
        convolution.convolve_by_matmul,
    ]


@cache
def backend_for(confines: Confines, *, is_static: bool) -> Backend:
    for_iree = iree.WORKAROUNDS if is_static else []
    return Backend("StableHLO", [*SPELLINGS, *CONTROL.values(), call], [*_lowerings(confines), *for_iree])
