"""The public call that decomposes a graph."""

from collections.abc import Iterable

from decomp.registry import find_op
from decomp.rewrite.engine import Rewriter
from decomp.rewrite.rules import Rule
from decomp.rewrite.target import ALL_PRIMITIVES, Target
from decomp.tracing import expect_graph
from primitives import Graph
from shape_infer import DecompError, UnsupportedOpError


def decompose(
    graph: Graph, keep: Iterable[str] = (), target: Target | None = None, rules: Iterable[Rule] | None = None
) -> Graph:
    """A new graph of primitives, plus the ops that `keep` or `target` allows. `rules` override the built-in ones."""
    expect_graph(graph)
    kept = frozenset(find_op(name).name for name in ([keep] if isinstance(keep, str) else keep))
    chosen = [rules] if isinstance(rules, Rule) else list(rules or ())
    if strangers := [each for each in chosen if not isinstance(each, Rule)]:
        raise DecompError(f"rules should hold rules made with @decomp.rule, but has {strangers[0]!r}.")
    target = target or ALL_PRIMITIVES
    rewriter = Rewriter(target, kept, chosen)
    result = rewriter.rewrite(graph)
    if lacking := {node.op.name: node for node in result.nodes if not rewriter.is_legal(node)}:
        listed = "".join(f"\n  {name}, in {node.describe()}" for name, node in lacking.items())
        raise UnsupportedOpError(f"No rule leads from these ops to ones that {target.name} accepts:{listed}")
    return result
