"""Max pooling without indexing. Comparing each winner with a whole image would take the square of its size."""

from typing import Any

import primitives as p
from decomp import ops
from decomp.ops.sliding import Windows
from decomp.rewrite.rules import Rule, rule
from primitives import Value
from primitives.arrays import computed_in, expand_dims
from primitives.ir.op import Op
from shape_infer import product

#: The position of the padding. It is not -1, which is the winner of a window that holds nothing else.
_NOWHERE = -2


@rule(ops.max_pool)
def max_pool_by_windows(x: Value, **geometry: Any) -> Value:
    """The maximum of each window."""
    windows = Windows(x.shape, **geometry)
    return p.reduce_max(windows.of(x, x.dtype.lowest), windows.tap_axes)


def _gradient_at_own_winners(x: Any, out_grad: Any, kernel_size: Any, stride: Any, padding: Any, dilation: Any,
                             ceil_mode: Any) -> Any:  # fmt: skip
    geometry = dict(kernel_size=kernel_size, stride=stride, padding=padding, dilation=dilation, ceil_mode=ceil_mode)
    return ops.max_pool_grad(x, ops.max_pool_indices(x, **geometry), out_grad, **geometry)


@rule(_gradient_at_own_winners)
def max_pool_grad_by_windows(x: Value, out_grad: Value, **geometry: Any) -> Value:
    """Compare each winner with the positions in its own window. Indices from elsewhere might lie in another."""
    windows, indices = Windows(x.shape, **geometry), ops.max_pool_indices(x, **geometry)
    geometry["kernel_size"] = windows.taps
    plane = Windows(windows.extents, **geometry)
    places = plane.of(p.iota(product(plane.extents)).reshape(plane.extents).astype(indices.dtype), _NOWHERE)
    is_winner = expand_dims(indices, windows.tap_axes) == places

    def routed(gradient: Value) -> Value:
        return windows.folded(p.where(is_winner, expand_dims(gradient, windows.tap_axes), 0))

    result: Value = computed_in(x.dtype.compute, x.dtype, routed, [out_grad])
    return result


#: For a primitive, the rules that come before an op's body where a target lacks it.
INSTEAD_OF: dict[Op, tuple[Rule, ...]] = {p.gather: (max_pool_by_windows,), p.scatter_add: (max_pool_grad_by_windows,)}
