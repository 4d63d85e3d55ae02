"""The public call that decomposes a graph."""

import gc
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from decomp.decomposition.engine import Rewriter
from decomp.decomposition.lowering import Lowerer
from decomp.decomposition.registry import find_ops
from decomp.decomposition.rulebook import Observer, Rulebook, ignore
from decomp.decomposition.target import Target, TargetLike
from decomp.language.tracing import expect_graph
from decomp.lowerings.control import obstacle
from decomp.rewrite.pruning import pruned
from decomp.rewrite.rules import Rule, as_rules
from primitives import Graph, Node
from primitives.control import Control
from primitives.ir.mapping import all_nodes
from shape_infer import UnsupportedOpError


def decompose(
    graph: Graph, keep: Iterable[str] = (), target: TargetLike = None, rules: Iterable[Rule] | None = None
) -> Graph:
    """A new graph of primitives, plus the ops that `keep` or `target` allows. `rules` override the built-in ones.

    `target` is a `Target`, the name of one such as `"onnx"`, the path of a TOML file, or a set of op names.
    With none, `scan`, `cond` and `read_size` stay too.
    """
    expect_graph(graph)
    given = as_rules(rules)
    book = rulebook(keep, target, given)
    result = _decomposed(graph, book)
    earlier = graph.provenance.lower if graph.provenance.composite else None
    result.provenance = replace(
        graph.provenance,
        composite=graph.provenance.composite or graph,
        lower=lambda part: _decomposed(part if earlier is None else earlier(part), book),
        rules=(*graph.provenance.rules, *given),
    )
    return result


def rulebook(keep: Iterable[str] = (), target: TargetLike = None, rules: Iterable[Rule] | None = None) -> Rulebook:
    return Rulebook(Target.of(target), frozenset(find_ops(keep or ())), as_rules(rules))


def rewrite(graph: Graph, book: Rulebook, observe: Observer = ignore) -> Graph:
    """The graph with all rules applied. A node that none can make legal stays."""
    with _without_garbage_collection():
        graph = pruned(Rewriter(book, observe).rewrite(graph))
        return graph if all(map(book.is_legal, all_nodes(graph))) else Lowerer(book, observe).lower(graph)


def _decomposed(graph: Graph, book: Rulebook) -> Graph:
    result = rewrite(graph, book)
    expect_legal([node for node in all_nodes(result) if not book.is_legal(node)], book.target)
    return result


def expect_legal(refused: Sequence[Node], target: Target) -> None:
    """Raise if any node is refused, and list the first of each op."""
    first_of_each = {node.op.spelling: node for node in reversed(refused)}
    if first_of_each:
        listed = "".join(f"\n  {_locate(node)}" for _, node in sorted(first_of_each.items()))
        raise UnsupportedOpError(f"No rule leads from these ops to ones that {target.name} accepts:{listed}")


def _locate(node: Node) -> str:
    place = node.describe()
    located = f"{node.op.spelling} of {node.output.type}" + ("" if place == node.op.name else f", in {place}")
    return f"{located}: {why}." if isinstance(node.op, Control) and (why := obstacle(node)) else located


@contextmanager
def _without_garbage_collection() -> Iterator[None]:
    """A pass makes many objects and frees few, so collecting during it takes time for nothing."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
