"""`decomp lower`: decompose a model, check it, and write it out."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import click

import decomp
from decomp.cli.console import before_and_after, console, print_json, working
from decomp.cli.models import MODEL_HELP, model_argument
from decomp.cli.options import json_option, keep_option, rules_option, sizes_option, target_option
from decomp.cli.training import optimizer_options
from decomp.cli.writing import RUNNABLE, output_option, state_option, style_option, write_graph
from decomp.decomposition.target import Target, TargetLike
from decomp.exporters.c.plain import PlainInterface
from decomp.rewrite.rules import Rule
from decomp.runtime.working_memory import working_memory
from primitives import Graph
from primitives.replay import fix_sizes
from shape_infer import UnsupportedOpError


@click.command(epilog=MODEL_HELP)
@output_option("Write the result.")
@click.option("--verify", is_flag=True, help="Check the result, and then each .onnx, .mlir or .c file, by running it.")
@keep_option
@target_option
@rules_option
@sizes_option
@state_option
@style_option
@json_option
@optimizer_options
@model_argument
def lower(
    graph: Graph,
    outputs: Sequence[Path],
    verify: bool,
    keep: Sequence[str],
    target: TargetLike,
    rules: Sequence[Rule],
    sizes: Mapping[str, int],
    state: str,
    style: str,
    as_json: bool,
    add_optimizer: Callable[[Graph], Graph] | None,
) -> None:
    """Decompose a model into primitives, and write it out.

    Where no size is left dynamic, it also reports the working memory.
    If --verify finds the decomposed graph wrong, nothing is written.

    \b
    Examples:
      decomp lower model.py:build --backward -o step.onnx --verify
      decomp lower model.py:build --optimizer adamw --lr 1e-3 --state external -o train.onnx
      decomp lower step.dg --keep softmax,conv --size B=8 -o step.mlir
      decomp lower ops.py:backward --input "x=f32[N, C]" -o kernel.c
    """
    suffixes = {path.suffix.lower() for path in outputs}
    if state == "external" and outputs and suffixes.isdisjoint(RUNNABLE):
        raise click.UsageError(f"--state external is for {', '.join(RUNNABLE)} files, but none is written.")
    if style == "plain" and outputs and ".c" not in suffixes:
        raise click.UsageError("--style plain is for a .c file, but none is written.")
    screen = console(quiet=as_json)
    graph = add_optimizer(graph) if add_optimizer else graph
    chosen = Target.of(target)
    with working("Decomposing"):
        low = decomp.decompose(fix_sizes(graph, sizes) if sizes else graph, keep, chosen, rules)
    screen.print(before_and_after(graph, low))
    with working("Planning memory"):
        memory = _working_memory(low, style)
    if memory is not None:
        screen.print(f"\nWorking memory, besides inputs and outputs: {memory:,} bytes")
    elif sizes and low.size_names:
        screen.print(f"\nTo see the working memory, also give --size for {', '.join(low.size_names)}.")
    reports = []

    def passes(against: Path | None) -> bool:
        subject = str(against or "the decomposed graph")
        with working(f"Verifying {subject}"):
            report = decomp.verify(low, against)
        screen.print(f"\nVerifying {subject}\n{report}")
        reports.append(report.as_dict() | {"subject": subject})
        return report.ok

    written = outputs if not verify or passes(None) else ()
    for path in written:
        write_graph(low, path, state, style, chosen if target or keep else None)
        screen.print(f"\nWrote {path}")
        if verify and path.suffix.lower() in RUNNABLE:
            passes(path)
    ok = all(each["ok"] for each in reports)
    if as_json:
        counts = {"before": graph.op_counts(), "after": low.op_counts()}
        print_json(
            {"ok": ok, **counts, "working_memory": memory, "written": list(map(str, written)), "checks": reports}
        )
    if not ok:
        raise click.ClickException("The check failed." if written else "The check failed, so nothing was written.")


def _working_memory(graph: Graph, style: str) -> int | None:
    """None where it depends on a dynamic size, or where only the target can run the graph."""
    if graph.size_names:
        return None
    try:
        if style == "plain":
            return PlainInterface(decomp.decompose(graph), "graph.h").fixed_workspace_bytes
        return working_memory(graph, {})
    except UnsupportedOpError:
        return None
