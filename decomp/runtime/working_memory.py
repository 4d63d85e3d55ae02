"""The memory that native code works in, besides its inputs and outputs."""

from collections.abc import Iterator, Mapping
from numbers import Integral

from decomp.codegen.c.graph_code import GraphCode
from decomp.decomposition.decomposing import decompose
from decomp.language.steps import as_trainer_runs_it, carried_inputs
from decomp.language.tracing import expect_graph
from decomp.runtime.compiled import thread_count
from decomp.runtime.native.arena import ALIGNMENT, arena_bytes
from primitives import Graph
from primitives.ir.replay import fix_sizes
from shape_infer import DecompError, ShapeError
from shape_infer.errors import did_you_mean
from shape_infer.text import MAX_SIZE


def working_memory(graph: Graph, sizes: Mapping[str, int]) -> int:
    """The most bytes that `compile`, `Trainer` and the C export need at these sizes. Nothing is compiled."""
    expect_graph(graph)
    return max(each_working_memory(graph, checked_sizes(graph, sizes)))


def each_working_memory(graph: Graph, sizes: Mapping[str, int]) -> Iterator[int]:
    """One figure for each way to run the graph. They take a while, so a caller may stop at one that is too large."""
    graph, threads = decompose(graph), thread_count(None)
    if carried_inputs(graph):
        yield arena_bytes(GraphCode(*as_trainer_runs_it(graph)), sizes, threads)
    code = GraphCode(graph)
    yield arena_bytes(code, sizes, threads)
    yield _workspace_bytes(code, sizes)
    if sizes:
        yield _workspace_bytes(GraphCode(fix_sizes(graph, sizes)), {})  # as `export(graph, path, sizes)` has it


def _workspace_bytes(code: GraphCode, sizes: Mapping[str, int]) -> int:
    """The C export has one thread, and aligns whatever it is given."""
    arena = arena_bytes(code, sizes, threads=1)
    return arena and arena + ALIGNMENT - 1


def checked_sizes(graph: Graph, sizes: Mapping[str, int]) -> dict[str, int]:
    """A value for each of the graph's named sizes, at which it can run."""
    if not isinstance(sizes, Mapping):
        raise DecompError(f'sizes should map names to integers, as {{"B": 8}} does, but is {sizes!r}.')
    for name, size in sizes.items():
        if name not in graph.size_names:
            advice = did_you_mean(str(name), graph.size_names, or_list=True) if graph.size_names else " It is static."
            raise ShapeError(f"The graph has no size called {name}.{advice}")
        if not isinstance(size, Integral) or isinstance(size, bool) or not 0 <= size <= MAX_SIZE:
            raise ShapeError(f"The size {name} should be an integer, 0 or more and below 2**63, but is {size!r}.")
    if missing := [name for name in graph.size_names if name not in sizes]:
        raise ShapeError(f"The working memory depends on every size, but none is given for {', '.join(missing)}.")
    values = {name: int(size) for name, size in sizes.items()}
    for requirement in graph.requirements:
        if not requirement.condition.holds(values):
            raise requirement.violation(values)
    return values
