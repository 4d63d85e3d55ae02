"""For a format that broadcasts as NumPy does."""

from decomp.rewrite.algebra import unbroadcast
from primitives import Graph, Node, Value
from primitives.ir.builder import ValueMap
from primitives.ir.mapping import copy_node, rebuild
from primitives.ir.node import Slots
from primitives.ir.op import Trait


def with_implicit_broadcasts(graph: Graph) -> Graph:
    """The graph with each elementwise node reading its operands from before their broadcasts."""
    return rebuild(graph, _on_smallest_operands)


def _on_smallest_operands(node: Node, values: ValueMap) -> Slots:
    if node.op.has(Trait.ELEMENTWISE) and len(node.inputs) > 1:
        node = Node(node.op, _smallest_operands(node), node.attrs, node.origin, node.outputs)
    return copy_node(node, values)


def _smallest_operands(node: Node) -> tuple[Value, ...]:
    """The first stays whole if the small ones would not give the result's shape."""
    operands = tuple(map(unbroadcast, node.operands))
    for axis in range(-node.output.ndim, 0):
        full_sizes = [operand.shape[axis] for operand in node.operands]
        if not any(operand.ndim >= -axis and operand.shape[axis] in full_sizes for operand in operands):
            return node.operands[0], *operands[1:]
    return operands
