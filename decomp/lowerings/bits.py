"""Bit operations for a target whose integers end at i32."""

from typing import Any

from decomp import ops
from decomp.language.composite import Composite
from decomp.rewrite.rules import Rule, rule
from primitives import Value
from primitives.ir.types import I32, I64


def _in_i32(op: Composite[..., Any]) -> Rule:
    def bits_in_i32(**operands: Value) -> Value:
        """The bits above are copies of the sign, and their worths would not fit."""
        result: Value = op(*(x.astype(I32) for x in operands.values()))
        return result.astype(I64)

    return rule(op, when=lambda x: x.dtype is I64)(bits_in_i32)


BITS_IN_I32 = (_in_i32(ops.bitwise_and), _in_i32(ops.bitwise_or), _in_i32(ops.bitwise_xor), _in_i32(ops.shift_right))
