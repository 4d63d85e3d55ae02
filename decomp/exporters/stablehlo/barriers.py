"""Keeping XLA from rearranging floating arithmetic, in the two places where that costs more than a rounding."""

import primitives as p
from decomp import ops
from decomp.lowerings.instructions import opaque
from decomp.rewrite.algebra import made_by, operands_of, scalar_of, unbroadcast
from decomp.rewrite.rules import lowering
from primitives import Node, Value


def _rounds_a_quotient(node: Node, x: Value) -> bool:
    """XLA multiplies by a divisor's reciprocal, after which 49 / 49 rounds down to 0."""
    division = operands_of(p.div, x)
    rounds = not (node.op is p.cast and node.output.dtype.is_float)
    return rounds and bool(division) and not made_by(opaque, division[1])


def _hide_the_divisor(node: Node, x: Value) -> Value:
    dividend, divisor = operands_of(p.div, x)
    result: Value = node.op.build(dividend / opaque(divisor), **node.attrs)
    return result


def _adds_a_second_constant(x: Value, y: Value) -> bool:
    """XLA joins the constants of `(x + 1) - 1`, which defeats a compensated formula."""
    earlier = [each for op in (p.add, p.sub) for operand in (x, y) for each in operands_of(op, operand)]
    return x.dtype.is_float and any(map(scalar_of, (x, y))) and any(map(scalar_of, earlier))


def _hide_the_constant(node: Node) -> Value:
    result: Value = node.op.build(*(opaque(unbroadcast(x)) if scalar_of(x) else x for x in node.operands))
    return result


BARRIERS = [
    *(lowering(op, when=_rounds_a_quotient)(_hide_the_divisor) for op in (p.floor, ops.ceil, ops.round, p.cast)),
    *(lowering(op, when=_adds_a_second_constant)(_hide_the_constant) for op in (p.add, p.sub)),
]
