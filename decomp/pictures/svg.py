"""A graph as SVG. It needs no other program, and uses no style sheet that could leak into a notebook's page."""

import unicodedata
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from html import escape
from typing import NamedTuple

from decomp.pictures.diagram import GROUP, NESTED, WIRE, Box, Colours, Diagram, Group, diagram_of
from decomp.pictures.layout import Block, Layout, Wire, arrange, distant_uses, waypoint
from primitives import Graph, Value

_FONT_SIZE = 12
#: Monospaced fonts are about 0.6 of their size wide.
_LETTER = 0.61 * _FONT_SIZE
_LINE = 16
_PADDING = 9
_MARGIN = 16
_HEADER = 26
#: How far down a wire may run, about a screenful, before a tag stands for it.
_REACH = 560
_TEXT, _MUTED, _HEADING = "#0f172a", "#586579", "#b45309"
_ARROW = (
    '<marker id="decomp-arrow" viewBox="0 0 6 6" refX="5" refY="3" markerWidth="5" markerHeight="5" orient="90">'
    f'<path d="M0 0L6 3L0 6z" fill="{WIRE}"/></marker>'
)


class _Frame(NamedTuple):
    """A group, and the layout of its inside."""

    group: Group
    inside: Layout
    #: Where each wire crosses the heading.
    crossings: Mapping[Value, float]
    colours: Colours = GROUP


class _Holder(NamedTuple):
    """A loop or a branch, and under its text a panel for each graph in it."""

    box: Box
    panels: list[Block]


def to_svg(graph: Graph) -> str:
    layout = _layout(diagram_of(graph))
    width, height = round(layout.width + 2 * _MARGIN), round(layout.height + 2 * _MARGIN)
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}" '
        f'font-family="DejaVu Sans Mono, Menlo, Consolas, monospace" font-size="{_FONT_SIZE}">',
        f'<defs>{_ARROW}</defs><rect width="{width}" height="{height}" fill="#ffffff"/>',
        *_draw(layout, _MARGIN, _MARGIN),
        "</svg>\n",
    ]
    return "\n".join(lines)


def _layout(diagram: Diagram) -> Layout:
    parts, names = diagram
    uses = Counter(value for box in diagram.boxes for value in box.takes)
    sketches = [_group_sketch(part, uses) if isinstance(part, Group) else _box_block(part) for part in parts]
    distant = distant_uses(sketches, _REACH)
    near = [{value for value in each.entries if (at, value) not in distant} for at, each in enumerate(sketches)]
    wired = set().union(*near)
    blocks = [
        _group_block(sketch, wired_in, wired, names) if isinstance(sketch.content, Group) else sketch
        for sketch, wired_in in zip(sketches, near)
    ]
    return arrange(blocks, distant, lambda value: _tag_block(value, names))


def _width(text: str) -> float:
    wide = 0 if text.isascii() else sum(unicodedata.east_asian_width(each) in "WF" for each in text)
    return (len(text) + wide) * _LETTER


def _ports(values: Sequence[Value], width: float) -> dict[Value, float]:
    return {value: width * number / (len(values) + 1) for number, value in enumerate(values, 1)}


def _box_block(box: Box) -> Block:
    width = max(map(_width, [f"{box.title} {box.aside}".strip(), *box.lines])) + 2 * _PADDING
    height: float = (1 + len(box.lines)) * _LINE + _PADDING
    panels, left = [], float(_PADDING)
    for nested in box.holds:
        inside = _layout(nested.diagram)
        frame = _Frame(Group(nested.title, "", []), inside, {}, NESTED)
        panels.append(
            Block(inside.width + 2 * _MARGIN, _HEADER + inside.height + _MARGIN, {}, {}, frame, x=left, y=height)
        )
        left += panels[-1].width + _PADDING
    width, height = max(width, left), height + max((panel.height + _PADDING for panel in panels), default=0)
    content = _Holder(box, panels) if panels else box
    return Block(width, height, _ports(box.takes, width), _ports(box.gives, width), content)


def _tag_block(value: Value, names: Mapping[Value, str]) -> Block:
    width = _width(names[value]) + 2 * _PADDING
    return Block(width, _LINE + 2, {}, {value: width / 2}, names[value])


def _group_sketch(group: Group, uses: Mapping[Value, int]) -> Block:
    """What enters and leaves a group, and about how tall it is. That decides which of its wires are drawn."""
    own_uses = Counter(value for box in group.boxes for value in box.takes)
    depths: dict[Value, int] = {}
    for box in group.boxes:
        depths |= dict.fromkeys(box.gives, 1 + max((depths.get(value, 0) for value in box.takes), default=0))
    entries = dict.fromkeys((value for value in own_uses if value not in depths), 0.0)
    exits = dict.fromkeys((value for value in depths if uses[value] > own_uses[value]), 0.0)
    return Block(0, 4 * _LINE * (1 + max(depths.values(), default=0)), entries, exits, group)


def _group_block(sketch: Block, wired_in: set[Value], wired_out: set[Value], names: Mapping[Value, str]) -> Block:
    """One block, with a port wherever a wire of the inside meets its edge."""
    group: Group = sketch.content
    entries = {value: waypoint([], [value], "top") for value in sketch.entries if value in wired_in}
    tags = [_tag_block(value, names) for value in sketch.entries if value not in wired_in]
    exits = {value: waypoint([value], [], "bottom") for value in sketch.exits if value in wired_out}
    blocks = [*entries.values(), *tags, *map(_box_block, group.boxes), *exits.values()]
    distant = {(at, value) for at, value in distant_uses(blocks, _REACH) if value not in entries}
    inside = arrange(blocks, distant, lambda value: _tag_block(value, names))
    width = max(inside.width, _width(f"{group.title} {group.aside}")) + 2 * _MARGIN
    left = (width - inside.width) / 2
    top, bottom = ({value: left + port.x for value, port in ports.items()} for ports in (entries, exits))
    height = _HEADER + inside.height + (0 if exits else _MARGIN)
    frame = _Frame(group, inside, top)
    return Block(width, height, sketch.entries | top, sketch.exits | bottom, frame, has_own_tags=True)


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
    group, inside, crossings, colours = frame
    yield f'<g class="group">{_rectangle(block, colours, 10)}'
    for offset in crossings.values():
        is_behind_heading = offset < _MARGIN + _width(f"{group.title} {group.aside}")
        strength = 0.25 if is_behind_heading else 1.2
        yield f'<path d="M{block.x + offset:.1f} {block.y:.1f}v{_HEADER}" stroke="{WIRE}" stroke-width="{strength}"/>'
    yield _heading(
        block.x + _PADDING + 2, block.y + _LINE + 2, group.title, group.aside, _HEADING if colours is GROUP else _TEXT
    )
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
