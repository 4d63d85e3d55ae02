"""`decomp grad`: add gradients to a model."""

from collections.abc import Sequence
from pathlib import Path

import click

import decomp
from decomp.cli.console import console, print_json, table, working
from decomp.cli.models import MODEL_HELP, model_argument
from decomp.cli.options import json_option, names
from decomp.cli.writing import output_option, write_graph
from primitives import Graph


@click.command(epilog=MODEL_HELP)
@output_option("Write the result.")
@click.option("--of", metavar="OUTPUT", help="The scalar output to differentiate.  [default: the first]")
@click.option(
    "--wrt",
    multiple=True,
    metavar="INPUT",
    callback=names,
    help="An input to differentiate for. Repeat, or use commas.  [default: every floating one that is not frozen]",
)
@json_option
@model_argument
def grad(graph: Graph, outputs: Sequence[Path], of: str | None, wrt: Sequence[str], as_json: bool) -> None:
    """Add a gradient output for each input of a model.

    With no -o, the result is printed.

    \b
    Examples:
      decomp grad model.onnx -o step.dg
      decomp grad step.dg --of loss --wrt weight,bias -o step.onnx
    """
    with working("Differentiating"):
        result = decomp.grad(graph, of, wrt or None)
    for path in outputs:
        write_graph(result, path)
    added = {name: str(value.type) for name, value in result.outputs.items() if name not in graph.outputs}
    if as_json:
        counts = {"before": graph.op_counts(), "after": result.op_counts()}
        print_json({"gradients": added, **counts, "written": list(map(str, outputs))})
    elif outputs:
        console().print(table(["new output", "type"], added.items()), f"\nWrote {', '.join(map(str, outputs))}")
    else:
        click.echo(result)
