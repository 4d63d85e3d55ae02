"""Lowerings of `convolve`, to what convolution kernels take: fixed filters, fixed padding, and no empty image."""

import itertools
import math
from collections.abc import Collection

import primitives as p
from decomp.exporters.instructions import convolve_transposed, plain_convolve
from decomp.exporters.lowering import Lowering, lowers
from decomp.exporters.lowering.movement import positive_part, reversed_along
from decomp.exporters.lowering.windows import Sliding, unfolded
from decomp.exporters.sizes import is_static
from primitives import DType, Node, Value
from primitives.arrays import move_axis, spread
from primitives.checks import known, simplified
from primitives.contractions import Pairs, padded_extents
from primitives.windows import Steps
from shape_infer import Size, ge, le, maximum, product, window_span

#: A filter with more taps than this, and than its result has positions, is taken for the gradient of an image.
LARGEST_USUAL_FILTER = 49


def _pad_image(x: Value, padding: Pairs) -> Value:
    return p.pad(x, [0, 0, *(low for low, _ in padding)], [0, 0, *(high for _, high in padding)])


def _fit_image(x: Value, low: list[Size], extents: list[Size]) -> Value:
    """x moved along by `low`, and padded or cropped to `extents`."""
    return _pad_image(x, [(a, simplified(wanted - have - a)) for a, wanted, have in zip(low, extents, x.shape[2:])])


def _is_weight_gradient(node: Node) -> bool:
    taps, counts = product(node.inputs[1].shape[2:]), product(node.output.shape[2:])
    if not isinstance(counts, int):
        return False
    return not isinstance(taps, int) or (taps > max(counts, LARGEST_USUAL_FILTER) and max(node.attrs["stride"]) == 1)


def _grouped_image(node: Node) -> Value:
    """The input with all its zeros put in, as `[groups, batch, channels, ...]`."""
    x, weight = node.inputs
    _, padding, _, spacing, groups = node.attrs.values()
    extents = padded_extents(x.shape[2:], padding, spacing)
    for axis, gap in enumerate(spacing, 2):
        x = spread(x, axis, gap)
    x = _fit_image(x, [low for low, _ in padding], list(map(positive_part, extents)))
    return move_axis(x.reshape(x.shape[0], groups, weight.shape[1], *x.shape[2:]), 1, 0)


def _row_products(a: Value, b: Value) -> Value:
    """`a @ b.mT`. Matrix kernels are slow on a single row, as a depthwise convolution has."""
    return p.reduce_sum(a * b, -1)[..., None] if b.shape[-2] == 1 else a @ b.mT


def _by_positions(node: Node) -> Value | None:
    """A product for each position of a weight gradient, which saves joining their slices, but reads the filter again.

    That pays unless the filter has many more rows than a slice.
    """
    weight, (stride, _, dilation, _, groups) = node.inputs[1], node.attrs.values()
    (batch, _, *counts), (filters, channels, *taps) = node.output.shape, weight.shape
    if not (_is_weight_gradient(node) and known(le(product(counts), LARGEST_USUAL_FILTER))):
        return None
    if not known(le(filters // groups, 2 * batch)):
        return None
    x, depth = _grouped_image(node), channels * product(taps)
    rows = weight.reshape(groups, filters // groups, depth)
    starts = itertools.product(*(range(0, int(count) * step, step) for count, step in zip(counts, stride)))
    slices = (p.slice(x, [0, 0, 0, *start], [groups, batch, channels, *taps], [1, 1, 1, *dilation]) for start in starts)
    out = p.concat([_row_products(rows, each.reshape(groups, batch, depth))[..., None] for each in slices], axis=-1)
    return move_axis(out.reshape(filters, batch, *counts), 1, 0)


#: For a runtime that runs op by op. A compiler fuses the slices with their joining.
weight_gradient_by_positions = Lowering([p.convolve], _by_positions)


def _as_matmul(node: Node) -> Value:
    x, weight, (stride, _, dilation, _, groups) = _grouped_image(node), node.inputs[1], node.attrs.values()
    (batch, _, *counts), (filters, channels, *taps) = node.output.shape, weight.shape
    depth, positions = channels * product(taps), batch * product(counts)
    if _is_weight_gradient(node):  # one slice for each position of the result, not for each tap
        columns = (
            unfolded(x, list(map(Sliding, counts, stride, taps, dilation)), 2).reshape(groups, positions, depth).mT
        )
    else:
        columns = unfolded(move_axis(x, 2, 1), list(map(Sliding, taps, dilation, counts, stride)), 2)
    out = weight.reshape(groups, filters // groups, depth) @ columns.reshape(groups, depth, positions)
    return move_axis(out.reshape(filters, batch, *counts), 1, 0)


def _as_plain(node: Node) -> Value:
    x, weight = node.inputs
    stride, padding, dilation, spacing, groups = node.attrs.values()
    counts, taps, lows = node.output.shape[2:], weight.shape[2:], [low for low, _ in padding]
    if max(spacing) > 1:  # compute wherever the filter meets the image, and pick from that
        reach = [gap * (count - 1) for gap, count in zip(dilation, taps)]
        filled = _pad_image(x, [(0, positive_part(1 - extent)) for extent in x.shape[2:]])
        whole = plain_convolve(filled, weight, (1,) * len(taps), list(zip(reach, reach)), dilation, spacing, groups)
        moved = _fit_image(whole, [a - b for a, b in zip(lows, reach)], [a * b for a, b in zip(counts, stride)])
        return p.slice(moved, [0] * x.ndim, node.output.shape, [1, 1, *stride])
    amounts = sum(padding, ())
    if not (is_static(*amounts) and min(amounts) >= 0 and all(known(ge(size, 1)) for size in (*counts, *x.shape[2:]))):
        computed = [simplified(maximum(count, 1)) for count in counts]
        x, padding = _fit_image(x, lows, list(map(window_span, computed, taps, stride, dilation))), [(0, 0)] * len(taps)
    return p.slice(
        plain_convolve(x, weight, stride, padding, dilation, spacing, groups), [0] * x.ndim, node.output.shape
    )


def convolving(dtypes: Collection[DType], max_rank: float = math.inf) -> Lowering:
    """The format's convolution, for an ordinary filter of its dtypes and spatial ranks; else slices and a product."""

    def apply(node: Node) -> Value:
        weight = node.inputs[1]
        ordinary = is_static(*weight.shape) and not _is_weight_gradient(node)
        return (_as_plain if ordinary and weight.dtype in dtypes and weight.ndim - 2 <= max_rank else _as_matmul)(node)

    return Lowering([p.convolve], apply)


def _if_grouped_and_dilated(node: Node) -> Value | None:
    return _as_matmul(node) if node.attrs["groups"] > 1 and max(node.attrs["dilation"]) > 1 else None


#: For a runtime whose kernel lets a NaN or an infinity between the taps reach the result.
grouped_dilation_as_matmul = Lowering([plain_convolve], _if_grouped_and_dilated)


@lowers(plain_convolve)
def input_dilation_as_transposed(
    x: Value, weight: Value, stride: Steps, padding: Pairs, dilation: Steps, input_dilation: Steps, groups: int
) -> Value | None:
    """`convolving` dilates an input only with stride 1 and full padding, which is an unpadded adjoint."""
    if max(input_dilation) == 1:
        return None
    filters, channels, *taps = weight.shape
    grouped = reversed_along(weight, range(2, x.ndim)).reshape(groups, filters // groups, channels, *taps)
    swapped = move_axis(grouped, 1, 2).reshape(groups * channels, filters // groups, *taps)
    return convolve_transposed(x, swapped, input_dilation, dilation, groups)
