"""Which side of a loop's border a value is computed on, when it is the same in every trip.

An operand of a loop or a branch gets memory. So a broadcast or a constant moves in, where it is only index arithmetic.
Real work that no trip changes, such as widening a weight, moves out.
"""

from collections.abc import Sequence
from itertools import compress, takewhile

import primitives as p
from decomp.rewrite.algebra import made_by
from decomp.rewrite.pruning import pruned
from decomp.rewrite.simplifier import Simplifier
from primitives import Graph, Node, Value
from primitives.control import scan, scan_parts
from primitives.ir.attributes import Attributes
from primitives.ir.builder import Builder, ValueMap, current_builder
from primitives.ir.graph import live_nodes
from primitives.ir.mapping import copy_node, map_nodes, rebuild
from primitives.ir.nesting import numbered
from primitives.ir.node import Slots
from primitives.ir.op import Trait


def with_repeats_inside(graph: Graph) -> Graph:
    if not graph.depth:
        return graph
    with Simplifier() as builder:
        values = map_nodes(graph.nodes, builder.adopt_inputs(graph), _take_in_repeats, enters=False)
    return builder.finish(values.named(graph.outputs))


def with_invariants_outside(graph: Graph) -> Graph:
    return pruned(rebuild(graph, _hoist_invariants)) if graph.depth else graph


def _take_in_repeats(node: Node, values: ValueMap) -> Slots:
    if not node.op.has(Trait.NESTING):
        return copy_node(node, values)
    operands, attrs = [values[value] for value in node.operands], Attributes(node.attrs)
    # For each input of the node's graphs: the outer value that it always is, or None if each trip has its own.
    fixed: list[Value | None]
    if node.op is scan:
        carries, sliced, whole = scan_parts(node, operands)
        fixed = [*(None for _ in carries), *map(_repeated_row, sliced), *whole]
        kept = [operand for operand, value in zip(operands, fixed) if value is None]
        attrs["sliced"] = len(kept) - len(carries)
    else:
        kept, fixed = operands[:1], [*operands[1:]]
    recipes = {value: _recipe(value) for value in fixed if value is not None}
    moved = list(dict.fromkeys(step for recipe in recipes.values() for step in recipe))
    sources = (recipe[0].operands if recipe else [value] for value, recipe in recipes.items())
    taken = list(dict.fromkeys(value for each in sources for value in each))
    for name, graph in node.attrs.items():
        if isinstance(graph, Graph):
            attrs[name] = _starting_with(moved, taken, graph, fixed)
    return _emit_like(node, [*kept, *taken], attrs)


def _repeated_row(stack: Value) -> Value | None:
    """The one row of a stack that is a broadcast along its first axis."""
    node = made_by(p.broadcast, stack)
    if node is None:
        return None
    (source,) = node.operands
    if source.ndim == stack.ndim and source.shape[0] != 1:
        return None
    with current_builder().at(node.origin):
        return p.broadcast(source.reshape(source.shape[source.ndim == stack.ndim :]), stack.shape[1:])


def _recipe(value: Value) -> list[Node]:
    """The views that make `value` from something smaller or from nothing, in order. There are none if it is dense."""
    nodes = []
    while (node := value.node) is not None and node.op.has(Trait.VIEW):
        nodes.append(node)
        value = node.operands[0]
    if node is not None and not node.operands and _is_repeat(node):
        nodes.append(node)
    while nodes and not _is_repeat(nodes[-1]):
        nodes.pop()
    return nodes[::-1]


def _is_repeat(node: Node) -> bool:
    """Whether the result has more elements than it takes memory to describe."""
    if node.op is p.constant:
        return node.output.size == 1
    return node.op.has(Trait.SOURCE) or (node.op.has(Trait.VIEW) and node.op.has(Trait.REPEATING))


def _starting_with(moved: Sequence[Node], taken: Sequence[Value], graph: Graph, fixed: Sequence[Value | None]) -> Graph:
    """`graph`, with inputs for the outer values `taken` in the place of its `fixed` ones, which `moved` computes."""
    with Simplifier() as builder:
        outer = ValueMap({value: builder.placeholder(value.type) for value in taken})
        whole = list(outer.values())
        map_nodes(moved, outer)
        values = ValueMap()
        for formal, value in zip(graph.inputs.values(), fixed):
            values[formal] = builder.placeholder(formal.type) if value is None else outer[value]
        own = list(compress(values.values(), (value is None for value in fixed)))
        map_nodes(graph.nodes, values, _take_in_repeats, enters=False)
    return _nested_like(graph, builder, [*own, *whole], values)


def _hoist_invariants(node: Node, values: ValueMap) -> Slots:
    if node.op is not scan or node.attrs["body"].entry_requirements:
        return copy_node(node, values)
    body, operands = node.attrs["body"], [values[value] for value in node.operands]
    formals = list(body.inputs.values())
    outside = ValueMap(zip(scan_parts(node, formals).whole, scan_parts(node, operands).whole))
    invariant, hoisted = _invariant_nodes(body, set(outside))
    map_nodes(invariant, outside)
    with Builder() as builder:
        inside = ValueMap({value: builder.placeholder(value.type) for value in (*formals, *hoisted)})
        inputs = list(inside.values())
        map_nodes([each for each in body.nodes if each.output not in inside], inside, enters=False)
    attrs = Attributes(node.attrs, body=_nested_like(body, builder, inputs, inside))
    return _emit_like(node, [*operands, *(outside[value] for value in hoisted)], attrs)


def _invariant_nodes(body: Graph, whole: set[Value]) -> tuple[list[Node], list[Value]]:
    """The nodes that may run before the loop, and those of their results that are worth memory there.

    The loop may have no trip, so a node that can fail stays in it.
    """
    nodes, worthwhile = [], []
    invariant, repeats = set(whole), set[Value]()
    for node in takewhile(lambda node: not node.op.has(Trait.DEFINING), body.nodes):
        if node.op.has(Trait.NESTING, Trait.INDEXING) or not invariant.issuperset(node.operands):
            continue
        nodes.append(node)
        invariant.add(node.output)
        if _is_repeat(node) or (node.op.has(Trait.ELEMENTWISE, Trait.MOVEMENT) and repeats.issuperset(node.operands)):
            repeats.add(node.output)
        elif node.operands and not node.op.has(Trait.VIEW):
            worthwhile.append(node.output)
    return nodes, worthwhile


def _nested_like(graph: Graph, builder: Builder, inputs: Sequence[Value], values: ValueMap) -> Graph:
    outputs = values.named(graph.outputs)
    return Graph(numbered(inputs), live_nodes(builder.nodes, outputs.values()), outputs, graph.requirements)


def _emit_like(node: Node, operands: Sequence[Value], attrs: Attributes) -> Slots:
    return current_builder().emit(node.op, tuple(operands), attrs, [value.type for value in node.results], node.origin)
