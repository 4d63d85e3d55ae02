"""What IREE 3.14 cannot compile or gets wrong, and what a module has in its place.

IREE takes only static modules, so dynamic ones go without these.
"""

from collections.abc import Sequence

import primitives as p
from decomp.lowerings import arithmetic, convolution, sines
from decomp.lowerings.instructions import add_at, opaque, plain_convolve, reverse
from decomp.lowerings.precision import in_float64
from decomp.rewrite.algebra import made_by, operands_of
from decomp.rewrite.rules import lowering
from primitives import Graph, Node, Value
from primitives.ir.mapping import all_nodes
from primitives.ir.op import Trait
from primitives.ops.contractions import Pairs
from primitives.ops.windows import Steps
from shape_infer import Size, window_span


def _is_grouped_and_dilated(groups: int, dilation: Sequence[int]) -> bool:
    """There IREE's kernel lets a NaN or an infinity between the taps reach the result."""
    return groups > 1 and max(dilation) > 1


def _is_strided_slice(x: Value) -> bool:
    (source,) = operands_of(p.cast, x) or (x,)
    node = made_by(p.slice, source)
    return node is not None and max(node.attrs["step"]) > 1


@lowering(reverse, when=_is_strided_slice)
def _reverse_after_a_barrier(x: Value, axes: Sequence[int]) -> Value:
    """IREE fails to compile the two together."""
    return reverse(opaque(x), axes)


def _past_a_lone_window(node: Node) -> list[Size]:
    """How much of each padded axis lies after its only window; 0 for an axis that has several."""
    x, weight = node.operands
    padding, stride, dilation = (node.attrs[name] for name in ("padding", "stride", "dilation"))
    axes = zip(node.output.shape[2:], x.shape[2:], padding, weight.shape[2:], stride, dilation)
    return [
        low + extent + high - window_span(1, taps, step, gap) if count == 1 and step > 1 else 0
        for count, extent, (low, high), taps, step, gap in axes
    ]


@lowering(plain_convolve, when=lambda node: any(excess != 0 for excess in _past_a_lone_window(node)))
def _convolve_without_excess(
    node: Node, x: Value, weight: Value, stride: Steps, padding: Pairs, dilation: Steps, groups: int
) -> Value:
    """Along an axis with one window, IREE expects the padded image to end where that window does."""
    highs = [high - excess for (_, high), excess in zip(padding, _past_a_lone_window(node))]
    image = p.pad(x, [0, 0, *(low for low, _ in padding)], [0, 0, *highs])
    return plain_convolve(image, weight, stride, [(0, 0)] * len(stride), dilation, (1,) * len(stride), groups)


WORKAROUNDS = [
    # It cannot link these in float64.
    in_float64(arithmetic.tanh_by_exp),
    in_float64(arithmetic.atan_by_polynomial),
    sines.sin_by_series,
    sines.cos_by_series,
    arithmetic.pow_of_magnitude,
    convolution.convolve_by_matmul.only(_is_grouped_and_dilated, on=plain_convolve),
    _reverse_after_a_barrier,
    _convolve_without_excess,
]


def outputs_to_shield(graph: Graph) -> set[Value]:
    """The outputs that need a barrier: IREE scatters into an input's memory even if that input is returned too."""
    if graph.size_names or not any(node.op is add_at for node in all_nodes(graph)):
        return set()
    return {value for value in graph.outputs.values() if _is_view_of_an_input(value)}


def _is_view_of_an_input(value: Value) -> bool:
    while value.node is not None and value.node.op.has(Trait.VIEW):
        value = value.node.operands[0]
    return value.node is None
