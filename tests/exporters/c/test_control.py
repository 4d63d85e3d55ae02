"""Loops, branches and sizes from data in standalone C."""

import numpy as np
import pytest

import decomp
import primitives as p
from decomp import ops, read_size
from decomp.codegen.c.ceilings import Ceilings
from decomp.foreign.runtimes import load_exported
from shape_infer import evaluate, floor_scale, maximum, minimum, symbol
from tests.exporters.c.support import COMPILERS, STRICT
from tests.random_graphs import assert_same, random_arrays, random_graph
from tests.runtime.native import control_graphs
from tests.runtime.native.control_graphs import check_against_numpy, in_a_loop_in_a_branch, randn
from tests.runtime.native.support import fused_graph, run, trial_sizes
from tests.sweeps import seeds, sweep

_FLAGS = {"plain": STRICT, "fast": ("-std=c11", "-Wall", "-Wextra", "-pedantic", "-Werror")}


def exported(graph, folder, style):
    decomp.export(graph, folder / "graph.c", style=style)
    for compiler in COMPILERS if style == "plain" else COMPILERS[:1]:
        run(*compiler, *_FLAGS[style], "-fsyntax-only", "graph.c", cwd=folder)
    step = load_exported(folder / "graph.c")
    return lambda *arrays: step(dict(zip(graph.inputs, arrays)))


@pytest.mark.parametrize(
    ("make_graph", "style"),
    [
        *((make_graph, "plain") for make_graph in control_graphs.WITH_KNOWN_SIZES),
        (control_graphs.sizes_that_differ, "fast"),
        *(sweep(make_graph, "fast") for make_graph in (control_graphs.recurrence, control_graphs.prefixes)),
    ],
)
def test_each_form_matches_the_reference(make_graph, style, tmp_path):
    check_against_numpy(make_graph, lambda graph: exported(graph, tmp_path, style))


@pytest.mark.parametrize("seed", seeds(0, 6))
@pytest.mark.parametrize("make_graph", [random_graph, fused_graph])
def test_a_random_graph_gives_the_same_in_a_plain_loop_in_a_branch(make_graph, seed, tmp_path):
    graph = make_graph(seed)
    nested, reference = exported(in_a_loop_in_a_branch(graph), tmp_path, "plain"), decomp.compile(graph, "numpy")
    for trial, sizes in enumerate(trial_sizes(graph, seed)):
        arrays = random_arrays(graph, sizes, trial)
        assert_same(graph, nested(*map(arrays.get, graph.inputs)), reference(**arrays))


@pytest.mark.parametrize("style", ["fast", "plain"])
def test_a_branch_that_is_taken_returns_its_status(style, tmp_path):
    step = exported(control_graphs.nests()[0], tmp_path, style)
    assert step(-np.ones((1, 2), np.float32), np.int64([3]))[0] == -1
    for columns, at, status in [(2, 0, "break a requirement"), (4, 3, "index is out of range")]:
        with pytest.raises(decomp.ShapeError, match=status):
            step(np.ones((1, columns), np.float32), np.int64([at]))


def test_one_workspace_serves_every_size_that_may_be_read(tmp_path):
    def both_parts(x, counts):
        def step(_, count):
            size = read_size(count, at_most=x.shape[0])
            return None, ops.sum(p.cumsum(x[:size], 0)) + ops.sum(p.cumsum(x[size:], 0))

        return decomp.scan(step, None, counts)[1]

    step, x = exported(decomp.trace(both_parts, x="f32[N]", counts="i64[T]"), tmp_path, "fast"), randn(100)
    expected = [x[:count].cumsum().sum() + x[count:].cumsum().sum() for count in range(101)]
    np.testing.assert_allclose(step(x, np.arange(101))[0], expected, atol=1e-3)
    for count, status in [(101, "break a requirement"), (-1, "size is negative")]:
        with pytest.raises(decomp.ShapeError, match=status):
            step(x, np.int64([count]))


def test_a_ceiling_is_above_its_size_whatever_is_read():
    graph = decomp.trace(lambda x, count: p.iota(read_size(count, at_most=x.shape[0] + 1)), x="f32[N]", count="i64[]")
    (name,), ceilings = graph.read_sizes, Ceilings().within(graph)
    n, N = symbol(name), symbol("N")
    sizes = [N - n, (N - n) * (n - 2), N // n, (n - 3) // (N - 4), n % 3, (2 - n) // (n - 3), floor_scale(N - n, 1.5)]
    for size in [*sizes, maximum(n, 3) - minimum(n, N // 2)]:
        for limit in range(7):
            most = max(evaluate(size, {"N": limit, name: read}) for read in range(limit + 2))
            assert evaluate(ceilings.of(size), {"N": limit}) >= most


@pytest.mark.parametrize(
    ("function", "style", "remedy"),
    [
        (lambda count: ops.sum(p.iota(read_size(count))), "fast", r"(?s)test_control.py:\d+.*an at_most"),
        (lambda count: p.iota(read_size(count, at_most=3)), "fast", "return the count too"),
        (lambda count: ops.sum(p.iota(read_size(count, at_most=3))), "plain", 'Use style="fast"'),
    ],
)
def test_a_size_that_c_cannot_plan_for_is_refused_with_the_remedy(function, style, remedy, tmp_path):
    with pytest.raises(decomp.UnsupportedOpError, match=remedy):
        decomp.export(decomp.trace(function, count="i64[]"), tmp_path / "graph.c", style=style)
    assert not list(tmp_path.iterdir())
