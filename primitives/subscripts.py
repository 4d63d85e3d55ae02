"""Python's `x[...]`: integers, slices, `None` and `...`."""

from typing import Any

import numpy as np

from primitives.checks import as_size, check, known, require, simplified
from primitives.ir.methods import method
from primitives.ir.node import Value
from primitives.ir.types import DType
from primitives.ops import movement
from shape_infer import Size, Sym, UnsupportedOpError, ceil_divide, ge, le, lt, maximum, minimum


def from_either_end(position: Size, extent: Size) -> Size:
    """A position counted from the start. A dynamic one of unknown sign is required to have one sign.

    It counts from the end if it has only an upper bound, as `3 - N` has, and otherwise from the start.
    """
    if isinstance(position, int):
        return position + extent if position < 0 else position
    if known(ge(position, 0)):
        return position
    backward = known(le(position, 0)) or (known(le(position, 2**31)) and not known(ge(position, -(2**31))))
    require(lt(position, 0) if backward else ge(position, 0), f"The position {position} should count from one end.")
    return position + extent if backward else position


def slice_range(start: Size | None, stop: Size | None, step: int, extent: Size) -> tuple[Size, Size]:
    """The first position and the length of `start:stop:step`, clamped as in Python."""
    low, high = (0, extent) if step > 0 else (-1, extent - 1)

    def clamped(position: Size | None, default: Size) -> Size:
        if position is None:
            return default
        if isinstance(position, int) and abs(position) >= 2**62:  # frameworks write "to the end" as a huge number
            return high if position > 0 else low
        return simplified(minimum(maximum(from_either_end(as_size(position, "A slice"), extent), low), high))

    first, end = (clamped(start, low), clamped(stop, high)) if step > 0 else (clamped(start, high), clamped(stop, low))
    distance = end - first if step > 0 else first - end
    if step > 0 and isinstance(start, int) and start >= 0:
        first, distance = start, end - start  # an empty slice may start anywhere
    return first, simplified(maximum(ceil_divide(distance, abs(step)), 0))


@method
def subscript(x: Value, index: Any) -> Value:
    items = list(index) if isinstance(index, tuple) else [index]
    if any(isinstance(item, Value) and item.dtype is DType.BOOL for item in items):
        raise UnsupportedOpError("The size of what a mask selects depends on data. Use ops.masked_select, or where.")
    has_tensor = any(isinstance(item, Value | np.ndarray | list) for item in items)
    check(not has_tensor, "Index with a tensor through gather, not [].")
    spare = x.ndim - sum(item is not None and item is not ... for item in items)
    check(spare >= 0 and items.count(...) <= 1, f"{index} has too many indices for {x.type}.")
    at = items.index(...) if ... in items else len(items)
    items[at : at + 1] = [slice(None)] * spare
    starts: list[Size] = []
    lengths: list[Size] = []
    steps: list[int] = []
    shape: list[Size] = []
    for item in items:
        if item is None:
            shape.append(1)
            continue
        extent, step = x.shape[len(starts)], 1
        if isinstance(item, slice):
            step = 1 if item.step is None else item.step
            check(not isinstance(step, Sym) and step != 0, f"A step should be static and not 0, but is {step}.")
            start, length = slice_range(item.start, item.stop, step, extent)
            shape.append(length)
        else:
            start, length = from_either_end(as_size(item, "An index"), extent), 1
        starts.append(start)
        lengths.append(length)
        steps.append(step)
    return movement.reshape(movement.slice(x, starts, lengths, steps), shape)
