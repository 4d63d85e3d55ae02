"""The composite ops: one framework-neutral vocabulary, for every rank, with a file for each family."""

from decomp.composite import COMPOSITES as _COMPOSITES
from decomp.ops.convolution import conv, conv_grad
from decomp.ops.extrema import amax, amax_grad, amin, amin_grad
from decomp.ops.matrix import contract
from decomp.ops.structure import (
    diagonal,
    diagonal_grad,
    diagonal_update,
    narrow,
    narrow_grad,
    narrow_update,
    roll,
    tile,
    tril,
    triu,
)

__all__ = [name for name in _COMPOSITES if name in globals()]
