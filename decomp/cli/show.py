"""`decomp show`: a model as text, a summary or a picture."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

import decomp
from decomp.cli.console import console, print_json, table, working
from decomp.cli.models import MODEL_HELP, model_argument
from decomp.cli.options import json_option
from decomp.cli.writing import output_option, write_graph
from decomp.pictures import PICTURES
from primitives import Graph


@click.command(epilog=MODEL_HELP)
@output_option("Draw the model (.json is for Model Explorer), or save it as text.", (*PICTURES, ".dg"))
@click.option("--summary", is_flag=True, help="Show the inputs, outputs and op counts, without the nodes.")
@click.option("--focus", metavar="MODULE", help="Draw only this module, such as transformer.h.0.")
@click.option("--fold", type=click.IntRange(min=0), metavar="DEPTH", help="Draw each module at this depth as one box.")
@click.option("--ancestors-of", metavar="OUTPUT", help="Draw only what leads to this output.")
@json_option
@model_argument
def show(graph: Graph, outputs: Sequence[Path], summary: bool, as_json: bool, **view: Any) -> None:
    """Print a model's graph, or draw it.

    \b
    Examples:
      decomp show model.onnx --summary
      decomp show step.dg -o step.svg
      decomp show step.dg --fold 2 -o modules.svg
      decomp show step.dg --focus transformer.h.0 -o block.svg
    """
    pictures = [path for path in outputs if path.suffix.lower() in PICTURES]
    if not pictures and any(option is not None for option in view.values()):
        raise click.UsageError("--focus, --fold and --ancestors-of are for a picture. Add one, as in -o graph.svg.")
    for path in pictures:  # first, so that nothing is written if an option names no module or output
        with working(f"Drawing {path}"):
            decomp.export(graph, path, **view)
    for path in outputs:
        if path not in pictures:
            write_graph(graph, path)
    if as_json:
        print_json(_describe(graph))
    elif summary:
        _print_summary(_describe(graph))
    else:
        click.echo("\n".join(f"Wrote {path}" for path in outputs) or graph)


def _describe(graph: Graph) -> dict[str, Any]:
    return {
        "inputs": [
            {"name": name, "type": str(value.type), "stored": name in graph.stored, "frozen": name in graph.frozen}
            for name, value in graph.inputs.items()
        ],
        "outputs": [{"name": name, "type": str(value.type)} for name, value in graph.outputs.items()],
        "sizes": list(graph.size_names),
        "sizes_from_data": list(graph.read_sizes),
        "requirements": [str(requirement.condition) for requirement in graph.requirements],
        "nodes": sum(graph.op_counts().values()),
        "op_counts": graph.op_counts(),
    }


def _print_summary(facts: dict[str, Any]) -> None:
    inputs = [
        (each["name"], each["type"], ", ".join(flag for flag in ("stored", "frozen") if each[flag]))
        for each in facts["inputs"]
    ]
    for shown in (
        table(["input", "type", ""], inputs),
        table(["output", "type"], [each.values() for each in facts["outputs"]]),
        table(["sizes from data"], [[name] for name in facts["sizes_from_data"]]),
        table(["the sizes must satisfy"], [[condition] for condition in facts["requirements"]]),
        table(["op", ">count"], facts["op_counts"].items(), ["total", facts["nodes"]]),
    ):
        if shown.rows:
            console().print(shown, "")
