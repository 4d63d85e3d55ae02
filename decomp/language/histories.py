"""A scan's gradient runs its trips backward, and needs what each carry was at the start of each: its *history*."""

from collections.abc import Sequence

from primitives import Graph, Node, TensorType, Value
from primitives.control import scan, scan_parts
from primitives.ir.attributes import Attributes
from primitives.ir.builder import ValueMap, current_builder
from primitives.ir.mapping import copy_node
from primitives.ir.nesting import numbered
from primitives.ir.node import Origin, Slots


def copy_with_history(node: Node, values: ValueMap, origin: Origin | None = None) -> Slots:
    """The change for a forward pass: a scan stacks its carries too. Decomposing drops those that nothing reads."""
    origin = origin and origin._replace(failure=node.origin.failure)
    if node.op is not scan:
        return copy_node(node, values, origin)
    body, length = node.attrs["body"], node.attrs["length"]
    missing = [carry for carry, history in _stacked_carries(node).items() if history is None]
    longer = Graph(body.inputs, body.nodes, numbered([*body.outputs.values(), *missing]), body.requirements)
    types = [*(value.type for value in node.results), *(TensorType(x.dtype, (length, *x.shape)) for x in missing)]
    attrs = Attributes(node.attrs, body=longer)
    return current_builder().emit(scan, values.of(node.inputs), attrs, types, origin or node.origin)


def histories(node: Node) -> Sequence[Value]:
    """One for each carry of a scan. If the node does not give them all, the loop runs again."""
    found = [history for history in _stacked_carries(node).values() if history is not None]
    if len(found) == node.attrs["carries"]:
        return found
    again, *_ = copy_with_history(node, ValueMap(zip(node.operands, node.operands)))
    assert again is not None and again.node is not None
    return histories(again.node)


def _stacked_carries(node: Node) -> dict[Value, Value | None]:
    """For each carry among the body's inputs, the result that stacks it."""
    body, count = node.attrs["body"], node.attrs["carries"]
    stacks = dict(zip(list(body.outputs.values())[count:], node.results[count:]))
    return {carry: stacks.get(carry) for carry in scan_parts(node, list(body.inputs.values())).carries}
