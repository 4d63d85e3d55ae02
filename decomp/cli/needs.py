"""`decomp needs`: what a backend still lacks."""

from collections.abc import Sequence
from typing import Any

import click

from decomp.cli.console import console, print_json, table, working
from decomp.cli.models import MODEL_HELP, model_argument
from decomp.cli.options import json_option, keep_option, rules_option, target_option
from decomp.decomposition.decomposing import rulebook
from decomp.decomposition.needs import Need
from decomp.decomposition.needs import needs as find_needs
from decomp.decomposition.target import TargetLike
from decomp.rewrite.rules import Rule
from primitives import Graph

#: The table shows this many of an op's paths. JSON has them all.
_MAX_PATHS = 4


@click.command(epilog=MODEL_HELP)
@model_argument
@target_option
@keep_option
@rules_option
@json_option
def needs(graph: Graph, target: TargetLike, keep: Sequence[str], rules: Sequence[Rule], as_json: bool) -> None:
    """List the ops that a target lacks for MODEL, and the rules that lead to each.

    The exit status is 0 whether or not anything is lacking.

    \b
    Examples:
      decomp needs step.dg --target npu.toml
      decomp needs model.py:build --backward --target npu.toml --json
    """
    book = rulebook(keep, target, rules)
    with working("Decomposing"):
        found = find_needs(graph, book)
    if as_json:
        print_json({"target": book.target.name, "needs": list(map(_as_json, found))})
    elif found:
        count = len({need.op for need in found})
        console().print(f"{book.target.name} lacks {count} op{'s' * (count > 1)} for this graph.\n")
        console().print(table(["op", ">nodes", "dtypes", "reached by", "or implement"], map(_as_row, found)))
        for need in found:
            for remedy in need.remedies:
                console().print(f"\n{need.op} stays, as {remedy}.")
    else:
        console().print(f"{book.target.name} lacks nothing for this graph.")


def _as_json(need: Need) -> dict[str, Any]:
    return need._asdict() | {"paths": [{"path": path, "nodes": count} for path, count in need.paths.items()]}


def _as_row(need: Need) -> list[Any]:
    paths = [f"{' > '.join(path)} ({count})" for path, count in need.paths.items()]
    if len(paths) > _MAX_PATHS:
        paths[_MAX_PATHS - 1 :] = [f"and {len(paths) - _MAX_PATHS + 1} more paths"]
    alternatives = [f"{', '.join(ops)} (by {rule})" for rule, ops in need.alternatives.items()]
    name = "\n".join([need.op + " (in this form)" * need.is_narrowed, *(f"breaks {limit}" for limit in need.limits)])
    return [name, need.nodes, " ".join(need.dtypes), "\n".join(paths), "\n".join(alternatives)]
