"""Putting loops over blocks of rows in the place of the regions' wide matrices."""

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from functools import reduce
from operator import and_
from typing import NamedTuple

import primitives as p
from decomp.codegen.tiling.blocks import Block, Place
from decomp.codegen.tiling.masks import masks_for, needed_nodes, visible_width
from decomp.codegen.tiling.regions import Exit, Region, regions_of, swaps_last_axes
from primitives import Graph, Node, Value
from primitives.arrays import narrow, pad_axis, smaller, zeros
from primitives.flow import loop, size_from
from primitives.ir.builder import Builder
from primitives.ir.mapping import map_nodes
from primitives.ir.types import I32
from primitives.ops.operands import lift
from shape_infer import Size, ceil_divide, maximum, minimum

#: Enough for each packed operand to be used many times, and few enough to leave little above a causal diagonal.
_BLOCK_ROWS = 128


class _Loop(NamedTuple):
    """Exits of one region that do not depend on one another, and so share each block."""

    region: Region
    exits: tuple[Node, ...]


def with_tiles(graph: Graph, products: Collection[Node]) -> Graph:
    """An equal graph that stores no result of these products whole."""
    regions = regions_of(graph, products)
    if not regions:
        return graph
    with Builder() as builder:
        values = builder.adopt_inputs(graph)
        for step in _in_order(graph, regions):
            if isinstance(step, Node):
                map_nodes([step], values, enters=False)
            else:
                with builder.at(step.exits[0].origin):
                    results = _Tiler(step, values.__getitem__).results()
                values.update(zip((node.output for node in step.exits), results))
    return builder.finish(values.named(graph.outputs))


def _in_order(graph: Graph, regions: Sequence[Region]) -> list[Node | _Loop]:
    """The graph's nodes, with loops for the exits whose results something outside the loops reads."""
    region_of = {node: region for region in regions for node in region.exits}
    needs: dict[Node, set[Node]] = {}
    waiting = [value.node for value in graph.outputs.values()]
    while waiting:
        if (node := waiting.pop()) is not None and node not in needs:
            read = _read_by(_Loop(region_of[node], (node,)), graph) if node in region_of else node.operands
            needs[node] = {value.node for value in read if value.node is not None}
            waiting += needs[node]
    # Exits with as many exits before them cannot depend on one another.
    depths: dict[Node, int] = {}
    together: dict[tuple[Region, int], list[Node]] = defaultdict(list)
    positions = {node: at for at, node in enumerate(graph.nodes) if node in needs}
    for node in positions:
        depths[node] = max(map(depths.__getitem__, needs[node]), default=0) + (node in region_of)
        if node in region_of:
            together[region_of[node], depths[node]].append(node)
    steps: dict[Node, Node | _Loop] = {node: node for node in positions}
    for (region, _), exits in together.items():
        steps |= dict.fromkeys(exits, _Loop(region, tuple(exits)))
    import networkx as nx  # slow to import

    order = nx.DiGraph((steps[earlier], steps[node]) for node in positions for earlier in needs[node])
    order.add_nodes_from(steps.values())
    first_positions = {steps[node]: at for node, at in reversed(positions.items())}
    return list(nx.lexicographical_topological_sort(order, key=first_positions.__getitem__))


def _read_by(tiles: _Loop, graph: Graph) -> Collection[Value]:
    """The values that a loop takes from outside, as a trial recording shows."""
    with Builder() as builder:
        builder.adopt_inputs(graph)
        read: dict[Value, Value] = {}
        _Tiler(tiles, lambda x: read.setdefault(x, builder.placeholder(x.type))).results()
    return read


class _Tiler:
    """Records a loop over the batch's matrices, around one over blocks of rows."""

    def __init__(self, tiles: _Loop, outer: Callable[[Value], Value]) -> None:
        self._region, self._outer = tiles.region, outer
        self._exits = tiles.exits
        by_rows = (Exit.ROW_NUMBERS, Exit.ROW_PRODUCT)
        self._stacked = [node for node in tiles.exits if self._region.exits[node] in by_rows]
        self._summed = [node for node in tiles.exits if node not in self._stacked]
        self._masks = masks_for(self._region, tiles.exits)
        # Each trip adds to the sums down the columns, which are as large as a block of as many rows as a sum has terms.
        terms = self._region.products[0].operands[0].shape[-1]
        self._height = minimum(self._region.rows, maximum(terms, _BLOCK_ROWS))

    def results(self) -> list[Value]:
        region = self._region
        is_finite = self._has_finite_operands() if self._masks else None
        if region.batch == 1:
            parts = self._one_matrix(0, is_finite)
        else:
            parts = loop(
                lambda number: self._one_matrix(size_from(number, region.batch), is_finite),
                region.batch,
                [],
                [p.iota(region.batch)],
            )
        by_exit = dict(zip([*self._summed, *self._stacked], parts))
        return [self._finished(node, by_exit[node]) for node in self._exits]

    def _has_finite_operands(self) -> Value:
        """Only then is a masked column sure to add nothing: zero times an infinity is NaN."""
        region = self._region
        needed = [x for node in needed_nodes(region, self._exits) if node.op is p.matmul for x in node.operands]
        operands = dict.fromkeys(_untransposed(x) for x in needed if x not in region.wide)
        return reduce(and_, (p.reduce_sum(self._outer(x) * 0) == 0 for x in operands))

    def _one_matrix(self, number: Size, is_finite: Value | None) -> Sequence[Value]:
        region, height = self._region, self._height
        trips = ceil_divide(region.rows, maximum(height, 1))

        def trip(*carried: Value) -> list[Value]:
            *sums, first = carried
            start = size_from(first, region.rows)
            place = Place(number, start, size_from(smaller(region.rows - first, height), height))
            block = Block(region, place, self._width(place, is_finite), self._outer)
            shares = [block.part_of(node) for node in self._summed]
            totals = [total + pad_axis(x, 0, 0, region.columns - x.shape[0]) for total, x in zip(sums, shares)]
            return [*totals, *(pad_axis(block.part_of(node), 0, 0, height - place.length) for node in self._stacked)]

        empty = [zeros((region.columns, self._depth(node)), node.output.dtype.compute) for node in self._summed]
        return loop(trip, trips, empty, [p.iota(trips) * height])

    def _width(self, place: Place, is_finite: Value | None) -> Size:
        columns = self._region.columns
        if is_finite is None:
            return columns
        visible = visible_width(self._masks, Block(self._region, place, columns, self._outer), columns)
        return size_from(p.where(is_finite, visible, lift(columns, I32)), columns)

    def _is_flipped(self, node: Node) -> bool:
        """Whether it is a product with the wide matrix on the right. A block gives its transpose."""
        return node.op is p.matmul and node.operands[1] in self._region.wide

    def _depth(self, node: Node) -> Size:
        """How many numbers an exit gives for each row or column."""
        return node.output.shape[-2 if self._is_flipped(node) else -1] if node.op is p.matmul else 1

    def _finished(self, node: Node, parts: Value) -> Value:
        region, out = self._region, node.output
        if region.exits[node] is Exit.COLUMN_SUM:
            by_matrix = parts.reshape(region.batch, region.columns)
            return p.reduce_sum(by_matrix, 0 if out.ndim else None).astype(out.dtype)
        if node in self._stacked:
            padded = parts.reshape(region.batch, parts.shape[-3] * parts.shape[-2], self._depth(node))
            parts = narrow(padded, 1, 0, region.rows)
        if region.cut and region.exits[node] is Exit.ROW_NUMBERS and region.wide[node.operands[0]].is_cut:
            numbers = parts.reshape(region.cut.operands[0].shape[:-1])
            parts = p.slice(numbers, region.cut.attrs["start"][:-1], region.cut.output.shape[:-1])
        return p.reshape(parts.mT if self._is_flipped(node) else parts, out.shape).astype(out.dtype)


def _untransposed(x: Value) -> Value:
    return x.node.operands[0] if x.node is not None and swaps_last_axes(x.node) else x
