"""Checking a graph's gradients against its forward ops: each gradient node alone, then the graph as a whole."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import TypeAlias

from decomp.decomposition.decomposing import decompose
from decomp.verification.differences import Claim, Differences
from decomp.verification.examination import Fault, Judge, Unsettled, Verdict, examine
from decomp.verification.forward_calls import is_gradient, spec_of
from decomp.verification.inputs.sampler import Case, Effort, Sampler
from decomp.verification.inputs.values import GENERIC
from decomp.verification.inputs.weights import perturbable
from decomp.verification.nesting import Site
from decomp.verification.report import Check, Culprit
from decomp.verification.round_trips import RoundTrip, is_surrogate, round_trip_of_node
from decomp.verification.subgraphs import distinct_sites
from decomp.verification.subject import Subject
from primitives import Graph
from primitives.ir.mapping import all_nodes
from shape_infer import DecompError

SURROGATE = "The gradient is by convention not the derivative."
_ASYMMETRIC = "An op's gradient holds only among symmetric matrices, which the inputs need not give."
#: The cost, in the units of `Work.cost`, of judging a case by differences and not by one run.
_RUNS_PER_CASE = 4
#: One more is added where there are weights to perturb, and one for each branch.
_WHOLE_GRAPH_CASES, _MOST_BRANCH_CASES = 2, 32

#: Whether the source framework has given these outputs too, with the graph's values.
Confirmation: TypeAlias = Callable[[Iterable[str]], bool]


def derivative_judges(trip: RoundTrip, lowered: Graph, sampler: Sampler, label: str = "") -> list[Judge]:
    if not trip.claim.gradients:
        return []
    first = next(sampler.cases(Effort(at_most=1)), None)
    return Differences(lowered, trip.claim, sampler.seed).judges(first, label)


def check_gradient_nodes(graph: Graph, seed: int, effort: Effort) -> Iterator[Check]:
    """Each distinct gradient node of a composite graph, in order, until one fails."""
    sites = [site for site in distinct_sites(graph) if is_gradient(site.node)]
    for site in sites:
        checks = _check_node(site, seed, effort.shared(len(sites)))
        yield from checks
        if any(check.failure for check in checks):
            return


def _check_node(site: Site, seed: int, effort: Effort) -> list[Check]:
    node = site.node
    label = f": {node.op.name}"
    try:
        trip = round_trip_of_node(node, site.requirements)
    except DecompError as error:
        return [Check.skipped(f"finite differences{label}", " ".join(str(error).split()))]
    if is_surrogate(node.op.forward, trip.arguments):  # type: ignore[attr-defined]
        return [Check.skipped(f"finite differences{label}", SURROGATE)]
    lowered = decompose(trip.graph)
    sampler = Sampler(trip.graph, lowered, seed)
    judges = derivative_judges(trip, lowered, sampler, label)
    located = [replace(judge, locate=lambda _: Culprit.of(site)) for judge in judges]
    return examine(trip.graph, sampler, sampler.cases(effort.shared(_RUNS_PER_CASE)), located)


def whole_graph_judges(subject: Subject, seed: int, is_confirmed: Confirmation | None) -> list[Judge]:
    """For each output that `grad` or a frontend differentiated, a judge of all its gradients."""
    graph = subject.composite
    claims: dict[str, dict[str, str]] = {}
    for name, of, wrt in graph.provenance.gradients:
        if {name, of} <= graph.outputs.keys() and wrt in graph.inputs:
            claims.setdefault(of, {})[wrt] = name
    has_surrogate = any(is_surrogate(node.op, node.arguments) for node in all_nodes(graph))
    branches = min(2 * subject.trusted.op_counts().get("cond", 0), _MOST_BRANCH_CASES)
    has_symmetric = any(spec_of(node.op).symmetric for node in all_nodes(graph))
    judges = []
    for of, gradients in claims.items():
        differences = Differences(subject.trusted, Claim({of: None}, gradients), seed)
        judge = differences.judge(f"finite differences of {of}", list(gradients))
        if has_surrogate:
            judge = replace(judge, judge=lambda _: Unsettled(SURROGATE))
        elif has_symmetric:
            judge = _unless_asymmetric(judge)
        elif is_confirmed is not None:
            evidence = f"and {graph.provenance.framework_name} gives the same"
            judge = _unless_custom(judge, partial(is_confirmed, gradients.values()), evidence)
        elif graph.provenance.has_custom_gradient:
            judge = _unless_custom(judge, lambda: True, "which no framework is at hand to confirm")
        judges.append(replace(_off_kinks(judge), enough=_WHOLE_GRAPH_CASES + bool(perturbable(graph)) + branches))
    return judges


def _unless_custom(judge: Judge, is_custom: Callable[[], bool], evidence: str) -> Judge:
    """A gradient that is not the slope is no fault where `is_custom` says that the program asked for it."""
    custom: Unsettled | None = None

    def excusing(case: Case) -> Verdict:
        nonlocal custom
        verdict = custom or judge.judge(case)
        if isinstance(verdict, Fault) and is_custom():
            custom = Unsettled(f"The program has a custom gradient, {evidence}. {verdict.message}")
        return custom or verdict

    return replace(judge, judge=excusing)


def _unless_asymmetric(judge: Judge) -> Judge:
    """Agreement counts. But nothing shows that a step in the graph's inputs keeps an op's matrix symmetric."""

    def excusing(case: Case) -> Verdict:
        verdict = judge.judge(case)
        return Unsettled(f"{_ASYMMETRIC} {verdict.message}") if isinstance(verdict, Fault) else verdict

    return replace(judge, judge=excusing)


def _off_kinks(judge: Judge) -> Judge:
    """Ordinary values only: a sum of kinks, such as `relu(x) - relu(-x)`, can be smooth where autodiff is not right."""

    def on_ordinary_values(case: Case) -> Verdict:
        return judge.judge(case) if case.style in GENERIC else Unsettled()

    return replace(judge, judge=on_ordinary_values)
