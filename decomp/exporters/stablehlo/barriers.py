"""Keeping XLA from rearranging floating arithmetic, in the two places where that costs more than a rounding."""

import primitives as p
from decomp import ops
from decomp.exporters.instructions import opaque
from decomp.exporters.lowering import Lowering, operands_of, unbroadcast
from decomp.rewrite.algebra import made_by, scalar_of
from primitives import Node, Value


def _before_rounding(node: Node) -> Value | None:
    """XLA multiplies by a divisor's reciprocal, after which 49 / 49 rounds down to 0."""
    division = operands_of(p.div, node.inputs[0])
    if not division or made_by(opaque, division[1]) or (node.op is p.cast and node.output.dtype.is_float):
        return None
    result: Value = node.op.build(division[0] / opaque(division[1]), **node.attrs)
    return result


def _between_constants(node: Node) -> Value | None:
    """XLA joins the constants of `(x + 1) - 1`, which defeats a compensated formula."""
    earlier = [each for op in (p.add, p.sub) for operand in node.inputs for each in operands_of(op, operand)]
    if not (node.output.dtype.is_float and any(map(scalar_of, node.inputs)) and any(map(scalar_of, earlier))):
        return None
    result: Value = node.op.build(*(opaque(unbroadcast(x)) if scalar_of(x) else x for x in node.inputs))
    return result


BARRIERS = [
    Lowering([p.floor, ops.ceil, ops.round, p.cast], _before_rounding),
    Lowering([p.add, p.sub], _between_constants),
]
