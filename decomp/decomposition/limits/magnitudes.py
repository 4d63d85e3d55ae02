"""How large a graph's i64 values can be, in terms of its sizes.

An integer that comes from data counts as 1: what the sizes and constants make of it has to fit even so.
"""

from collections.abc import Iterator, Sequence
from functools import reduce

import numpy as np

import primitives as p
from decomp.language.composite import Composite
from decomp.rewrite.algebra import made_by, scalar_of, unbroadcast
from primitives import Graph, Node, Value
from primitives.control import nested_operands
from primitives.ir.graph import graphs_in
from primitives.ir.op import Trait
from primitives.ir.types import I64
from shape_infer import Facts, Size, ge, maximum, product

#: These stand for "below all" and "above all", and so do those of i32.
EXTREMES = (I64.lowest, I64.highest)
#: An operand of these may wrap around, as long as the result fits.
_MODULAR = (p.add, p.sub, p.mul)


class Magnitudes:
    def __init__(self, graph: Graph) -> None:
        self._facts = Facts(graph.requirements)
        self._bounds: dict[Value, Size] = {}
        #: For each node, the sizes that have to fit an integer for it to be right.
        self.demands: dict[Node, list[Size]] = {}
        self._walk(graph)

    def _walk(self, graph: Graph) -> None:
        for node in graph.nodes:
            for inner in graphs_in(node):
                self._bounds.update(zip(inner.inputs.values(), map(self._of, nested_operands(node))))
                self._walk(inner)
            indices = [x for x in node.results if x.dtype is I64]
            if indices:
                self._bounds.update(dict.fromkeys(indices, self._bound(node)))
            self.demands[node] = list(self._own_demands(node))
            if not (indices and (node.op in _MODULAR or node.op.has(Trait.VIEW))):
                self._demand(node.operands)
        self._demand(list(graph.outputs.values()))

    def _demand(self, values: Sequence[Value]) -> None:
        for x in values:
            if x.node is not None and x.dtype is I64:
                self.demands[x.node].append(self._of(x))

    def _own_demands(self, node: Node) -> Iterator[Size]:
        if node.op.has(Trait.INDEXING):
            yield node.operands[0].shape[node.attrs["axis"]]
        elif node.op is p.constant and node.output.dtype is I64:
            yield self._of(node.output)

    def _of(self, x: Value) -> Size:
        return self._bounds.get(x, 1) if x.dtype is I64 else 1

    def _bound(self, node: Node) -> Size:
        op, attrs, operands = node.op, node.attrs, node.operands
        bounds = list(map(self._of, operands))
        if op is p.constant:
            ordinary = attrs["value"][~np.isin(attrs["value"], EXTREMES)]
            return int(abs(ordinary).max(initial=1))
        if op in (p.iota, p.dim):
            return self._absolute(attrs["size"])
        if op is p.argsort:
            return operands[0].shape[int(attrs["axis"])]
        if op in (p.add, p.sub):
            return bounds[0] + bounds[1]
        if op is p.mul:
            return bounds[0] * bounds[1]
        if op is p.div and (divisor := _size_behind(operands[1])) is not None:
            return bounds[0] // maximum(self._absolute(divisor), 1) + 1
        if op is p.pow and (power := scalar_of(operands[1])) is not None:
            return product([bounds[0]] * min(power, 64))
        if op in (p.div, p.gather):
            return bounds[0]
        if op is p.pad and attrs["value"] not in EXTREMES:
            bounds.append(abs(attrs["value"]))
        elif op is p.matmul:
            bounds = [bounds[0] * bounds[1]]
        elif op is p.scatter_add:
            return bounds[0] + bounds[2] * operands[2].shape[int(attrs["axis"])]
        elif isinstance(op, Composite):
            bounds += [x.size for x in operands]  # it may give positions in any of them
        bounds += [self._of(x) for inner in graphs_in(node) for x in inner.outputs.values()]
        return self._largest([bound for bound in bounds if bound != 1] or [1]) * _terms(node)

    def _absolute(self, size: Size) -> Size:
        return self._largest([size, -size])

    def _largest(self, sizes: Sequence[Size]) -> Size:
        def larger(a: Size, b: Size) -> Size:
            is_first = self._facts.decide(ge(a, b))
            return maximum(a, b) if is_first is None else a if is_first else b

        return reduce(larger, sizes)


def _terms(node: Node) -> Size:
    """How many terms add up to one element of the result."""
    shape = node.operands[0].shape if node.operands else ()
    if node.op is p.reduce_sum:
        return product(shape[axis] for axis in node.attrs["axes"])
    if node.op is p.cumsum:
        return shape[int(node.attrs["axis"])]
    if node.op is p.fold:
        rank = len(node.attrs["extent"])
        return product(shape[len(shape) - 2 * rank : len(shape) - rank])
    return shape[-1] if node.op is p.matmul else 1


def _size_behind(x: Value) -> Size | None:
    """The size or number that fills x, if one does."""
    node = made_by(p.dim, unbroadcast(x))
    size: Size | None = node.attrs["size"] if node else scalar_of(x)
    return size
