"""Recording a block of a region's rows."""

from collections.abc import Callable
from typing import NamedTuple

import primitives as p
from decomp.codegen.tiling.regions import Exit, Region, swaps_last_axes
from primitives import Node, Value
from primitives.arrays import narrow
from primitives.checks import same_size
from primitives.ir.builder import current_builder
from primitives.ir.op import Trait
from shape_infer import Shape, Size, maximum, product


class Place(NamedTuple):
    """Which rows of which matrix of the batch."""

    matrix: Size
    start: Size
    length: Size


class Block:
    """The first `width` columns of some rows. `outer` gives what stands for a value from outside the loop."""

    def __init__(self, region: Region, place: Place, width: Size, outer: Callable[[Value], Value]) -> None:
        self._region, self._place, self._width, self._outer = region, place, width, outer
        self._first = place.matrix * region.rows + place.start
        self._recorded: dict[tuple[Value, bool, Value | None], Value] = {}

    def part_of(self, node: Node) -> Value:
        """The block's rows of an exit's result, or its share of a sum down the columns."""
        kind, region = self._region.exits[node], self._region
        with current_builder().at(node.origin):
            if kind is Exit.ROW_NUMBERS:
                return self.rows(node.output, is_wide=False)
            if kind is Exit.COLUMN_SUM:
                x = self.rows(node.operands[0])
                return p.reduce_sum(x.astype(x.dtype.compute), 0)[:, None]
            a, b = node.operands
            is_second = b in region.wide or b in region.transposed
            wide, other = (b, self._matrix(a).T) if is_second else (a, self._matrix(b))
            x = self.rows(region.transposed.get(wide, wide))
            if kind is Exit.ROW_PRODUCT:
                return x @ narrow(other, 0, 0, self._width)
            return x.T.astype(x.dtype.compute) @ self._own_rows(other).astype(x.dtype.compute)

    def rows(self, x: Value, is_wide: bool = True, numbers: Value | None = None) -> Value:
        """`[length, width]`, or `[length, 1]` if x has one number for each row. `numbers` picks other rows of x."""
        key = x, is_wide, numbers
        if key not in self._recorded:
            computed = None
            if x.node is not None and (is_wide or (numbers is None and x in self._region.row_numbers)):
                with current_builder().at(x.node.origin):
                    computed = self._computed(x.node, is_wide, numbers)
            self._recorded[key] = self._read(x, is_wide, numbers) if computed is None else computed
        return self._recorded[key]

    def _computed(self, node: Node, is_wide: bool, numbers: Value | None) -> Value | None:
        """None if the node cannot be computed by rows."""
        op, operands, region = node.op, node.operands, self._region
        if op.has(Trait.ELEMENTWISE):
            result: Value = op.build(*(self.rows(x, is_wide, numbers) for x in operands), **node.attrs)
            return result
        if op is p.reshape and (not is_wide or self._has_the_columns(operands[0])):
            return self.rows(operands[0], is_wide, numbers)
        if op is p.broadcast:
            return self._broadcast(node, numbers)
        if numbers is not None:
            return None
        if op is p.uniform:
            shape = product(node.output.shape[:-1]), region.columns
            return self._in_columns(self._run_of(p.uniform(self._outer(operands[0]), shape, node.attrs["stream"])))
        if node in region.products:
            return self._own_rows(self._matrix(operands[0])) @ self._in_columns(self._matrix(operands[1]))
        if op is p.gather and not is_wide:
            return p.gather(self.rows(operands[0]), self.rows(operands[1], is_wide=False), 1)
        if op.has(Trait.REDUCTION) and not is_wide:
            return p.reshape(op.build(self.rows(operands[0]), 1), (self._place.length, 1))
        return None

    def _broadcast(self, node: Node, numbers: Value | None) -> Value | None:
        (source,), shape = node.operands, (self._place.length, self._width)
        aligned: Shape = (*[1] * (node.output.ndim - source.ndim), *source.shape)
        leading, last = aligned[:-1], aligned[-1]
        is_wide = last != 1
        if is_wide and not self._has_the_columns(source):
            return None
        if product(leading) == 1:
            row = self._outer(source).reshape((1, last) if is_wide else ())
            return p.broadcast(self._in_columns(row) if is_wide else row, shape)
        if not all(map(same_size, leading, node.output.shape)):
            numbers = _rows_behind(self._numbers() if numbers is None else numbers, leading, node.output.shape[:-1])
        return p.broadcast(self.rows(source, is_wide, numbers), shape)

    def _read(self, x: Value, is_wide: bool, numbers: Value | None) -> Value:
        whole = self._outer(x)
        table = (
            self._in_columns(whole.reshape(product(x.shape[:-1]), x.shape[-1])) if is_wide else whole.reshape(x.size, 1)
        )
        if numbers is None:
            return self._run_of(table)
        return p.gather(table, p.broadcast(numbers[:, None], (self._place.length, table.shape[1])), 0)

    def _has_the_columns(self, x: Value) -> bool:
        return x.ndim > 0 and same_size(x.shape[-1], self._region.columns)

    def _numbers(self) -> Value:
        return p.iota(self._place.length) + self._first

    def _run_of(self, all_rows: Value) -> Value:
        return narrow(all_rows, 0, self._first, self._place.length)

    def _own_rows(self, matrix: Value) -> Value:
        return narrow(matrix, 0, self._place.start, self._place.length)

    def _in_columns(self, matrix: Value) -> Value:
        return narrow(matrix, 1, 0, self._width)

    def _matrix(self, x: Value) -> Value:
        """The block's own matrix of a product's operand. The product reads a transpose in place."""
        if x.node is not None and swaps_last_axes(x.node):
            return self._matrix(x.node.operands[0]).T
        matrices = self._outer(x).reshape(self._region.batch, *x.shape[-2:])
        return narrow(matrices, 0, self._place.matrix, 1).reshape(x.shape[-2:])


def _rows_behind(numbers: Value, source: Shape, broadcast: Shape) -> Value:
    """For rows of a broadcast, the rows of its source, given the leading axes of both."""
    terms = [
        numbers // maximum(product(broadcast[axis + 1 :]), 1) % maximum(size, 1) * product(source[axis + 1 :])
        for axis, size in enumerate(source)
        if size != 1
    ]
    return sum(terms[1:], terms[0])
