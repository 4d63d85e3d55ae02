"""The primitives that multiply and sum: matrix products and convolutions."""

import math
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from primitives.checks import check, expect_dtype, expect_float, padding_pairs, positive_per_axis, require
from primitives.ir.builder import record
from primitives.ir.node import Value
from primitives.ir.op import Trait
from primitives.ir.primitive import primitive
from primitives.ir.types import BOOL, Array, DType
from primitives.ops.movement import broadcast, pad, reshape, with_size
from primitives.ops.operands import broadcast_shapes
from primitives.ops.windows import PerAxis, Steps, count_windows, window_view
from shape_infer import Shape, Size, eq, product

Pairs: TypeAlias = Sequence[tuple[Size, Size]]


@primitive(Trait.ACCUMULATING, Trait.CONTRACTION)
def matmul(a: Value, b: Value, /) -> Value:
    """`[..., M, K]` times `[..., K, N]`, with equal batch sizes. The constructor also takes what NumPy's does."""
    check(a.ndim > 0 and b.ndim > 0 and a.dtype is not BOOL, f"{a.type} and {b.type} are not matrices of numbers.")
    expect_dtype(b, a.dtype, "b")
    if a.ndim == 1:
        row = matmul(reshape(a, (1, *a.shape)), b)
        return reshape(row, with_size(row.shape, -2 if b.ndim > 1 else -1))
    if b.ndim == 1:
        return reshape(matmul(a, reshape(b, (*b.shape, 1))), a.shape[:-1])
    if a.shape[-1] != b.shape[-2]:
        require(eq(a.shape[-1], b.shape[-2]), f"{a.type} should have as many columns as {b.type} has rows.")
    if a.ndim > b.ndim == 2:  # one large product, whose gradient for b needs no sum over the batch
        return reshape(matmul(reshape(a, (product(a.shape[:-1]), a.shape[-1])), b), (*a.shape[:-1], b.shape[-1]))
    batch = broadcast_shapes(a.shape[:-2], b.shape[:-2])
    a, b = (broadcast(each, (*batch, *each.shape[-2:])) for each in (a, b))
    return record(matmul, [a, b], a.dtype, (*batch, a.shape[-2], b.shape[-1]))


matmul.meaning(np.matmul)


@primitive(Trait.ACCUMULATING, Trait.CONTRACTION)
def convolve(
    x: Value,
    weight: Value,
    /,
    stride: PerAxis = 1,
    padding: Any = 0,
    dilation: PerAxis = 1,
    input_dilation: PerAxis = 1,
    groups: int = 1,
) -> Value:
    """Cross-correlate `[N, groups*C, ...]` with `[groups*O, C, ...]`, giving `[N, groups*O, ...]`.

    First x gets `input_dilation - 1` zeros between its elements, then a (low, high) pair of `padding` on each spatial
    axis, which may be dynamic or negative. The other attributes are static.
    """
    check(x.ndim == weight.ndim >= 3, f"x and weight should have one rank, 3 or more: {x.type} and {weight.type}.")
    expect_float(x)
    expect_dtype(weight, x.dtype, "weight")
    rank = x.ndim - 2
    attrs: dict[str, Any] = {
        "stride": positive_per_axis(stride, rank, "stride"),
        "padding": padding_pairs(padding, rank),
        "dilation": positive_per_axis(dilation, rank, "dilation"),
        "input_dilation": positive_per_axis(input_dilation, rank, "input_dilation"),
        "groups": positive_per_axis(groups, 1, "groups")[0],
    }
    reason = f"{x.type} should have {groups * weight.shape[1]} channels, for weight {weight.type} and groups={groups}."
    require(eq(groups * weight.shape[1], x.shape[1]), reason)
    require(eq(weight.shape[0] % groups, 0), f"The filters of weight {weight.type} should divide into {groups} groups.")
    padded = padded_extents(x.shape[2:], attrs["padding"], attrs["input_dilation"])
    counts = count_windows(padded, weight.shape[2:], attrs["stride"], attrs["dilation"])
    return record(convolve, [x, weight], x.dtype, (x.shape[0], weight.shape[0], *counts), **attrs)


def padded_extents(extents: Shape, padding: Pairs, input_dilation: Steps) -> Shape:
    return tuple((n - 1) * step + 1 + low + high for n, step, (low, high) in zip(extents, input_dilation, padding))


@convolve.meaning
def _(
    x: Array, weight: Array, stride: Steps, padding: Any, dilation: Steps, input_dilation: Steps, groups: int
) -> Array:
    batch, taps = len(x), weight.shape[2:]
    padded = padded_extents(x.shape[2:], padding, input_dilation)
    if not weight.size:  # a dilated filter with no taps spans less than nothing, and so may the padded input
        spans = zip(padded, taps, stride, dilation)
        return np.zeros((batch, len(weight), *((int(n) - gap * (k - 1) - 1) // step + 1 for n, k, step, gap in spans)))

    def windows_of(image: Array) -> Array:
        return window_view(_spaced_and_padded(image, padding, input_dilation), taps, stride, dilation)

    windows = windows_of(x)
    counts, depth = windows.shape[x.ndim :], math.prod(weight.shape[1:])
    filters = weight.reshape(groups, len(weight) // groups, depth)
    columns = windows.reshape(batch, groups, depth, math.prod(counts))
    if max(input_dilation) == 1 or np.isfinite(weight).all():
        out: Array = filters @ columns
    else:  # as in a transposed convolution, a weight meets only the elements of x: zero times an infinity is NaN
        is_of_x = windows_of(np.ones(x.shape, bool)).reshape(columns.shape)
        out = np.zeros((batch, *filters.shape[:2], math.prod(counts)), x.dtype)
        for term in range(depth):
            out += np.where(is_of_x[:, :, None, term], filters[:, :, term, None] * columns[:, :, None, term], 0)
    return out.reshape(batch, len(weight), *counts)


def _spaced_and_padded(x: Array, padding: Pairs, input_dilation: Steps) -> Array:
    extents = x.shape[2:]
    spaced = np.zeros((*x.shape[:2], *(n * step for n, step in zip(extents, input_dilation))), x.dtype)
    spaced[tuple(slice(None, None, step) for step in (1, 1, *input_dilation))] = x
    padded = padded_extents(extents, padding, input_dilation)
    low = [int(before) for before, _ in padding]
    high = [max(int(n), 0) - have - before for n, have, before in zip(padded, spaced.shape[2:], low)]
    return pad.evaluate([spaced], {"low": [0, 0, *low], "high": [0, 0, *high], "value": 0}, DType.of(x.dtype))
