"""The `convolve` that gives a weight's gradient: its filter is as large as an image, which no kernel expects."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import primitives as p
from decomp.lowerings.convolution import spaced_and_padded
from decomp.lowerings.instructions import plain_convolve
from decomp.lowerings.movement import positive_part
from decomp.lowerings.windows import Sliding, can_unroll, gather_taps, slice_taps, unfolded
from decomp.ops.convolution import conv_grad, plain_attributes
from decomp.rewrite.algebra import made_by, operands_of
from decomp.rewrite.rules import lowering, rule
from primitives import Node, Value
from primitives.arrays import move_axis, narrow
from primitives.checks import known, simplified
from primitives.ir.types import F32
from primitives.ops.contractions import Pairs
from primitives.ops.windows import Steps
from shape_infer import Shape, Size, le, product, window_span

#: A filter with more taps than this, and than its result has positions, is taken for the gradient of an image.
LARGEST_USUAL_FILTER = 49


def is_weight_gradient(node: Node, weight: Value, stride: Steps) -> bool:
    taps, positions = product(weight.shape[2:]), product(node.output.shape[2:])
    if not isinstance(positions, int):
        return False
    return not isinstance(taps, int) or (taps > max(positions, LARGEST_USUAL_FILTER) and max(stride) == 1)


def _grouped_image(node: Node) -> Value:
    """The input with all its zeros put in, as `[groups, batch, channels, ...]`."""
    x, weight = node.operands
    x = spaced_and_padded(x, node.attrs["padding"], node.attrs["input_dilation"])
    return move_axis(x.reshape(x.shape[0], node.attrs["groups"], weight.shape[1], *x.shape[2:]), 1, 0)


@lowering(p.convolve, when=is_weight_gradient)
def weight_gradient_by_matmul(node: Node, weight: Value, stride: Steps, dilation: Steps, groups: int) -> Value:
    """One product, of one slice for each position of the result rather than for each tap."""
    batch, filters, *counts = node.output.shape
    depth = product(weight.shape[1:])
    image = _grouped_image(node)
    slidings = list(map(Sliding, counts, stride, weight.shape[2:], dilation))
    rows = unfolded(image, slidings, 2, slice_taps if can_unroll(tuple(counts)) else gather_taps)
    columns = rows.reshape(groups, batch * product(counts), depth).mT
    out = weight.reshape(groups, filters // groups, depth) @ columns
    return move_axis(out.reshape(filters, batch, *counts), 1, 0)


def _pays_by_positions(node: Node, weight: Value, stride: Steps, groups: int) -> bool:
    """A product for each position reads the filter again. That pays unless it has many more rows than a slice."""
    batch, filters, *counts = node.output.shape
    return (
        is_weight_gradient(node, weight, stride)
        and known(le(product(counts), LARGEST_USUAL_FILTER))
        and known(le(filters // groups, 2 * batch))
    )


def _row_products(a: Value, b: Value) -> Value:
    """`a @ b.mT`. Matrix kernels are slow on a single row, as a depthwise convolution has."""
    return p.reduce_sum(a * b, -1)[..., None] if b.shape[-2] == 1 else a @ b.mT


@lowering(p.convolve, when=_pays_by_positions)
def weight_gradient_by_positions(node: Node, weight: Value, stride: Steps, dilation: Steps, groups: int) -> Value:
    """A product for each position, which saves joining their slices in a runtime that runs op by op."""
    batch, filters, *counts = node.output.shape
    depth = product(weight.shape[1:])
    image = _grouped_image(node)
    rows = weight.reshape(groups, filters // groups, depth)
    products = []
    for start in itertools.product(*(range(0, int(count) * step, step) for count, step in zip(counts, stride))):
        patch = p.slice(image, [0, 0, 0, *start], [groups, batch, *weight.shape[1:]], [1, 1, 1, *dilation])
        products.append(_row_products(rows, patch.reshape(groups, batch, depth))[..., None])
    return move_axis(p.concat(products, axis=-1).reshape(filters, batch, *counts), 1, 0)


def is_depthwise_gradient(node: Node, weight: Value, stride: Steps, groups: int) -> bool:
    """Each group has one image, whose channels are the batch. A small filter is known for a gradient by its swap."""
    batch, _, *counts = node.output.shape
    positions = product(counts)
    if batch != 1 or groups == 1 or not isinstance(positions, int) or positions > LARGEST_USUAL_FILTER:
        return False
    swap = made_by(p.transpose, weight)
    return is_weight_gradient(node, weight, stride) or (swap is not None and swap.attrs["axes"][:2] == (1, 0))


def _suits_rows(node: Node, weight: Value, stride: Steps, input_dilation: Steps, groups: int) -> bool:
    return (
        is_depthwise_gradient(node, weight, stride, groups)
        and weight.dtype is F32
        and max(input_dilation) == 1
        and all(known(le(1, taps)) for taps in weight.shape[2:])
    )


def _as_given(x: Value, groups: int, batch: Size) -> Value:
    """The forward op's `[batch, groups, ...]`, from before `convolve_weight_grad` swapped those, if it did."""
    swapped_shape, swap = (1, groups, batch, *x.shape[2:]), (2, 1, 0, *range(3, x.ndim + 1))
    for swapped in operands_of(p.reshape, x):
        if (node := made_by(p.transpose, swapped)) and (swapped.shape, node.attrs["axes"]) == (swapped_shape, swap):
            return node.operands[0].reshape(batch, groups, *x.shape[2:])
    return move_axis(x.reshape(groups, batch, *x.shape[2:]), 1, 0)


@lowering(p.convolve, when=_suits_rows)
def depthwise_gradient_by_rows(
    node: Node, x: Value, weight: Value, stride: Steps, padding: Pairs, dilation: Steps, groups: int
) -> Value:
    """Convolutions by a filter that is as wide as its image, which ONNX Runtime computes with no unfolded copy.

    All but the first spatial axis are merged with the batch into long rows. So one slice of the image serves every
    position along that axis which reads the same rows: a 3x3 gradient takes three slices, and not nine. The batch
    goes last, since padding and slicing then move long runs even in a small image.
    """
    _, filters, *counts = node.output.shape
    _, batch, height, *widths = weight.shape
    image = move_axis(_as_given(x, groups, batch), 0, -1)
    spans = map(window_span, counts, weight.shape[2:], stride, dilation)
    low = [before for before, _ in padding]
    high = [positive_part(span - before - size) for span, before, size in zip(spans, low, x.shape[2:])]
    filler = positive_part(1 - batch)  # a kernel takes no empty filter
    image = p.pad(image, [0, *low, 0], [0, *high, filler])
    rows = p.pad(move_axis(weight, 1, -1), [0] * x.ndim, [*[0] * (x.ndim - 1), filler])
    width = product(rows.shape[2:])
    rows = rows.reshape(filters, 1, height, width)

    period = dilation[0] if stride[0] == 1 else int(counts[0])
    starts = [range(0, int(count) * step, step) for count, step in zip(counts, stride)]
    sums: dict[tuple[int, ...], Value] = {}
    for phase in range(min(period, len(starts[0]))):
        tops = starts[0][phase::period]
        shape = [groups, height + len(tops) - 1, *widths, batch + filler]
        for others in itertools.product(*starts[1:]):
            part = p.slice(image, [0, tops[0], *others, 0], shape, [1, *dilation, 1]).reshape(1, *shape[:2], width)
            column = plain_convolve(part, rows, (1, 1), [(0, 0), (0, 0)], (1, 1), (1, 1), groups)
            sums |= {(top, *others): narrow(column, 2, at, 1) for at, top in enumerate(tops)}
    return p.concat([sums[start] for start in itertools.product(*starts)], axis=2).reshape(node.output.shape)


@rule(conv_grad, when=lambda weight, output_mask: output_mask[1] and can_unroll(weight.shape[2:]))
def conv_grad_channels_last(
    x: Value, weight: Value, out_grad: Value, output_mask: Sequence[bool], **settings: Any
) -> tuple[Value | None, Value, Value | None]:
    """The weight's gradient as a product of matrices. As a `convolve`, it would have the batch for its channels."""
    x_grad, _, bias_grad = conv_grad(
        x, weight, out_grad, output_mask=(output_mask[0], False, output_mask[2]), **settings
    )
    attrs = plain_attributes(x, weight, **settings)
    image, gradient = (out_grad, x) if settings["transposed"] else (x, out_grad)
    columns = _patches(move_axis(image, 1, -1), weight.shape[2:], gradient.shape[2:], attrs)
    count, groups = gradient.shape[0] * product(gradient.shape[2:]), attrs["groups"]
    taps, channels, filters = product(weight.shape[2:]), weight.shape[1], weight.shape[0] // groups
    columns, rows = columns.reshape(count, taps, groups, channels), move_axis(gradient, 1, -1)
    if groups == 1:
        sums = rows.reshape(count, filters).T @ columns.reshape(count, taps * channels)
    elif channels == 1:  # depthwise
        columns, rows = (each.astype(x.dtype.compute) for each in (columns, rows))
        sums = move_axis(p.reduce_sum(columns * rows.reshape(count, 1, groups, filters), 0), 0, -1).astype(x.dtype)
    else:
        columns = move_axis(columns, 2, 0).reshape(groups, count, taps * channels)
        sums = move_axis(rows.reshape(count, groups, filters), 0, -1) @ columns
    return x_grad, move_axis(sums.reshape(weight.shape[0], *weight.shape[2:], channels), -1, 1), bias_grad


def _patches(image: Value, taps: Shape, counts: Shape, attrs: Mapping[str, Any]) -> Value:
    """From `[N, ..., C]` to `[N, *counts, taps * C]`, with no axis more on the way."""
    spans = map(window_span, counts, taps, attrs["stride"], attrs["dilation"])
    low = [before for before, _ in attrs["padding"]]
    high = [simplified(span - before - size) for span, before, size in zip(spans, low, image.shape[1:])]
    image = p.pad(image, [0, *low, 0], [0, *high, 0])
    for axis in reversed(range(len(taps))):
        starts = range(0, int(taps[axis]) * attrs["dilation"][axis], attrs["dilation"][axis])
        image = p.concat([narrow(image, axis + 1, at, counts[axis], attrs["stride"][axis]) for at in starts], axis=-1)
    return image
