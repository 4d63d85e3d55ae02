"""The nodes that a target still refuses after every rule has been tried, and why."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from decomp.decomposition.limits.indices import overflows
from decomp.decomposition.limits.judging import Judge
from decomp.decomposition.rulebook import Rulebook
from decomp.decomposition.target import Target
from decomp.lowerings.control import obstacle
from primitives import Graph, Node, Value
from primitives.control import Control
from primitives.ir.mapping import all_nodes
from primitives.ir.types import I32
from shape_infer import UnsupportedOpError

#: An error shows this many nodes of an op that the target lacks. It shows every node that breaks a limit.
_MAX_OF_A_LACKING_OP = 3


class Refusal(NamedTuple):
    node: Node
    #: The target's limits that it breaks, such as `max_rank=4`. There may be none, if the target lacks the op.
    limits: tuple[str, ...] = ()
    #: What else the user should know.
    remark: str = ""

    def __str__(self) -> str:
        node, place = self.node, self.node.describe()
        text = f"{node.op.spelling} of {node.output.type}" + ("" if place == node.op.name else f", in {place}")
        breaks = f"it breaks {' and '.join(self.limits)}" if self.limits else ""
        why = obstacle(node) if isinstance(node.op, Control) else ""
        reasons = "; ".join(filter(None, (breaks, self.remark, why)))
        return f"{text}: {reasons}." if reasons else text


def refusals(graph: Graph, book: Rulebook) -> list[Refusal]:
    """For a graph from `rewrite`."""
    target, judge = book.target, Judge(book.target)
    too_large = overflows(graph) if target.index_dtype is I32 else {}
    found = []
    for node in all_nodes(graph):
        final = judge.before_indices(node)
        is_kept = book.keeps(node.op)
        limits = target.limits.broken_by(final) if is_kept else target.objections(final, target.limits)
        if node in too_large:
            limits.append(target.limits.spell("index_dtype"))
        if limits or not (is_kept or target.has(node.op)):
            remarks = [too_large.get(node, ""), *_interface_beyond(target.max_rank, node, graph)]
            found.append(Refusal(node, tuple(limits), "; ".join(filter(None, remarks))))
    return found


def _interface_beyond(max_rank: int | None, node: Node, graph: Graph) -> list[str]:
    """The graph's inputs and outputs keep their shapes, so nothing can be done about those."""

    def named(kind: str, values: Mapping[str, Value], among: Sequence[Value]) -> list[str]:
        wide = {x for x in among if max_rank is not None and x.ndim > max_rank}
        return [f"the {kind} {name} has {x.ndim} axes" for name, x in values.items() if x in wide]

    return named("input", graph.inputs, node.operands) + named("output", graph.outputs, node.results)


def expect_legal(refused: Sequence[Refusal], target: Target) -> None:
    """Raise if any node is refused, and list them all at once."""
    groups: dict[tuple[str, tuple[str, ...]], list[str]] = defaultdict(list)
    for refusal in refused:
        groups[refusal.node.op.spelling, refusal.limits].append(str(refusal))
    lines = []
    for (op, limits), texts in sorted(groups.items()):
        shown = texts if limits else texts[:_MAX_OF_A_LACKING_OP]
        lines += [f"{text} ({count} nodes)" if count > 1 else text for text, count in Counter(shown).items()]
        if len(texts) > len(shown):
            lines.append(f"and {len(texts) - len(shown)} more of {op}")
    if lines:
        listed = "".join(f"\n  {line}" for line in lines)
        raise UnsupportedOpError(f"No rule leads from these ops to ones that {target.name} accepts:{listed}")
