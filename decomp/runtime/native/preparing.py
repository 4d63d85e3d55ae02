"""Bringing a graph of primitives to the narrower form that the rest of the backend handles.

Afterwards arithmetic sees only i32, i64, f32, f64 and (elementwise) bool; a convolution reads nothing outside its
input; and sizes that are known to be equal are spelled alike.
"""

import primitives as p
from decomp.runtime.native.convolutions import prepare_convolution
from primitives import DType, Graph, Node, TensorType, Value
from primitives.arrays import expand_dims
from primitives.builder import Builder, record
from primitives.node import map_sizes
from primitives.op import Op
from shape_infer import Condition, Facts

_WIDER = {DType.F16: DType.F32, DType.BF16: DType.F32, DType.I8: DType.I32, DType.U8: DType.I32}
_ARITHMETIC = frozenset[Op]({p.exp, p.log, p.sqrt, p.tanh, p.erf, p.sin, p.cos, p.atan, p.floor}) | {
    p.add, p.sub, p.mul, p.div, p.pow
}  # fmt: skip
_ACCUMULATING = frozenset[Op](
    {p.reduce_sum, p.reduce_max, p.cumsum, p.cumprod, p.scatter_add, p.fold, p.matmul, p.convolve}
)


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
        result = prepare_convolution(inputs[0], inputs[1], shape, attrs)
    elif op is p.matmul and not dtype.is_float:
        result = p.reduce_sum(expand_dims(inputs[0], -1) * expand_dims(inputs[1], -3), -2)
    else:
        result = record(op, inputs, wider, shape, **attrs)
    if op is p.reduce_max and wider is DType.I32 is not dtype:
        result = p.where(result < int(dtype.lowest), int(dtype.lowest), result)  # an empty row gave i32's lowest
    return result.astype(dtype)
