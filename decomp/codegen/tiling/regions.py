"""Finding the wide matrices of a graph, and the nodes at which they become small again."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple

import primitives as p
from decomp.codegen.loops.aliases import is_alias
from decomp.codegen.loops.ranges import readers_in
from primitives import Graph, Node, Value
from primitives.ir.op import Trait
from shape_infer import Facts, Size, evaluate, product, symbols_in

#: A smaller product stays in the last cache, where keeping it costs less than computing it twice.
_LEAST_ELEMENTS = 3 * 2**22
#: A smaller matrix of a batch is too little work for one trip.
_LEAST_MATRIX_ELEMENTS = 2**15
#: How many times as long as its sums a row has to be. The hidden layer of a perceptron is not.
_LEAST_WIDENING = 8
#: A block may have as many rows as a sum has terms, and a few blocks' worth of memory is in use at once.
_LEAST_BLOCKS = 4


class Exit(Enum):
    """How a node makes a wide matrix small."""

    #: One number for each row: a reduction or a gather along it.
    ROW_NUMBERS = auto()
    #: A product that sums along each row.
    ROW_PRODUCT = auto()
    #: A product that sums down each column.
    COLUMN_PRODUCT = auto()
    #: A sum down each column, and perhaps along the rows too.
    COLUMN_SUM = auto()


class Layout(NamedTuple):
    """How a value holds a region's rows."""

    #: Its shape is `[..., columns, rows]`, perhaps with axes of 1 between the two.
    is_transposed: bool = False
    #: It lacks the rows that the region's `cut` drops.
    is_cut: bool = False

    def column_axis(self, x: Value) -> int:
        """The axis that a row lies along; -1 if x has too few."""
        if not self.is_transposed:
            return x.ndim - 1
        return max((axis for axis, size in enumerate(x.shape[:-1]) if size != 1), default=-1)

    def has_the_same_rows(self, x: Value, reshaped: Value, same: Callable[[Size, Size], bool]) -> bool:
        axis, new_axis = self.column_axis(x), self.column_axis(reshaped)
        if min(axis, new_axis) < 0:
            return False
        return same(x.shape[axis], reshaped.shape[new_axis]) and same(x.shape[-1], reshaped.shape[-1])


#: As a product gives its result: not transposed, and with all its rows.
AS_PRODUCED = Layout()


@dataclass(eq=False)
class Region:
    """Matrices of one shape. However their leading axes are arranged, they hold `batch * rows` rows of `columns`."""

    batch: Size
    rows: Size
    columns: Size
    products: list[Node] = field(default_factory=list)
    wide: dict[Value, Layout] = field(default_factory=dict)
    #: What follows from each row's numbers alone, such as the reciprocal of its sum.
    row_numbers: set[Value] = field(default_factory=set)
    exits: dict[Node, Exit] = field(default_factory=dict)
    #: A slice that drops a few rows, as `logits[:, :-1]` does.
    cut: Node | None = None


def large_products(graph: Graph, sizes: Mapping[str, int]) -> frozenset[Node]:
    """Those that are worth tiling at these sizes. One whose size is not given is not."""
    found = frozenset(node for node in graph.nodes if node.op is p.matmul and _is_large(node, sizes))
    if not found or graph.read_sizes or any(map(is_alias, graph.nodes)):  # the order of such a graph has to stay
        return frozenset()
    return frozenset(node for region in regions_of(graph, found) for node in region.products) & found


def _is_large(node: Node, sizes: Mapping[str, int]) -> bool:
    shape = (*node.output.shape, node.operands[0].shape[-1])
    if not node.output.dtype.is_float or any(not symbols_in(size) <= sizes.keys() for size in shape):
        return False
    *batch, rows, columns, terms = (evaluate(size, sizes) for size in shape)
    is_much_larger = terms > 0 and columns >= _LEAST_WIDENING * terms and rows >= _LEAST_BLOCKS * terms
    matrix = rows * columns
    return is_much_larger and matrix >= _LEAST_MATRIX_ELEMENTS and int(product(batch)) * matrix >= _LEAST_ELEMENTS


def regions_of(graph: Graph, products: Collection[Node]) -> list[Region]:
    """A region for each set of these products whose results meet, unless some node needs one of them whole.

    No two share a node. One would read the other's product whole, with other bits than its blocks have, and a
    maximum's gradient would then find no element that equals the maximum.
    """
    facts, readers = Facts(graph.requirements), readers_in(graph)
    regions: list[Region] = []
    taken: set[Node | None] = set()
    for start in (node for node in graph.nodes if node in products):
        if start not in taken:
            *batch, rows, columns = start.output.shape
            region = Region(product(batch), rows, columns)
            is_tileable = _Explorer(region, facts, readers).explore(start)
            nodes = {*region.exits, *(x.node for x in region.wide)}
            if is_tileable and taken.isdisjoint(nodes) and region.wide.keys().isdisjoint(graph.outputs.values()):
                regions.append(region)
                taken |= nodes
    return regions


class _Explorer:
    def __init__(self, region: Region, facts: Facts, readers: Mapping[Value, Sequence[Node]]) -> None:
        self._region, self._same, self._readers = region, facts.same, readers
        self._traced: set[Node] = set()

    def explore(self, start: Node) -> bool:
        """Fill the region from one product. False if some reader cannot work on blocks of rows."""
        region, waiting = self._region, [(start.output, AS_PRODUCED)]
        others: dict[Node, Value] = {}
        while waiting:
            value, layout = waiting.pop()
            if value in region.wide:
                if region.wide[value] != layout:  # as in `x + x.T`
                    return False
                continue
            region.wide[value] = layout
            if value.node is not None and value.node.op is p.matmul:
                region.products.append(value.node)
            for node in self._readers[value]:
                if self._keeps_rows(node, layout):
                    behind = [source for x in node.operands for source in self._sources_behind(x, layout)]
                    waiting += [(x, layout) for x in (node.output, *behind)]
                elif moved := self._layout_after(node, layout):
                    waiting.append((node.output, moved))
                else:
                    others[node] = value
        for node, value in others.items():
            if (kind := self._exit(node, value)) is None:
                return False
            region.exits[node] = kind
        self._find_row_numbers()
        return True

    def _keeps_rows(self, node: Node, layout: Layout) -> bool:
        if node.op is p.reshape:
            return layout.has_the_same_rows(node.operands[0], node.output, self._same)
        if _adds_once_to_each_row(node, layout):
            return self._region.wide.keys().isdisjoint(node.operands[1:])
        return node.op.has(Trait.ELEMENTWISE)

    def _layout_after(self, node: Node, layout: Layout) -> Layout | None:
        """None unless the node only moves rows."""
        x = node.operands[0]
        if swaps_last_axes(node) and layout.column_axis(x) >= x.ndim - 2:
            return layout._replace(is_transposed=not layout.is_transposed)
        if layout == AS_PRODUCED and self._region.cut is None and self._drops_a_few_rows(node):
            self._region.cut = node
            return Layout(is_cut=True)
        return AS_PRODUCED if layout == Layout(is_cut=True) and self._undoes_the_cut(node) else None

    def _drops_a_few_rows(self, node: Node) -> bool:
        """The dropped rows are computed all the same, so this is not for `logits[:, -1:]`."""
        if node.op is not p.slice or set(node.attrs["step"]) != {1}:
            return False
        return self._same(node.output.shape[-1], self._region.columns) and all(
            not isinstance(kept, int) or (isinstance(size, int) and 2 * kept > size)
            for kept, size in zip(node.output.shape, node.operands[0].shape)
        )

    def _undoes_the_cut(self, node: Node) -> bool:
        cut = self._region.cut
        if node.op is not p.pad or cut is None or node.output.ndim != cut.output.ndim:
            return False
        padding = (*node.operands[0].shape, *node.attrs["low"], *node.output.shape)
        slicing = (*cut.output.shape, *cut.attrs["start"], *cut.operands[0].shape)
        return all(map(self._same, padding, slicing))

    def _sources_behind(self, value: Value, layout: Layout) -> list[Value]:
        """The products and scatters that `value` follows from, element by element. Each would be stored whole."""
        found, waiting = [], [value]
        while waiting:
            node = waiting.pop().node
            if node is None or node in self._traced or not self._has_the_columns(node.output, layout):
                continue
            self._traced.add(node)
            is_product = node.op is p.matmul and layout == AS_PRODUCED
            if is_product and self._same(node.output.shape[-2], self._region.rows):
                found.append(node.output)
            elif _adds_once_to_each_row(node, layout):
                found.append(node.output)
                waiting.append(node.operands[0])
            elif self._keeps_rows(node, layout):
                waiting += node.operands
        return found

    def _has_the_columns(self, x: Value, layout: Layout) -> bool:
        axis = layout.column_axis(x)
        return axis >= 0 and self._same(x.shape[axis], self._region.columns)

    def _exit(self, node: Node, x: Value) -> Exit | None:
        """What the node is to the region, whose wide value `x` it reads."""
        region = self._region
        if node.output in region.wide or sum(each in region.wide for each in node.operands) > 1:
            return None
        layout = region.wide[x]
        axis = layout.column_axis(x)
        if node.op is p.matmul:
            row_count = x.shape[-1 if layout.is_transposed else -2]
            if layout.is_cut or axis < x.ndim - 2 or not self._same(row_count, region.rows):
                return None
            summed_axis = x.ndim - 1 if x is node.operands[0] else x.ndim - 2
            return Exit.ROW_PRODUCT if summed_axis == axis else Exit.COLUMN_PRODUCT
        if node.op is p.gather and x is node.operands[0] and _has_one_index_for_each_row(node, axis):
            return Exit.ROW_NUMBERS
        if node.op.has(Trait.REDUCTION) and node.attrs["axes"] == (axis,):
            return Exit.ROW_NUMBERS
        if node.op is p.reduce_sum and {axis, *node.attrs["axes"]} == set(range(x.ndim)):
            return Exit.COLUMN_SUM
        return None

    def _find_row_numbers(self) -> None:
        found = self._region.row_numbers
        waiting = [node.output for node, kind in self._region.exits.items() if kind is Exit.ROW_NUMBERS]
        while waiting:
            if (value := waiting.pop()) not in found:
                found.add(value)
                following = self._readers[value]
                waiting += [node.output for node in following if node.op is p.reshape or node.op.has(Trait.ELEMENTWISE)]


def _adds_once_to_each_row(node: Node, layout: Layout) -> bool:
    """As the gradient of a gather of labels does."""
    return node.op is p.scatter_add and _has_one_index_for_each_row(node, layout.column_axis(node.output))


def _has_one_index_for_each_row(node: Node, column_axis: int) -> bool:
    return bool(node.attrs["axis"] == column_axis and node.operands[1].shape[column_axis] == 1)


def swaps_last_axes(node: Node) -> bool:
    rank = node.output.ndim
    return node.op is p.transpose and node.attrs["axes"] == (*range(rank - 2), rank - 1, rank - 2)
