"""Checking pattern rules: alone, or by what they did to a graph, one place at a time.

A rule that mishandles ties goes unseen in a whole model, whose inner values seldom tie. So each node that was not
decomposed as usual is cut out and given hard values of its own. That also finds the first wrong node.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import replace
from itertools import chain
from typing import Any

from decomp.decomposition.decomposing import decompose, rewrite, rulebook
from decomp.decomposition.rulebook import Attempt
from decomp.decomposition.target import Target
from decomp.rewrite.rules import Lowering, Rule
from decomp.rewrite.views import is_float_cast, is_rearranging
from decomp.runtime.compiled import compile
from decomp.verification.comparison import Comparison
from decomp.verification.examination import Judge, examine
from decomp.verification.inputs.sampler import BRIEF, THOROUGH, Effort, Sampler
from decomp.verification.nesting import Site, sites
from decomp.verification.report import Check, Culprit, Report, merged
from decomp.verification.rule_examples import USED_BY, graphs_for
from decomp.verification.subgraphs import cut_out, inlined, kind_of, standalone
from decomp.verification.subject import Subject
from primitives import NAMES, Graph, Node
from primitives.ir.graph import fingerprint, graphs_in
from primitives.ir.mapping import all_nodes
from primitives.ir.op import Trait
from shape_infer import DecompError

BUILT_IN_RULES = "the built-in rules"
_REPLACED = "what it replaces"
_DEEPEST_PATTERN, _MOST_GRAPHS_PER_RULE = 5, 12


def check_rewritten_nodes(subject: Subject, seed: int, effort: Effort) -> Iterator[Check]:
    """Each distinct place where the graph departs from the built-in rules, in order, until one fails."""
    places = list(_rewritten_places(subject))
    for site, part, lowered in places:
        rule = _rules_at_work(subject.graph, part, lowered)
        name = f"rule {rule}" if rule else f"{site.node.op.spelling} as decomposed"
        check = check_rewrite(
            name, Subject(lowered, decompose(part)), seed, effort.shared(len(places)), Culprit.of(site, rule)
        )
        yield check
        if check.failure:
            return


def checkable_rules() -> list[Rule]:
    """Our pattern rules and lowerings, and those of installed packages."""
    return rulebook().in_order()


def verify_rule(rule: Rule, seed: int = 0) -> Report:
    """Compare what `rule` gives with what it replaces, wherever it fires on the examples of its ops."""
    checks: list[Check] = []
    seen = set()
    try:
        for graph in graphs_for(rule):
            if (key := (fingerprint(graph), *(x.type for x in graph.inputs.values()))) in seen:
                continue
            seen.add(key)
            if _fires(rule, graph):
                subject = Subject(decompose(graph, **_applying(rule)), inlined(graph))
                checks.append(check_rewrite(_REPLACED, subject, seed, BRIEF if checks else THOROUGH))
                if checks[-1].failure or len(checks) == _MOST_GRAPHS_PER_RULE:
                    break
    except DecompError as error:
        checks.append(Check.failed(_REPLACED, str(error)))
    advice = "It fires on no example of its ops. Verify a graph that was decomposed with it."
    return Report(merged(checks or [Check.skipped(_REPLACED, advice)]), seed, f"rule {rule.name}, for {rule.root.name}")


def _applying(rule: Rule) -> dict[str, Any]:
    """The arguments of `decompose` that put the rule to work. Only as a target's does a lowering see other nodes."""
    if isinstance(rule, Lowering) and rule.root in USED_BY:
        return {"target": Target(f"without {rule.root.name}", NAMES - {rule.root.name}, rules=[rule])}
    return {"rules": [rule]}


def _fires(rule: Rule, graph: Graph) -> bool:
    attempts: list[Attempt] = []
    rewrite(graph, rulebook(**_applying(rule)), attempts.append)
    return any(attempt.rule is rule and not attempt.obstacle for attempt in attempts)


def check_rewrite(name: str, subject: Subject, seed: int, effort: Effort, culprit: Culprit | None = None) -> Check:
    """Compare a decomposed graph with `subject.trusted`."""
    sampler = Sampler(subject.composite, subject.trusted, seed, rewritten=decompose(subject.graph))
    comparison = Comparison(subject, subject.runner(compile(subject.graph, "numpy")), subject.reference(BUILT_IN_RULES))
    judge = Judge(name, comparison, locate=lambda _: culprit)
    (check,) = examine(subject.graph, sampler, chain(sampler.cases(effort), sampler.refused_cases(effort)), [judge])
    return check


def is_rewritten(graph: Graph, trusted: Graph) -> bool:
    """Whether anything but the built-in rules shaped `graph`. Ops that were only kept whole do not count."""
    if graph.provenance.composite is None or fingerprint(graph) == fingerprint(trusted):
        return False
    if graph.provenance.rules or graph.provenance.compute_dtype:
        return True
    lowered = decompose(graph)
    is_written_out = _count_nesting(lowered) != _count_nesting(trusted)
    return is_written_out or bool(_rule_names(lowered) - _rule_names(trusted))


def _count_nesting(graph: Graph) -> int:
    return sum(node.op.has(Trait.NESTING) for node in all_nodes(graph))


def _rule_names(graph: Graph) -> set[str]:
    return {name for node in all_nodes(graph) for name in node.origin.rules}


def _rewritten_places(subject: Subject) -> Iterator[tuple[Site, Graph, Graph]]:
    """A node, the least part of its graph on which it is rewritten, and that part decomposed."""
    composite, lower = subject.composite, subject.graph.provenance.lower
    if lower is None:
        return
    changed = {composite: _changed_nodes(composite, subject.graph, subject.trusted)}
    seen: set[Hashable] = set()
    explained: set[Node] = set()
    for site in sites(composite):
        node, nodes = site.node, [site.node]
        if site.graph not in changed:
            alone = standalone(site.graph, site.requirements)
            changed[site.graph] = _changed_nodes(alone, lower(alone), decompose(alone))
        is_explained_inside = any(explained.intersection(all_nodes(inner)) for inner in graphs_in(node))
        if node not in changed[site.graph] or is_explained_inside:
            continue
        for _ in range(_DEEPEST_PATTERN):
            part = cut_out(nodes, site.requirements)
            lowered = lower(part)
            lowered.provenance = replace(
                decompose(part).provenance, compute_dtype=subject.graph.provenance.compute_dtype
            )
            if _is_rewritten_part(lowered, part, subject.graph):
                explained.add(node)
                if (kinds := tuple(map(kind_of, nodes))) not in seen:
                    seen.add(kinds)
                    yield site, part, lowered
                break
            feeding = _feeding(nodes) - explained
            nodes = [x for x in site.graph.nodes if x in nodes or (x in feeding and not x.op.has(Trait.DEFINING))]


def _feeding(nodes: Iterable[Node]) -> set[Node]:
    """The nodes that compute their operands, and those behind any that a pattern sees through."""
    found = {x.node for node in nodes for x in node.operands if x.node is not None}
    seen_through = [node for node in found if is_rearranging(node) or is_float_cast(node)]
    return found | _feeding(seen_through) if seen_through else found


def _changed_nodes(composite: Graph, rewritten: Graph, trusted: Graph) -> set[Node]:
    """Those that become other steps than they usually do."""
    ours, usual = _steps_by_group(decompose(rewritten)), _steps_by_group(trusted)
    groups = {node: at if node.origin.group is None else node.origin.group for at, node in enumerate(composite.nodes)}
    return {node for node, group in groups.items() if ours[group] != usual[group] and not node.op.has(Trait.DEFINING)}


def _is_rewritten_part(lowered: Graph, part: Graph, whole: Graph) -> bool:
    return fingerprint(lowered) != fingerprint(decompose(part)) and bool(_rules_at_work(whole, part, lowered))


def _steps_by_group(graph: Graph) -> dict[int | None, Counter[Hashable]]:
    steps: dict[int | None, Counter[Hashable]] = defaultdict(Counter)
    for node in graph.nodes:
        steps[node.origin.group][node.op, node.origin.rules, repr(node.attrs.key)] += 1
    return steps


def _rules_at_work(whole: Graph, part: Graph, lowered: Graph) -> str:
    """The caller's rules that change `part`; failing that, the target's, which leave their names on its nodes."""
    usual = decompose(part)
    given = [
        rule for rule in whole.provenance.rules if fingerprint(decompose(part, rules=[rule])) != fingerprint(usual)
    ]
    return ", ".join([rule.name for rule in given] or sorted(_rule_names(decompose(lowered)) - _rule_names(usual)))
