"""`decomp lower`: decompose a model, check it, and write it out."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import click

import decomp
from decomp.cli.console import before_and_after, console, print_json, working
from decomp.cli.models import MODEL_HELP, model_argument
from decomp.cli.options import json_option, keep_option, rules_option, sizes_option, target_option
from decomp.cli.writing import output_option, write_graph
from decomp.decomposition.target import TargetLike
from decomp.rewrite.rules import Rule
from primitives import Graph
from primitives.ir.replay import fix_sizes

#: The formats that `verify` can run.
_RUNNABLE = (".onnx", ".mlir", ".c")


@click.command(epilog=MODEL_HELP)
@output_option("Write the result.")
@click.option("--verify", is_flag=True, help="Check the result, and then each .onnx, .mlir or .c file, by running it.")
@keep_option
@target_option
@rules_option
@sizes_option
@json_option
@model_argument
def lower(
    graph: Graph,
    outputs: Sequence[Path],
    verify: bool,
    keep: Sequence[str],
    target: TargetLike,
    rules: Sequence[Rule],
    sizes: Mapping[str, int],
    as_json: bool,
) -> None:
    """Decompose a model into primitives, and write it out.

    If --verify finds the decomposed graph wrong, nothing is written.

    \b
    Examples:
      decomp lower model.py:build --backward -o step.onnx --verify
      decomp lower step.dg --keep softmax,conv --size B=8 -o step.mlir
      decomp lower ops.py:backward --input "x=f32[N, C]" -o kernel.c
    """
    screen = console(quiet=as_json)
    with working("Decomposing"):
        low = decomp.decompose(fix_sizes(graph, sizes) if sizes else graph, keep, target, rules)
    screen.print(before_and_after(graph, low))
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
        write_graph(low, path)
        screen.print(f"\nWrote {path}")
        if verify and path.suffix.lower() in _RUNNABLE:
            passes(path)
    ok = all(each["ok"] for each in reports)
    if as_json:
        counts = {"before": graph.op_counts(), "after": low.op_counts()}
        print_json({"ok": ok, **counts, "written": list(map(str, written)), "checks": reports})
    if not ok:
        raise click.ClickException("The check failed." if written else "The check failed, so nothing was written.")
