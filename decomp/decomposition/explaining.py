"""Which rule takes an op's place, and why the others do not."""

from collections.abc import Sequence
from typing import NamedTuple

from decomp.decomposition.decomposing import decompose, rewrite
from decomp.decomposition.needs import remedies_for
from decomp.decomposition.refusals import refusals
from decomp.decomposition.rulebook import Attempt, Rulebook
from decomp.language.composite import Composite
from decomp.rewrite.matching import progress_of
from decomp.rewrite.rules import Rule
from primitives import Graph, Node
from primitives.control import Control
from primitives.ir.mapping import all_nodes
from primitives.ir.op import Op
from shape_infer import DecompError


class Verdict(NamedTuple):
    rule: str
    #: `given`, `target <name>`, `plug-in <name>`, `built in`, `written body` or `derived body`.
    source: str
    #: Why it never fired; empty if it did.
    obstacle: str


class Explanation(NamedTuple):
    #: The op's first node in the graph, or else one that arises while the graph is decomposed.
    node: Node
    #: Every rule that mentions the op, in falling precedence.
    verdicts: list[Verdict]
    #: The first of them that fired, and one result of it as it is written. None where the op stays.
    winner: str | None
    result: Graph | None
    #: The ops that this result decomposes into.
    leads_to: dict[str, int]
    #: How many nodes of the op are left that the target refuses.
    refused: int
    #: For a control form: why those stay, and what to do; and whether any was written out with other ops.
    remedies: tuple[str, ...] = ()
    is_written_out: bool = False


def explain(graph: Graph, op: Op, book: Rulebook) -> Explanation:
    """Watch the engine decompose `graph`. Where the op has several nodes, several rules may fire."""
    candidates: list[Rule | None] = [rule for rule in book.in_order() if op in rule.ops]
    if isinstance(op, Composite):
        candidates.append(None)
    attempts: dict[Rule | None, Attempt] = {}

    def observe(attempt: Attempt) -> None:
        is_relevant = attempt.rule in candidates and (attempt.rule is not None or attempt.node.op is op)
        earlier = attempts.get(attempt.rule)
        if is_relevant and (earlier is None or _closeness(attempt) > _closeness(earlier)):
            attempts[attempt.rule] = attempt

    decomposed = rewrite(graph, book, observe)
    left = [node for node in all_nodes(decomposed) if node.op is op]
    usual = [node for node in all_nodes(decompose(graph)) if node.op is op] if isinstance(op, Control) else []
    seen = (*all_nodes(graph), *usual, *left, *(attempt.node for attempt in attempts.values()))
    first = next((node for node in seen if node.op.qualified_name == op.qualified_name), None)
    if first is None:
        raise DecompError(f"The graph has no {op.spelling}, before or during its decomposition.")
    fired = [rule for rule in candidates if rule in attempts and not attempts[rule].obstacle]
    verdicts = [
        Verdict(
            _name(rule, op),
            _body_source(op) if rule is None else book.sources[rule],
            attempts[rule].obstacle if rule in attempts else _why_untried(rule, op, fired, book),
        )
        for rule in candidates
    ]
    refused = [refusal.node for refusal in refusals(decomposed, book) if refusal.node.op is op]
    replacement = attempts[fired[0]].replacement if fired else None
    if replacement is None:
        return Explanation(first, verdicts, None, None, {}, len(refused), remedies_for(refused), len(left) < len(usual))
    result = replacement()
    return Explanation(first, verdicts, _name(fired[0], op), result, rewrite(result, book).op_counts(), len(refused))


def _closeness(attempt: Attempt) -> tuple[bool, float]:
    """A model has many nodes of a pattern's root op. The one that came closest says most about the rule."""
    return not attempt.obstacle, progress_of(attempt.obstacle)


def _name(rule: Rule | None, op: Op) -> str:
    return op.name if rule is None else rule.name


def _body_source(op: Op) -> str:
    return "derived body" if isinstance(op, Composite) and op.is_derived else "written body"


def _why_untried(rule: Rule | None, op: Op, fired: Sequence[Rule | None], book: Rulebook) -> str:
    if book.keeps(op):
        return f"{op.name} is kept"
    if rule is not None and rule.root is not op:
        return f"no {rule.root.name} is left to replace"
    if fired:
        return f"{_name(fired[0], op)} comes first"
    return f"the target accepts {op.name}" if book.target.has(op) else "it is simplified away first"
