"""What a backend still lacks to run a graph."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from decomp.decomposition.decomposing import rewrite
from decomp.decomposition.refusals import Refusal, refusals
from decomp.decomposition.rulebook import Attempt, Rulebook
from decomp.lowerings.control import obstacle
from primitives import Graph, Node
from primitives.control import Control


class Need(NamedTuple):
    """An op that is left after every rule has been tried, and that the target refuses."""

    op: str
    nodes: int
    dtypes: tuple[str, ...]
    #: Whether the target has the op, but not in this form.
    is_narrowed: bool
    #: How many nodes each path leads to, commonest first. A path is the foreign op, the rules, and then the op.
    paths: dict[tuple[str, ...], int]
    #: The lowerings that would remove the need, each with the ops that it would take instead.
    alternatives: dict[str, tuple[str, ...]]
    #: For a control form, why it cannot be written out with other ops, and what to do.
    remedies: tuple[str, ...] = ()
    #: The target's limits that these nodes break. An op has a need for each set of those.
    limits: tuple[str, ...] = ()
    #: Each node: its type, where it is from, and why it is refused.
    refusals: tuple[str, ...] = ()


def needs(graph: Graph, book: Rulebook) -> list[Need]:
    """Commonest first; empty if the graph decomposes for the target."""
    instead: dict[str, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))

    def observe(attempt: Attempt) -> None:
        if attempt.rule is not None and attempt.lacking and attempt.node.op.spelling not in attempt.lacking:
            instead[attempt.node.op.spelling][attempt.rule.name] |= attempt.lacking

    groups: dict[tuple[str, tuple[str, ...]], list[Refusal]] = defaultdict(list)
    for refusal in refusals(rewrite(graph, book, observe), book):
        groups[refusal.node.op.spelling, refusal.limits].append(refusal)
    found = []
    for (name, limits), group in groups.items():
        nodes = [refusal.node for refusal in group]
        need = Need(
            name,
            len(nodes),
            tuple(sorted({str(value.dtype) for node in nodes for value in (*node.operands, *node.results)})),
            book.target.has(nodes[0].op),
            dict(Counter(map(_path, nodes)).most_common()),
            {rule: tuple(sorted(ops)) for rule, ops in instead[name].items()},
            remedies_for(nodes),
            limits,
            tuple(map(str, group)),
        )
        found.append(need)
    return sorted(found, key=lambda need: (-need.nodes, need.op))


def remedies_for(refused: Iterable[Node]) -> tuple[str, ...]:
    forms = (node for node in refused if isinstance(node.op, Control))
    return tuple(dict.fromkeys(why for node in forms if (why := obstacle(node))))


def _path(node: Node) -> tuple[str, ...]:
    return tuple(filter(None, (node.origin.op, *node.origin.rules, node.op.spelling)))
