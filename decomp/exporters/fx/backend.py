"""What is lowered before a graph is written, so that ATen has each node and gives our results for it."""

import primitives as p
from decomp.decomposition.backends import Backend
from decomp.exporters.fx.ops import SPELLINGS
from decomp.lowerings import convolution, indexing, integers, movement, precision, randomness, weight_gradients, windows
from decomp.lowerings.empty import without_empty_tensors
from decomp.lowerings.precision import HALVES, widening
from primitives.ir.types import F32, F64

BACKEND = Backend(
    "FX",
    SPELLINGS,
    [
        *without_empty_tensors(SPELLINGS),
        integers.any_as_maximum,
        *widening(HALVES, F32, [p.cumsum, p.cumprod, p.scatter_add, p.fold, p.convolve]),
        precision.cast_through_f32,
        precision.cast_through_i64,
        integers.less_or_equal,
        integers.negation,
        integers.flooring_division,
        randomness.uniform_by_bit_ops,
        movement.slice_then_reverse,
        movement.pad_then_crop,
        indexing.gather_whole_rows,
        indexing.scatter_whole_rows,
        windows.window_by_slices,
        windows.window_by_gather,
        windows.fold_by_blocks,
        windows.fold_by_scatter,
        weight_gradients.weight_gradient_by_matmul,
        convolution.convolve_by_kernel([F32, F64], max_rank=3),
        convolution.convolve_by_matmul,
        convolution.input_dilation_as_transposed,
    ],
)
