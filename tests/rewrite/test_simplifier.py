"""Folding, sharing and algebra make a graph smaller, and never change a bit of its results."""

import cProfile
import pstats

import numpy as np
import pytest

import decomp
import primitives as p
from decomp import ShapeError, decompose, ops, trace
from decomp.rewrite.algebra import MAX_FOLDED_ELEMENTS
from decomp.runtime.interpreter import Interpreter
from tests.random_graphs import assert_same, random_arrays, random_graph, random_sizes
from tests.sweeps import seeds

EDGES = [-np.inf, -1e300, -1.5, -0.0, 0.0, 1e-300, 1, 3, np.inf, np.nan]


def counts(function, type="f32[N, C]", **options):
    return decompose(trace(function, x=type), **options).op_counts()


def as_written(graph, arrays, sizes):
    return Interpreter(graph).run(arrays, sizes)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x * 1 / 1 - 0,
        lambda x: x**1 + -0.0,
        lambda x: x.T.T,
        lambda x: x.reshape(-1).reshape(x.shape),
        lambda x: x.astype("f64").astype("f32"),
        lambda x: p.where(x < 0, x, x),
        lambda x: p.where(p.constant(2.0) < 3, x, p.exp(x)),
        lambda x: p.concat(x, x[:0]),
        lambda x: x * (p.exp(p.constant(0.0, "f32")) + 1 - 1),
        lambda x: (p.exp(x), x)[1],
    ],
)
def test_what_does_nothing_leaves_no_node(function):
    assert counts(function) == {}


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x * 0,
        lambda x: x / x,
        lambda x: x - x,
        lambda x: x + 0,
        lambda x: x - -0.0,
        lambda x: 0 - x,
        lambda x: 0 / x,
        lambda x: x == x,
        lambda x: ~(x < 1),
        lambda x: p.where(x != 1, x, 5),
        lambda x: p.log(p.exp(x)),
        lambda x: p.sqrt(x) ** 2,
        lambda x: x**0.5,
        lambda x: x**-1,
        lambda x: x**3,
        lambda x: x.astype("f32").astype("f64"),
        lambda x: x.astype("bool").astype("f64"),
        lambda x: p.concat(x * 0.0, x * -0.0),
        lambda x: p.concat(p.pad(x, [1], [0], 0.0), p.pad(x, [1], [0], -0.0)),
    ],
)
def test_no_rewrite_changes_a_nan_an_infinity_or_the_sign_of_a_zero(function):
    graph, x = trace(function, x="f64[N]"), np.array(EDGES)
    (simplified,), (expected,) = (as_written(each, [x], {"N": x.size}) for each in (decompose(graph), graph))
    assert list(map(repr, simplified.tolist())) == list(map(repr, expected.tolist()))


@pytest.mark.parametrize("seed", seeds(30, 1000))
def test_simplifying_a_random_graph_keeps_its_results(seed):
    graph = random_graph(seed, steps=16)
    sizes = random_sizes(graph, seed)
    arrays = list(random_arrays(graph, sizes, seed).values())
    assert_same(graph, as_written(decompose(graph), arrays, sizes), as_written(graph, arrays, sizes))


def test_equal_nodes_are_shared_across_bodies_and_among_kept_ops():
    assert counts(lambda x: (ops.amax(x, axis=1), p.reduce_max(x, -1))) == {"reduce_max": 1}
    assert counts(lambda x: (ops.amax(x), ops.amax(x), ops.amax(x, axis=0)), keep={"amax"}) == {"amax": 2}


def test_random_nodes_with_different_streams_stay_apart():
    assert counts(lambda x: [p.uniform(x, [3], stream) for stream in (0, 1, 1)], "i64[]") == {"uniform": 2}


def test_constants_are_folded_only_up_to_the_limit():
    assert counts(lambda x: p.exp(p.constant(np.zeros(MAX_FOLDED_ELEMENTS)))) == {"constant": 1}
    assert "exp" in counts(lambda x: p.exp(p.constant(np.zeros(MAX_FOLDED_ELEMENTS + 1))))
    assert counts(lambda x: p.exp(p.arrays.zeros([10**6, 10**6], "f32"))) == {"constant": 1, "broadcast": 1}


def test_a_constant_index_out_of_range_still_raises_when_the_graph_runs():
    graph = decompose(trace(lambda: p.gather(p.constant([1.0]), p.constant([4]), 0)))
    with pytest.raises(ShapeError, match="Index 4"):
        decomp.compile(graph, backend="numpy")()


def test_simplifying_does_not_let_a_gradient_through_stop_gradient():
    graph = decompose(trace(lambda x: p.reduce_sum(p.stop_gradient(p.broadcast(x, [3])) * x), x="f64[]"))
    assert decomp.compile(decomp.grad(graph), backend="numpy")(2.0)["x.grad"] == 6


def test_algebra_brings_in_no_op_that_the_target_lacks():
    assert counts(lambda x: x**2, target={"pow", "constant", "broadcast"}).keys() == {"pow", "constant", "broadcast"}
    assert counts(lambda x: x.T, "f32[N, 1]", target={"transpose"}) == {"transpose": 1}


def chain(length):
    def function(x):
        for step in range(length // 2):
            x = ops.amax(p.sin(x), axis=0, keepdim=True) if step % 50 == 0 else p.sin(p.cos(x))
        return p.reduce_sum(x)

    return trace(function, x="f64[1, N]")


def test_a_hundred_thousand_nodes_meet_no_recursion_limit():
    graph = chain(100_000)
    assert len(graph.nodes) > 100_000
    (result,) = decomp.compile(graph, backend="numpy")(np.ones((1, 1)))
    assert result == pytest.approx(np.sin(np.cos(result)))


def test_the_work_of_differentiating_and_decomposing_grows_linearly():
    spanning = decomp.rule(lambda x: p.sin(p.cos(x)))(lambda x: p.tanh(x))

    def calls(length):
        with cProfile.Profile() as profile:
            decompose(decomp.grad(chain(length)), target=p.NAMES - {"sub"}, rules=[spanning])
        return pstats.Stats(profile).total_calls

    calls(100)
    assert calls(3000) < 10.5 * calls(300)
