"""Leaving out the last columns of a block where a mask, such as a causal one, makes their weights 0."""

import math
from collections.abc import Collection
from enum import Enum, auto
from functools import reduce
from typing import NamedTuple

import primitives as p
from decomp.codegen.tiling.blocks import Block
from decomp.codegen.tiling.regions import AS_PRODUCED, Region, swaps_last_axes
from decomp.rewrite.algebra import made_by, scalar_of
from primitives import Node, Value
from primitives.arrays import larger, smaller
from primitives.ir.op import Trait
from primitives.ir.types import BOOL, I32
from primitives.ops.operands import lift
from shape_infer import Size


class _Hidden(Enum):
    """What a wide matrix holds under a mask, if the products' operands are finite."""

    MINUS_INFINITY = auto()
    ZERO = auto()
    FINITE = auto()


_MINUS_INFINITY, _ZERO, _FINITE = _Hidden.MINUS_INFINITY, _Hidden.ZERO, _Hidden.FINITE
#: From an op and what its operands hold, to what its result does.
_ARITHMETIC: dict[tuple[object, ...], _Hidden] = {
    (p.exp, _MINUS_INFINITY): _ZERO,
    (p.tanh, _FINITE): _FINITE,
    (p.add, _MINUS_INFINITY, _MINUS_INFINITY): _MINUS_INFINITY,
    (p.mul, _ZERO, _ZERO): _ZERO,
    **{(op, _FINITE, _FINITE): _FINITE for op in (p.add, p.sub, p.mul, p.div)},
    **{(op, _ZERO, _FINITE): _ZERO for op in (p.mul, p.div)},
    **{(op, _MINUS_INFINITY, other): _MINUS_INFINITY for op in (p.add, p.sub) for other in (_ZERO, _FINITE)},
    **{(op, _ZERO, other): other for op in (p.add, p.sub) for other in (_ZERO, _FINITE)},
}


class Mask(NamedTuple):
    #: A `where` that chooses -inf, or an `add` of what may be -inf.
    node: Node
    #: Its condition, or that term.
    source: Value

    def is_visible(self, block: Block) -> Value:
        rows = block.of(self.source)
        if self.node.op is p.add:
            return rows != -math.inf
        return ~rows if scalar_of(self.node.operands[1]) == -math.inf else rows


def masks_for(region: Region, exits: Collection[Node]) -> list[Mask]:
    """Those under which no element has any effect on these exits."""
    nodes = needed_nodes(region, exits)
    has_indices = any(node.op in (p.gather, p.scatter_add) for node in nodes)  # which may name any column
    is_as_produced = all(
        region.wide.get(node.output, AS_PRODUCED) == AS_PRODUCED or swaps_last_axes(node) for node in nodes
    )
    if has_indices or not is_as_produced:
        return []
    masks = (mask for node in nodes if (mask := _as_mask(node, region)))
    return [mask for mask in masks if _has_no_effect(mask, nodes, region)]


def visible_width(masks: Collection[Mask], block: Block, columns: Size) -> Value:
    """How many columns reach as far as the last that any row sees. A row that sees none may give NaN in all."""

    def width(mask: Mask) -> Value:
        ends = p.reduce_max(p.where(mask.is_visible(block), p.iota(columns).astype(I32) + 1, 0), 1)
        return p.reduce_max(p.where(ends == 0, lift(columns, I32), ends))

    return larger(reduce(smaller, map(width, masks)), 0)


def needed_nodes(region: Region, exits: Collection[Node]) -> list[Node]:
    """The region's nodes that a block of these exits computes, and their elementwise operands, such as dropout's.

    Each comes after those that it reads.
    """
    inside = {*region.wide, *region.row_numbers}
    order: dict[Node, None] = {}

    def visit(node: Node) -> None:
        if node not in order:
            for x in node.operands:
                if x.node is not None and (x in inside or _is_elementwise_operand(x.node, node)):
                    visit(x.node)
            order[node] = None

    for node in exits:
        visit(node)
    return list(order)


def _is_elementwise_operand(node: Node, reader: Node) -> bool:
    return reader.op.has(Trait.ELEMENTWISE) and (node.op is p.broadcast or node.op.has(Trait.ELEMENTWISE))


def _as_mask(node: Node, region: Region) -> Mask | None:
    if node.output not in region.wide:
        return None
    if node.op is p.where and node.operands[0] not in region.wide and -math.inf in map(scalar_of, node.operands[1:]):
        return Mask(node, node.operands[0])
    terms = [x for x in node.operands if x not in region.wide and x.dtype.is_float]
    return Mask(node, terms[0]) if node.op is p.add and terms else None


def _has_no_effect(mask: Mask, nodes: list[Node], region: Region) -> bool:
    hidden: dict[Value, _Hidden | None] = {}
    for node in nodes:
        operands = [hidden.get(x) for x in node.operands]
        if node is mask.node:
            is_sure = node.op is p.where or not {_FINITE, _MINUS_INFINITY}.isdisjoint(operands)
            hidden[node.output] = _MINUS_INFINITY if is_sure else None
        elif node not in region.exits:
            hidden[node.output] = _hidden_result(node, operands)
        elif (_MINUS_INFINITY if node.op is p.reduce_max else _ZERO) not in operands:
            return False
    return True


def _hidden_result(node: Node, operands: list[_Hidden | None]) -> _Hidden | None:
    op = node.op
    if op is p.matmul or (op is p.cast and node.operands[0].dtype is BOOL):
        return _FINITE
    if op is p.broadcast:
        return _of_broadcast(node.operands[0])
    if op.has(Trait.VIEW) or (op is p.cast and node.output.dtype.is_float):
        return operands[0]
    if op is p.where:
        if operands[1] is operands[2]:
            return operands[1]
        return _FINITE if set(operands[1:]) == {_FINITE, _ZERO} else None
    if op is p.div and not made_by(p.broadcast, node.operands[1]):  # the divisor may be 0 under the mask alone
        return None
    if op.has(Trait.COMMUTATIVE) and (op, *operands) not in _ARITHMETIC:
        operands.reverse()
    return _ARITHMETIC.get((op, *operands))


def _of_broadcast(source: Value) -> _Hidden | None:
    """A number for each row counts as finite: where it is not, the row's visible columns show that too."""
    if (number := scalar_of(source)) is None:
        return _FINITE if source.shape[-1:] in ((), (1,)) else None
    if number == -math.inf:
        return _MINUS_INFINITY
    return _ZERO if number == 0 else _FINITE if math.isfinite(number) else None
