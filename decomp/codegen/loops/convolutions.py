"""A convolution in the form that suits it: a contraction that stays within its input, or sums that can fuse.

A depthwise filter reuses too little to gain from a contraction, and neither do its two gradients.
"""

import itertools
import math

import primitives as p
from decomp.codegen.loops.storing import MAX_UNROLLED_TERMS
from decomp.lowerings.instructions import valid_convolve
from decomp.rewrite.rules import lowering
from primitives import Node, Value
from primitives.arrays import flip, move_axis, spread
from primitives.checks import known
from primitives.ops.contractions import Pairs
from primitives.ops.windows import Steps
from shape_infer import Shape, Size, le, maximum, product, window_span

#: Past this many phases, the zeros of an input dilation are written out.
_MAX_PHASES = 1024
#: The most results of a channel that are plain sums, and the most of those that are made in one pass.
_MAX_SUMS, _MAX_SIBLING_SUMS = 64, 9


@lowering(p.convolve)
def convolve_within_input(
    node: Node,
    x: Value,
    weight: Value,
    stride: Steps,
    padding: Pairs,
    dilation: Steps,
    input_dilation: Steps,
    groups: int,
) -> Value:
    """Pad x by whole elements, leaving low paddings below the input dilation. High ones only decide the shape."""
    shape, spacings = node.output.shape, list(input_dilation)
    too_many_phases = math.prod(spacings) > _MAX_PHASES
    for axis, gap in enumerate(dilation):
        if too_many_phases or math.gcd(spacings[axis], gap) > 1:
            x, spacings[axis] = spread(x, 2 + axis, spacings[axis]), 1
    x, left_over = _padded_for(node, x, padding, tuple(spacings))
    return valid_convolve(x, weight, shape, stride, left_over, dilation, tuple(spacings), groups)


def _padded_for(node: Node, x: Value, padding: Pairs, spacings: Steps) -> tuple[Value, Shape]:
    """x with all that the convolution reads, and what is left of each low padding."""
    low, high, left_over = [], [], []
    taps = node.operands[1].shape[2:]
    spans = map(window_span, node.output.shape[2:], taps, node.attrs["stride"], node.attrs["dilation"])
    for size, span, spacing, (before, _) in zip(x.shape[2:], spans, spacings, padding):
        low.append(before // spacing)
        left_over.append(before % spacing)
        needed = maximum((span - 1 - before % spacing) // spacing + 1, 0)
        high.append(0 if known(le(needed, size + low[-1])) else needed - size - low[-1])
    return p.pad(x, [0, 0, *low], [0, 0, *high]), tuple(left_over)


def _is_at_most(count: Size, limit: int) -> bool:
    return isinstance(count, int) and 0 < count <= limit


def _is_small_depthwise(weight: Value, groups: int) -> bool:
    return _is_at_most(product(weight.shape[2:]), MAX_UNROLLED_TERMS) and weight.shape[:2] == (groups, 1)


def _is_dense_depthwise(weight: Value, input_dilation: Steps, groups: int) -> bool:
    return _is_small_depthwise(weight, groups) and max(input_dilation) == 1


def _per_tap(weight: Value) -> Value:
    """A depthwise filter, with an axis of one position for each axis of taps."""
    return weight.reshape(weight.shape[0], *weight.shape[2:], *[1] * (weight.ndim - 2))


@lowering(valid_convolve, when=_is_dense_depthwise)
def depthwise_as_short_sum(x: Value, weight: Value, shape: Shape, stride: Steps, dilation: Steps) -> Value:
    taps = weight.shape[2:]
    windows = p.window(x, taps, stride, dilation)
    needed = p.slice(windows, [0] * windows.ndim, (*shape[:2], *taps, *shape[2:]))
    return p.reduce_sum(needed * _per_tap(weight), tuple(range(2, x.ndim)))


def _is_spreading_depthwise(weight: Value, stride: Steps, input_dilation: Steps, groups: int) -> bool:
    has_few_phases = 1 < math.prod(input_dilation) <= MAX_UNROLLED_TERMS
    return _is_small_depthwise(weight, groups) and max(stride) == 1 and has_few_phases


@lowering(p.convolve, when=_is_spreading_depthwise)
def depthwise_as_fold(
    node: Node, x: Value, weight: Value, padding: Pairs, dilation: Steps, input_dilation: Steps
) -> Value:
    """As in the input gradient of a strided filter: each element of x adds a window to the result."""
    taps, spatial = weight.shape[2:], range(2, x.ndim)
    windows = x.reshape(*x.shape[:2], *[1] * len(taps), *x.shape[2:]) * _per_tap(flip(weight, spatial))
    extents = list(map(window_span, x.shape[2:], taps, input_dilation, dilation))
    low = [before - (count - 1) * gap for (before, _), count, gap in zip(padding, taps, dilation)]
    high = [size - extent - before for size, extent, before in zip(node.output.shape[2:], extents, low)]
    return p.pad(p.fold(windows, extents, input_dilation, dilation), [0, 0, *low], [0, 0, *high])


def _has_few_long_sums(node: Node, weight: Value, input_dilation: Steps, groups: int) -> bool:
    shape = node.output.shape
    has_few = groups > 1 and shape[:2] == (1, groups) and _is_at_most(product(shape[2:]), _MAX_SUMS)
    return has_few and max(input_dilation) == 1 and not _is_small_depthwise(weight, groups)


@lowering(p.convolve, when=_has_few_long_sums)
def depthwise_as_long_sums(
    node: Node, x: Value, weight: Value, stride: Steps, padding: Pairs, dilation: Steps, input_dilation: Steps
) -> Value:
    """As in a weight gradient, whose channels are the batch. One pass over a plane makes several results' sums."""
    (groups, channels, *extents), places = weight.shape, tuple(map(int, node.output.shape[2:]))
    # These steps undo those of the gradient one by one, so the forward pass's padded image is used again.
    by_channel = p.transpose(x.reshape(1, groups, channels, *x.shape[2:]), (2, 1, 0, *range(3, x.ndim + 1)))
    planes, _ = _padded_for(node, by_channel.reshape(channels, groups, *x.shape[2:]), padding, input_dilation)
    windows = p.window(planes, places, dilation, stride)
    looped = next((at for at in range(len(places)) if math.prod(places[at:]) <= _MAX_SIBLING_SUMS), len(places))
    part = (channels, groups, *places[:looped], *[1] * (len(places) - looped), *extents)
    factors = move_axis(weight, 0, 1).reshape(channels, groups, *[1] * len(places), *extents)
    sums = []
    for place in itertools.product(*map(range, places[looped:])):
        window = p.slice(windows, [*[0] * (2 + looped), *place, *[0] * len(extents)], part)
        sums.append(p.reduce_sum(window * factors, range(2 + len(places), len(part))))
    return p.reduce_sum(p.concat(*sums, axis=-1), 0).reshape(node.output.shape)
