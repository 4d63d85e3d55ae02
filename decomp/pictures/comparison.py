"""One op beside its decomposition."""

from collections.abc import Sequence

from decomp.decomposition.decomposing import rewrite
from decomp.decomposition.registry import find_op
from decomp.decomposition.rulebook import Rulebook
from decomp.pictures.boxes import counted
from decomp.pictures.diagram import OP, PASS, Diagram, Group, printable
from decomp.pictures.view import View
from decomp.pictures.viewing import diagram_of
from primitives import Graph, Node, Value
from primitives.ir.builder import Builder, ValueMap
from primitives.ir.mapping import copy_node, rebuild
from primitives.ir.node import Origin, Slots
from primitives.ir.op import Op
from shape_infer import DecompError, Facts
from shape_infer.errors import did_you_mean


def comparison_of(node: Node, graph: Graph, book: Rulebook) -> Diagram:
    """A node of `graph` or of its decomposition, and what the rules make of that node alone."""
    before = _alone(node, graph)
    after = rewrite(before, book)
    left, right = (diagram_of(each, View(has_frames=True)) for each in (before, _one_rule_down(after)))
    size = counted(sum(after.op_counts().values()), "node")
    parts = [Group("before", "", PASS, left.parts), Group("after", size, OP, right.parts)]
    caption = node.origin._replace(rules=()).describe(node.op.name)
    return Diagram(parts, {**left.names, **right.names}, [printable(caption)])


def first_node(graph: Graph, view: View, given: str | Op) -> Node:
    """The first node in view of the op that is given as itself or by name."""
    if view.fold is not None:
        raise DecompError("explain draws one node, so there is nothing to fold. Leave out fold.")
    view.check(graph)
    nodes = [node for node, _ in view.nodes_in_focus(graph)]
    op = find_op(given, among={node.op.qualified_name for node in nodes})
    for node in nodes:
        if node.op.qualified_name == op.qualified_name:
            return node
    advice = did_you_mean(op.name, dict.fromkeys(node.op.spelling for node in nodes))
    raise DecompError(f"{'The graph' if view.is_whole else 'That part of the graph'} has no {op.name} node.{advice}")


def _alone(node: Node, graph: Graph) -> Graph:
    """A graph of that one node, with the names of the op's own parameters and results."""
    op = node.op
    input_names = [*op.input_names, *(f"{op.variadic}{at}" for at in range(len(node.inputs) - len(op.input_names)))]
    output_names = getattr(op, "output_names", ())
    if len(output_names) != len(node.outputs):
        output_names = ["out"] if len(node.outputs) == 1 else [f"out{at}" for at in range(len(node.outputs))]
    with Builder() as builder:
        builder.facts = Facts(graph.requirements)
        inputs = tuple(None if value is None else builder.placeholder(value.type) for value in node.inputs)
        builder.inputs = _named(input_names, inputs)
        types = [None if value is None else value.type for value in node.outputs]
        return builder.finish(_named(output_names, builder.emit(op, inputs, node.attrs, types, Origin())))


def _named(names: Sequence[str], values: Sequence[Value | None]) -> dict[str, Value]:
    return {name: value for name, value in zip(names, values) if value is not None}


def _one_rule_down(graph: Graph) -> Graph:
    """Every node comes from the one op, so the frames show the ops of its body instead."""

    def copy(node: Node, values: ValueMap) -> Slots:
        return copy_node(node, values, Origin(rules=node.origin.rules[1:]))

    return rebuild(graph, copy)
