"""`python -m benchmarks.medians REPORT...`: one report from several runs, with the median of each figure."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import click

from benchmarks.chart import draw
from benchmarks.timing import EAGER, INDUCTOR, OURS, XLA, Row

#: A share keeps the name of its ceiling. Which one is nearer is measured too, and so may differ between runs.
_FIGURE = re.compile(r"(\d+% of (?:bandwidth|FLOP/s)|\d+(?:\.\d+)?)")
_CHARTED = ("Kernels", "Training steps")


def medians(reports: Sequence[str]) -> str:
    """The reports have to differ in their figures alone."""
    pieces = [_FIGURE.split(report) for report in reports]
    if any(each[::2] != pieces[0][::2] for each in pieces):
        raise click.UsageError("The reports should come from the same parts, each run to its end.")
    return "".join(_median(versions) if _FIGURE.fullmatch(versions[0]) else versions[0] for versions in zip(*pieces))


def _median(figures: Sequence[str]) -> str:
    return sorted(figures, key=lambda figure: float(figure.partition("%")[0]))[len(figures) // 2]


def charted_rows(report: str) -> Iterator[Row]:
    for section in report.split("\n## "):
        if section.startswith(_CHARTED):
            columns, *table = (line[2:-2].split(" | ") for line in section.splitlines() if line.startswith("| "))
            for cells in table:
                times = {name: cell for name, cell in zip(columns, cells) if name in (OURS, EAGER, INDUCTOR, XLA)}
                yield Row(cells[0], cells[1], {name: float(cell) / 1e3 for name, cell in times.items()})


@click.command()
@click.argument("reports", nargs=-1, required=True, type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--chart", type=click.Path(dir_okay=False, path_type=Path), help="Draw the medians in this file.")
def main(reports: tuple[Path, ...], chart: Path | None) -> None:
    report = medians([path.read_text(encoding="utf-8") for path in reports])
    print(report, end="")
    if chart:
        draw(list(charted_rows(report)), chart)


if __name__ == "__main__":
    main()
