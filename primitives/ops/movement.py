"""The primitives that move elements without changing them."""

import builtins
from collections.abc import Sequence
from typing import Any

import numpy as np

from primitives.checks import (
    as_shape,
    as_size,
    check,
    expect_dtype,
    expect_shape,
    expect_value_of,
    known,
    per_axis,
    require,
    same_shape,
)
from primitives.ir.builder import record
from primitives.ir.node import Value
from primitives.ir.op import Trait
from primitives.ir.primitive import primitive
from primitives.ir.types import Array
from shape_infer import Shape, Size, Sym, eq, format_shape, ge, le, lt, normalize_axis, product
from shape_infer.shapes import missing_extent


@primitive(Trait.MOVEMENT, Trait.VIEW)
def reshape(x: Value, /, shape: Sequence[Size]) -> Value:
    """The same elements, in row-major order, in another shape. The constructor works out one size given as -1."""
    sizes = [as_size(size, "shape") for size in shape]
    if sizes.count(-1) == 1:
        sizes[sizes.index(-1)] = missing_extent(x.shape, [size for size in sizes if size != -1])
    if tuple(sizes) == x.shape:
        return x
    result = as_shape(sizes)
    if x.size != product(result):
        require(eq(x.size, product(result)), f"{x.type} should have as many elements as {format_shape(shape)}.")
    return record(reshape, [x], x.dtype, result, shape=result)


reshape.meaning(lambda x, shape: x.reshape(shape))


@primitive(Trait.MOVEMENT, Trait.VIEW)
def transpose(x: Value, /, axes: Sequence[int]) -> Value:
    """Reorder the axes: axis `i` of the result is axis `axes[i]` of x."""
    order = tuple([normalize_axis(axis, x.ndim) for axis in axes])
    if order == tuple(range(x.ndim)):
        return x
    check(sorted(order) == list(range(x.ndim)), f"axes should name each axis of {x.type} once, but is {axes}.")
    return record(transpose, [x], x.dtype, [x.shape[axis] for axis in order], axes=order)


transpose.meaning(np.transpose)


@primitive(Trait.MOVEMENT, Trait.VIEW, Trait.SELECTIVE, Trait.REPEATING)
def broadcast(x: Value, /, shape: Sequence[Size]) -> Value:
    """Repeat x along new leading axes and axes of size 1. A dynamic size may be 1 in one run and full in the next."""
    result = as_shape(shape)
    if same_shape(x.shape, result):
        return x
    if x.ndim:
        reason = f"{x.type} should broadcast to {format_shape(result)}."
        check(x.ndim <= len(result), reason)
        for size, wanted in zip(x.shape[::-1], result[::-1]):
            if size != 1 and size != wanted:
                require(eq(wanted, size) | eq(size, 1), reason)
    return record(broadcast, [x], x.dtype, result, shape=result)


broadcast.meaning(np.broadcast_to)


@primitive(Trait.MOVEMENT, Trait.VIEW, Trait.SELECTIVE)
def slice(x: Value, /, start: Sequence[Size], shape: Sequence[Size], step: Sequence[int] | int = 1) -> Value:
    """`out[i] = x[start + i*step]` along each axis, for `i` below `shape`. A step is static, and may be negative."""
    first, result = tuple([as_size(size, "start") for size in start]), as_shape(shape)
    steps = tuple([as_size(each, "step") for each in per_axis(step, x.ndim, "step")])
    check(len(first) == len(result) == x.ndim, f"start and shape should have an entry for each axis of {x.type}.")
    check(not any(isinstance(each, Sym) or each == 0 for each in steps), f"step should be static and not 0: {step}.")
    partial = [axis for axis in range(x.ndim) if (first[axis], result[axis], steps[axis]) != (0, x.shape[axis], 1)]
    for axis in partial:
        ends = first[axis], first[axis] + (result[axis] - 1) * steps[axis]
        lowest, highest = ends if steps[axis] > 0 else ends[::-1]
        reason = f"The elements {ends[0]} to {ends[1]} should lie within axis {axis} of {x.type}."
        require(ge(lowest, 0) | eq(result[axis], 0), reason)
        require(lt(highest, x.shape[axis]) | eq(result[axis], 0), reason)
    return record(slice, [x], x.dtype, result, start=first, shape=result, step=steps) if partial else x


@slice.meaning
def _(x: Array, start: tuple[int, ...], shape: tuple[int, ...], step: tuple[int, ...]) -> Array:
    tails = x[tuple(builtins.slice(first, None, each) for first, each in zip(start, step))]
    return tails[tuple(map(builtins.slice, shape))]


@primitive(Trait.MOVEMENT, Trait.SELECTIVE)
def pad(x: Value, /, low: Sequence[Size], high: Sequence[Size], value: float = 0) -> Value:
    """`out[i] = x[i - low]` where that exists, else `value`. An axis grows by `low + high`; a negative amount crops."""
    before, after = (tuple([as_size(size, "padding") for size in side]) for side in (low, high))
    check(len(before) == len(after) == x.ndim, f"low and high should have an entry for each axis of {x.type}.")
    if all(amount == 0 for amount in (*before, *after)):
        return x
    result = as_shape([sum(sizes) for sizes in zip(x.shape, before, after)], "The padded shape")
    if all(known(le(amount, 0)) for amount in (*before, *after)):
        return slice(x, [-amount for amount in before], result)
    expect_value_of(x.dtype, value)
    with np.errstate(all="ignore"):
        fill = np.array(value).astype(x.dtype.numpy).item()
    return record(pad, [x], x.dtype, result, low=before, high=after, value=fill)


@pad.meaning
def _(x: Array, low: tuple[int, ...], high: tuple[int, ...], value: float) -> Array:
    out = np.full([sum(sizes) for sizes in zip(x.shape, low, high)], value, x.dtype)
    kept = [(max(-lo, 0), max(min(size, size + hi), -lo, 0)) for size, lo, hi in zip(x.shape, low, high)]
    target = tuple(builtins.slice(first + lo, end + lo) for (first, end), lo in zip(kept, low))
    out[target] = x[tuple(builtins.slice(first, end) for first, end in kept)]
    return out


@primitive(Trait.MOVEMENT)
def concat(*parts: Any, axis: int = 0) -> Value:
    """Join tensors along `axis`. Their other sizes are equal."""
    values: Sequence[Value] = parts[0] if len(parts) == 1 and isinstance(parts[0], list | tuple) else parts
    check(len(values) > 0, "concat needs at least one tensor.")
    first = values[0]
    axis = normalize_axis(axis, first.ndim)
    for number, value in enumerate(values):
        check(value.ndim == first.ndim, f"Part {number} should have the rank of {first.type}, but is {value.type}.")
        expect_dtype(value, first.dtype, f"Part {number}")
        expect_shape(value, with_size(first.shape, axis, value.shape[axis]), f"Part {number}", "to match the first")
    if len(values) == 1:
        return first
    total = sum(value.shape[axis] for value in values)
    return record(concat, values, first.dtype, with_size(first.shape, axis, total), axis=axis)


concat.meaning(lambda *parts, axis: np.concatenate(parts, axis))


def with_size(shape: Sequence[Size], axis: int, *sizes: Size) -> Shape:
    """`shape` with the size at `axis` replaced by `sizes`: none, one or several."""
    axis = normalize_axis(axis, len(shape))
    return (*shape[:axis], *sizes, *shape[axis + 1 :])
