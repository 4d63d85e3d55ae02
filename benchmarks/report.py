"""Results as Markdown, ready for docs/benchmarks.md."""

from collections.abc import Iterable, Sequence
from statistics import geometric_mean

from benchmarks.timing import OURS, Row


def print_heading(title: str, columns: Sequence[str]) -> None:
    print(f"\n## {title}\n")
    print_cells(columns)
    print("|---" * len(columns) + "|")


def print_cells(cells: Iterable[object]) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def megabytes(size: int) -> str:
    return f"{size / 1e6:.0f} MB"


def timing_columns(kind: str, peers: Sequence[str]) -> list[str]:
    return [kind, "Shape", OURS, *peers, "Over the fastest peer"]


def timing_cells(row: Row) -> list[str]:
    milliseconds = [f"{1e3 * each:.{2 if each < 0.01 else 1 if each < 0.1 else 0}f}" for each in row.seconds.values()]
    return [row.name, row.shape, *milliseconds, f"{row.speedup():.2f}x"]


def print_summary(what: str, rows: Sequence[Row], peer: str | None = None) -> None:
    if rows:
        speedups = [row.speedup(peer) for row in rows]
        print(f"\n{what}: a geometric mean of {geometric_mean(speedups):.2f}x; the lowest is {min(speedups):.2f}x.")
