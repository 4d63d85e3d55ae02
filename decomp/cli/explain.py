"""`decomp explain`: which rule takes an op's place, and why the others do not."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from textwrap import indent

import click

from decomp.cli.console import console, print_json, table, working
from decomp.cli.models import MODEL_HELP, backward_option, load_model, types_option
from decomp.cli.options import import_option, json_option, keep_option, rules_option, target_option
from decomp.cli.writing import output_option
from decomp.decomposition import explaining
from decomp.decomposition.decomposing import rulebook
from decomp.decomposition.registry import find_op
from decomp.decomposition.rulebook import Rulebook
from decomp.decomposition.target import TargetLike
from decomp.pictures import PICTURES, write_diagram
from decomp.pictures.comparison import comparison_of
from decomp.rewrite.rules import Rule
from decomp.verification.examples import examples_of
from decomp.verification.form_examples import form_examples
from decomp.verification.round_trips import round_trip_of_example
from primitives import Graph
from primitives.control import Control, scan
from primitives.ir.op import Op
from shape_infer import DecompError


@click.command(epilog=MODEL_HELP)
@click.argument("name", metavar="OP")
@click.argument("model", required=False)
@output_option("Draw the op's first node beside its decomposition.", PICTURES)
@backward_option
@types_option
@import_option
@target_option
@keep_option
@rules_option
@json_option
def explain(
    name: str,
    model: str | None,
    outputs: Sequence[Path],
    backward: bool,
    types: Mapping[str, str],
    target: TargetLike,
    keep: Sequence[str],
    rules: Sequence[Rule],
    as_json: bool,
) -> None:
    """Show the rule that wins for OP, its result, and why the others do not fire.

    The op is taken as MODEL uses it, or else from one of its own examples.

    \b
    Examples:
      decomp explain amax_grad
      decomp explain softmax_grad -o softmax_grad.svg
      decomp explain convolve --target npu.toml
      decomp explain log_softmax_grad step.dg --rules mine.py
    """
    if model is None and (types or backward):
        raise click.UsageError("--input and --backward go with a MODEL.")
    graph = None if model is None else load_model(model, types, backward)  # first, as it may define the op
    op, book = find_op(name), rulebook(keep, target, rules)
    with working("Decomposing"):
        graph = graph or _example_of(op)
        found = explaining.explain(graph, op, book)
        for path in outputs:
            write_diagram(comparison_of(found.node, graph, book), path.expanduser())
    if as_json:
        verdicts = [each._asdict() for each in found.verdicts]
        result = found.result and str(found.result)
        facts = {key: fact for key, fact in found._asdict().items() if key != "node"}
        print_json({"op": op.name, **facts, "verdicts": verdicts, "result": result})
        return
    screen = console()
    screen.print(f"{op.name}({op.parameter_list()})\n")
    if found.verdicts:
        rows = [(rule, source, _outcome(rule, obstacle, found.winner)) for rule, source, obstacle in found.verdicts]
        screen.print(table(["rule", "source", "outcome"], rows), "")
    screen.print("\n\n".join(_conclusions(found, op, book)))
    if outputs:
        screen.print("".join(f"\nWrote {path}" for path in outputs))


def _example_of(op: Op) -> Graph:
    """A gradient op's examples are those of its forward op, differentiated."""
    if isinstance(op, Control):
        return form_examples(op)[0]
    forward = getattr(op, "forward", None)
    for example in examples_of(forward or op):
        graph = round_trip_of_example(forward or op, example, slice(None if forward else 0)).graph
        if any(node.op is op for node in graph.nodes):
            return graph
    raise DecompError(f"{op.name} has no example. Give a model that uses it: decomp explain {op.name} MODEL")


def _outcome(rule: str, obstacle: str, winner: str | None) -> str:
    if obstacle:
        return f"does not fire: {obstacle}"
    return "wins" if rule == winner else f"fires where {winner} does not"


def _conclusions(found: explaining.Explanation, op: Op, book: Rulebook) -> list[str]:
    paragraphs = []
    if found.result is not None:
        counts = ", ".join(f"{count} {name}" for name, count in found.leads_to.items())
        steps = "\n".join(filter(None, str(found.result).splitlines()[1:-1]))  # no version line, and no `end`
        paragraphs += [f"{found.winner} gives:", indent(steps, "  "), f"That decomposes into {counts or 'nothing'}."]
    if found.is_written_out:
        how = "every trip is written out" if op is scan else "both branches are computed, and one is selected"
        paragraphs.append(f"Where {book.target.name} does not accept {op.name}, {how}.")
    if found.refused:
        nodes = f"{found.refused} node{'s' * (found.refused > 1)}"
        paragraphs.append(f"No rule leads from {nodes} of {op.name} to ops that {book.target.name} accepts.")
    paragraphs += [f"{op.name} stays, as {remedy}." for remedy in found.remedies]
    return paragraphs or [f"No rule replaces {op.name}, so it stays."]
