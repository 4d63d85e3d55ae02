"""The `convolve` that gives a weight's gradient: its filter is as large as an image, which no kernel expects."""

import itertools

import primitives as p
from decomp.lowerings.convolution import spaced_and_padded
from decomp.lowerings.windows import Sliding, can_unroll, gather_taps, slice_taps, unfolded
from decomp.rewrite.rules import lowering
from primitives import Node, Value
from primitives.arrays import move_axis
from primitives.checks import known
from primitives.ops.windows import Steps
from shape_infer import le, product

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
