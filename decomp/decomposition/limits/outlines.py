"""A node's outline is what a later pass will make of it. It is in no graph, but a target can judge it already."""

from collections.abc import Callable

from decomp.language.variants import Conversion, variant
from primitives import Node, TensorType, Value
from primitives.ir.attributes import Attributes


def outline(node: Node, retype: Callable[[TensorType], TensorType], conversion: Conversion | None = None) -> Node:
    """The node on tensors of other types; with a `conversion`, as that variant of its op."""
    inputs = tuple(None if x is None else Value(retype(x.type), x.node, x.scope) for x in node.inputs)
    result = Node(node.op, inputs, node.attrs, node.origin)
    result.outputs = tuple(None if x is None else Value(retype(x.type), result, x.scope) for x in node.outputs)
    if conversion is not None:
        result.op = variant(node.op, conversion)
        result.attrs = Attributes({**node.attrs, conversion.attribute: conversion.setting})
    return result
