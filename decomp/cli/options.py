"""The options that several commands share."""

import re
from collections.abc import Callable, Sequence
from typing import Any

import click

from decomp.cli.scripts import import_script
from decomp.decomposition.target import Target, TargetLike
from decomp.rewrite.rules import rules_in
from decomp.runtime.compiled import BACKENDS
from shape_infer import DecompError


def names(_context: click.Context, _parameter: click.Parameter, given: Sequence[str]) -> tuple[str, ...]:
    """The callback of an option that may be repeated, or hold several names with commas between them."""
    return tuple(name.strip() for each in given for name in each.split(",") if name.strip())


def pairs(given: Sequence[str], example: str, convert: Callable[[str], Any] = str) -> dict[str, Any]:
    """Arguments of the form NAME=VALUE."""
    found = {}
    for each in given:
        name, equals, value = (part.strip() for part in each.partition("="))
        if name in found:
            raise click.BadParameter(f"{name} is given twice.")
        try:
            if not (name and equals and value):
                raise ValueError
            found[name] = convert(value)
        except ValueError:
            raise click.BadParameter(f"{each!r} should look like {example}.") from None
    return found


def _target(_context: click.Context, _parameter: click.Parameter, given: str | None) -> TargetLike:
    """`file.py:NAME` is a target in Python. A file that has only one needs no name."""
    found = re.fullmatch(r"(.*\.py)(?::(\w+))?", given or "", re.IGNORECASE)
    if found is None:
        return given
    script, name = found.groups()
    targets = {key: value for key, value in vars(import_script(script)).items() if isinstance(value, Target)}
    if not targets:
        raise DecompError(f"{script} defines no decomp.Target.")
    if name not in targets and (name or len(targets) > 1):
        raise DecompError(f"Choose one of the targets {', '.join(f'{script}:{key}' for key in targets)}.")
    return targets[name or next(iter(targets))]


json_option = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
backend_option = click.option(
    "--backend", type=click.Choice(BACKENDS), default="auto", show_default=True, help="What runs the graph."
)
keep_option = click.option(
    "-k", "--keep", multiple=True, metavar="OP", callback=names, help="Leave this op whole. Repeat, or use commas."
)
target_option = click.option(
    "-t",
    "--target",
    metavar="NAME|FILE",
    callback=_target,
    help="Stop at the ops of a target: onnx, stablehlo, openvino, aten, a .toml file or file.py:NAME.",
)
rules_option = click.option(
    "--rules",
    multiple=True,
    metavar="FILE.py",
    callback=lambda _context, _parameter, given: [rule for script in given for rule in rules_in(import_script(script))],
    help="Use the pattern rules in this file.",
)
sizes_option = click.option(
    "-s",
    "--size",
    "--sizes",
    "sizes",
    multiple=True,
    metavar="NAME=N",
    callback=lambda context, parameter, given: pairs(names(context, parameter, given), "B=8", int),
    help="Fix a named size. Repeat, or use commas.",
)
import_option = click.option(
    "--import",
    multiple=True,
    metavar="FILE.py",
    is_eager=True,
    expose_value=False,
    callback=lambda _context, _parameter, given: [import_script(each) for each in given],
    help="Run this file first, for the ops that it defines.",
)
