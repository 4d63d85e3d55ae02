"""`decomp ops`: the ops that there are."""

import os
import re
from collections import Counter
from collections.abc import Sequence

import click

from decomp.cli.catalogue import Entry, catalogue, entry_of, ops_page
from decomp.cli.console import console, print_json, table
from decomp.cli.models import load_model
from decomp.cli.options import import_option, json_option
from decomp.decomposition.registry import find_op
from decomp.frontends.lookup import ops_called
from primitives.ir.mapping import all_nodes

#: With no more ops than this, each is shown in full.
_MAX_DETAILED = 6


@click.command()
@click.argument("words", nargs=-1)
@click.option("--primitives", is_flag=True, help="List only the primitives.")
@click.option("--markdown", is_flag=True, help="Print the manual's page of ops. This needs PyTorch.")
@import_option
@json_option
def ops(words: Sequence[str], primitives: bool, markdown: bool, as_json: bool) -> None:
    """List the ops and their conventions.

    Each of WORDS chooses the ops that have it in their name or family, and those that PyTorch, ONNX or Paddle calls
    by it. A model chooses the ops that it uses.

    \b
    Examples:
      decomp ops
      decomp ops amax
      decomp ops aten.convolution_backward
      decomp ops model.onnx --json
    """
    if markdown:
        click.echo(ops_page(), nl=False)
        return
    chosen = dict.fromkeys(entry for word in words for entry in _matching(word)) if words else catalogue()
    entries = [entry for entry in chosen if entry.kind == "primitive" or not primitives]
    if as_json:
        print_json([entry._asdict() for entry in entries])
    elif 0 < len(entries) <= _MAX_DETAILED:
        console().print("\n\n".join(map(_in_full, entries)))
    else:
        rows = [(each.name, each.kind, re.split(r"(?<=\.) (?=[A-Z`])", each.description)[0]) for each in entries]
        console().print(table(["op", "kind", "what it does"], rows))


def _matching(word: str) -> list[Entry]:
    word = word.replace("aten::", "aten.")  # as a schema or a profile spells it
    if os.path.isfile(word) or ":" in word:
        return [entry_of(op) for op, _ in Counter(node.op for node in all_nodes(load_model(word))).most_common()]
    found = [entry for entry in catalogue() if word.lower() in entry.name.lower() or word.lower() == entry.family]
    if not any(_is_our_word(word, entry) for entry in found):  # asking the frameworks may import PyTorch
        found = [*map(entry_of, ops_called(word)), *found]
    return found or [entry_of(find_op(word))]


def _is_our_word(word: str, entry: Entry) -> bool:
    """As `pool` is of `max_pool`, but not `mm` of `cummax`."""
    return word == entry.family or f"_{word}_" in f"_{entry.name}_"


def _in_full(entry: Entry) -> str:
    notes = [entry.description, entry.conventions, entry.gradient and f"Its gradient is {entry.gradient}."]
    return "\n  ".join([f"{entry.name}({entry.parameters})", *filter(None, notes)])
