"""Checking a whole graph."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any

from decomp.decomposition.decomposing import decompose
from decomp.runtime.compiled import compile
from decomp.verification.against import oracle_for
from decomp.verification.comparison import Comparison
from decomp.verification.examination import Judge, examine
from decomp.verification.forward_calls import is_gradient
from decomp.verification.gradient_checks import check_gradient_nodes, whole_graph_judges
from decomp.verification.inputs.sampler import Case, Effort, Sampler
from decomp.verification.inputs.weights import Perturber, perturbable
from decomp.verification.location import first_unmatched_node, sole_node
from decomp.verification.narrowing import as_if_wide
from decomp.verification.oracles import Oracle, framework_oracle
from decomp.verification.report import Check, Culprit, Report, merged
from decomp.verification.rule_checks import BUILT_IN_RULES, check_rewritten_nodes, is_rewritten
from decomp.verification.subject import Subject
from primitives import Graph
from primitives.ir.mapping import all_nodes
from shape_infer import Condition


def verify_graph(graph: Graph, against: Any, seed: int, backend: str) -> Report:
    subject = Subject(graph)
    if against is None:
        return Report(merged(_default_checks(subject, seed, backend)), seed)
    oracle = oracle_for(against, graph)
    oracle = replace(oracle, run=as_if_wide(oracle.run, graph, subject.composite))
    judge = _judge(subject, Comparison(subject, subject.runner(compile(graph, backend)), oracle), oracle)
    checks = _examine_whole(subject, seed, [judge], oracle.perturbed, oracle.conditions)
    if checks[0].failure and oracle.advice:
        checks[0] = replace(checks[0], notes=(*checks[0].notes, oracle.advice))
    if checks[0].failure:  # see whether either side can be shown to be the wrong one
        suspects = [subject] if oracle.graph is None else [subject, Subject(oracle.graph)]
        checks += [check for suspect in suspects for check in _node_checks(suspect, seed) if check.failure]
    return Report(merged(checks), seed)


def _default_checks(subject: Subject, seed: int, backend: str) -> Iterator[Check]:
    provenance = subject.graph.provenance
    judges = []
    compiled = compile(subject.graph, backend)
    run = subject.runner(compiled)
    is_confirmed = None
    if provenance.framework is not None:
        oracle = framework_oracle(provenance.framework, provenance.framework_name, subject.composite)
        comparison = Comparison(subject, run, oracle)
        judges.append(_judge(subject, comparison, oracle))
        is_confirmed = comparison.confirms
    elif provenance.step is not None:
        for check in _default_checks(Subject(provenance.step), seed, backend):
            yield replace(check, name=f"before the optimizer, {check.name}")
    else:
        yield Check.skipped(provenance.framework_name or "source framework", _why_no_framework(subject.graph))
    if is_rewritten(subject.graph, subject.trusted):
        judges.append(Judge(BUILT_IN_RULES, Comparison(subject, run, subject.reference(BUILT_IN_RULES))))
    elif compiled.backend != "numpy":
        comparison = Comparison(subject, run, subject.reference("the NumPy executor"))
        judges.append(Judge(f"{compiled.backend} against the NumPy executor", comparison, is_independent=False))
    gradient_judges = whole_graph_judges(subject, seed, is_confirmed)
    yield from _examine_whole(subject, seed, judges + gradient_judges, perturbable(subject.graph))
    yield from _node_checks(subject, seed)
    if not (gradient_judges or provenance.step or any(map(is_gradient, all_nodes(subject.composite)))):
        yield Check.skipped("finite differences", "The graph has no gradient op, and no output from grad.")


def _why_no_framework(graph: Graph) -> str:
    if not graph.provenance.framework_name:
        return "None is at hand. To compare with other code, pass against=."
    return "It is not installed, or draws other random numbers than we do."


def _node_checks(subject: Subject, seed: int) -> Iterator[Check]:
    if is_rewritten(subject.graph, subject.trusted):
        yield from check_rewritten_nodes(subject, seed, Effort())
    if subject.graph.provenance.step is None:  # or else that has the same gradient ops, and is checked itself
        yield from check_gradient_nodes(subject.composite, seed, Effort())


def _judge(subject: Subject, comparison: Comparison, oracle: Oracle) -> Judge:
    def locate(case: Case) -> Culprit | None:
        if oracle.graph is None:
            return sole_node(subject.composite, comparison.wrong_outputs) if oracle.is_framework else None
        other = oracle.graph.provenance.composite or oracle.graph
        return first_unmatched_node(subject.composite, other, case, comparison.wrong_outputs)

    return Judge(oracle.name, comparison, enough=oracle.enough, locate=locate, notes=oracle.notes)


def _examine_whole(
    subject: Subject, seed: int, judges: Sequence[Judge], perturbed: Sequence[str], conditions: Sequence[Condition] = ()
) -> list[Check]:
    own = [each.condition for each in subject.graph.requirements]
    rewritten = decompose(subject.graph) if is_rewritten(subject.graph, subject.trusted) else None
    sampler = Sampler(subject.composite, subject.trusted, seed, [*own, *conditions], rewritten=rewritten)
    cases = Perturber(subject.trusted, sampler, perturbed).with_twins(sampler.cases(Effort()))
    return examine(subject.graph, sampler, chain(cases, sampler.refused_cases(Effort())), judges)
