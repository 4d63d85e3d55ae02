"""Holding every i64 as an i32, and requiring of the sizes that this loses nothing."""

from contextlib import suppress
from typing import Any

import numpy as np

import primitives as p
from decomp.decomposition.limits.magnitudes import EXTREMES, Magnitudes
from decomp.decomposition.limits.outlines import outline
from decomp.language.composite import Composite
from decomp.language.templates import signature_of
from decomp.language.variants import INDICES_IN_I32
from decomp.rewrite.simplifier import Simplifier
from primitives import Graph, Node, TensorType, Value
from primitives.control import read_size
from primitives.ir.attributes import Attributes
from primitives.ir.builder import Builder, ValueMap, current_builder
from primitives.ir.graph import read_only
from primitives.ir.mapping import copy_node, map_nodes
from primitives.ir.node import Slots
from primitives.ir.types import I32, I64
from shape_infer import DecompError, Facts, ShapeError, le

#: The primitives that take or give only i64.
_NEED_A_VARIANT = (p.iota, p.dim, p.argsort, p.uniform)
_REASON = "The target holds indices in i32."


def _narrow_type(type: TensorType) -> TensorType:
    return TensorType(I32, type.shape) if type.dtype is I64 else type


def _saturated(numbers: Any) -> Any:
    return np.clip(numbers, I32.lowest, I32.highest).astype(np.int32)


def in_i32(node: Node) -> Node:
    """The outline of what the node becomes."""
    if node.op is read_size or all(x.dtype is not I64 for x in (*node.operands, *node.results)):
        return node
    narrow = outline(node, _narrow_type)
    if node.op in _NEED_A_VARIANT or (isinstance(node.op, Composite) and not _takes_i32(node.op, narrow)):
        return outline(node, _narrow_type, INDICES_IN_I32)
    if node.op is p.constant:
        narrow.attrs = Attributes(value=read_only(_saturated(node.attrs["value"])))
    elif node.op is p.pad:
        narrow.attrs = Attributes(node.attrs, value=int(_saturated(node.attrs["value"])))
    elif node.op is p.cast:
        narrow.attrs = Attributes(dtype=narrow.output.dtype)
    return narrow


def _takes_i32(op: Composite[..., Any], narrow: Node) -> bool:
    with suppress(DecompError):
        types = op.template(signature_of(narrow.inputs, Facts()), narrow.attrs).types
        return [type and type.dtype for type in types] == [None if x is None else x.dtype for x in narrow.outputs]
    return False


def overflows(graph: Graph) -> dict[Node, str]:
    """The nodes whose integers are too large for i32 at every size, each with the reason."""
    facts = Facts(graph.requirements)
    computing = {
        node: f"it may reach {size}"
        for node, sizes in Magnitudes(graph).demands.items()
        for size in sizes
        if facts.decide(le(size, I32.highest)) is False
    }
    stored = _stored_overflows(graph)
    return computing | {node: stored[x] for node in graph.nodes for x in node.operands if x in stored}


def _stored_overflows(graph: Graph) -> dict[Value, str]:
    found = {}
    for name, array in graph.stored.items():
        if graph.inputs[name].dtype is I64:
            lost = array[(array != _saturated(array)) & ~np.isin(array, EXTREMES)]
            if lost.size:
                found[graph.inputs[name]] = f"the stored value of {name} holds {lost[0]}"
    return found


class _NarrowBuilder(Simplifier):
    """It shares the nodes that have become equal, and brings in no others."""

    def __init__(self) -> None:
        super().__init__(lambda node: False)

    def placeholder(self, type: TensorType) -> Value:
        return super().placeholder(_narrow_type(type))

    def of_same_kind(self) -> Builder:
        return _NarrowBuilder()


def with_i32_indices(graph: Graph) -> Graph:
    """For a graph that has no `overflows`."""
    if unread := list(_stored_overflows(graph).values()):
        raise ShapeError(f"The target holds indices in i32, but {unread[0]}.")
    with _NarrowBuilder() as builder:
        values = map_nodes(graph.nodes, builder.adopt_inputs(graph), _narrow)
    for name, array in graph.stored.items():
        if graph.inputs[name].dtype is I64:
            builder.stored[name] = read_only(_saturated(array))
    for node, sizes in Magnitudes(graph).demands.items():
        for size in sizes:
            builder.facts.require(le(size, I32.highest), _REASON, node.describe())
    return builder.finish(values.named(graph.outputs))


def _narrow(node: Node, values: ValueMap) -> Slots:
    narrow = in_i32(node)
    if narrow is node:
        return copy_node(node, values)
    inputs = values.of(node.inputs)
    if node.op is p.cast and narrow.operands[0].dtype is narrow.output.dtype:
        return inputs
    types = [None if x is None else x.type for x in narrow.outputs]
    return current_builder().emit(narrow.op, inputs, narrow.attrs, types, node.origin)
