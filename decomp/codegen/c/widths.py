"""Whether a nest's vectors can be wide. One value of 64 bits would halve the lanes of all, so some are avoided."""

from collections.abc import Collection

from decomp.codegen.loops.expressions import Apply, Expression, Padded, Position
from decomp.codegen.loops.indices import Loop
from decomp.codegen.loops.stages import Stage
from primitives import DType

_LONGEST_RAMP_STEP = 2**20


def has_64_bit_lanes(stage: Stage, lane_loops: Collection[Loop]) -> bool:
    keeps_a_total_per_lane = (
        bool(stage.loops) and stage.loops[-1] in stage.reduced and stage.vector not in stage.reduced
    )
    value = before_widening(stage)
    if (stage.running_dtype if keeps_a_total_per_lane else value.dtype).numpy.itemsize == 8:
        return True
    pending, seen = [value], set[Expression]()
    while pending:
        each = pending.pop()
        if each in seen or each.loops.isdisjoint(lane_loops) or compared_ramp(each, lane_loops):
            continue
        if each.dtype.numpy.itemsize == 8:
            return True
        seen.add(each)
        if isinstance(each, Apply):
            pending += each.operands
        elif isinstance(each, Padded):
            pending.append(each.inside)
    return False


def before_widening(stage: Stage) -> Expression:
    """A stage's value, less a last cast from i32 to i64, which the store can do."""
    value = stage.value
    if not (stage.only_assigns and isinstance(value, Apply) and value.name == "cast"):
        return value
    (source,) = value.operands
    return source if (source.dtype, value.dtype) == (DType.I32, DType.I64) else value


def compared_ramp(expression: Expression, lane_loops: Collection[Loop]) -> Position | None:
    """The position, where one is compared with an i64 that all lanes share, as in a one-hot row or a causal mask."""
    if not (isinstance(expression, Apply) and expression.name in ("less", "equal")):
        return None
    varying = [operand for operand in expression.operands if not operand.loops.isdisjoint(lane_loops)]
    if len(varying) != 1 or not isinstance(ramp := varying[0], Position) or ramp.dtype is not DType.I64:
        return None
    steps = [ramp.index.stride(loop) for loop in lane_loops]
    return ramp if all(isinstance(step, int) and abs(step) <= _LONGEST_RAMP_STEP for step in steps) else None
