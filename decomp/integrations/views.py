"""Leaving to PyTorch the views at the end of a graph.

Our results alias nothing, but a compiled function has to return a view wherever the eager one does.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import fx

from decomp.foreign.torch_internals import OpOverload


def split_off_views(module: fx.GraphModule, build: Callable[[fx.GraphModule], Callable[..., Any]]) -> fx.GraphModule:
    """A module that takes its last views itself, and gets all else from what `build` makes of the rest."""
    reached = set(module.graph.output_node().all_input_nodes)
    for node in reversed(module.graph.nodes):
        if node in reached and _is_view(node):
            reached.update(node.all_input_nodes)
    kept = [node for node in module.graph.nodes if node in reached and node.op != "placeholder"]
    computed = [node for node in kept if not _is_view(node)]

    outer = fx.Graph()
    copies = {node: outer.placeholder(node.name) for node in module.graph.find_nodes(op="placeholder")}
    if computed:
        kernel = build(_returning(module, computed))

        def run_kernel(*inputs: Any) -> Any:
            return kernel(*inputs)

        results = outer.call_function(run_kernel, tuple(copies.values()))
        copies |= {node: outer.call_function(operator.getitem, (results, at)) for at, node in enumerate(computed)}
    for node in [*filter(_is_view, kept), module.graph.output_node()]:
        copies[node] = outer.node_copy(node, copies.__getitem__)
    return fx.GraphModule(torch.nn.Module(), outer)


def _is_view(node: fx.Node) -> bool:
    if node.target is operator.getitem:
        return _is_view(node.all_input_nodes[0])
    return isinstance(node.target, OpOverload) and node.target.is_view


def _returning(module: fx.GraphModule, results: Sequence[fx.Node]) -> fx.GraphModule:
    graph = fx.Graph()
    copies: dict[fx.Node, fx.Node] = {}
    graph.graph_copy(module.graph, copies)
    graph.output(tuple(copies[node] for node in results))
    return fx.GraphModule(module, graph)
