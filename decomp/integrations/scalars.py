"""The Python numbers that a compiled graph takes. Our graphs take only sizes: integers that are never negative."""

import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import sympy
import torch
from torch import SymInt, Tensor, fx
from torch.fx.experimental.sym_node import SymNode
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.utils._pytree import tree_leaves
from torch.utils._sympy.interp import sympy_interp
from torch.utils._sympy.reference import PythonReferenceAnalysis

from decomp.frontends.torch.fx import hint
from decomp.frontends.torch.symbolic import SYMBOLIC

#: From one argument of the original graph to those that the changed graph takes in its place.
Conversion = Callable[[Any], Sequence[Any]]


class _AsNodes(PythonReferenceAnalysis):
    """Evaluates a formula on proxies, which records it in their graph."""

    @staticmethod
    def trunc_to_int(x: Any, dtype: torch.dtype) -> Any:
        return torch.sym_int(x)


def take_only_sizes(graph: fx.Graph) -> list[Conversion]:
    """Any other formula is computed again from its symbols. An integer of either sign is the difference of two."""
    placeholders = graph.find_nodes(op="placeholder")
    tensors: Iterable[Any] = (
        x for x in tree_leaves([node.meta.get("val") for node in graph.nodes]) if isinstance(x, Tensor)
    )
    sizes = {size.node.expr for x in tensors for size in x.shape if isinstance(size, SymInt)}
    numbers = [node for node in placeholders if isinstance(node.meta["val"], SYMBOLIC) and _expr(node) not in sizes]
    signed = [node for node in numbers if _may_be_negative(node.meta["val"])]
    formulas = [node for node in numbers if not _expr(node).is_Symbol]
    conversions: dict[fx.Node, Conversion] = {}
    with graph.inserting_before(next(node for node in graph.nodes if node.op != "placeholder")):
        known = _symbols([node for node in placeholders if node not in signed]) if formulas else {}
        for node in (*(node for node in signed if node not in formulas), *formulas):
            if _expr(node).free_symbols <= known.keys():
                new, conversions[node] = sympy_interp(_AsNodes, known, _expr(node)), lambda _: ()
            elif node in signed:
                new, conversions[node] = _split(node), _as_difference
                known[_expr(node)] = new
            else:
                continue
            node.replace_all_uses_with(new.node if isinstance(new, fx.Proxy) else new)
            graph.erase_node(node)
    return [conversions.get(node, lambda given: [given]) for node in placeholders]


def _expr(node: fx.Node) -> Any:
    return sympy.sympify(node.meta["val"].node.expr)


def _may_be_negative(number: Any) -> bool:
    return isinstance(number, SymInt) and bool(number.node.shape_env.bound_sympy(number.node.expr).lower < 0)


def _symbols(placeholders: Sequence[fx.Node]) -> dict[Any, Any]:
    """A proxy for each symbol that is one of these inputs, or the size of one."""
    found: dict[Any, Any] = {}
    for node in placeholders:
        described = node.meta["val"]
        for axis, size in enumerate(described.shape) if isinstance(described, Tensor) else [(None, described)]:
            if isinstance(size, SymInt) and size.node.expr.is_Symbol and size.node.expr not in found:
                source = node if axis is None else node.graph.call_function(torch.ops.aten.sym_size.int, (node, axis))
                found[size.node.expr] = fx.Proxy(source)
    return found


def _split(node: fx.Node) -> fx.Proxy:
    graph = node.graph
    with graph.inserting_before(node):
        parts = graph.placeholder(f"{node.name}_surplus"), graph.placeholder(f"{node.name}_deficit")
    for part, example in zip(parts, _as_difference(hint(node.meta["val"]))):
        part.meta["val"] = SymInt(SymNode(sympy.Symbol(part.name), ShapeEnv(), int, example))
    return fx.Proxy(graph.call_function(operator.sub, parts))


def _as_difference(number: int) -> tuple[int, int]:
    """Neither part is 0 or 1, at which a capture would try other sizes."""
    return 2 + max(number, 0), 2 + max(-number, 0)
