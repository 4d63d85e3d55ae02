"""What the plain printer takes: every primitive, and no f64 that a program did not ask for."""

from functools import cache

import primitives as p
from decomp.codegen.loops.preparing import NARROWING
from decomp.decomposition.backends import Backend
from decomp.lowerings.precision import HALVES, widening
from decomp.rewrite.rules import lowering
from primitives import DType, Node, Value
from primitives.ir.op import Trait
from primitives.ir.primitive import PRIMITIVES, Primitive
from primitives.ir.types import F32, F64, Array


def _sources(x: Value) -> set[Node] | None:
    """The nodes that compute x from sizes and constants; None if it depends on an input."""
    found: set[Node] = set()
    waiting = [x]
    while waiting:
        node = waiting.pop().node
        if node is None:
            return None
        if node not in found:
            found.add(node)
            waiting += node.operands
    return found


def _is_fixed_double(x: Value) -> bool:
    nodes = _sources(x) if x.dtype is F64 else None
    return nodes is not None and not any(node.attrs.is_dynamic for node in nodes)


@lowering(p.cast, when=_is_fixed_double)
def _fold_double(x: Value, dtype: DType) -> Value:
    """What is known now is computed now."""

    @cache
    def evaluated(value: Value) -> Array:
        node = value.node
        assert node is not None and isinstance(node.op, Primitive)
        return node.op.evaluate(list(map(evaluated, node.operands)), node.attrs, value.dtype)

    return p.constant(p.cast.evaluate([evaluated(x)], {"dtype": dtype}, dtype))


def _is_scale(x: Value, dtype: DType) -> bool:
    """A `floor` could turn a last digit into a whole step, and a tiny or huge constant has no f32."""
    nodes = _sources(x) if x.dtype is F64 and dtype.is_float else None
    return nodes is not None and all(map(_survives_f32, nodes))


def _survives_f32(node: Node) -> bool:
    if node.op is p.constant:
        magnitudes = abs(node.attrs["value"].astype(float))
        return bool(((magnitudes == 0) | ((magnitudes > 1e-30) & (magnitudes < 1e30))).all())
    return node.op is not p.floor and node.op.has(Trait.SOURCE, Trait.ELEMENTWISE, Trait.VIEW)


@lowering(p.cast, when=_is_scale)
def _scale_in_f32(x: Value, dtype: DType) -> Value:
    """Python computes `1 / sqrt(N)` in f64, for which a small processor has no hardware."""

    @cache
    def narrowed(value: Value) -> Value:
        node = value.node
        assert node is not None
        if node.op is p.constant and value.dtype is F64:
            return p.constant(node.attrs["value"], F32)
        if node.op is p.cast and value.dtype is F64:
            return narrowed(node.operands[0]).astype(F32)
        if node.op is p.cast or F64 not in [operand.dtype for operand in node.operands]:
            return value
        result: Value = node.op.build(*map(narrowed, node.operands), **node.attrs)
        return result

    return narrowed(x).astype(dtype)


BACKEND = Backend(
    "plain C", list(PRIMITIVES.values()), [*NARROWING, *widening(HALVES, F32, [p.argsort]), _fold_double, _scale_in_f32]
)
