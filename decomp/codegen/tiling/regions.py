"""Finding the wide matrices of a graph, and the nodes at which they become small again."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from enum import Enum, auto

import primitives as p
from decomp.codegen.loops.aliases import is_alias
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


@dataclass(eq=False)
class Region:
    """Matrices of one shape. However their leading axes are arranged, they hold `batch * rows` rows of `columns`."""

    batch: Size
    rows: Size
    columns: Size
    products: list[Node]
    wide: set[Value] = field(default_factory=set)
    #: Their transposes, which only products read, each with the matrix that it is of.
    transposed: dict[Value, Value] = field(default_factory=dict)
    #: What follows from each row's numbers alone, such as the reciprocal of its sum.
    row_numbers: set[Value] = field(default_factory=set)
    exits: dict[Node, Exit] = field(default_factory=dict)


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
    is_much_larger = columns >= _LEAST_WIDENING * terms and rows >= _LEAST_BLOCKS * terms
    matrix = rows * columns
    return is_much_larger and matrix >= _LEAST_MATRIX_ELEMENTS and int(product(batch)) * matrix >= _LEAST_ELEMENTS


def regions_of(graph: Graph, products: Collection[Node]) -> list[Region]:
    """A region for each set of these products whose results meet, unless some node needs one of them whole."""
    facts, readers = Facts(graph.requirements), _readers(graph)
    regions: list[Region] = []
    for start in (node for node in graph.nodes if node in products):
        if not any(start.output in region.wide for region in regions):
            *batch, rows, columns = start.output.shape
            region = Region(product(batch), rows, columns, [])
            is_tileable = _Explorer(region, facts, readers).explore(start)
            if is_tileable and {*region.wide, *region.transposed}.isdisjoint(graph.outputs.values()):
                regions.append(region)
    return regions


def _readers(graph: Graph) -> Mapping[Value, list[Node]]:
    readers: dict[Value, list[Node]] = {value: [] for node in graph.nodes for value in node.results}
    for node in graph.nodes:
        for value in readers.keys() & node.operands:
            readers[value].append(node)
    return readers


class _Explorer:
    def __init__(self, region: Region, facts: Facts, readers: Mapping[Value, list[Node]]) -> None:
        self._region, self._same, self._readers = region, facts.same, readers
        self._traced: set[Node] = set()

    def explore(self, start: Node) -> bool:
        """Fill the region from one product. False if some reader cannot work on blocks of rows."""
        region, waiting = self._region, [start.output]
        while waiting:
            value = waiting.pop()
            if value in region.wide:
                continue
            region.wide.add(value)
            if value.node is not None and value.node.op is p.matmul:
                region.products.append(value.node)
            for node in self._readers[value]:
                if self._keeps_rows(node):
                    waiting += [node.output, *(product for x in node.operands for product in self._products_behind(x))]
                elif swaps_last_axes(node):
                    region.transposed[node.output] = value
        readers = {node for value in (*region.wide, *region.transposed) for node in self._readers[value]}
        for node in readers:
            if node.output not in region.wide and node.output not in region.transposed:
                if (kind := self._exit(node)) is None:
                    return False
                region.exits[node] = kind
        self._find_row_numbers()
        return all(self._is_computed_by_rows(value.node) for value in region.wide if value.node)

    def _is_computed_by_rows(self, node: Node) -> bool:
        needed_whole = {*self._region.transposed, *(self._region.wide if node.op is p.matmul else ())}
        return needed_whole.isdisjoint(node.operands)

    def _keeps_rows(self, node: Node) -> bool:
        return (node.op is p.reshape or node.op.has(Trait.ELEMENTWISE)) and self._has_the_columns(node.output)

    def _has_the_columns(self, x: Value) -> bool:
        return x.ndim > 0 and self._same(x.shape[-1], self._region.columns)

    def _products_behind(self, value: Value) -> list[Value]:
        """The products of the region's shape that `value` follows from, element by element."""
        found, waiting = [], [value]
        while waiting:
            node = waiting.pop().node
            if node is None or node in self._traced or not self._has_the_columns(node.output):
                continue
            self._traced.add(node)
            if node.op is p.matmul and self._same(node.output.shape[-2], self._region.rows):
                found.append(node.output)
            elif self._keeps_rows(node):
                waiting += node.operands
        return found

    def _exit(self, node: Node) -> Exit | None:
        region, x = self._region, node.operands[0]
        last = x.ndim - 1
        if node.op is p.matmul:
            places = [at for at, each in enumerate(node.operands) if each in region.wide or each in region.transposed]
            matrix = region.transposed.get(node.operands[places[0]], node.operands[places[0]])
            if len(places) > 1 or not self._same(matrix.shape[-2], region.rows):
                return None
            sums_along_rows = (matrix is node.operands[places[0]]) == (places == [0])
            return Exit.ROW_PRODUCT if sums_along_rows else Exit.COLUMN_PRODUCT
        if x not in region.wide or any(each in region.wide for each in node.operands[1:]):
            return None
        if node.op is p.gather and node.attrs["axis"] == last and node.output.shape[-1] == 1:
            return Exit.ROW_NUMBERS
        if node.op.has(Trait.REDUCTION) and node.attrs["axes"] == (last,):
            return Exit.ROW_NUMBERS
        if node.op is p.reduce_sum and set(range(last)) <= set(node.attrs["axes"]):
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


def swaps_last_axes(node: Node) -> bool:
    rank = node.output.ndim
    return node.op is p.transpose and node.attrs["axes"] == (*range(rank - 2), rank - 1, rank - 2)
