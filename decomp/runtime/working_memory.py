"""The memory that native code works in, besides its inputs and outputs."""

from collections.abc import Collection, Iterator, Mapping

from decomp.codegen.c.graph_code import GraphCode
from decomp.codegen.headers import ALIGNMENT
from decomp.codegen.loops.pairs import may_gain_from_pairs
from decomp.codegen.tiling.regions import large_products
from decomp.decomposition.decomposing import decompose
from decomp.decomposition.target import RUNNABLE
from decomp.language.steps import as_trainer_runs_it, carried_inputs
from decomp.language.tracing import expect_graph
from decomp.runtime.compiled import thread_count
from decomp.runtime.native.arena import arena_bytes
from primitives import Graph
from primitives.ir.graph import size_readers
from primitives.replay import fix_sizes, size_values
from shape_infer import ShapeError, UnsupportedOpError


def working_memory(graph: Graph, sizes: Mapping[str, int]) -> int:
    """The most bytes that `compile`, `Trainer` and the C export need at these sizes. Nothing is compiled."""
    expect_graph(graph)
    return max(each_working_memory(graph, checked_sizes(graph, sizes)))


def each_working_memory(graph: Graph, sizes: Mapping[str, int]) -> Iterator[int]:
    """One figure for each way to run the graph. They take a while, so a caller may stop at one that is too large."""
    graph, threads = decompose(graph, target=RUNNABLE), thread_count(None)
    if readers := size_readers(graph):
        error = UnsupportedOpError(
            "The working memory follows a size from data, so it is not known before a run. Keep a size that the "
            "inputs give, and mask what is beyond the count."
        )
        error.where = readers[0].describe()
        raise error
    if carried_inputs(graph):
        trained, in_place = as_trainer_runs_it(graph)
        for code in _code_for_each_processor(trained, in_place, sizes):
            yield arena_bytes(code, sizes, threads)
    for code in _code_for_each_processor(graph, (), sizes):
        yield arena_bytes(code, sizes, threads)
        yield _workspace_bytes(code, sizes)
    if sizes:
        yield _workspace_bytes(GraphCode(fix_sizes(graph, sizes)), {})  # as `export(graph, path, sizes)` has it


def _code_for_each_processor(graph: Graph, in_place: Collection[str], sizes: Mapping[str, int]) -> Iterator[GraphCode]:
    """bf16 dot products need other temporaries, and only a compiler could say whether this processor has them."""
    tiled = large_products(graph, sizes)
    yield GraphCode(graph, in_place, tiled=tiled)
    if may_gain_from_pairs(graph):
        yield GraphCode(graph, in_place, tiled=tiled, has_bf16_dots=True)


def _workspace_bytes(code: GraphCode, sizes: Mapping[str, int]) -> int:
    """The C export has one thread, and aligns whatever it is given."""
    arena = arena_bytes(code, sizes, threads=1)
    return arena and arena + ALIGNMENT - 1


def checked_sizes(graph: Graph, sizes: Mapping[str, int]) -> dict[str, int]:
    """A value for each of the graph's named sizes, at which it can run."""
    values = size_values(graph, sizes)
    if missing := [name for name in graph.size_names if name not in values]:
        raise ShapeError(f"The working memory depends on every size, but none is given for {', '.join(missing)}.")
    return values
