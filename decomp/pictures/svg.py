"""A diagram as SVG. It needs no other program, and uses no style sheet that could leak into a notebook's page."""

import unicodedata
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from html import escape
from typing import NamedTuple

from decomp.pictures.diagram import NESTED, OP, PASS, WIRE, Box, Colours, Diagram, Group, Part, Signal, boxes_in
from decomp.pictures.layout import Block, Layout, Wire, arrange, distant_uses, waypoint
from shape_infer.errors import listed

_FONT_SIZE = 12
#: Monospaced fonts are about 0.6 of their size wide.
_LETTER = 0.61 * _FONT_SIZE
_LINE = 16
_PADDING = 9
_MARGIN = 16
_HEADER = 26
#: How far down a wire may run, about a screenful, before a tag stands for it.
_REACH = 560
#: Within one pass few wires are long, and those, such as a residual connection, are worth seeing.
_REACH_IN_PASS = 6000
#: A box with more tags than this gets one for them all.
_MAX_TAGS = 6
_TEXT, _MUTED = "#0f172a", "#586579"
_ARROW = (
    '<marker id="decomp-arrow" viewBox="0 0 6 6" refX="5" refY="3" markerWidth="5" markerHeight="5" orient="90">'
    f'<path d="M0 0L6 3L0 6z" fill="{WIRE}"/></marker>'
)


class _Frame(NamedTuple):
    """A group, and the layout of its inside."""

    group: Group
    inside: Layout
    #: Where each wire crosses the heading.
    crossings: Mapping[Signal, float]


class _Holder(NamedTuple):
    """A loop or a branch, and under its text a panel for each graph in it."""

    box: Box
    panels: list[Block]


def to_svg(diagram: Diagram) -> str:
    layout, caption = _Arranger(diagram).layout(diagram.parts), diagram.caption
    top = _MARGIN + (len(caption) + 1) * _LINE * bool(caption)
    width = round(max([layout.width, *map(_width, caption)]) + 2 * _MARGIN)
    height = round(top + layout.height + _MARGIN)
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}" '
        f'font-family="DejaVu Sans Mono, Menlo, Consolas, monospace" font-size="{_FONT_SIZE}">',
        f'<defs>{_ARROW}</defs><rect width="{width}" height="{height}" fill="#ffffff"/>',
        *(_heading(_MARGIN, _MARGIN + row * _LINE, line, "", _TEXT) for row, line in enumerate(caption, 1)),
        *_draw(layout, _MARGIN, top),
        "</svg>\n",
    ]
    return "\n".join(lines)


class _Arranger:
    """Lays out a diagram from the outside in. Each frame is one block among its neighbours.

    Which wires are drawn is decided first, from a sketch of each frame. A signal that has no wire into a frame gets a
    tag inside, above the box that takes it.
    """

    def __init__(self, diagram: Diagram) -> None:
        self._names = diagram.names
        self._uses = Counter(signal for box in boxes_in(diagram.parts) for signal in box.takes)
        is_by_module = any(isinstance(part, Group) and part.kind is not OP for part in diagram.parts)
        self._reach = _REACH_IN_PASS if is_by_module else _REACH

    def layout(self, parts: Sequence[Part], entries: Sequence[Block] = (), exits: Sequence[Block] = ()) -> Layout:
        """The `entries` and `exits` are the points where wires cross the frame around the parts."""
        sketches = [self._sketch(part) if isinstance(part, Group) else _box_block(part) for part in parts]
        tags = self._tag_outer_signals(sketches, {signal for each in (*entries, *sketches) for signal in each.exits})
        blocks = [*entries, *tags, *sketches, *exits]
        entering = {signal for entry in entries for signal in entry.exits}
        distant = {use for use in distant_uses(blocks, self._reach) if use[1] not in entering} | _across_passes(blocks)
        near = [[signal for signal in each.entries if (at, signal) not in distant] for at, each in enumerate(blocks)]
        wired = set().union(*near)
        blocks = [
            self._frame(block, wired_in, wired) if isinstance(block.content, Group) else block
            for block, wired_in in zip(blocks, near)
        ]
        texts = {signal: tag.content for tag in tags for signal in tag.exits}
        return arrange(blocks, distant, lambda signal: _tag_block(signal, texts.get(signal) or self._names[signal]))

    def _tag_outer_signals(self, sketches: Sequence[Block], available: Collection[Signal]) -> list[Block]:
        """Make tags for the signals that no wire brings here. An inner frame makes its own."""
        texts: dict[Signal, str] = {}
        for block in sketches:
            missing = [signal for signal in block.entries if signal not in available]
            wired = [signal for signal in block.entries if signal in available]
            if isinstance(block.content, Group):
                block.entries = dict.fromkeys(wired, 0.0)
            elif len(missing) > _MAX_TAGS:
                texts[block] = listed((self._names[signal] for signal in missing), "; ", 2)
                block.entries = _ports([*wired, block], block.width)
            else:
                texts.update((signal, self._names[signal]) for signal in missing)
        return [_tag_block(signal, text) for signal, text in texts.items()]

    def _sketch(self, group: Group) -> Block:
        """What enters and leaves a frame, and about how tall it is."""
        boxes = list(boxes_in(group.parts))
        own_uses = Counter(signal for box in boxes for signal in box.takes)
        depths: dict[Signal, int] = {}
        for box in boxes:
            depths |= dict.fromkeys(box.gives, 1 + max((depths.get(signal, 0) for signal in box.takes), default=0))
        entries = dict.fromkeys((signal for signal in own_uses if signal not in depths), 0.0)
        exits = dict.fromkeys((signal for signal in depths if self._uses[signal] > own_uses[signal]), 0.0)
        return Block(0, 4 * _LINE * (1 + max(depths.values(), default=0)), entries, exits, group)

    def _frame(self, sketch: Block, wired_in: Sequence[Signal], wired_out: Collection[Signal]) -> Block:
        """One block, with a port wherever a wire of the inside meets its edge."""
        group: Group = sketch.content
        entries = {signal: waypoint([], [signal], "top") for signal in wired_in}
        exits = {signal: waypoint([signal], [], "bottom") for signal in sketch.exits if signal in wired_out}
        inside = self.layout(group.parts, list(entries.values()), list(exits.values()))
        width = max(inside.width, _width(f"{group.title} {group.aside}")) + 2 * _MARGIN
        left = (width - inside.width) / 2
        top, bottom = ({signal: left + port.x for signal, port in ports.items()} for ports in (entries, exits))
        height = _HEADER + inside.height + (0 if exits else _MARGIN)
        frame = _Frame(group, inside, top)
        return Block(width, height, sketch.entries | top, sketch.exits | bottom, frame, has_own_tags=True)


def _across_passes(blocks: Sequence[Block]) -> set[tuple[int, Signal]]:
    """The uses of what another pass made. Their frames are neighbours, but their boxes are far apart."""
    passes = {at: block for at, block in enumerate(blocks) if getattr(block.content, "kind", None) is PASS}
    made = {signal for block in passes.values() for signal in block.exits}
    return {(at, signal) for at, block in passes.items() for signal in block.entries if signal in made}


def _width(text: str) -> float:
    wide = 0 if text.isascii() else sum(unicodedata.east_asian_width(each) in "WF" for each in text)
    return (len(text) + wide) * _LETTER


def _ports(signals: Sequence[Signal], width: float) -> dict[Signal, float]:
    return {signal: width * number / (len(signals) + 1) for number, signal in enumerate(signals, 1)}


def _box_block(box: Box) -> Block:
    width = max(map(_width, [f"{box.title} {box.aside}".strip(), *box.lines])) + 2 * _PADDING
    height: float = (1 + len(box.lines)) * _LINE + _PADDING
    panels, left = [], float(_PADDING)
    for nested in box.holds:
        inside = _Arranger(nested.diagram).layout(nested.diagram.parts)
        frame = _Frame(Group(nested.title, "", NESTED, []), inside, {})
        panel_width = max(inside.width, _width(nested.title)) + 2 * _MARGIN
        panels.append(Block(panel_width, _HEADER + inside.height + _MARGIN, {}, {}, frame, x=left, y=height))
        left += panel_width + _PADDING
    width, height = max(width, left), height + max((panel.height + _PADDING for panel in panels), default=0)
    content = _Holder(box, panels) if panels else box
    return Block(width, height, _ports(box.takes, width), _ports(box.gives, width), content)


def _tag_block(signal: Signal, text: str) -> Block:
    width = _width(text) + 2 * _PADDING
    return Block(width, _LINE + 2, {}, {signal: width / 2}, text)


def _draw(layout: Layout, left: float, top: float) -> Iterator[str]:
    yield f'<g transform="translate({left:.1f} {top:.1f})">'
    yield f'<g fill="none" stroke="{WIRE}" stroke-width="1.2">'
    yield from map(_draw_wire, layout.wires)
    yield "</g>"
    for block in layout.blocks:
        match block.content:
            case Box() as box:
                yield _draw_box(block, box)
            case _Holder(box, panels):
                yield _draw_box(block, box)
                for panel in panels:
                    yield from _draw_frame(replace(panel, x=block.x + panel.x, y=block.y + panel.y), panel.content)
            case _Frame() as frame:
                yield from _draw_frame(block, frame)
            case str(name):
                outline = _rectangle(block, Colours("#ffffff", WIRE), block.height / 2, 'stroke-dasharray="3 2"')
                yield f'<g class="tag">{outline}{_text(block.x + _PADDING, block.y + 13, name, _MUTED)}</g>'
    yield "</g>"


def _draw_wire(wire: Wire) -> str:
    (x, y), bend, (end_x, end_y), has_arrow = wire
    middle = (bend + end_y) / 2
    curve = f"C{x:.1f} {middle:.1f} {end_x:.1f} {middle - 4:.1f} {end_x:.1f} {end_y - 4:.1f}v4"
    arrow = ' marker-end="url(#decomp-arrow)"' if has_arrow else ""
    return f'<path d="M{x:.1f} {y:.1f}V{bend:.1f}{curve}"{arrow}/>'


def _draw_box(block: Block, box: Box) -> str:
    x, y = block.x + _PADDING, block.y + _LINE + 1
    lines = "".join(_text(x, y + number * _LINE, line, _MUTED) for number, line in enumerate(box.lines, 1))
    body = _rectangle(block, box.colours, 6) + _heading(x, y, box.title, box.aside, _TEXT) + lines
    return f'<g class="node"><title>{escape(box.tooltip)}</title>{body}</g>'


def _draw_frame(block: Block, frame: _Frame) -> Iterator[str]:
    group, inside, crossings = frame
    yield f'<g class="group">{_rectangle(block, group.kind.colours, 10)}'
    for offset in crossings.values():
        is_behind_heading = offset < _MARGIN + _width(f"{group.title} {group.aside}")
        strength = 0.25 if is_behind_heading else 1.2
        yield f'<path d="M{block.x + offset:.1f} {block.y:.1f}v{_HEADER}" stroke="{WIRE}" stroke-width="{strength}"/>'
    yield _heading(block.x + _PADDING + 2, block.y + _LINE + 2, group.title, group.aside, group.kind.heading_colour)
    yield from _draw(inside, block.x + (block.width - inside.width) / 2, block.y + _HEADER)
    yield "</g>"


def _rectangle(block: Block, colours: Colours, radius: float, style: str = "") -> str:
    place = f'x="{block.x:.1f}" y="{block.y:.1f}" width="{block.width:.1f}" height="{block.height:.1f}" rx="{radius}"'
    return f'<rect {place} fill="{colours.fill}" stroke="{colours.line}" {style}/>'


def _heading(x: float, y: float, title: str, aside: str, colour: str) -> str:
    bold = _text(x, y, title, colour, ' font-weight="bold"')
    return bold + _text(x + _width(f"{title} "), y, aside, _MUTED) if aside else bold


def _text(x: float, y: float, text: str, colour: str, style: str = "") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" fill="{colour}"{style}>{escape(text, quote=False)}</text>'
