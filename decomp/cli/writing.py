"""The `-o` option, which writes a graph in the format that the suffix names."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

import click

import decomp
from decomp.cli.console import working
from decomp.decomposition.target import Target
from decomp.exporters import STATES, STYLES, export_as_it_is
from decomp.pictures import PICTURES
from decomp.support.extras import import_extra
from primitives import Graph
from shape_infer.errors import did_you_mean

F = TypeVar("F", bound=Callable[..., Any])

#: The formats that another program runs.
RUNNABLE = (".onnx", ".mlir", ".c")
GRAPHS = (".dg", *RUNNABLE, *PICTURES)


def expect_folder_of(path: Path) -> None:
    if not path.expanduser().parent.is_dir():
        raise click.BadParameter(f"The folder {path.parent} does not exist.")


def output_option(purpose: str, suffixes: Sequence[str] = GRAPHS) -> Callable[[F], F]:
    """The command receives `outputs`. A path that cannot work is refused before any long work starts."""

    def check(_context: click.Context, _parameter: click.Parameter, paths: Sequence[Path]) -> Sequence[Path]:
        for path in paths:
            if path.suffix.lower() not in suffixes:
                advice = did_you_mean(path.suffix, suffixes)
                raise click.BadParameter(f"The suffix of {path} is not one of {', '.join(suffixes)}.{advice}")
            expect_folder_of(path)
            if path.suffix.lower() == ".onnx":
                import_extra("onnx", "Writing ONNX")
        return paths

    return click.option(
        "-o",
        "--output",
        "outputs",
        multiple=True,
        type=click.Path(dir_okay=False, readable=False, path_type=Path),
        callback=check,
        help=f"{purpose} By suffix: {', '.join(suffixes)}. May be repeated.",
    )


state_option = click.option(
    "--state",
    type=click.Choice(STATES),
    default="stored",
    show_default=True,
    help="external: what training changes is a plain input, with its first value in <stem>.safetensors.",
)
style_option = click.option(
    "--style", type=click.Choice(STYLES), default="fast", show_default=True, help="plain: write .c as short C99 loops."
)


def write_graph(
    graph: Graph, path: Path, state: str = "stored", style: str = "fast", target: Target | None = None
) -> None:
    """`state` and `style` count for the formats that have a use for them. A graph for a `target` keeps its ops."""
    suffix = path.suffix.lower()
    with working(f"Writing {path}"):
        if suffix == ".dg":
            decomp.save(graph, path)
        elif suffix in RUNNABLE and target is not None:
            export_as_it_is(graph, path.expanduser(), target, state, style)
        elif suffix in RUNNABLE:
            decomp.export(graph, path, state=state, style=style if suffix == ".c" else "fast")
        else:
            decomp.export(graph, path)
