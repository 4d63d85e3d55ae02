"""What a picture shows, whichever format draws it: boxes, the frames around them, and the wires between them."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

#: Longer lines are cut. The tooltip has them whole.
MAX_LABEL = 64

#: What one box gives and others take: a value, or all the results of a folded module.
Signal: TypeAlias = Hashable


class Colours(NamedTuple):
    fill: str
    line: str


INPUT = Colours("#dbeafe", "#3b82f6")
STORED = Colours("#ede9fe", "#8b5cf6")
OUTPUT = Colours("#dcfce7", "#22a55e")
STUB = Colours("#fef9c3", "#ca9a04")
COMPOSITE = Colours("#ffedd5", "#ea8a2e")
CONTROL = Colours("#ccfbf1", "#0d9488")
ARITHMETIC = Colours("#ffffff", "#475569")
PLUMBING = Colours("#f8fafc", "#b6c0ce")
FOLDED = Colours("#e0e7ff", "#4f46e5")
WIRE = "#7c8aa0"


class Kind(NamedTuple):
    """What a frame stands for."""

    colours: Colours
    heading_colour: str


OP = Kind(Colours("#fffaf2", "#f0c08c"), "#b45309")
MODULE = Kind(Colours("#f7f8ff", "#a5b4fc"), "#4338ca")
PASS = Kind(Colours("#ffffff", "#94a3b8"), "#0f172a")
NESTED = Kind(Colours("#f7fffd", "#7fd1c7"), "#0f172a")


@dataclass(frozen=True, eq=False, slots=True)
class Box:
    """An input, a node, a folded module or an output."""

    title: str
    #: Follows the title, in lighter type: a node's attributes.
    aside: str
    lines: Sequence[str]
    tooltip: str
    colours: Colours
    takes: Sequence[Signal] = ()
    gives: Sequence[Signal] = ()
    #: A loop's body, or the two branches.
    holds: Sequence[Nested] = ()
    #: The type of each value that it gives.
    types: Sequence[str] = ()


class Group(NamedTuple):
    """A frame around a pass, a module, or the nodes that one op became."""

    title: str
    aside: str
    kind: Kind
    parts: Sequence[Part]


#: In a list of parts, each comes after those that it takes a signal from.
Part: TypeAlias = Box | Group


class Diagram(NamedTuple):
    parts: Sequence[Part]
    #: What to call each signal where its wire is left out.
    names: Mapping[Signal, str]
    #: Lines of text above the picture.
    caption: Sequence[str] = ()


class Nested(NamedTuple):
    title: str
    diagram: Diagram
    #: The outer signal that each of its inputs comes from.
    feeds: Mapping[Signal, Signal]
    #: The boxes of its outputs.
    ends: Sequence[Box]


class Edge(NamedTuple):
    source: Box
    #: Which of the signals that the source gives it is.
    position: int
    target: Box


def boxes_in(parts: Iterable[Part]) -> Iterator[Box]:
    """In order, through frames, but not into loops and branches."""
    for part in parts:
        yield from boxes_in(part.parts) if isinstance(part, Group) else [part]


def box_count(diagram: Diagram) -> int:
    return sum(1 + sum(box_count(nested.diagram) for nested in box.holds) for box in boxes_in(diagram.parts))


def edges_of(diagram: Diagram, feeds: Mapping[Signal, tuple[Box, int]] | None = None) -> Iterator[Edge]:
    """An operand of a loop or a branch leads to its input in there, and each output in there leads to the node."""
    sources: dict[Signal, tuple[Box, int]] = {}
    for box in boxes_in(diagram.parts):
        for nested in box.holds:
            yield from edges_of(nested.diagram, {inner: sources[outer] for inner, outer in nested.feeds.items()})
            yield from (Edge(end, 0, box) for end in nested.ends)
        passed_in = {outer for nested in box.holds for outer in nested.feeds.values()}
        yield from (Edge(*sources[signal], box) for signal in box.takes if signal not in passed_in)
        yield from (Edge(*feeds[signal], box) for signal in box.gives if feeds and signal in feeds)
        sources.update((signal, (box, position)) for position, signal in enumerate(box.gives))


def printable(text: str) -> str:
    """`text` with Python's escapes for the characters that cannot be shown, some of which XML forbids."""
    return text if text.isprintable() else "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def label(text: str, limit: int = MAX_LABEL) -> str:
    shown = printable(text)
    return shown if len(shown) <= limit else shown[: limit - 1] + "…"
