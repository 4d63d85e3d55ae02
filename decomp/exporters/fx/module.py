"""A graph as a module that PyTorch runs."""

import torch
from torch import fx

import primitives as p
from decomp.exporters.fx.ops import LOWERINGS, SPELLINGS
from decomp.exporters.fx.writer import Writer, aten
from decomp.exporters.lowering import lower, with_implicit_broadcasts
from decomp.exporters.sizes import is_static
from primitives import Graph, Value

#: The ops whose results may share their operand's memory.
_VIEWS = (p.reshape, p.transpose, p.broadcast, p.slice, p.stop_gradient)


def build_module(graph: Graph) -> fx.GraphModule:
    """The module of a graph of primitives."""
    graph = with_implicit_broadcasts(lower(graph, LOWERINGS))
    writer = Writer(graph)
    for name, value in graph.inputs.items():
        if name not in graph.stored or not is_static(*value.shape):
            writer.check_type(name, value)
    for condition, message in writer.checks():
        writer.check(condition, message)
    for node in graph.nodes:
        writer.nodes[node.output] = SPELLINGS[node.op.name](writer, node.output, *node.inputs, **node.attrs)
    writer.graph.output(_unshared(writer, list(graph.outputs.values())))
    module = fx.GraphModule(writer.root, writer.graph)
    for name in writer.constants:  # so that the state is the stored values alone
        module.register_buffer(name, module.get_buffer(name), persistent=False)
    return module


def _unshared(writer: Writer, outputs: list[Value]) -> tuple[fx.Node, ...]:
    """The outputs, each in memory of its own."""
    results = []
    for value in outputs:
        result = writer.nodes[value]
        if value.node is None or value.node.op in _VIEWS or result in results:
            result = writer.op(aten.clone.default, result, memory_format=torch.contiguous_format)
        results.append(result)
    return tuple(results)
