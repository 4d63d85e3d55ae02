"""New graphs made from the nodes of others."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from functools import cache, partial
from itertools import chain, count

from decomp.language.composite import Composite
from decomp.language.templates import splice
from decomp.verification.nesting import Site, sites
from primitives import DType, Graph, Node, TensorType, Value
from primitives.ir.attributes import map_sizes, resized
from primitives.ir.builder import Builder, ValueMap
from primitives.ir.graph import graphs_in, live_nodes, size_readers
from primitives.ir.mapping import all_nodes, copy_node, map_nodes, rebuild
from primitives.ir.node import Slots
from primitives.replay import replay
from shape_infer import Facts, Requirement, ShapeError, Sym, substitute, symbol, symbols_in


def restricted(graph: Graph, outputs: Mapping[str, Value]) -> Graph:
    """The part of `graph` that computes these of its values."""
    return Graph(graph.inputs, live_nodes(graph.nodes, outputs.values()), outputs, graph.requirements, graph.stored)


def distinct_sites(graph: Graph) -> list[Site]:
    """The first node with each op, attributes and input types, at any depth."""
    first: dict[Hashable, Site] = {}
    for site in sites(graph):
        first.setdefault(kind_of(site.node), site)
    return list(first.values())


def kind_of(node: Node) -> Hashable:
    return node.op, node.attrs.key, *(None if value is None else value.type for value in node.inputs)


def cut_out(nodes: Sequence[Node], requirements: Iterable[Requirement]) -> Graph:
    """Some nodes as a graph of their own. Its outputs are the last node's, and what the nodes read are its inputs."""
    computed = {value for node in nodes for value in node.results}
    with Builder() as builder:
        values = ValueMap()
        for node in nodes:
            for position, value in enumerate(node.inputs):
                if value is not None and value not in computed and value not in values:
                    name = node.op.input_names[position] if position < len(node.op.input_names) else "part"
                    values[value] = builder.input(unused_name(name, builder.inputs), value.type)
        map_nodes(nodes, values, lambda node, values: copy_node(node, values, node.origin._replace(group=None)))
    outputs = {f"out{at}": values[value] for at, value in enumerate(nodes[-1].outputs) if value is not None}
    return standalone(builder.finish(outputs), requirements)


def side_by_side(graphs: Sequence[Graph]) -> Graph:
    """One graph that runs them all. Names, those of sizes too, gain the prefix `<position>.`."""
    outputs: dict[str, Value] = {}
    with Builder() as builder:
        for number, graph in enumerate(graphs):
            renamed = {name: symbol(f"{number}.{name}") for name in graph.size_names}
            rename = cache(partial(substitute, values=renamed))
            values = ValueMap()
            for name, value in graph.inputs.items():
                values[value] = builder.input(f"{number}.{name}", resized(value.type, rename))
            if graph.depth or graph.read_sizes:  # only tracing again renames the sizes that are read
                values.update(zip(graph.outputs.values(), replay(graph, list(values.values()), renamed)))
            else:
                for condition, reason, where in graph.requirements:
                    builder.facts.require(condition.map_sizes(rename), reason, where)
                map_nodes(graph.nodes, values, partial(copy_node, resize=rename))
            outputs |= {f"{number}.{name}": values[value] for name, value in graph.outputs.items()}
    return builder.finish(outputs)


def inlined(graph: Graph) -> Graph:
    """`graph` with each composite op replaced by its body, and no pattern rule or simplification."""
    return rebuild(graph, inline)


def inline(node: Node, values: ValueMap) -> Slots:
    if not isinstance(node.op, Composite):
        return copy_node(node, values)
    results = splice(node.op.template_of(node, Facts()).graph, values.of(node.inputs), inline)
    return tuple(map(results.get, range(len(node.outputs))))


def unused_name(name: str, taken: Iterable[str]) -> str:
    names = set(taken)
    candidates = chain([name], (f"{name}{number}" for number in count(1)))
    return next(each for each in candidates if each not in names)


def standalone(graph: Graph, inherited: Iterable[Requirement] = ()) -> Graph:
    """`graph` with the `inherited` requirements that bear on it. An empty input carries any size that none gives."""
    used: set[str] = set()

    def note(size: Sym) -> Sym:
        used.update(symbols_in(size))
        return size

    map_sizes(tuple(value.shape for value in graph.inputs.values()), note)
    for node in all_nodes(graph):
        node.attrs.map_sizes(note)
        used.update(*(each.condition.symbols for inner in graphs_in(node) for each in inner.requirements))
    read = {node.attrs["name"] for node in size_readers(graph)}
    requirements = [*graph.requirements, *(each for each in inherited if each.condition.symbols <= used - read)]
    used = used.union(*(each.condition.symbols for each in requirements)) - read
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
