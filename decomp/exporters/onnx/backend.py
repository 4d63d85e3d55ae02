"""What is lowered before a graph is written, so that ONNX Runtime has each node and gives our results for it."""

from functools import cache

import primitives as p
from decomp import ops
from decomp.decomposition.backends import Backend
from decomp.exporters.confined_lowerings import SUMS, convolutions, for_every_format
from decomp.exporters.confines import Confines
from decomp.exporters.functions import call
from decomp.exporters.onnx.composites import KEPT
from decomp.exporters.onnx.ops import SPELLINGS
from decomp.lowerings import (
    arithmetic,
    contractions,
    convolution,
    integers,
    sequences,
    weight_gradients,
)
from decomp.lowerings.empty import without_empty_tensors
from decomp.lowerings.instructions import less_equal
from decomp.lowerings.precision import HALVES, in_float64, widening
from decomp.rewrite.algebra import operands_of
from primitives import Value
from primitives.control import CONTROL
from primitives.ir.op import Trait
from primitives.ir.primitive import primitives_with
from primitives.ir.types import BF16, BOOL, F16, F32, I8, I32, I64, U8


def _may_be_too_large_for_floats(x: Value) -> bool:
    """ONNX Runtime sums integers as floats, which is exact only for those that were widened to i64."""
    was_widened = any(not source.dtype.is_float for source in operands_of(p.cast, x))
    return x.dtype is I64 and not was_widened


_COMPUTING = primitives_with(Trait.ARITHMETIC, Trait.COMPARISON, Trait.ACCUMULATING)


@cache
def backend_for(confines: Confines) -> Backend:
    """ONNX Runtime itself computes f16 in f32, though it may then round less often than we do."""
    halves = [BF16] if confines.computes_in_f16 else HALVES
    has_i64 = confines.index_dtype is I64
    return Backend(
        "ONNX",
        [*SPELLINGS, *CONTROL.values(), ops.recurrent, call],
        [
            *without_empty_tensors(SPELLINGS),
            integers.any_as_maximum,
            *widening(halves, F32, [*_COMPUTING, less_equal, p.where, p.argsort, p.pad, *KEPT]),
            *widening([F16], F32, SUMS if confines.computes_in_f16 else []),
            *widening([BOOL], U8, [p.less, less_equal, p.reduce_max]),
            *widening([I8, U8], I32, [p.cumsum, p.cumprod, p.matmul, p.argsort]),
            *widening([I8], I32, [p.where]),
            *widening([I8, U8, I32] if has_i64 else [I8, U8], confines.index_dtype, [p.reduce_sum]),
            *for_every_format(confines),
            *convolutions(confines, [F32]),
            integers.power_by_squaring,
            sequences.cumprod_by_logarithms,  # `CumProd` needs opset 26, which few runtimes load
            sequences.cumprod_by_scan,
            integers.where_as_logic,
            contractions.sum_by_matmul.only(_may_be_too_large_for_floats),
            in_float64(arithmetic.cos_by_double_angle),
            in_float64(arithmetic.erf_by_polynomial),
            in_float64(arithmetic.atan_by_polynomial),
            weight_gradients.depthwise_gradient_by_rows,
            weight_gradients.weight_gradient_by_positions,
            weight_gradients.weight_gradient_by_matmul,
            convolution.convolve_by_kernel([F32]),
            convolution.convolve_by_matmul,
            convolution.input_dilation_as_transposed,
        ],
    )
