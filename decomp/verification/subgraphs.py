"""New graphs made from the nodes of others."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from functools import cache, partial
from typing import Any

from decomp.composite import Composite
from primitives import DType, Graph, Node, TensorType, Value
from primitives.builder import Builder
from primitives.node import map_sizes
from shape_infer import Facts, Requirement, ShapeError, Size, Sym, substitute, symbol, symbols_in


def restricted(graph: Graph, outputs: Mapping[str, Value]) -> Graph:
    """The part of `graph` that computes these of its values."""
    needed = {value.node for value in outputs.values()}
    for node in reversed(graph.nodes):
        if node in needed:
            needed.update(value.node for value in node.inputs if value is not None)
    nodes = [node for node in graph.nodes if node in needed]
    return Graph(graph.inputs, nodes, outputs, graph.requirements, graph.stored)


def distinct_nodes(graph: Graph) -> list[tuple[int, Node]]:
    """The first node with each op, attributes and input types, and its position."""
    first: dict[Hashable, tuple[int, Node]] = {}
    for position, node in enumerate(graph.nodes):
        first.setdefault(kind_of(node), (position, node))
    return list(first.values())


def kind_of(node: Node) -> Hashable:
    return node.op, node.attrs.key, *(None if value is None else value.type for value in node.inputs)


def cut_out(graph: Graph, nodes: Sequence[Node]) -> Graph:
    """Some nodes as a graph of their own. Its outputs are the last node's, and what the nodes read are its inputs."""
    with Builder() as builder:
        values: dict[Value | None, Value | None] = {None: None}
        for node in nodes:
            for position, value in enumerate(node.inputs):
                if value not in values:
                    name = node.op.input_names[position] if position < len(node.op.input_names) else "part"
                    values[value] = builder.input(unused_name(name, builder.inputs), value.type)
            builder.copy(node, values, node.origin._replace(group=None))
    outputs = {f"out{at}": new for at, value in enumerate(nodes[-1].outputs) if (new := values[value]) is not None}
    return standalone(builder.finish(outputs), graph.requirements)


def side_by_side(graphs: Sequence[Graph]) -> Graph:
    """One graph that runs them all. Names, those of sizes too, gain the prefix `<position>.`."""
    outputs: dict[str, Value] = {}
    with Builder() as builder:
        for number, graph in enumerate(graphs):
            renamed = {name: symbol(f"{number}.{name}") for name in graph.size_names}
            rename = cache(partial(substitute, values=renamed))
            values: dict[Value | None, Value | None] = {None: None}
            for name, value in graph.inputs.items():
                values[value] = builder.input(f"{number}.{name}", _with_sizes(value, rename))
            for condition, reason, where in graph.requirements:
                builder.facts.require(condition.map_sizes(rename), reason, where)
            for node in graph.nodes:
                types = [_with_sizes(value, rename) for value in node.outputs]
                operands = tuple(values[value] for value in node.inputs)
                values.update(
                    zip(node.outputs, builder.emit(node.op, operands, node.attrs.map_sizes(rename), types, node.origin))
                )
            outputs |= {
                f"{number}.{name}": new for name, value in graph.outputs.items() if (new := values[value]) is not None
            }
    return builder.finish(outputs)


def _with_sizes(value: Value, change: Callable[[Sym], Size]) -> TensorType:
    return TensorType(value.dtype, map_sizes(value.shape, change))


def inlined(graph: Graph) -> Graph:
    """`graph` with each composite op replaced by its body, and no pattern rule or simplification."""

    def inline(body: Graph, values: dict[Any, Any]) -> None:
        for node in body.nodes:
            if not isinstance(node.op, Composite):
                builder.copy(node, values)
                continue
            template = node.op.template_of(node, Facts()).graph
            inner: dict[Any, Any] = {None: None}
            inner |= {value: values[node.inputs[int(at)]] for at, value in template.inputs.items()}
            inline(template, inner)
            values.update({node.outputs[int(at)]: inner[value] for at, value in template.outputs.items()})

    with Builder() as builder:
        outer = builder.adopt_inputs(graph)
        inline(graph, outer)
    return builder.finish({name: outer[value] for name, value in graph.outputs.items()})


def unused_name(name: str, taken: Iterable[str]) -> str:
    names = set(taken)
    return next(each for number in range(len(names) + 1) if (each := f"{name}{number or ''}") not in names)


def standalone(graph: Graph, inherited: Iterable[Requirement] = ()) -> Graph:
    """`graph` with the `inherited` requirements that bear on it. An empty input carries any size that none gives."""
    used: set[str] = set()

    def note(size: Sym) -> Sym:
        used.update(symbols_in(size))
        return size

    map_sizes(tuple(value.shape for value in graph.inputs.values()), note)
    for node in graph.nodes:
        node.attrs.map_sizes(note)
    requirements = [*graph.requirements, *(each for each in inherited if each.condition.symbols <= used)]
    used.update(*(each.condition.symbols for each in requirements))
    inputs = dict(graph.inputs)
    if not _gives(graph, used):
        carrier = TensorType(DType.U8, (0, *map(symbol, sorted(used))))
        inputs[unused_name("sizes", inputs)] = Value(carrier, None, None)
    return Graph(inputs, graph.nodes, graph.outputs, requirements, graph.stored, graph.frozen, graph.provenance)


def _gives(graph: Graph, names: set[str]) -> bool:
    try:
        return names <= set(graph.size_names)
    except ShapeError:
        return False
