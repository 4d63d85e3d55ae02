"""Plant faults in the rules of decomp/ops, one at a time, and count those that the verifier catches.

    python -m tools.mutants [--count 400] [--seed 3141] [MODULE ...]

The verifier gets no help: it runs the checks of `decomp verify OP --backend numpy`, less those of calls whose graph the
fault left as it was. Whether a fault that it misses changes behaviour is then settled without it, by running the faulty
rule beside the sound one on more calls and more inputs.
"""

import enum
import importlib
import pkgutil
import random
import resource
import signal
import sys
import warnings
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from types import FrameType, ModuleType
from typing import Any
from unittest import mock

import click
import numpy as np

import decomp
from decomp.cli.console import console, progress, table
from decomp.language.composite import Composite, forget_templates
from decomp.verification.examples import Example, examples_of, in_dtype
from decomp.verification.executors import Trial
from decomp.verification.inputs.sampler import Effort
from decomp.verification.op_checks import calls_of, check_call, checkable_ops
from decomp.verification.round_trips import round_trip_of_example
from decomp.verification.special_values import special_cases
from primitives import DType, Graph
from primitives.ir.graph import fingerprint
from primitives.ir.op import Op
from primitives.ir.types import Array
from tools.mutations import Mutation, mutations_of

GOAL = 0.95
_PROBING = Effort(cost=6_000_000, at_most=40)
_MOST_PROBED = 10
_MOST_SECONDS_TO_TRACE = 8
#: A fault may make a result huge. That should raise, and not get the process killed.
_MOST_BYTES = 6 * 2**30
#: Two results within this many roundings of each other, relative to the largest element, are the same behaviour.
_ROUNDINGS = 64
#: Left out unless it is named: it holds patterns, which no op's rule uses. tests/rewrite checks them.
_PATTERN_MODULE = "written_out"


class Fate(enum.Enum):
    CAUGHT = "caught by a check"
    REFUSED = "caught as it was traced, or by needing gigabytes"
    SURVIVED = "survived"
    UNREACHED = "on a line that no example reaches"
    HARMLESS = "made no difference that was found"


def probes_of(op: Op) -> Iterator[Example]:
    """The op's examples, and calls that the verifier does not make: each with one argument flipped or left out."""
    examples = examples_of(op)
    yield from examples
    for example in examples:
        for name, given in {**op.defaults, **example}.items():
            if isinstance(given, bool):
                yield {**example, name: not given}
            elif name in example and name in op.defaults:
                yield {key: each for key, each in example.items() if key != name}
    yield from (in_dtype(first, dtype) for first in examples[:1] for dtype in (DType.F64, DType.F16, DType.I64))


class Experiment:
    """The sound graphs of some ops, and which lines of the rules each op runs."""

    def __init__(self, ops: Iterable[Op], files: set[str]) -> None:
        self._ops_at: dict[tuple[str, int], list[Op]] = defaultdict(list)
        self._checked: dict[Op, set[Hashable]] = {}
        self._probes: dict[Op, list[tuple[Example, Graph]]] = {}
        self._files = files
        for op in ops:
            for line in self._lines_run_by(op):
                self._ops_at[line].append(op)

    def _lines_run_by(self, op: Op) -> set[tuple[str, int]]:
        lines = set()

        def trace(frame: FrameType, event: str, _: Any) -> Any:
            if frame.f_code.co_filename not in self._files:
                return None
            lines.add((frame.f_code.co_filename, frame.f_lineno))
            return trace

        forget_templates()
        previous = sys.gettrace()
        sys.settrace(trace)
        try:
            graphs = [call.trip.graph for call in calls_of(op, seed=0)]
            lowered = list(map(decomp.decompose, graphs))
        finally:
            sys.settrace(previous)
        self._checked[op] = set(map(_identity, lowered))
        return lines

    def fate_of(self, mutation: Mutation) -> Fate:
        lines = range(mutation.old.lineno, (mutation.old.end_lineno or 0) + 1)
        ops = list(dict.fromkeys(op for line in lines for op in self._ops_at[mutation.file, line]))
        ops.sort(key=lambda op: getattr(op, "body", op).__module__ != mutation.module.__name__)
        if not ops:
            return Fate.UNREACHED
        with mutation.planted():
            try:
                if any(self._is_caught(op) for op in ops):
                    return Fate.CAUGHT
            except (decomp.DecompError, MemoryError):
                return Fate.REFUSED
        return Fate.SURVIVED if self._changes_behaviour(mutation, ops) else Fate.HARMLESS

    def _is_caught(self, op: Op) -> bool:
        with _time_limit():
            calls = list(calls_of(op, seed=0))
        for trip, effort in calls:
            if _identity(decomp.decompose(trip.graph)) not in self._checked[op]:
                checks = check_call(op, trip, Trial.of(trip.graph, 0, effort))
                if any(check.failure for check in checks):
                    return True
        return False

    def _changes_behaviour(self, mutation: Mutation, ops: Sequence[Op]) -> bool:
        for op in ops:
            if op not in self._probes:
                distinct = {repr(sorted(example.items())): example for example in probes_of(op)}.values()
                self._probes[op] = [(each, graph) for each in distinct if (graph := _lowered(op, each)) is not None]
        with mutation.planted():
            pairs = [(sound, _lowered(op, example)) for op in ops for example, sound in self._probes[op]]
        changed = [(sound, faulty) for sound, faulty in pairs if not faulty or _identity(faulty) != _identity(sound)]
        chosen = random.Random(0).sample(changed, min(len(changed), _MOST_PROBED))
        return any(faulty is None for _, faulty in changed) or any(_differ(*pair) for pair in chosen)


@contextmanager
def _time_limit() -> Iterator[None]:
    """A fault may make a rule loop for ever."""

    def give_up(*_: Any) -> None:
        raise decomp.DecompError("Tracing does not end.")

    previous = signal.signal(signal.SIGVTALRM, give_up)
    signal.setitimer(signal.ITIMER_VIRTUAL, _MOST_SECONDS_TO_TRACE)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, previous)


def _lowered(op: Op, example: Example) -> Graph | None:
    with suppress(decomp.DecompError), _time_limit():
        return decomp.decompose(round_trip_of_example(op, example).graph)
    return None


def _identity(graph: Graph) -> Hashable:
    return fingerprint(graph), *(value.type for value in graph.inputs.values())


def _differ(sound: Graph, faulty: Any) -> bool:
    trial = Trial.of(sound, 1, _PROBING)
    subject, run = trial.subject, decomp.compile(faulty, "numpy")
    for case in filter(subject.accepts, [*trial.cases, *special_cases(trial)]):
        try:
            results = run(**case.inputs_of(sound))
        except decomp.DecompError:
            return True
        if not all(map(_is_same, subject.trusted_outputs(case), results)):
            return True
    return False


def _is_same(a: Array, b: Array) -> bool:
    if (a.shape, a.dtype) != (b.shape, b.dtype):
        return False
    spacing = float(np.spacing(np.ones((), a.dtype))) if DType.of(a.dtype).is_float else 0
    a, b = a.astype(np.float64), b.astype(np.float64)
    tolerance = _ROUNDINGS * spacing * abs(a[np.isfinite(a)]).max(initial=0)
    return bool(np.allclose(a, b, rtol=0, atol=tolerance, equal_nan=True))


def rule_modules(names: Sequence[str] = ()) -> list[ModuleType]:
    every = (each.name for each in pkgutil.iter_modules(decomp.ops.__path__))
    names = names or [name for name in every if name != _PATTERN_MODULE]
    return [importlib.import_module(f"decomp.ops.{name}") for name in names]


def run_experiment(modules: Sequence[ModuleType], ops: Iterable[Op], count: int, seed: int) -> dict[Mutation, Fate]:
    possible = [each for module in modules for each in mutations_of(module)]
    chosen = random.Random(seed).sample(possible, min(count, len(possible)))
    # Only the verdict counts here, so no time goes on shrinking.
    no_shrinking = mock.patch("decomp.verification.examination.shrink", lambda case, *_: case)
    with progress() as bar, no_shrinking, warnings.catch_warnings(action="ignore"):
        experiment = Experiment(bar.track(list(ops), description="Tracing"), {each.file for each in chosen})
        return {each: experiment.fate_of(each) for each in bar.track(chosen, description="Planting")}


def share_caught(fates: Iterable[Fate]) -> float:
    """Of the faults that change behaviour. One that nothing reaches is taken to."""
    counts = Counter(fates)
    return (counts[Fate.CAUGHT] + counts[Fate.REFUSED]) / max(counts.total() - counts[Fate.HARMLESS], 1)


def _print_findings(fates: Mapping[Mutation, Fate], lists_harmless: bool) -> None:
    screen = console()
    counts = Counter((mutation.kind, fate) for mutation, fate in fates.items())
    rows = [[kind, *(counts[kind, fate] for fate in Fate)] for kind in sorted({each.kind for each in fates})]
    totals = ["total", *(list(fates.values()).count(fate) for fate in Fate)]
    screen.print(table(["fault", *(f">{fate.name.lower()}" for fate in Fate)], rows, totals))
    for listed in (Fate.SURVIVED, Fate.UNREACHED, *([Fate.HARMLESS] if lists_harmless else [])):
        if found := sorted(str(mutation) for mutation, fate in fates.items() if fate is listed):
            screen.print("\n  ".join([f"\n{listed.value.capitalize()}:", *found]), soft_wrap=True)
    screen.print(f"\n{len(fates)} planted; {share_caught(fates.values()):.1%} of those that change behaviour caught.")


@click.command(help=__doc__)
@click.argument("modules", nargs=-1)
@click.option("--count", default=400, show_default=True, help="How many faults to plant.")
@click.option("--seed", default=3141, show_default=True, help="Chooses the faults.")
@click.option("--harmless", is_flag=True, help="Also list the faults that made no difference.")
def main(modules: Sequence[str], count: int, seed: int, harmless: bool) -> None:
    resource.setrlimit(resource.RLIMIT_DATA, (_MOST_BYTES, _MOST_BYTES))
    ops = [op for op in checkable_ops() if isinstance(op, Composite)]
    fates = run_experiment(rule_modules(modules), ops, count, seed)
    _print_findings(fates, harmless)
    sys.exit(0 if share_caught(fates.values()) >= GOAL else 1)


if __name__ == "__main__":
    main()
