"""Convolutions, matrix products and sums from one another."""

from typing import Any

import primitives as p
from decomp.ops import conv
from decomp.rewrite.rules import rule
from decomp.targets.lowerings.precision import is_narrow
from primitives import DType, Value
from primitives.arrays import expand_dims, full, spread
from primitives.contractions import Pairs
from primitives.windows import Steps
from shape_infer import Size, maximum, product


def _spaced_and_padded(x: Value, padding: Pairs, input_dilation: Steps) -> Value:
    low: list[Size] = [0, 0]
    high: list[Size] = [0, 0]
    for axis, ((before, after), step) in enumerate(zip(padding, input_dilation), 2):
        x = spread(x, axis, step)
        low.append(before)
        high.append(maximum(after - (step - 1), -before - x.shape[axis]))  # with no window, it may crop too much
    return p.pad(x, low, high)


def _pads_its_input(padding: Pairs, input_dilation: Steps) -> bool:
    return any(pair != (0, 0) for pair in padding) or max(input_dilation) > 1


@rule(p.convolve)
def convolve_by_conv(x: Value, weight: Value, **attrs: Any) -> Value:
    """Call the target's own `conv`. Padding that is dynamic or negative, and spacing, are done first."""
    shape = p.convolve(x, weight, **attrs).shape
    padding, input_dilation = attrs.pop("padding"), attrs.pop("input_dilation")
    is_plain = all(isinstance(amount, int) and amount >= 0 for pair in padding for amount in pair)
    if max(input_dilation) > 1 or not is_plain:
        x, padding = _spaced_and_padded(x, padding, input_dilation), 0
    return p.reshape(conv(x, weight, padding=padding, **attrs), shape)


@rule(p.convolve, when=_pads_its_input)
def convolve_after_padding(x: Value, weight: Value, **attrs: Any) -> Value:
    """Space out and pad the input first, and convolve without either."""
    shape = p.convolve(x, weight, **attrs).shape
    padded = _spaced_and_padded(x, attrs.pop("padding"), attrs.pop("input_dilation"))
    return p.reshape(p.convolve(padded, weight, **attrs), shape)


@rule(p.convolve)
def convolve_by_matmul(x: Value, weight: Value, **attrs: Any) -> Value:
    """Multiply each group's filters by its windows, laid out as columns."""
    batch, filters, *counts = shape = p.convolve(x, weight, **attrs).shape
    groups, depth = attrs["groups"], product(weight.shape[1:])
    padded = _spaced_and_padded(x, attrs["padding"], attrs["input_dilation"])
    windows = p.window(padded, weight.shape[2:], attrs["stride"], attrs["dilation"])
    columns = windows.reshape(batch, groups, depth, product(counts))
    return p.reshape(weight.reshape(groups, filters // groups, depth) @ columns, shape)


@rule(p.matmul, when=lambda a: not is_narrow(a))
def matmul_by_sum(a: Value, b: Value) -> Value:
    """Sum the product of every row with every column."""
    return p.reduce_sum(expand_dims(a, -1) * expand_dims(b, -3), -2)


@rule(p.reduce_sum, when=lambda x: x.dtype is not DType.BOOL)
def sum_by_matmul(x: Value, axes: tuple[int, ...]) -> Value:
    """Multiply by a column of ones."""
    kept = [axis for axis in range(x.ndim) if axis not in axes]
    shape, length = [x.shape[axis] for axis in kept], product(x.shape[axis] for axis in axes)
    rows = p.transpose(x, [*kept, *axes]).reshape(product(shape), length)
    return p.reshape(rows @ full([length, 1], 1, x.dtype), shape)


RULES = (convolve_after_padding, convolve_by_matmul, matmul_by_sum, sum_by_matmul)
