"""Leaving out the masked rows of a matrix product in a loop or a branch.

A graph that reads no size from data spells "the first `length` rows" as a fixed number of rows and a mask. Native code
can read a size at little cost. So here the mask becomes a slice, and the masked rows are never multiplied.

These are peephole rewrites of primitives. Each is right in any graph, but is found in one spelling only, which is the
one that `ops.grouped_matmul` uses. Any other spelling gives the same values, at the cost of all its rows. With
`first(x)` for `where((iota < length)[:, None], x, 0)`:

    first(a @ b)                                          a[:length] @ b, padded with zeros
    first(a).T @ first(b)                                 a[:length].T @ b[:length]

An operand of such a product is then read in place, if it is one of these:

    the rows of x at where(iota < length, start + iota, 0)    x[start : start + length]
    the matrix of a stack at one index                        stack[index]

A bad `start` or `index` still fails, but as a bad size or slice, and no longer as a bad index.
"""

from collections.abc import Iterator
from itertools import count
from typing import NamedTuple

import primitives as p
from decomp.codegen.loops.expressions import is_positive_zero
from decomp.rewrite.algebra import made_by, operands_of, scalar_of, unbroadcast
from primitives import Graph, Node, Value
from primitives.arrays import larger, narrow, pad_axis, smaller
from primitives.control import read_size
from primitives.ir.builder import ValueMap, current_builder
from primitives.ir.graph import graphs_in, size_readers
from primitives.ir.mapping import all_nodes, copy_node, rebuild
from primitives.ir.node import Slots
from primitives.ir.types import I64
from primitives.ops.operands import lift
from shape_infer import Size, symbol
from shape_infer.size import read_symbol_name, reading_order


class _Prefix(NamedTuple):
    """`where(iota < length, rows, 0)`, along the first axis."""

    rows: Value
    length: Value


def with_products_trimmed(graph: Graph) -> Graph:
    nested = [inner for node in all_nodes(graph) for inner in graphs_in(node)]
    innermost = {node for inner in nested if not inner.depth and not inner.read_sizes for node in inner.nodes}
    if not any(node.op is p.matmul for node in innermost):
        return graph
    taken = [node.attrs["name"] for node in size_readers(graph)] + [*graph.size_names]
    names = map(read_symbol_name, count(max(map(reading_order, taken), default=-1) + 1))

    def change(node: Node, values: ValueMap) -> Slots:
        with current_builder().at(node.origin):
            trimmed = _Trimmer(values, names).product(node) if node in innermost else None
        return copy_node(node, values) if trimmed is None else (trimmed,)

    return rebuild(graph, change)


class _Trimmer:
    """It matches the nodes of the old graph, and records on their copies."""

    def __init__(self, values: ValueMap, names: Iterator[str]) -> None:
        self._values, self._names = values, names

    def product(self, node: Node) -> Value | None:
        """What takes the place of a product whose result is masked, or both of whose operands are."""
        if node.output.ndim != 2:
            return None
        if (kept := _as_prefix(node.output)) and (factors := operands_of(p.matmul, kept.rows)):
            capacity = node.output.shape[0]
            length = self._length(kept.length, capacity)
            product = self._first_rows(factors[0], kept.length, length) @ self._matrix(factors[1])
            return pad_axis(product, 0, 0, capacity - length)
        if node.op is p.matmul and (transposed := operands_of(p.transpose, node.operands[0])):
            factors = transposed[0], node.operands[1]
            left, right = map(_as_prefix, factors)
            if left and right and left.length is right.length:
                length = self._length(left.length, left.rows.shape[0])
                a, b = (self._first_rows(each, left.length, length) for each in factors)
                return a.T @ b
        return None

    def _length(self, length: Value, capacity: Size) -> Size:
        return self._read(smaller(larger(self._values[length], 0), lift(capacity, I64)), capacity)

    def _read(self, scalar: Value, at_most: Size) -> Size:
        name = next(self._names)
        read_size(scalar.astype(I64), name=name, at_most=at_most)
        return symbol(name)

    def _first_rows(self, x: Value, scalar: Value, length: Size) -> Value:
        """`x[:length]`, where `length` is the size that was read from `scalar`."""
        if (kept := _as_prefix(x)) and kept.length is scalar:
            x = kept.rows
        places = _gathered_rows(x)
        run = None if places is None else _as_prefix(places)
        start = _start_of_run(run.rows) if run and run.length is scalar else None
        if start is None:
            return narrow(self._values[x], 0, 0, length)
        source = self._values[operands_of(p.gather, x)[0]]
        first = p.where(self._values[scalar] > 0, self._values[start], 0)
        return narrow(source, 0, self._read(first, source.shape[0]), length)

    def _matrix(self, x: Value) -> Value:
        """x, read in place if it is one of a stack."""
        if transposed := operands_of(p.transpose, x):
            return self._matrix(transposed[0]).T
        picked = next(iter(operands_of(p.reshape, x)), x)
        place = _gathered_rows(picked) if picked.shape == (1, *x.shape) else None
        if place is None:
            return self._values[x]
        stack = self._values[operands_of(p.gather, picked)[0]]
        return narrow(stack, 0, self._read(self._values[place].reshape(), stack.shape[0]), 1).reshape(x.shape)


def _along_rows(x: Value) -> Value | None:
    """The vector or scalar that x repeats along all its axes but the first."""
    source = unbroadcast(x)
    if source.shape != (x.shape[0], *[1] * (x.ndim - 1)) and not (source.size == 1 == x.shape[0]):
        return None
    return next(iter(operands_of(p.reshape, source)), source)


def _gathered_rows(x: Value) -> Value | None:
    """The places of the whole rows that x is a gather of."""
    node = made_by(p.gather, x)
    return _along_rows(node.operands[1]) if node and node.attrs["axis"] == 0 else None


def _as_prefix(x: Value) -> _Prefix | None:
    choice = operands_of(p.where, x)
    if not choice or not is_positive_zero(scalar_of(choice[2])):
        return None
    mask = _along_rows(choice[0])
    compared = operands_of(p.less, mask) if mask is not None and mask.ndim == 1 else ()
    if compared and made_by(p.iota, compared[0]) and unbroadcast(compared[1]).ndim == 0:
        return _Prefix(choice[1], unbroadcast(compared[1]))
    return None


def _start_of_run(places: Value) -> Value | None:
    """The scalar in `start + iota`."""
    terms = operands_of(p.add, places)
    is_run = terms and made_by(p.iota, terms[1]) and unbroadcast(terms[0]).ndim == 0
    return unbroadcast(terms[0]) if is_run else None
