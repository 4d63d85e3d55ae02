"""Rewriting a graph of primitives until each node is one op of a format, and right in that format's runtimes.

Unlike a rule, a lowering sees the nodes before it and all that the graph requires of its sizes. So it adds a guard
for an empty tensor only where one can be empty.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import primitives as p
from decomp.exporters.instructions import bit_xor, less_equal, truncated_div
from decomp.rewrite.algebra import made_by
from decomp.rewrite.rules import Rule
from decomp.rewrite.simplifier import Simplifier
from primitives import DType, Graph, Node, TensorType, Value
from primitives.arrays import full
from primitives.builder import Builder
from primitives.node import Attributes, Origin
from primitives.op import Op

#: The elementwise ops of several operands.
BROADCASTING = (p.add, p.sub, p.mul, p.div, p.pow, p.less, p.equal, p.where, less_equal, truncated_div, bit_xor)


class Lowering(NamedTuple):
    ops: Sequence[Op]
    #: Records what takes the place of a node of one of `ops`, or returns None to leave it.
    apply: Callable[[Node], Value | None]


def lowers(*ops: Op) -> Callable[[Callable[..., Value | None]], Lowering]:
    """Make a lowering from a function that takes the ops' arguments."""
    return lambda function: Lowering(ops, lambda node: function(*node.inputs, **node.attrs))


def in_float64(rule: Rule) -> Lowering:
    """Use a rule for one function, in float64 alone."""
    return lowers(rule.root)(lambda x: rule.replacement.function(x) if x.dtype is DType.F64 else None)


def widening(wider: Mapping[DType, DType], *ops: Op) -> Lowering:
    """Compute `ops` in a wider dtype, and convert the result back."""

    def apply(node: Node) -> Value | None:
        if not any(x.dtype in wider for x in node.inputs):
            return None
        result: Value = node.op.build(*(x.astype(wider.get(x.dtype, x.dtype)) for x in node.inputs), **node.attrs)
        return result.astype(node.output.dtype)

    return Lowering(ops, apply)


def operands_of(op: Op, value: Value) -> tuple[Value, ...]:
    """What `op` made `value` from; nothing if another op made it."""
    node = made_by(op, value)
    return node.inputs if node else ()


def unbroadcast(value: Value) -> Value:
    return next(iter(operands_of(p.broadcast, value)), value)


def _without_empty_tensors(node: Node) -> Value | None:
    """Where a size is fixed at 0, the result is known, and no runtime is left to stumble over it."""
    out = node.output
    if node.op in (p.constant, p.broadcast) or not any(0 in value.shape for value in (out, *node.inputs)):
        return None
    if node.op is p.scatter_add and 0 not in out.shape:
        unchanged: Value = node.inputs[0]
        return unchanged
    return full(out.shape, out.dtype.lowest if node.op is p.reduce_max else node.attrs.get("value", 0), out.dtype)


class _Lowerer(Simplifier):
    """Gives each new node to the first lowering that takes it. What that records is lowered in turn."""

    def __init__(self, lowerings: Sequence[Lowering]) -> None:
        super().__init__()
        self._lowerings = defaultdict[Op, list[Callable[[Node], Value | None]]](list)
        for lowering in lowerings:
            for op in lowering.ops:
                self._lowerings[op].append(lowering.apply)
        self._final: dict[Node, tuple[Any, ...]] = {}

    def emit(
        self, op: Op, inputs: tuple[Any, ...], attrs: Attributes, types: Sequence[TensorType | None], origin: Origin
    ) -> tuple[Any, ...]:
        outputs = super().emit(op, inputs, attrs, types, origin)
        node = outputs[0].node
        if node is None:
            return outputs
        if node not in self._final:
            self._final[node] = outputs
            results = (apply(node) for apply in (_without_empty_tensors, *self._lowerings[node.op]))
            self._final[node] = next(((result,) for result in results if result is not None), outputs)
        return self._final[node]


def lower(graph: Graph, lowerings: Sequence[Lowering]) -> Graph:
    with _Lowerer(lowerings) as builder:
        values = builder.adopt_inputs(graph)
        for node in graph.nodes:
            builder.copy(node, values)
    return builder.finish({name: values[value] for name, value in graph.outputs.items()})


def with_implicit_broadcasts(graph: Graph) -> Graph:
    """For a format that broadcasts as NumPy does: elementwise nodes read their operands from before the broadcast."""
    builder = Builder()
    values = builder.adopt_inputs(graph)
    for node in graph.nodes:
        operands = _smallest_operands(node) if node.op in BROADCASTING else node.inputs
        inputs = tuple(values[operand] for operand in operands)
        (values[node.output],) = builder.emit(node.op, inputs, node.attrs, [node.output.type], node.origin)
    return builder.finish({name: values[value] for name, value in graph.outputs.items()})


def _smallest_operands(node: Node) -> list[Value]:
    operands = [unbroadcast(operand) for operand in node.inputs]
    for axis in range(-node.output.ndim, 0):
        full_sizes = [operand.shape[axis] for operand in node.inputs]
        if not any(operand.ndim >= -axis and operand.shape[axis] in full_sizes for operand in operands):
            return [node.inputs[0], *operands[1:]]
    return operands
