"""The public call that decomposes a graph."""

import gc
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace

from decomp.decomposition.engine import Rewriter
from decomp.decomposition.limits.folding import folded
from decomp.decomposition.limits.indices import with_i32_indices
from decomp.decomposition.limits.judging import Judge
from decomp.decomposition.limits.layout import with_channels_last
from decomp.decomposition.limits.precision import with_mixed_precision
from decomp.decomposition.lowering import Lowerer
from decomp.decomposition.refusals import expect_legal, refusals
from decomp.decomposition.registry import find_ops
from decomp.decomposition.rulebook import Observer, Rulebook, ignore
from decomp.decomposition.target import Target, TargetLike
from decomp.language.tracing import expect_graph
from decomp.rewrite.pruning import pruned
from decomp.rewrite.rules import Rule, as_rules
from primitives import Graph
from primitives.ir.mapping import all_nodes
from primitives.ir.types import I32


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
        compute_dtype=book.target.compute_dtype or graph.provenance.compute_dtype,
    )
    return result


def rulebook(keep: Iterable[str] = (), target: TargetLike = None, rules: Iterable[Rule] | None = None) -> Rulebook:
    return Rulebook(Target.of(target), frozenset(find_ops(keep or ())), as_rules(rules))


def rewrite(graph: Graph, book: Rulebook, observe: Observer = ignore) -> Graph:
    """The graph with all rules applied, but with its indices still in i64. A node that none can make legal stays."""
    limits, judge = book.target.limits, Judge(book.target)
    with _without_garbage_collection():
        stage = book.judging_by(judge.before_precision)
        graph = pruned(Rewriter(stage, observe).rewrite(graph))
        if limits.compute_dtype is not None:
            graph = with_mixed_precision(graph, limits.compute_dtype, stage.is_legal)
        if limits.layout is not None:
            stage = book.judging_by(judge.before_layout)
            graph = with_channels_last(_lowered(graph, stage, observe), stage.is_legal)
        graph = _lowered(graph, book.judging_by(judge.before_ranks), observe)
        return folded(graph) if book.target.wants_tables else graph


def _lowered(graph: Graph, book: Rulebook, observe: Observer) -> Graph:
    return graph if all(map(book.is_legal, all_nodes(graph))) else Lowerer(book, observe).lower(graph)


def _decomposed(graph: Graph, book: Rulebook) -> Graph:
    result = rewrite(graph, book)
    expect_legal(refusals(result, book), book.target)
    return with_i32_indices(result) if book.target.index_dtype is I32 else result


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
