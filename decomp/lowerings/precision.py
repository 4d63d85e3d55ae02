"""Narrow dtypes through wider ones, for a target that has an op only in those."""

from collections.abc import Collection, Iterable
from functools import partial
from typing import Any

import primitives as p
from decomp.rewrite.rules import Lowering, Rule, lowering
from primitives import DType, Value
from primitives.arrays import computed_in
from primitives.ir.op import Op, Trait
from primitives.ir.primitive import PRIMITIVES
from primitives.ir.types import F32, I64, Array

#: The dtypes that are computed in f32.
HALVES = tuple(dtype for dtype in DType if dtype.compute is not dtype)


def is_narrow(x: Value) -> bool:
    """Whether x is f16 or bf16, where a formula of several steps would round too often."""
    return x.dtype in HALVES


def in_float64(rule: Rule) -> Rule:
    return rule.only(lambda x: x.dtype is DType.F64)


def widening(narrow: Collection[DType], wide: DType, ops: Iterable[Op]) -> list[Lowering]:
    """For each of `ops`, a lowering that computes it in `wide` where it has a `narrow` operand."""
    return [_widening(frozenset(narrow), wide, op) for op in ops]


def _widening(narrow: frozenset[DType], wide: DType, op: Op) -> Lowering:
    def operands_in(arguments: dict[str, Any]) -> list[Value]:
        return [*(arguments[name] for name in op.input_names), *arguments.get(op.variadic or "", ())]

    def has_narrow_operand(**arguments: Any) -> bool:
        return any(x.dtype in narrow for x in operands_in(arguments))

    def through_wider(**arguments: Any) -> Value:
        """Compute in the wider dtype, and convert the result back."""
        operands = operands_in(arguments)
        dtype = next(x.dtype for x in operands if x.dtype in narrow)
        build = partial(op.build, **{name: arguments[name] for name in op.attribute_names})
        result: Value = computed_in(wide, dtype, build, operands)
        return result

    through_wider.__name__ = f"through_{wide}"
    return lowering(op, when=has_narrow_operand)(through_wider)


@lowering(p.constant, when=lambda value: DType.of(value.dtype) in HALVES)
def constant_from_f32(value: Array) -> Value:
    """Round an f32 constant."""
    return p.constant(value, F32).astype(DType.of(value.dtype))


@lowering(p.cast, when=lambda x, dtype: (is_narrow(x) or dtype in HALVES) and F32 not in (x.dtype, dtype))
def cast_through_f32(x: Value, dtype: DType) -> Value:
    """f16 and bf16 are reached through f32."""
    return x.astype(F32).astype(dtype)


@lowering(p.cast, when=lambda x, dtype: x.dtype.is_float and dtype.is_integer and dtype is not I64)
def cast_through_i64(x: Value, dtype: DType) -> Value:
    """A float wraps into a narrow integer as an i64 does."""
    return x.astype(I64).astype(dtype)


_WITH_FLOAT_OPERANDS = [op for op in PRIMITIVES.values() if op is not p.cast and not op.has(Trait.SOURCE)]
RULES = (constant_from_f32, *widening(HALVES, F32, _WITH_FLOAT_OPERANDS))
