"""A graph as a module that PyTorch runs."""

import torch
from torch import fx

from decomp.exporters.broadcasts import with_implicit_broadcasts
from decomp.exporters.fx.backend import BACKEND
from decomp.exporters.fx.ops import SPELLINGS
from decomp.exporters.fx.writer import Writer, aten
from primitives import Graph, Value
from primitives.ir.op import Trait
from shape_infer.size import is_static


def build_module(graph: Graph) -> fx.GraphModule:
    """The module of a graph of primitives."""
    graph = with_implicit_broadcasts(BACKEND.lower(graph))
    writer = Writer(graph)
    for name, value in graph.inputs.items():
        if name not in graph.stored or not is_static(*value.shape):
            writer.check_type(name, value)
    for condition, message in writer.checks():
        writer.check(condition, message)
    for node in graph.nodes:
        writer.nodes[node.output] = SPELLINGS.write(writer, node)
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
        if value.node is None or value.node.op.has(Trait.VIEW) or result in results:
            result = writer.op(aten.clone.default, result, memory_format=torch.contiguous_format)
        results.append(result)
    return tuple(results)
