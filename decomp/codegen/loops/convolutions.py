"""A convolution in the form that suits it: a contraction that stays within its input, or a short sum."""

import math

import primitives as p
from decomp.codegen.loops.storing import MAX_UNROLLED_TERMS
from decomp.lowerings.instructions import valid_convolve
from decomp.rewrite.rules import lowering
from primitives import Node, Value
from primitives.arrays import spread
from primitives.checks import known
from primitives.ops.contractions import Pairs
from primitives.ops.windows import Steps
from shape_infer import Shape, le, maximum, product, window_span

#: Past this many phases, the zeros of an input dilation are written out.
_MAX_PHASES = 1024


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
    low, high, left_over = [], [], []
    spans = map(window_span, shape[2:], weight.shape[2:], stride, dilation)
    for size, span, spacing, (before, _) in zip(x.shape[2:], spans, spacings, padding):
        low.append(before // spacing)
        left_over.append(before % spacing)
        needed = maximum((span - 1 - before % spacing) // spacing + 1, 0)
        high.append(0 if known(le(needed, size + low[-1])) else needed - size - low[-1])
    x = p.pad(x, [0, 0, *low], [0, 0, *high])
    return valid_convolve(x, weight, shape, stride, tuple(left_over), dilation, tuple(spacings), groups)


def _is_small_depthwise(weight: Value, input_dilation: Steps, groups: int) -> bool:
    terms = product(weight.shape[2:])
    is_short = isinstance(terms, int) and 0 < terms <= MAX_UNROLLED_TERMS
    return is_short and weight.shape[:2] == (groups, 1) and max(input_dilation) == 1


@lowering(valid_convolve, when=_is_small_depthwise)
def depthwise_as_short_sum(x: Value, weight: Value, shape: Shape, stride: Steps, dilation: Steps) -> Value:
    """A small depthwise filter reuses too little to gain from a contraction. As a short sum, it can fuse."""
    taps = weight.shape[2:]
    windows = p.window(x, taps, stride, dilation)
    needed = p.slice(windows, [0] * windows.ndim, (*shape[:2], *taps, *shape[2:]))
    return p.reduce_sum(needed * weight.reshape(shape[1], *taps, *[1] * len(taps)), tuple(range(2, x.ndim)))
