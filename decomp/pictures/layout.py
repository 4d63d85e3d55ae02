"""Placing the blocks of an acyclic graph in layers from top to bottom, in time close to linear.

This is Sugiyama's method, with one change. A training step has as many long wires as layers, so a wire that would run
a long way is left out, and a tag above its user names the value.
"""

from __future__ import annotations

from collections.abc import Callable, Container, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any, Literal, NamedTuple

Point = tuple[float, float]
#: A block's position in its list, and a value that enters it.
Use = tuple[int, Any]

_GAP_ACROSS = 14
_GAP_DOWN = 26
#: How much wider than its widest layer a layout may be. Straight wires would often take far more.
_SLACK = 30
_ORDERING_ROUNDS = 3
_STRAIGHTENING_ROUNDS = 10
#: How much more a bend matters in a wire that passes a layer than in one that ends at a block.
_TRUNK_PULL = 16
#: A weak pull to the middle, against one of 1 for each link, keeps a long graph from drifting sideways.
_CENTRING = 0.03


@dataclass(eq=False, slots=True)
class Block:
    """A rectangle. Each value that enters at its top or exits at its bottom has an offset from its left edge."""

    width: float
    height: float
    entries: dict[Any, float]
    exits: dict[Any, float]
    #: What to draw in it. With None, it is a point that a wire passes.
    content: Any = None
    pinned: Literal["top", "bottom", ""] = ""
    #: Whether its content has the tags for its distant values.
    has_own_tags: bool = False
    x: float = 0
    y: float = 0
    layer: int = 0
    above: list[_Link] = field(default_factory=list)
    below: list[_Link] = field(default_factory=list)


class _Link(NamedTuple):
    """A wire to a block in the next layer. It is straight when our x is that block's plus `shift`."""

    other: Block
    shift: float
    value: Any


class Wire(NamedTuple):
    """Runs straight down from `start` to the height `bend`, then curves to `end`."""

    start: Point
    bend: float
    end: Point
    has_arrow: bool


class Layout(NamedTuple):
    width: float
    height: float
    blocks: list[Block]
    wires: list[Wire]


def waypoint(
    entries: Iterable[Hashable], exits: Iterable[Hashable], pinned: Literal["top", "bottom", ""] = ""
) -> Block:
    return Block(0, 0, dict.fromkeys(entries, 0), dict.fromkeys(exits, 0), pinned=pinned)


def distant_uses(blocks: Sequence[Block], reach: float) -> set[Use]:
    """The uses whose wires would pass more than the height `reach`. Each block is listed after its sources."""
    sources = _assign_layers(blocks)
    heights = [0.0] * (1 + max((block.layer for block in blocks), default=0))
    for block in blocks:
        heights[block.layer] = max(heights[block.layer], block.height + _GAP_DOWN)
    tops = [0.0, *accumulate(heights)]
    return {
        (position, value)
        for position, block in enumerate(blocks)
        for value in block.entries
        if tops[block.layer] - tops[sources[value].layer + 1] > reach and not block.pinned
    }


def arrange(blocks: Sequence[Block], distant: Container[Use], tag: Callable[[Any], Block]) -> Layout:
    """Lay out `blocks`, each listed after its sources. A `tag` stands for the value at each of the `distant` uses."""
    placed = [*blocks, *_link(blocks, _assign_layers(blocks), distant, tag)]
    layers: list[list[Block]] = [[] for _ in range(1 + max((block.layer for block in placed), default=0))]
    for block in placed:
        layers[block.layer].append(block)
    _place_across(layers)
    left = min((block.x for block in placed), default=0)
    for block in placed:
        block.x -= left
    bottoms = _place_down(layers)
    wires = [_wire(block, link, bottoms[block.layer]) for block in placed for link in block.below]
    return Layout(max((block.x + block.width for block in placed), default=0), bottoms[-1], placed, wires)


def _assign_layers(blocks: Sequence[Block]) -> dict[Any, Block]:
    """Give the blocks layers that keep the wires short. Returns the block that each value comes from.

    All go as high as they can, then sink to just above their first user. Those with several sources rise again.
    """
    sources = {value: block for block in blocks for value in block.exits}
    first = int(any(block.pinned == "top" for block in blocks))

    def highest_layer(block: Block) -> int:
        return 1 + max((sources[value].layer for value in block.entries), default=first - 1)

    for block in blocks:
        block.layer = 0 if block.pinned == "top" else highest_layer(block)
    last = 1 + max((block.layer for block in blocks if not block.pinned), default=0)
    highest_user: dict[Block, int] = {}
    for block in reversed(blocks):
        if block.pinned == "bottom":
            block.layer = last
        elif not block.pinned and block in highest_user:
            block.layer = highest_user[block] - 1
        for value in block.entries:
            highest_user[sources[value]] = min(block.layer, highest_user.get(sources[value], block.layer))
    for block in blocks:
        if not block.pinned and (len(block.entries) > 1 or (block.entries and not block.exits)):
            block.layer = highest_layer(block)
    return sources


def _link(
    blocks: Sequence[Block], sources: dict[Any, Block], distant: Container[Use], tag: Callable[[Any], Block]
) -> list[Block]:
    """Join neighbouring layers, and return the waypoints and tags that this takes. A value's users share one trunk."""
    added = []
    trunks = {value: [source] for value, source in sources.items()}
    for position, block in enumerate(blocks):
        for value in block.entries:
            trunk = trunks[value]
            span = block.layer - trunk[0].layer
            if (position, value) in distant:
                if not block.has_own_tags:
                    added.append(tag(value))
                    added[-1].layer = block.layer - 1
                    _join(added[-1], block, value)
                continue
            while len(trunk) < span:
                added.append(waypoint([value], [value]))
                added[-1].layer = trunk[-1].layer + 1
                _join(trunk[-1], added[-1], value)
                trunk.append(added[-1])
            _join(trunk[span - 1], block, value)
    return added


def _join(upper: Block, lower: Block, value: Any) -> None:
    shift = upper.exits[value] - lower.entries[value]
    upper.below.append(_Link(lower, -shift, value))
    lower.above.append(_Link(upper, shift, value))


def _place_across(layers: list[list[Block]]) -> None:
    room = max(sum(block.width + _GAP_ACROSS for block in layer) for layer in layers) + _SLACK
    for layer in layers:
        _pack(layer, {block: (-block.width / 2, 1) for block in layer}, room)
    for _ in range(_ORDERING_ROUNDS):
        for sweep, side in ((layers, "above"), (layers[::-1], "below")):
            for layer in sweep:
                wishes = {block: _wish(block, getattr(block, side) or block.above + block.below) for block in layer}
                layer.sort(key=lambda block: wishes[block][0] + block.width / 2)
                _pack(layer, wishes, room)
    for layer in (layers + layers[::-1]) * (_STRAIGHTENING_ROUNDS // 2):
        _pack(layer, {block: _wish(block, block.above + block.below) for block in layer}, room)


def _wish(block: Block, links: list[_Link]) -> tuple[float, float]:
    """The x that makes the block's wires straightest, and how much that matters. Trunks matter most."""
    total, weight = -block.width / 2 * _CENTRING, _CENTRING
    for other, shift, _ in links:
        pull = _TRUNK_PULL if block.content is None and other.content is None else 1
        total, weight = total + pull * (other.x + shift), weight + pull
    return total / weight, weight


def _pack(layer: list[Block], wishes: dict[Block, tuple[float, float]], room: float) -> None:
    """Put the blocks nearest to their wishes: in order, apart, and within a band as wide as `room`.

    This is isotonic regression, by pooling.
    """
    offsets, offset = [], 0.0
    pools: list[tuple[float, float, int]] = []
    for block in layer:
        wish, weight = wishes[block]
        position, count = wish - offset, 1
        while pools and pools[-1][0] > position:
            earlier, its_weight, its_count = pools.pop()
            position = (earlier * its_weight + position * weight) / (its_weight + weight)
            weight, count = weight + its_weight, count + its_count
        pools.append((position, weight, count))
        offsets.append(offset)
        offset += block.width + _GAP_ACROSS
    leftmost, rightmost = -room / 2, room / 2 - offset
    positions = (min(max(position, leftmost), rightmost) for position, _, count in pools for _ in range(count))
    for block, position, offset in zip(layer, positions, offsets):
        block.x = position + offset


def _place_down(layers: list[list[Block]]) -> list[float]:
    """Stack the layers, with more room where wires run far sideways. Returns each layer's bottom."""
    bottoms: list[float] = []
    for layer in layers:
        sideways = max((abs(link.other.x + link.shift - block.x) for block in layer for link in block.above), default=0)
        top = bottoms[-1] + min(_GAP_DOWN + sideways / 12, 3 * _GAP_DOWN) if bottoms else 0
        bottoms.append(top + max((block.height for block in layer), default=0))
        for block in layer:
            block.y = top if block.above or not block.below else bottoms[-1] - block.height
    return bottoms


def _wire(upper: Block, link: _Link, bend: float) -> Wire:
    lower, value = link.other, link.value
    start = upper.x + upper.exits[value], upper.y + upper.height
    return Wire(start, bend, (lower.x + lower.entries[value], lower.y), lower.content is not None)
