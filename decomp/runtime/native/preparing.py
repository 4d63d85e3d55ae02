"""Bringing a graph of primitives to the narrower form that the rest of the backend handles.

Afterwards arithmetic sees only i32, i64, f32, f64 and (elementwise) bool; a convolution reads nothing outside its
input; and sizes that are known to be equal are spelled alike.
"""

import math
from collections.abc import Mapping
from typing import Any

import primitives as p
from decomp.runtime.native.storing import MAX_UNROLLED_TERMS
from primitives import DType, Graph, Node, TensorType, Value
from primitives.arrays import expand_dims, spread
from primitives.builder import Builder, record
from primitives.checks import known
from primitives.node import Attributes, map_sizes
from primitives.op import Op
from shape_infer import Condition, Facts, Shape, le, maximum, product, window_span

_WIDER = {DType.F16: DType.F32, DType.BF16: DType.F32, DType.I8: DType.I32, DType.U8: DType.I32}
_ARITHMETIC = frozenset[Op]({p.exp, p.log, p.sqrt, p.tanh, p.erf, p.sin, p.cos, p.atan, p.floor}) | {
    p.add, p.sub, p.mul, p.div, p.pow
}  # fmt: skip
_ACCUMULATING = frozenset[Op](
    {p.reduce_sum, p.reduce_max, p.cumsum, p.cumprod, p.scatter_add, p.fold, p.matmul, p.convolve}
)
#: Past this many phases, the zeros of an input dilation are written out.
_MAX_PHASES = 1024


class _Rebuilder(Builder):
    def require(self, condition: Condition, reason: str = "") -> None:
        """The new nodes need only what the old ones have required already."""


def prepare(graph: Graph) -> Graph:
    with _Rebuilder() as builder:
        facts = builder.facts = Facts(graph.requirements)
        values = {
            value: builder.input(name, TensorType(value.dtype, map_sizes(value.shape, facts.simplify)))
            for name, value in graph.inputs.items()
        }
        for node in graph.nodes:
            builder.origin = node.origin
            values[node.output] = _prepared(node, [values[value] for value in node.inputs], facts)
    return builder.finish({name: values[value] for name, value in graph.outputs.items()})


def _prepared(node: Node, inputs: list[Value], facts: Facts) -> Value:
    op, dtype = node.op, node.output.dtype
    shape, attrs = map_sizes(node.output.shape, facts.simplify), node.attrs.map_sizes(facts.simplify)
    if op is p.stop_gradient:
        return inputs[0]
    if op is p.argsort:
        inputs = [inputs[0].astype(DType.F64 if inputs[0].dtype.is_float else DType.I64)]
    wider = dtype
    if op in _ARITHMETIC or op in _ACCUMULATING:
        wider = DType.I32 if dtype is DType.BOOL and op in _ACCUMULATING else _WIDER.get(dtype, dtype)
        inputs = [value.astype(wider) if value.dtype is dtype else value for value in inputs]
    if op is p.convolve:
        result = _convolve_within_bounds(inputs[0], inputs[1], shape, attrs)
    elif op is p.matmul and not dtype.is_float:
        result = p.reduce_sum(expand_dims(inputs[0], -1) * expand_dims(inputs[1], -3), -2)
    else:
        result = record(op, inputs, wider, shape, **attrs)
    if op is p.reduce_max and wider is DType.I32 is not dtype:
        result = p.where(result < int(dtype.lowest), int(dtype.lowest), result)  # an empty row gave i32's lowest
    return result.astype(dtype)


def _convolve_within_bounds(x: Value, weight: Value, shape: Shape, attrs: Mapping[str, Any]) -> Value:
    """Pad x by whole elements, leaving low paddings below the input dilation. High ones only decide `shape`."""
    spacings = list(attrs["input_dilation"])
    too_many_phases = math.prod(spacings) > _MAX_PHASES
    for axis, dilation in enumerate(attrs["dilation"]):
        if too_many_phases or math.gcd(spacings[axis], dilation) > 1:
            x, spacings[axis] = spread(x, 2 + axis, spacings[axis]), 1
    low, high, left_over = [], [], []
    spans = map(window_span, shape[2:], weight.shape[2:], attrs["stride"], attrs["dilation"])
    for size, span, spacing, (before, _) in zip(x.shape[2:], spans, spacings, attrs["padding"]):
        low.append(before // spacing)
        left_over.append((before % spacing, 0))
        needed = maximum((span - 1 - before % spacing) // spacing + 1, 0)
        high.append(0 if known(le(needed, size + low[-1])) else needed - size - low[-1])
    settings = Attributes(attrs, padding=tuple(left_over), input_dilation=tuple(spacings))
    x = p.pad(x, [0, 0, *low], [0, 0, *high])
    if _is_a_small_filter_per_channel(weight, settings):
        return _filter_each_channel(x, weight, shape, settings)
    return record(p.convolve, [x, weight], x.dtype, shape, **settings)


def _is_a_small_filter_per_channel(weight: Value, attrs: Mapping[str, Any]) -> bool:
    taps = product(weight.shape[2:])
    is_small = isinstance(taps, int) and 0 < taps <= MAX_UNROLLED_TERMS
    return is_small and weight.shape[:2] == (attrs["groups"], 1) and set(attrs["input_dilation"]) == {1}


def _filter_each_channel(x: Value, weight: Value, shape: Shape, attrs: Mapping[str, Any]) -> Value:
    """Such a convolution reuses too little to gain from a contraction. As a short sum it fuses with its neighbours."""
    taps, stride, dilation = weight.shape[2:], attrs["stride"], attrs["dilation"]
    windows = record(
        p.window, [x], x.dtype, (*shape[:2], *taps, *shape[2:]), size=taps, stride=stride, dilation=dilation
    )
    return p.reduce_sum(windows * weight.reshape(shape[1], *taps, *[1] * len(taps)), tuple(range(2, x.ndim)))
