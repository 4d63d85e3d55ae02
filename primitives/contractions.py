"""The primitives that multiply and sum: matrix products and convolutions."""

import math
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from primitives.arrays import flip, move_axis, squeeze
from primitives.builder import record
from primitives.checks import check, expect_dtype, expect_float, padding_pairs, positive_per_axis, require
from primitives.movement import broadcast, pad, reshape
from primitives.op import Array, primitive
from primitives.operands import broadcast_shapes
from primitives.types import BOOL, DType
from primitives.value import Value
from primitives.windows import PerAxis, Steps, count_windows, window_view
from shape_infer import Shape, Size, eq, product, window_span

Pairs: TypeAlias = Sequence[tuple[Size, Size]]


@primitive
def matmul(a: Value, b: Value, /) -> Value:
    """`[..., M, K]` times `[..., K, N]`, with equal batch sizes. The constructor also takes what NumPy's does."""
    check(a.ndim > 0 and b.ndim > 0 and a.dtype is not BOOL, f"{a.type} and {b.type} are not matrices of numbers.")
    expect_dtype(b, a.dtype, "b")
    if a.ndim == 1:
        return squeeze(matmul(a[None], b), -2 if b.ndim > 1 else -1)
    if b.ndim == 1:
        return squeeze(matmul(a, b[:, None]), -1)
    if a.shape[-1] != b.shape[-2]:
        require(eq(a.shape[-1], b.shape[-2]), f"{a.type} should have as many columns as {b.type} has rows.")
    if a.ndim > b.ndim == 2:  # one large product, whose gradient for b needs no sum over the batch
        return reshape(matmul(reshape(a, (product(a.shape[:-1]), a.shape[-1])), b), (*a.shape[:-1], b.shape[-1]))
    batch = broadcast_shapes(a.shape[:-2], b.shape[:-2])
    a, b = (broadcast(each, (*batch, *each.shape[-2:])) for each in (a, b))
    return record(matmul, [a, b], a.dtype, (*batch, a.shape[-2], b.shape[-1]))


matmul.meaning(np.matmul)
matmul.gradient(lambda g, out, a, b: (g @ b.mT, a.mT @ g))


@primitive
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
    batch, channels, *extents = x.shape
    spaced = np.zeros((batch, channels, *(n * step for n, step in zip(extents, input_dilation))), x.dtype)
    spaced[tuple(slice(None, None, step) for step in (1, 1, *input_dilation))] = x
    padded = padded_extents(x.shape[2:], padding, input_dilation)
    if not weight.size:  # a dilated filter with no taps spans less than nothing, and so may the padded input
        spans = zip(padded, weight.shape[2:], stride, dilation)
        return np.zeros((batch, len(weight), *((int(n) - gap * (k - 1) - 1) // step + 1 for n, k, step, gap in spans)))
    low = [0, 0, *(before for before, _ in padding)]
    high = [0, 0, *(max(int(n), 0) - have - before for n, have, before in zip(padded, spaced.shape[2:], low[2:]))]
    spaced = pad.evaluate([spaced], {"low": low, "high": high, "value": 0}, DType.of(x.dtype))
    windows = window_view(spaced, weight.shape[2:], stride, dilation)
    counts, depth = windows.shape[x.ndim :], math.prod(weight.shape[1:])
    filters = weight.reshape(groups, weight.shape[0] // groups, depth)
    out: Array = filters @ windows.reshape(batch, groups, depth, math.prod(counts))
    return out.reshape(batch, weight.shape[0], *counts)


@convolve.gradient
def _(g: Value, out: Value, x: Value, weight: Value, **attrs: Any) -> tuple[Value, Value]:
    return convolve_input_grad(g, weight, x.shape[2:], **attrs), convolve_weight_grad(g, x, weight.shape[2:], **attrs)


def _swap_within_groups(x: Value, groups: int, grouped_axis: int) -> Value:
    """Swap the first two axes. The group stays the outer part of `grouped_axis`: `[G*A, B]` becomes `[G*B, A]`."""
    first, second, *rest = x.shape
    if grouped_axis == 0:
        swapped = move_axis(x.reshape(groups, first // groups, second, *rest), 1, 2)
        return swapped.reshape(groups * second, first // groups, *rest)
    swapped = move_axis(move_axis(x.reshape(first, groups, second // groups, *rest), 0, 2), 0, 1)
    return swapped.reshape(second // groups, groups * first, *rest)


def _convolve_to(
    counts: Shape,
    x: Value,
    weight: Value,
    low: Sequence[Size],
    stride: Steps,
    dilation: Steps,
    spacing: Steps,
    groups: int,
) -> Value:
    """Convolve, with whatever high padding gives a result of spatial size `counts`."""
    spans = map(window_span, counts, weight.shape[2:], stride, dilation)
    have = padded_extents(x.shape[2:], [(before, 0) for before in low], spacing)
    padding = [(before, span - extent) for before, span, extent in zip(low, spans, have)]
    return convolve(x, weight, stride, padding, dilation, spacing, groups)


def convolve_input_grad(
    g: Value,
    weight: Value,
    extents: Shape,
    stride: Steps,
    padding: Pairs,
    dilation: Steps,
    input_dilation: Steps,
    groups: int,
) -> Value:
    """The gradient of `convolve` for an input of spatial size `extents`: the two kinds of stride change places."""
    mirrored = flip(_swap_within_groups(weight, groups, 0), range(2, weight.ndim))
    low = [step * (taps - 1) - before for step, taps, (before, _) in zip(dilation, weight.shape[2:], padding)]
    return _convolve_to(extents, g, mirrored, low, input_dilation, dilation, stride, groups)


def convolve_weight_grad(
    g: Value, x: Value, taps: Shape, stride: Steps, padding: Pairs, dilation: Steps, input_dilation: Steps, groups: int
) -> Value:
    """The gradient of `convolve` for a weight of spatial size `taps`: g is the filter, and the batch is summed over."""
    images, filters = _swap_within_groups(x, groups, 1), move_axis(g, 0, 1)
    low = [before for before, _ in padding]
    return move_axis(_convolve_to(taps, images, filters, low, dilation, stride, input_dilation, groups), 0, 1)
