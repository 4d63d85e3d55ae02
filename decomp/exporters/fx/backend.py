"""What is lowered before a graph is written, so that ATen has each node and gives our results for it."""

import primitives as p
from decomp.decomposition.backends import Backend
from decomp.exporters.fx.kept import KEPT
from decomp.exporters.fx.ops import SPELLINGS
from decomp.lowerings import convolution, indexing, integers, weight_gradients
from decomp.lowerings.empty import without_empty_tensors
from decomp.lowerings.formats import FOR_EVERY_FORMAT
from decomp.lowerings.precision import HALVES, widening
from primitives.control import CONTROL
from primitives.ir.op import Trait
from primitives.ir.primitive import primitives_with
from primitives.ir.types import F32, F64

BACKEND = Backend(
    "FX",
    [*SPELLINGS, *KEPT, *CONTROL.values()],
    [
        *without_empty_tensors(SPELLINGS),
        integers.any_as_maximum,
        *widening(HALVES, F32, [*primitives_with(Trait.CUMULATIVE), p.scatter_add, p.fold, p.convolve]),
        *FOR_EVERY_FORMAT,
        indexing.scatter_whole_rows,
        weight_gradients.weight_gradient_by_matmul,
        convolution.convolve_by_kernel([F32, F64], max_rank=3),
        convolution.convolve_by_matmul,
        convolution.input_dilation_as_transposed,
    ],
)
