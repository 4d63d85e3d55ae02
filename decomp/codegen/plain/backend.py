"""What the plain printer takes: every primitive, and no f64 that a program did not ask for."""

import math
from enum import IntEnum
from functools import cache

import primitives as p
from decomp.codegen.loops.preparing import NARROWING
from decomp.decomposition.backends import Backend
from decomp.lowerings.precision import HALVES, widening
from decomp.rewrite.algebra import scalar_of
from decomp.rewrite.rules import lowering
from primitives import DType, Node, Value
from primitives.control import cond, scan
from primitives.ir.op import Trait
from primitives.ir.primitive import PRIMITIVES, Primitive
from primitives.ir.types import F32, F64, Array


def _sources(x: Value) -> set[Node] | None:
    """The nodes that compute x from sizes and constants; None if it depends on an input, a loop or a branch."""
    found: set[Node] = set()
    waiting = [x]
    while waiting:
        node = waiting.pop().node
        if node is None or not isinstance(node.op, Primitive):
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


class _Accuracy(IntEnum):
    """What is left of a double that is computed in f32 instead."""

    LOST = 0
    #: The digits of a sum's larger term. That will do for a result, but a further step could magnify the error.
    OF_A_SUM = 1
    ALL_DIGITS = 2
    WHOLE_NUMBER = 3


def _is_scale(x: Value, dtype: DType) -> bool:
    if x.dtype is not F64 or not dtype.is_float or _sources(x) is None:
        return False

    @cache
    def accuracy(value: Value) -> _Accuracy:
        assert value.node is not None
        if not any(each.dtype is F64 for each in (value, *value.node.operands)):
            return _Accuracy.ALL_DIGITS if value.dtype.is_float else _Accuracy.WHOLE_NUMBER
        return _accuracy_in_f32(value.node, min(map(accuracy, value.node.operands), default=_Accuracy.LOST))

    return accuracy(x) is not _Accuracy.LOST


def _accuracy_in_f32(node: Node, operands: _Accuracy) -> _Accuracy:
    op, are_whole = node.op, operands is _Accuracy.WHOLE_NUMBER
    if op is p.constant:
        magnitudes = abs(node.attrs["value"])
        if ((magnitudes < 2**20) & (magnitudes == magnitudes.round())).all():
            return _Accuracy.WHOLE_NUMBER
        is_moderate = ((magnitudes == 0) | ((magnitudes > 1e-15) & (magnitudes < 1e15))).all()
        return _Accuracy.ALL_DIGITS if is_moderate else _Accuracy.LOST
    if op.has(Trait.VIEW) or op is p.where or (op is p.cast and node.output.dtype is F64):
        return operands
    if are_whole and (op in (p.add, p.sub) or op.has(Trait.COMPARISON)):
        return _Accuracy.WHOLE_NUMBER
    if operands < _Accuracy.ALL_DIGITS:
        return _Accuracy.LOST
    is_small_power = op is p.pow and abs(scalar_of(node.operands[1]) or math.inf) <= 2
    if op in (p.mul, p.div, p.sqrt) or is_small_power or (op is p.log and are_whole):
        return _Accuracy.ALL_DIGITS
    return _Accuracy.OF_A_SUM if op in (p.add, p.sub) else _Accuracy.LOST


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
    "plain C",
    [*PRIMITIVES.values(), scan, cond],
    [*NARROWING, *widening(HALVES, F32, [p.argsort]), _fold_double, _scale_in_f32],
)
