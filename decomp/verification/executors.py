"""Comparing an executor with the NumPy one. Many small graphs share one native build."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache
from typing import NamedTuple

import primitives as p
from decomp.runtime.compiled import compile
from decomp.verification.comparison import Comparison
from decomp.verification.examination import Judge, examine
from decomp.verification.inputs.sampler import Case, Effort, Sampler
from decomp.verification.inputs.values import Style
from decomp.verification.oracles import Oracle, Run
from decomp.verification.report import Check
from decomp.verification.subgraphs import side_by_side
from decomp.verification.subject import Subject
from primitives import DType, Graph
from primitives.op import Array
from shape_infer import DecompError


class Trial(NamedTuple):
    """A graph, and the cases to run it on."""

    subject: Subject
    sampler: Sampler
    cases: Sequence[Case]

    @staticmethod
    def of(graph: Graph, seed: int, effort: Effort, *, unrestricted: bool = False) -> "Trial":
        subject = Subject(graph)
        sampler = Sampler(graph, subject.trusted, seed, unrestricted=unrestricted)
        return Trial(subject, sampler, list(sampler.cases(effort)))


def check_executor(trial: Trial, check_name: str, executor_name: str, run: Run) -> Check:
    subject, sampler, cases = trial
    casts = (node for node in subject.trusted.nodes if node.op is p.cast and node.inputs[0].dtype.is_float)
    if any(node.output.dtype.is_integer for node in casts):  # which integer a NaN becomes is left open
        cases = [case for case in cases if case.style not in (Style.NAN, Style.INFINITE)]
    comparison = Comparison(subject, subject.trusted_outputs, Oracle(executor_name, run, is_executor=True), DType.F64)
    return examine(subject.graph, sampler, cases, [Judge(check_name, comparison)])[0]


def check_natively(trials: Sequence[Trial]) -> list[Check]:
    """A check for each trial. The graphs run side by side, each on its next case; alone only to shrink a failure."""
    recorded: dict[tuple[int, ...], Sequence[Array]] = {}
    with suppress(DecompError):  # each then runs alone, and the one at fault says why
        recorded.update(_run_together([trial for trial in trials if trial.cases]))

    def runner(trial: Trial) -> Run:
        alone: Callable[[], Callable[..., Sequence[Array]]] = cache(lambda: compile(trial.subject.trusted, "native"))
        return lambda arrays: recorded.get(_key(trial, arrays)) or alone()(**arrays)

    return [check_executor(trial, "native against NumPy", "the native executor", runner(trial)) for trial in trials]


def _run_together(trials: Sequence[Trial]) -> Iterator[tuple[tuple[int, ...], Sequence[Array]]]:
    if not trials:
        return
    compiled = compile(side_by_side([trial.subject.trusted for trial in trials]), "native")
    for turn in range(max(len(trial.cases) for trial in trials)):
        inputs = [cases[turn if turn < len(cases) else 0].inputs_of(subject.graph) for subject, _, cases in trials]
        results = compiled(**{f"{at}.{name}": x for at, each in enumerate(inputs) for name, x in each.items()})
        for at, trial in enumerate(trials):
            yield _key(trial, inputs[at]), [results[f"{at}.{name}"] for name in trial.subject.graph.outputs]


def _key(trial: Trial, arrays: Mapping[str, Array]) -> tuple[int, ...]:
    """The trial keeps its cases alive, so their arrays are known by identity."""
    return id(trial), *map(id, arrays.values())
