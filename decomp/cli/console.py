"""What the commands print. Results go to standard output, and progress to standard error."""

import json
import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import click
from rich import box
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn
from rich.table import Column, Table

from primitives import Graph
from primitives.control import Control
from primitives.ir.mapping import all_nodes
from primitives.ir.op import Op
from primitives.ir.primitive import Primitive

#: Text that goes to a file or a pipe is not wrapped to a terminal's width.
_UNWRAPPED = 1000


def console(*, stderr: bool = False, quiet: bool = False) -> Console:
    """A console that prints text as it is: `f32[b]` is a type, not markup."""
    found = Console(stderr=stderr, quiet=quiet, markup=False, highlight=False, emoji=False)
    if not found.is_terminal:
        found.width = _UNWRAPPED
    return found


def print_json(value: Any) -> None:
    click.echo(json.dumps(_finite(value), indent=2))


def _finite(value: Any) -> Any:
    """JSON has no NaN or infinity, so they become the strings "nan", "inf" and "-inf"."""
    if isinstance(value, Mapping):
        return {key: _finite(part) for key, part in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_finite, value))
    return repr(value) if isinstance(value, float) and not math.isfinite(value) else value


def table(headings: Iterable[str], rows: Iterable[Iterable[Any]], footers: Iterable[Any] = ()) -> Table:
    """A plain table. A heading that starts with `>` has its column aligned right."""
    feet = [str(each) for each in footers]
    columns = []
    for at, heading in enumerate(headings):
        column = Column(heading.removeprefix(">"), justify="right" if heading.startswith(">") else "left")
        column.footer = feet[at] if feet else ""
        columns.append(column)
    result = Table(*columns, box=box.SIMPLE, show_footer=bool(feet), show_edge=False, pad_edge=False)
    for row in rows:
        result.add_row(*map(str, row))
    return result


def before_and_after(before: Graph, after: Graph) -> Table:
    """Each op's count in two graphs, composite ops first. The nodes of a loop's body count once."""
    old, new = (Counter((node.op.spelling, kind_of(node.op)) for node in all_nodes(graph)) for graph in (before, after))
    ops = sorted(old | new, key=lambda op: (op[1], -new[op], -old[op], op[0]))
    rows = ((*op, old.get(op, "-"), new.get(op, "-")) for op in ops)
    return table(["op", "kind", ">before", ">after"], rows, ["total", "", old.total(), new.total()])


def kind_of(op: Op) -> str:
    return "primitive" if isinstance(op, Primitive) else "control" if isinstance(op, Control) else "composite"


def progress() -> Progress:
    """Progress bars on standard error, which vanish when done. They show only in a terminal."""
    return _transient(BarColumn(), MofNCompleteColumn())


@contextmanager
def working(doing: str) -> Iterator[None]:
    """Show a spinner and a clock while the block runs."""
    with _transient() as spinner:
        spinner.add_task(doing, total=None)
        yield


def _transient(*middle: Any) -> Progress:
    errors = console(stderr=True)
    columns = SpinnerColumn(), TextColumn("{task.description}", markup=False), *middle, TimeElapsedColumn()
    return Progress(*columns, console=errors, transient=True, redirect_stdout=False, disable=not errors.is_terminal)
