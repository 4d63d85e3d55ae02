"""How large a graph's i64 values can be, in terms of its sizes.

An integer that comes from data counts as 1: what the sizes and constants make of it has to fit even so.
"""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import reduce
from operator import or_
from typing import TypeAlias

import numpy as np

import primitives as p
from decomp.language.composite import Composite
from decomp.rewrite.algebra import made_by, operands_of, scalar_of, unbroadcast
from primitives import Graph, Node, Value
from primitives.control import nested_operands, scan, scan_parts
from primitives.ir.graph import graphs_in
from primitives.ir.op import Trait
from primitives.ir.types import I32, I64, Array
from shape_infer import Facts, Size, ge, maximum, product, substitute, symbols_in

#: These stand for "below all" and "above all", and so do those of i32.
EXTREMES = (I64.lowest, I64.highest)
#: An operand of these may wrap around, as long as the result fits.
_MODULAR = (p.add, p.sub, p.mul)
#: Far beyond i32.
_HOPELESS = 2**40

#: A sum of sizes, each with how often it counts. `a | b` is above both, and stays short where `max` would nest.
_Bound: TypeAlias = Counter[Size]


def _bound(size: Size) -> _Bound:
    return Counter({1: abs(size)} if isinstance(size, int) else {size: 1})


def _times(a: _Bound, b: _Bound) -> _Bound:
    return sum((Counter({x * y: m * n}) for x, m in a.items() for y, n in b.items()), _Bound())


def _as_size(bound: _Bound) -> Size:
    return sum(size * count for size, count in bound.items())


def _capped(bound: _Bound) -> _Bound:
    """A bound that is hopeless even at the smallest sizes becomes a number. Squared again, it would grow for ever."""
    size = _as_size(bound)
    at_small_sizes = substitute(size, dict.fromkeys(symbols_in(size), 2))
    assert isinstance(at_small_sizes, int)
    return _bound(min(at_small_sizes, I64.highest)) if at_small_sizes > _HOPELESS else bound


def _above_all(bounds: Iterable[_Bound]) -> _Bound:
    return reduce(or_, (bound for bound in bounds if bound != _bound(1)), _Bound()) or _bound(1)


class Magnitudes:
    def __init__(self, graph: Graph) -> None:
        self._facts = Facts(graph.requirements)
        self._bounds: dict[Value, _Bound] = {}
        #: For each node, the sizes that have to fit an integer for it to be right.
        self.demands: dict[Node, list[Size]] = {}
        self._walk(graph)

    def _walk(self, graph: Graph) -> None:
        for node in graph.nodes:
            for inner in graphs_in(node):
                self._enter(inner, list(map(self._of, nested_operands(node))))
            if node.op is scan:
                self._follow_carries(node)
            indices = [x for x in node.results if x.dtype is I64]
            if indices:
                self._bounds.update(dict.fromkeys(indices, self._of_results(node)))
            self.demands[node] = [node.operands[0].shape[node.attrs["axis"]]] if node.op.has(Trait.INDEXING) else []
            if node.op is p.constant:
                self._demand(indices)
            elif not (indices and (node.op in _MODULAR or node.op.has(Trait.VIEW))):
                self._demand(node.operands)
        self._demand(list(graph.outputs.values()))

    def _enter(self, inner: Graph, bounds: Sequence[_Bound]) -> list[_Bound]:
        """The bounds of its outputs, given those of its first inputs."""
        self._bounds.update(zip(inner.inputs.values(), bounds))
        self._walk(inner)
        return list(map(self._of, inner.outputs.values()))

    def _follow_carries(self, node: Node) -> None:
        """Take each carry to grow, on every trip, as much as on the second. The first may only replace it."""
        body, carries = node.attrs["body"], scan_parts(node, node.operands).carries
        initial = list(map(self._of, carries))
        after_one = [before | self._of(x) for before, x in zip(initial, body.outputs.values())]
        if after_one != initial:
            growths = [after - before for before, after in zip(after_one, self._enter(body, after_one))]
            trips = _bound(node.attrs["length"])
            self._enter(body, [before + _times(growth, trips) for before, growth in zip(after_one, growths)])

    def _demand(self, values: Sequence[Value]) -> None:
        for x in values:
            if x.node is not None and x.dtype is I64:
                self.demands[x.node].append(_as_size(self._of(x)))

    def _of(self, x: Value) -> _Bound:
        return self._bounds.get(x, _bound(1)) if x.dtype is I64 else _bound(1)

    def _of_results(self, node: Node) -> _Bound:
        op, attrs, operands = node.op, node.attrs, node.operands
        bounds = list(map(self._of, operands))
        if op in (p.constant, p.pad):
            bounds.append(_bound(_largest_magnitude(np.asarray(attrs["value"]))))
        elif op in (p.iota, p.dim):
            return _bound(self._absolute(attrs["size"]))
        elif op is p.argsort:
            return _bound(operands[0].shape[attrs["axis"]])
        elif op is p.sub and (divisor := _divisor_of_remainder(*operands)) is not None:
            return self._of(divisor)
        elif op in (p.add, p.sub):
            return bounds[0] + bounds[1]
        elif op in (p.mul, p.matmul):
            bounds = [_capped(_times(*bounds))]
        elif op is p.div:
            return self._quotient(bounds[0], operands[1])
        elif op is p.pow and (power := scalar_of(operands[1])) is not None:
            return _capped(_bound(product([_as_size(bounds[0])] * min(power, 64))))
        elif op is p.gather:
            return bounds[0]
        elif op is p.scatter_add:
            return bounds[0] + _times(bounds[2], _bound(operands[2].shape[attrs["axis"]]))
        elif isinstance(op, Composite):
            bounds += [_bound(x.size) for x in operands]  # it may give positions in any of them
        bounds += [self._of(x) for inner in graphs_in(node) for x in inner.outputs.values()]
        return _times(_above_all(bounds), _bound(_terms(node)))

    def _quotient(self, bound: _Bound, divisor: Value) -> _Bound:
        if number := scalar_of(divisor):
            return Counter({size: math.ceil(count / abs(number)) for size, count in bound.items()})
        if source := made_by(p.dim, unbroadcast(divisor)):
            return _bound(_as_size(bound) // maximum(self._absolute(source.attrs["size"]), 1) + 1)
        return bound

    def _absolute(self, size: Size) -> Size:
        return size if self._facts.decide(ge(size, 0)) else maximum(size, -size)


def _largest_magnitude(numbers: Array) -> int:
    ordinary = numbers[~np.isin(numbers, EXTREMES)]
    magnitudes = np.where(ordinary == I32.lowest, I32.highest, abs(ordinary))  # the lowest i32 fits too
    return int(magnitudes.max(initial=1))


def _divisor_of_remainder(x: Value, y: Value) -> Value | None:
    """If `x - y` is `x - x // divisor * divisor`."""
    if factors := operands_of(p.mul, y):
        quotient, divisor = factors
        if list(map(id, operands_of(p.div, quotient))) == [id(x), id(divisor)]:
            return divisor
    return None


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
