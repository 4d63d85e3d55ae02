"""Recording a block of a region's rows."""

from collections.abc import Callable
from typing import NamedTuple

import primitives as p
from decomp.codegen.tiling.regions import AS_PRODUCED, Exit, Layout, Region, swaps_last_axes
from primitives import Node, Value
from primitives.arrays import full, move_axis, narrow
from primitives.checks import same_size
from primitives.ir.builder import current_builder
from primitives.ir.op import Trait
from primitives.ir.types import BOOL
from shape_infer import Shape, Size, maximum, product


class Place(NamedTuple):
    """Which rows of which matrix of the batch."""

    matrix: Size
    start: Size
    length: Size


class _Reading(NamedTuple):
    """How to take a block of a value."""

    layout: Layout
    #: If not, the value has one number for each row.
    is_wide: bool = True
    #: The rows to take in place of the block's own, of a value that a broadcast repeats.
    picked: Value | None = None

    @property
    def of_numbers(self) -> "_Reading":
        """Each row's numbers lie in the same order, whether or not the rows are transposed."""
        return _Reading(Layout(is_cut=self.layout.is_cut), False, self.picked)


class Block:
    """The first `width` columns of some rows. `outer` gives what stands for a value from outside the loop.

    It has the rows that a cut drops too. Their labels and other operands are zeros, and nothing uses their results.
    """

    def __init__(self, region: Region, place: Place, width: Size, outer: Callable[[Value], Value]) -> None:
        self._region, self._place, self._width, self._outer = region, place, width, outer
        self._first = place.matrix * region.rows + place.start
        self._recorded: dict[tuple[Value, _Reading], Value] = {}

    def part_of(self, node: Node) -> Value:
        """The block's rows of an exit's result, or its share of a sum down the columns."""
        kind, region = self._region.exits[node], self._region
        with current_builder().at(node.origin):
            if kind is Exit.ROW_NUMBERS:
                return self._rows(node.output, _Reading(region.wide[node.operands[0]]).of_numbers)
            if kind is Exit.COLUMN_SUM:
                x = self._padded(node.operands[0], 0)
                return p.reduce_sum(x.astype(x.dtype.compute), 0)[:, None]
            a, b = node.operands
            x, other = (self.of(a), self._matrix(b)) if a in region.wide else (self.of(b), self._matrix(a).T)
            if kind is Exit.ROW_PRODUCT:
                return x @ narrow(other, 0, 0, self._width)
            return x.T.astype(x.dtype.compute) @ self._own_rows(other).astype(x.dtype.compute)

    def of(self, x: Value) -> Value:
        """`[length, width]` of one of the region's wide values, or of another that is laid out as a product is."""
        return self._rows(x, _Reading(self._region.wide.get(x, AS_PRODUCED)))

    def _rows(self, x: Value, how: _Reading) -> Value:
        if (x, how) not in self._recorded:
            computed = None
            if x.node is not None and (how.is_wide or (how.picked is None and x in self._region.row_numbers)):
                with current_builder().at(x.node.origin):
                    computed = self._computed(x.node, how)
            self._recorded[x, how] = self._read(x, how) if computed is None else computed
        return self._recorded[x, how]

    def _computed(self, node: Node, how: _Reading) -> Value | None:
        """None if the node cannot be computed by rows."""
        op, operands, region = node.op, node.operands, self._region
        if op.has(Trait.ELEMENTWISE):
            result: Value = op.build(*(self._rows(x, how) for x in operands), **node.attrs)
            return result
        if op is p.reshape and (not how.is_wide or how.layout.has_the_same_rows(operands[0], node.output, same_size)):
            return self._rows(operands[0], how)
        if op is p.broadcast:
            return self._broadcast(node, how)
        if how.picked is not None:
            return None
        if not how.is_wide:
            if op is p.gather:
                return p.gather(self.of(operands[0]), self._rows(operands[1], how), 1)
            return p.reshape(op.build(self.of(operands[0]), 1), (self._place.length, 1))
        if op is p.uniform and not how.layout.is_transposed:
            shape = product(node.output.shape[:-1]), region.columns
            draws = p.uniform(self._outer(operands[0]), shape, node.attrs["stream"])
            return self._in_columns(self._run_of(draws, how.layout))
        if region.wide.get(node.output) != how.layout:
            return None
        if op is p.matmul:
            return self._own_rows(self._matrix(operands[0])) @ self._in_columns(self._matrix(operands[1]))
        if op is p.scatter_add:
            index, updates = (self._rows(x, how.of_numbers) for x in operands[1:])
            return p.scatter_add(self._rows(operands[0], how), index, updates, 1)
        if op is p.pad:
            return self._padded(operands[0], node.attrs["value"])
        return self.of(operands[0])  # a transpose, or the cut

    def _padded(self, x: Value, value: float) -> Value:
        """The block of a wide value, with `value` in the rows that it lacks."""
        layout = self._region.wide[x]
        if not layout.is_cut:
            return self.of(x)
        is_kept = self._run_of(full((self._row_count(layout), 1), True, BOOL), layout)
        return p.where(is_kept, self.of(x), value)

    def _broadcast(self, node: Node, how: _Reading) -> Value | None:
        (source,), shape = node.operands, (self._place.length, self._width)
        axis = how.layout.column_axis(node.output)
        aligned: Shape = (*[1] * (node.output.ndim - source.ndim), *source.shape)
        leading, repeated = _without(axis, aligned), _without(axis, node.output.shape)
        is_wide = aligned[axis] != 1
        if is_wide and not same_size(aligned[axis], self._region.columns):
            return None
        if product(leading) == 1:
            row = self._outer(source).reshape((1, aligned[axis]) if is_wide else ())
            return p.broadcast(self._in_columns(row) if is_wide else row, shape)
        if is_wide and how.layout.is_transposed:  # the source alone does not show which axis has the columns
            return None
        if not all(map(same_size, leading, repeated)):
            rows = self._row_indices(how.layout) if how.picked is None else how.picked
            how = how._replace(picked=_rows_behind(rows, leading, repeated))
        return p.broadcast(self._rows(source, how if is_wide else how.of_numbers), shape)

    def _read(self, x: Value, how: _Reading) -> Value:
        if how.is_wide:
            whole = move_axis(self._outer(x), how.layout.column_axis(x), -1)
            table = self._in_columns(whole.reshape(product(whole.shape[:-1]), whole.shape[-1]))
        else:
            table = self._outer(x).reshape(x.size, 1)
        if how.picked is None:
            return self._run_of(table, how.layout)
        return p.gather(table, p.broadcast(how.picked[:, None], (self._place.length, table.shape[1])), 0)

    def _row_count(self, layout: Layout) -> Size:
        region = self._region
        return product(region.cut.output.shape[:-1]) if region.cut and layout.is_cut else region.batch * region.rows

    def _row_indices(self, layout: Layout) -> Value:
        if not layout.is_cut:
            return p.iota(self._place.length) + self._first
        return self._run_of(p.iota(self._row_count(layout))[:, None], layout).reshape(self._place.length)

    def _run_of(self, all_rows: Value, layout: Layout) -> Value:
        if self._region.cut and layout.is_cut:
            all_rows = _with_dropped_rows(all_rows, self._region.cut)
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


def _without(axis: int, shape: Shape) -> Shape:
    return (*shape[:axis], *shape[axis + 1 :])


def _with_dropped_rows(table: Value, cut: Node) -> Value:
    """The table, with a row of zeros for each that the slice drops."""
    kept, whole, low = cut.output.shape[:-1], cut.operands[0].shape[:-1], cut.attrs["start"][:-1]
    high = [size - before - length for size, before, length in zip(whole, low, kept)]
    width = table.shape[1]
    return p.pad(table.reshape(*kept, width), (*low, 0), (*high, 0)).reshape(product(whole), width)


def _rows_behind(rows: Value, source: Shape, broadcast: Shape) -> Value:
    """For rows of a broadcast, the rows of its source, given the leading axes of both."""
    terms = [
        rows // maximum(product(broadcast[axis + 1 :]), 1) % maximum(size, 1) * product(source[axis + 1 :])
        for axis, size in enumerate(source)
        if size != 1
    ]
    return sum(terms[1:], terms[0])
