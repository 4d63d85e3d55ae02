"""Aliases keep a value that is computed a second time apart from the first, which `Simplifier` would share.

An alias slices an axis of one element with a step above 1. That takes the same element, so it has the right gradient,
and natively it is only index arithmetic. But no identity removes it, and each step makes another node.
"""

import primitives as p
from primitives import Node, Value
from primitives.ir.types import MAX_RANK


def alias(x: Value, number: int) -> Value:
    """x, as a value that differs for each `number` from 1 up."""
    row = x.reshape(1, *x.shape) if x.ndim < MAX_RANK else x.reshape(1, x.size)
    return p.slice(row, [0] * row.ndim, row.shape, [1 + number, *[1] * (row.ndim - 1)]).reshape(x.shape)


def is_alias(node: Node) -> bool:
    return node.op is p.slice and node.operands[0].shape[0] == 1 and node.attrs["step"][0] > 1
