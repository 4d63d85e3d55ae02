"""Mapping a whole graph over a new leading axis."""

from collections.abc import Sequence

from decomp.language.batching import Batcher
from decomp.language.tracing import expect_graph, named_inputs
from primitives import Graph, TensorType, Value
from primitives.flow import loop
from primitives.ir.builder import Builder, ValueMap
from primitives.ir.graph import has_read_size
from primitives.ir.mapping import map_nodes
from primitives.ir.op import Trait
from primitives.replay import replay
from shape_infer import DecompError, Facts, Size, Sym, symbol, symbols_in
from shape_infer.size import is_size


def vmap(graph: Graph, inputs: str | Sequence[str], size: str | Size = "V") -> Graph:
    """The graph in which the named `inputs` and every output have a leading axis of `size`: a name, or a number.

    Each row of the outputs is the graph's result for that row of those inputs. They lose any stored value.
    """
    expect_graph(graph)
    names = named_inputs(graph, inputs, "inputs")
    count = _sample_count(graph, size, names)
    with Builder() as builder:
        values = builder.adopt_inputs(graph)
        for name in names:
            sample = graph.inputs[name]
            builder.stored.pop(name, None)
            values[sample] = builder.placeholder(TensorType(sample.dtype, (count, *sample.shape)))
            builder.inputs[name] = values[sample]
        mapped = [graph.inputs[name] for name in names]
        if _samples_read_sizes(graph, mapped):
            builder.facts = Facts(graph.entry_requirements)
            outputs = _one_by_one(graph, values, mapped, count)
        else:
            batcher = Batcher(count)
            batcher.mapped.update(values[value] for value in mapped)
            map_nodes(graph.nodes, values, batcher, enters=False)
            outputs = [batcher.each(values[value]) for value in graph.outputs.values()]
    result = builder.finish(dict(zip(graph.outputs, outputs)))
    result.binder  # noqa: B018  (raises now if the inputs do not determine every named size)
    return result


def _sample_count(graph: Graph, size: str | Size, names: Sequence[str]) -> Size:
    if isinstance(size, str):
        size = symbol(size)
    elif not is_size(size) or (not isinstance(size, Sym) and size < 0):
        raise DecompError(f"size should be a name, or a whole number, but is {size!r}.")
    if not symbols_in(size).isdisjoint(graph.read_sizes):
        raise DecompError(f"The graph reads {size} from data. Give the new axis another name.")
    if not names and not symbols_in(size) <= set(graph.size_names):
        raise DecompError(f"No input gives the size {size}. Name at least one input to map.")
    return size if isinstance(size, Sym) else int(size)


def _samples_read_sizes(graph: Graph, mapped: Sequence[Value]) -> bool:
    """Whether a size may differ from sample to sample, so that no array can hold them side by side."""
    reads = [node.output for node in graph.nodes if node.op.has(Trait.DEFINING)]
    return bool(reads) and not graph.dataflow.descendants(mapped).isdisjoint(reads)


def _one_by_one(graph: Graph, values: ValueMap, mapped: Sequence[Value], count: Size) -> list[Value]:
    for name, value in graph.outputs.items():
        if has_read_size(value, graph):
            raise DecompError(f"vmap cannot stack the output {name}: {value.type} has a size from data. Pad it first.")

    def step(*rows: Value) -> list[Value]:
        sample = values | dict(zip(mapped, rows))
        return replay(graph, [sample[value] for value in graph.inputs.values()], {})

    return list(loop(step, count, [], [values[value] for value in mapped]))
