"""The Python numbers that a compiled graph takes. Our graphs take only sizes: integers that are never negative."""

import operator
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any

import torch
from torch import SymInt, Tensor, fx

from decomp.foreign.torch_internals import Symbolic, tree_leaves
from decomp.frontends.torch.programs.expressions import (
    formula_of,
    hint,
    is_symbol,
    may_be_negative,
    new_size,
    recompute,
)

#: From one argument of the original graph to those that the changed graph takes in its place.
Conversion = Callable[[Any], Sequence[Any]]


def take_only_sizes(graph: fx.Graph) -> list[Conversion]:
    """Any other formula is computed again from its symbols. An integer of either sign is the difference of two."""
    placeholders = graph.find_nodes(op="placeholder")
    described = {node: node.meta["val"] for node in placeholders}
    sizes = _tensor_sizes(graph)
    numbers = [node for node, each in described.items() if isinstance(each, Symbolic) and formula_of(each) not in sizes]
    signed = [node for node in numbers if may_be_negative(described[node])]
    formulas = [node for node in numbers if not is_symbol(described[node])]
    signed_symbols = [node for node in signed if node not in formulas]
    conversions: dict[fx.Node, Conversion] = {}
    with graph.inserting_before(next(node for node in graph.nodes if node.op != "placeholder")):
        known = _symbols([node for node in placeholders if node not in signed]) if formulas else {}
        for node in signed_symbols + formulas:
            if (new := recompute(described[node], known)) is not None:
                conversions[node] = lambda given: ()
            elif node in signed:
                conversions[node] = _as_difference
                new = known[formula_of(described[node])] = _split(node)
            else:
                continue
            node.replace_all_uses_with(new.node if isinstance(new, fx.Proxy) else new)
            graph.erase_node(node)
    return [conversions.get(node, lambda given: [given]) for node in placeholders]


def _tensor_sizes(graph: fx.Graph) -> set[Hashable]:
    """The formula of each dynamic size that a tensor of the graph has."""
    values = tree_leaves([node.meta.get("val") for node in graph.nodes])
    shapes: Iterable[Sequence[Any]] = (value.shape for value in values if isinstance(value, Tensor))
    return {formula_of(size) for shape in shapes for size in shape if isinstance(size, SymInt)}


def _symbols(placeholders: Sequence[fx.Node]) -> dict[Hashable, Any]:
    """A proxy for each symbol that is one of these inputs, or the size of one."""
    found: dict[Hashable, Any] = {}
    for node in placeholders:
        described = node.meta["val"]
        sizes = enumerate(described.shape) if isinstance(described, Tensor) else [(None, described)]
        for axis, size in sizes:
            if isinstance(size, SymInt) and is_symbol(size) and formula_of(size) not in found:
                source = node if axis is None else node.graph.call_function(torch.ops.aten.sym_size.int, (node, axis))
                found[formula_of(size)] = fx.Proxy(source)
    return found


def _split(node: fx.Node) -> fx.Proxy:
    graph = node.graph
    with graph.inserting_before(node):
        parts = graph.placeholder(f"{node.name}_surplus"), graph.placeholder(f"{node.name}_deficit")
    for part, example in zip(parts, _as_difference(hint(node.meta["val"]))):
        part.meta["val"] = new_size(part.name, example)
    return fx.Proxy(graph.call_function(operator.sub, parts))


def _as_difference(number: int) -> tuple[int, int]:
    """Neither part is 0 or 1, at which a capture would try other sizes."""
    return 2 + max(number, 0), 2 + max(-number, 0)
