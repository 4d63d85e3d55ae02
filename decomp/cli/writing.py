"""The `-o` option, which writes a graph in the format that the suffix names."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

import click

import decomp
from decomp.cli.console import working
from decomp.support.extras import import_extra
from primitives import Graph
from shape_infer.errors import did_you_mean

F = TypeVar("F", bound=Callable[..., Any])

PICTURES = (".svg", ".dot")
GRAPHS = (".dg", ".onnx", ".mlir", ".c", *PICTURES)


def output_option(purpose: str, suffixes: Sequence[str] = GRAPHS) -> Callable[[F], F]:
    """The command receives `outputs`. A path that cannot work is refused before any long work starts."""

    def check(_context: click.Context, _parameter: click.Parameter, paths: Sequence[Path]) -> Sequence[Path]:
        for path in paths:
            if path.suffix.lower() not in suffixes:
                advice = did_you_mean(path.suffix, suffixes)
                raise click.BadParameter(f"The suffix of {path} is not one of {', '.join(suffixes)}.{advice}")
            if not path.expanduser().parent.is_dir():
                raise click.BadParameter(f"The folder {path.parent} does not exist.")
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


def write_graph(graph: Graph, path: Path) -> None:
    with working(f"Writing {path}"):
        if path.suffix.lower() == ".dg":
            decomp.save(graph, path)
        else:
            decomp.export(graph, path)
