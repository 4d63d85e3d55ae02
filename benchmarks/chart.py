"""The README's chart."""

from collections.abc import Sequence
from pathlib import Path
from statistics import geometric_mean

import matplotlib
from matplotlib.figure import Figure

from benchmarks.timing import EAGER, INDUCTOR, XLA, Row

_MARKS = {EAGER: ("o", "#d55e00"), INDUCTOR: ("s", "#0072b2"), XLA: ("^", "#009e73")}


def draw(rows: Sequence[Row], path: Path) -> None:
    """A mark for each peer's time over ours, averaged over a kernel's shapes."""
    names = list(dict.fromkeys(row.name for row in rows))
    figure = Figure(figsize=(7.5, 1.2 + 0.26 * len(names)), layout="constrained")
    axes = figure.subplots()
    for peer, (marker, colour) in _MARKS.items():
        ratios = [[row.speedup(peer) for row in rows if row.name == name and peer in row.seconds] for name in names]
        points = [(geometric_mean(each), place) for place, each in enumerate(ratios) if each]
        axes.scatter(*zip(*points), marker=marker, color=colour, label=peer, zorder=3)  # type: ignore[call-arg]
    axes.axvline(1, color="black", linewidth=1)
    axes.set_xscale("log")
    ticks = [0.5, 1, 2, 4, 8, 16, 32]
    axes.set_xticks(ticks, [f"{tick:g}x" for tick in ticks])
    axes.minorticks_off()
    axes.set_yticks(range(len(names)), names)
    axes.invert_yaxis()
    axes.grid(color="#e5e5e5")
    axes.set_xlabel("The peer's time over ours. Right of the line, primdecomp is faster.")
    figure.legend(loc="outside upper center", ncols=len(_MARKS), frameon=False)
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "primdecomp"}):
        figure.savefig(path, metadata={"Date": None, "Creator": None})
