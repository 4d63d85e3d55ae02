"""`decomp verify`: check ops, rules, models and backends."""

import os
from collections.abc import Iterator, Mapping, Sequence
from importlib.util import find_spec
from typing import Any

import click

import decomp
from decomp.cli.console import console, print_json, progress, working
from decomp.cli.models import MODEL_HELP, backward_option, is_model, load_model, types_option
from decomp.cli.options import backend_option, import_option, json_option
from decomp.cli.scripts import defined_in, import_script, is_script
from decomp.decomposition.registry import find_op
from decomp.rewrite.rules import Rule
from decomp.support.extras import missing_extra
from decomp.verification.conformance import backend_checks
from decomp.verification.examples import checked_through
from decomp.verification.op_checks import checkable_ops, verify_ops
from decomp.verification.report import Report
from decomp.verification.rule_checks import checkable_rules, verify_rule
from primitives import NAMES, DType
from primitives.control import CONTROL
from primitives.ir.op import Op


@click.command(epilog=MODEL_HELP)
@click.argument("subjects", nargs=-1, metavar="[OP|RULE|MODEL|FILE.py]...")
@click.option("--all", "everything", is_flag=True, help="Check every op and every rule.")
@click.option("--against", metavar="FILE|FILE.py:KERNEL", help="Compare a MODEL with a file, or a function of arrays.")
@click.option("--kit", metavar="FILE.py[:BACKEND]", help="Check your own backend on each primitive.")
@click.option("--seed", type=click.IntRange(min=0), default=0, show_default=True, help="Seeds the inputs.")
@backend_option
@backward_option
@types_option
@import_option
@json_option
def verify(
    subjects: Sequence[str],
    everything: bool,
    against: str | None,
    kit: str | None,
    seed: int,
    backend: str,
    backward: bool,
    types: Mapping[str, str],
    as_json: bool,
) -> None:
    """Check ops, rules or a model on inputs chosen to expose faults.

    An op is checked with its gradient. FILE.py stands for the ops and rules that it defines.

    \b
    Examples:
      decomp verify --all
      decomp verify conv_grad softmax
      decomp verify my_ops.py
      decomp verify step.dg --against step.onnx
      decomp verify ops.py:backward --against kernels.py:backward
      decomp verify --kit my_backend.py
    """
    models = [word for word in subjects if is_model(word) and not is_script(word)]
    if not (subjects or everything or kit):
        raise click.UsageError("Name an op, a rule or a file, or give --all.")
    if not models and (against or backward or types):
        raise click.UsageError("--against, --backward and --input need a MODEL.")
    named = [each for word in subjects if word not in models for each in _ops_and_rules(word)]
    named += [*checkable_ops(), *CONTROL.values(), *checkable_rules()] if everything else []
    oracle = _object_at(against) if against and ":" in against and not os.path.exists(against) else against
    screen, reports = console(quiet=as_json), []
    for model in models:
        graph = load_model(model, types, backward)
        with working(f"Verifying {model}"):
            reports.append(Report(decomp.verify(graph, oracle, seed, backend=backend).checks, seed, model))
    reports += _verify_all(named, seed, backend)
    reports += [_verify_backend(kit, seed)] if kit else []

    # Many built-in ops have no independent check but PyTorch. Its absence is told, and is no fault of theirs.
    lacks_torch = everything and find_spec("torch") is None
    ok = all(report.ok or (lacks_torch and not report.failures) for report in reports)
    screen.print(_summary(reports), soft_wrap=True)
    if lacks_torch:
        click.echo(missing_extra("torch", "Comparing each op with its reference"), err=True)
    if as_json:
        print_json({"ok": ok, "reports": [report.as_dict() for report in reports]})
    click.get_current_context().exit(0 if ok else 1)


def _object_at(place: str) -> Any:
    """What `file.py:name` stands for; with no name, the module."""
    script, has_name, name = place.rpartition(":")
    return defined_in(script, name) if has_name and not is_script(place) else import_script(place)


def _ops_and_rules(word: str) -> list[Op | Rule]:
    if not is_script(word):
        return [rule for rule in checkable_rules() if rule.name == word] or [find_op(word)]
    module = import_script(word)
    found = [each for each in vars(module).values() if isinstance(each, Op | Rule) and _home(each) == module.__name__]
    if not found:
        raise decomp.DecompError(f"{word} defines no op and no rule. To check a model, name it, as in {word}:build.")
    return found


def _home(defined: Op | Rule) -> str | None:
    function = defined.replacement.function if isinstance(defined, Rule) else getattr(defined, "body", None)
    return getattr(function, "__module__", None)


def _verify_all(named: Sequence[Op | Rule], seed: int, backend: str) -> list[Report]:
    ops = list(dict.fromkeys(checked_through(each) for each in named if isinstance(each, Op)))
    rules = list(dict.fromkeys(each for each in named if isinstance(each, Rule)))

    def reports() -> Iterator[Report]:
        yield from verify_ops(ops, seed, backend) if ops else ()
        yield from (verify_rule(rule, seed) for rule in rules)

    with progress() as bar:
        return list(bar.track(reports(), len(ops) + len(rules), description="Verifying"))


def _verify_backend(place: str, seed: int) -> Report:
    checks = backend_checks(_object_at(place), None, tuple(DType), seed)
    with progress() as bar:
        return Report(tuple(bar.track(checks, len(NAMES) + 1, description="Verifying")), seed, place)


def _summary(reports: Sequence[Report]) -> str:
    """One report in full. Of several: a line for each, those that are not ok in full, and the totals."""
    if len(reports) == 1:
        return str(reports[0])
    width = max(len(report.subject) for report in reports)
    lines = [f"{report.subject:{width}}  {report.verdict}" for report in reports]
    lines += [f"\n{report}" for report in reports if not report.ok]
    passed, failed = sum(report.ok for report in reports), sum(bool(report.failures) for report in reports)
    return "\n".join([*lines, f"\n{passed} passed, {failed} failed, {len(reports) - passed - failed} not verified."])
