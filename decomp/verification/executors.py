"""Comparing an executor with the NumPy one. Many small graphs share one native build."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cache
from typing import Any, NamedTuple, TypeAlias

from decomp.runtime.compiled import compile
from decomp.verification.comparison import Comparison
from decomp.verification.examination import Judge, examine
from decomp.verification.inputs.sampler import Case, Effort, Sampler
from decomp.verification.inputs.values import NONFINITE
from decomp.verification.inputs.weights import truncated_floats
from decomp.verification.oracles import Oracle, Run
from decomp.verification.report import Check
from decomp.verification.subgraphs import side_by_side
from decomp.verification.subject import Subject
from primitives import DType, Graph
from primitives.ir.types import Array
from shape_infer import DecompError

#: The native outputs for each trial and case.
Recording: TypeAlias = dict[tuple[int, ...], Sequence[Array]]


class Trial(NamedTuple):
    """A graph, and the cases to run it on."""

    subject: Subject
    sampler: Sampler
    cases: Sequence[Case]

    @staticmethod
    def of(graph: Graph, seed: int, effort: Effort, **options: Any) -> "Trial":
        """The `options` are the sampler's."""
        subject = Subject(graph)
        sampler = Sampler(graph, subject.trusted, seed, **options)
        return Trial(subject, sampler, list(sampler.cases(effort)))


def check_executor(
    trial: Trial, check_name: str, executor_name: str, run: Run, compute_dtype: DType | None = None
) -> Check:
    subject, sampler, cases = trial
    if truncated_floats(subject.trusted):  # which integer a NaN becomes is left open
        cases = [case for case in cases if case.style not in NONFINITE]
    oracle = Oracle(executor_name, run, is_executor=True)
    comparison = Comparison(subject, subject.trusted_outputs, oracle, compute_dtype or DType.F64)
    return examine(subject.graph, sampler, cases, [Judge(check_name, comparison)])[0]


def run_natively(trials: Sequence[Trial]) -> Recording:
    """Build the graphs as one, and run them side by side, each on its next case."""
    recording: Recording = {}
    trials = [trial for trial in trials if trial.cases]
    with suppress(DecompError):  # each then runs alone, and the one at fault says why
        compiled = cache(lambda: compile(side_by_side([trial.subject.trusted for trial in trials]), "native"))
        for turn in range(max((len(trial.cases) for trial in trials), default=0)):
            inputs = [cases[turn if turn < len(cases) else 0].inputs_of(subject.graph) for subject, _, cases in trials]
            results = compiled()(**{f"{at}.{name}": x for at, each in enumerate(inputs) for name, x in each.items()})
            for at, trial in enumerate(trials):
                recording[_key(trial, inputs[at])] = [results[f"{at}.{name}"] for name in trial.subject.graph.outputs]
    return recording


def check_natively(trial: Trial, recording: Recording) -> Check:
    """The graph is built alone only for cases that were not recorded, as when a failure is shrunk."""
    alone = cache(lambda: compile(trial.subject.trusted, "native"))

    def run(arrays: Mapping[str, Array]) -> Sequence[Array]:
        return recording.get(_key(trial, arrays)) or alone()(**arrays)

    return check_executor(trial, "native against NumPy", "the native executor", run)


def _key(trial: Trial, arrays: Mapping[str, Array]) -> tuple[int, ...]:
    """The trial keeps its cases alive, so their arrays are known by identity."""
    return id(trial), *map(id, arrays.values())
