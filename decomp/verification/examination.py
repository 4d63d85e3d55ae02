"""Putting cases before judges, and turning what they find into checks."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

from decomp.verification.inputs.sampler import Case, Sampler
from decomp.verification.narrowing import narrowed_inputs
from decomp.verification.report import Check, Culprit, Failure
from decomp.verification.reproducer import write_reproducer
from decomp.verification.shrinking import shrink
from primitives import Graph


class Fault(NamedTuple):
    message: str
    #: Python that fails for the same reason, given the graph's `results`.
    assertion: str = ""


class Unsettled(NamedTuple):
    """The case says nothing either way."""

    reason: str = ""


#: None means agreement.
Verdict = Fault | Unsettled | None


@dataclass(frozen=True)
class Judge:
    name: str
    judge: Callable[[Case], Verdict]
    is_independent: bool = True
    #: The judge is satisfied once this many cases have agreed.
    enough: float = float("inf")
    #: Finds the first wrong node, given a failing case.
    locate: Callable[[Case], Culprit | None] = lambda case: None
    #: For the report. They are read once the cases have been judged.
    notes: Sequence[str] = ()


def examine(graph: Graph, sampler: Sampler, cases: Iterable[Case], judges: Sequence[Judge]) -> list[Check]:
    """A check for each judge. Each stops at its first fault, which is shrunk."""
    if not judges:
        return []
    checks = [Check(judge.name, is_independent=judge.is_independent) for judge in judges]
    for case in cases:
        undecided = [at for at, check in enumerate(checks) if not check.failure and check.cases < judges[at].enough]
        for at in undecided:
            check, verdict = checks[at], judges[at].judge(case)
            if verdict is None:
                checks[at] = replace(check, cases=check.cases + 1)
            elif isinstance(verdict, Fault):
                checks[at] = replace(check, failure=_failure(graph, sampler, judges[at], case, verdict))
            elif verdict.reason and verdict.reason not in check.notes:
                checks[at] = replace(check, notes=(*check.notes, verdict.reason))
        if not undecided:
            break
    checks = [replace(check, notes=(*check.notes, *judge.notes)) for check, judge in zip(checks, judges)]
    checks = [replace(x, notes=(*x.notes, *sampler.notes())) if x.status == "passed" else x for x in checks]
    no_cases = ("No valid inputs were found.",)
    return [replace(each, notes=each.notes or no_cases) if each.status == "skipped" else each for each in checks]


def _failure(graph: Graph, sampler: Sampler, judge: Judge, case: Case, fault: Fault) -> Failure:
    faults = [fault]

    def fails(candidate: Case) -> bool:
        verdict = judge.judge(candidate)
        if isinstance(verdict, Fault):
            faults.append(verdict)
        return isinstance(verdict, Fault)

    smallest = shrink(case, sampler, fails)
    inputs = narrowed_inputs(smallest.inputs_of(graph), graph, graph.provenance.composite or graph)
    reproducer = partial(write_reproducer, graph, inputs, faults[-1].message, faults[-1].assertion)
    return Failure(faults[-1].message, str(smallest), inputs, judge.locate(smallest), reproducer)
