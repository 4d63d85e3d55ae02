"""Half precision through f32, for a target that has an op only in full precision."""

from typing import Any

import primitives as p
from decomp.rewrite.rules import Rule, rule
from primitives import DType, Value
from primitives.op import PRIMITIVES, Op


def is_narrow(x: Value) -> bool:
    """Whether x is f16 or bf16, where a formula of several steps would round too often."""
    return x.dtype.compute is not x.dtype


def _widening(op: Op) -> Rule:
    def tensors(arguments: dict[str, Any]) -> list[Value]:
        return [*(arguments[name] for name in op.input_names), *arguments.get(op.variadic or "", ())]

    def has_half_precision(**arguments: Any) -> bool:
        return any(map(is_narrow, tensors(arguments)))

    @rule(op, when=has_half_precision)
    def through_f32(**arguments: Any) -> Value:
        """Compute in f32, and round once."""
        inputs = tensors(arguments)
        attrs = {name: arguments[name] for name in op.attribute_names}
        result: Value = op.build(*(x.astype(x.dtype.compute) for x in inputs), **attrs)
        return result.astype(next(filter(is_narrow, inputs)).dtype) if result.dtype is DType.F32 else result

    return through_f32


@rule(p.constant, when=lambda value: value.dtype.itemsize == 2)
def constant_from_f32(value: Any) -> Value:
    """Round an f32 constant."""
    return p.constant(value, DType.F32).astype(DType.of(value.dtype))


_NEVER_WIDENED = (p.cast, p.constant, p.iota, p.dim, p.uniform)
RULES = (constant_from_f32, *(_widening(op) for op in PRIMITIVES.values() if op not in _NEVER_WIDENED))
