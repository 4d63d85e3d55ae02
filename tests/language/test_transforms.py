"""`vjp`, `jvp` and `vmap`, alone and around one another, beside `torch.func`."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import func

import decomp
import primitives as p
from decomp import DecompError, cond, ops, read_size, scan
from primitives.arrays import narrow
from primitives.ir.builder import Builder
from tests.random_graphs import assert_same, random_arrays, random_graph, random_sizes


def run(graph, *arrays, **named):
    return decomp.compile(graph, "numpy")(*arrays, **named)


def randn(*shape, seed=0):
    return torch.randn(shape, dtype=torch.float64, generator=torch.Generator().manual_seed(seed + sum(shape)))


def expect_same(ours, theirs):
    assert len(ours) == len(theirs)
    for mine, expected in zip(ours, theirs):
        np.testing.assert_allclose(mine, expected, atol=1e-10, strict=True)


def network(x, w):
    """A convolution, a composite op with a written gradient, a loop and a branch."""
    rows = ops.softmax(ops.conv(x.reshape(1, *x.shape), w), axis=-1)[0].mT
    last, _ = scan(lambda h, row: (p.tanh(h * row + row), None), rows[0], rows)
    return ops.sum(cond(ops.sum(x) > 0, lambda: p.sin(last), lambda: last * last))


def network_in_torch(x, w):
    rows = F.conv1d(x[None], w).softmax(-1)[0].mT
    h = rows[0]
    for row in rows:
        h = torch.tanh(h * row + row)
    return torch.where(x.sum() > 0, h.sin(), h * h).sum()


NETWORK = decomp.trace(network, x="f64[2, T]", w="f64[3, 2, 2]")
X, W, XS, WS = randn(2, 5), randn(3, 2, 2), randn(4, 2, 5), randn(4, 3, 2, 2)
XS[0], XS[1] = XS[0].abs(), -XS[1].abs()


def test_vjp_takes_a_cotangent_for_each_floating_output():
    graph = decomp.vjp(decomp.trace(lambda x, n: {"a": x * x, "n": n, "b": ops.sum(x)}, x="f32[N]", n="i64[]"))
    assert graph.input_names == ("x", "n", "a.cotangent", "b.cotangent")
    assert run(graph, [1, 2], 0, [10, 100], 1)["x.grad"].tolist() == [21, 401]


def test_jvp_gives_a_tangent_for_each_floating_output():
    graph = decomp.trace(lambda x, y: {"a": x * x * y, "b": y + 1, "x": x, "less": x < y}, x="f32[N]", y="f32[N]")
    results = run(decomp.jvp(graph, "x"), [1, 2], [3, 4], **{"x.tangent": [10, 100]})
    assert [each.tolist() for each in results[4:]] == [[60, 1600], [0, 0], [10, 100]]


def test_jvp_of_grad_is_a_hessian_vector_product():
    directions = randn(2, 5, seed=1), randn(3, 2, 2, seed=1)
    (grads, loss), (products, slope) = func.jvp(func.grad_and_value(network_in_torch, (0, 1)), (X, W), directions)
    expect_same(run(decomp.jvp(decomp.grad(NETWORK)), X, W, *directions), [loss, *grads, slope, *products])


def test_transforms_repeat_under_longer_names():
    cube = decomp.trace(lambda x: x * x * x, x="f32[]")
    twice = decomp.jvp(decomp.jvp(cube), "x")
    assert twice.input_names == ("x", "x.tangent", "x.tangent.tangent")
    assert [float(each) for each in run(twice, 2, 1, 1)] == [8, 12, 12, 12]
    assert run(decomp.vjp(decomp.vjp(cube), "x"), 2, 1, 0, 1)["x.grad.grad"] == 12


@pytest.mark.parametrize("mapped", [["x"], ["w"], ["x", "w"]])
@pytest.mark.parametrize("target", [None, "onnx"])
def test_vmap_of_grad_gives_each_samples_gradient(mapped, target):
    arrays = XS if "x" in mapped else X, WS if "w" in mapped else W
    axes = tuple(0 if name in mapped else None for name in "xw")
    grads, losses = func.vmap(func.grad_and_value(network_in_torch, (0, 1)), axes)(*arrays)
    graph = decomp.decompose(decomp.vmap(decomp.grad(NETWORK), mapped), keep=["scan", "cond"], target=target)
    assert graph.op_counts()["scan"] == 2  # the network's own loop, each way
    expect_same(run(graph, *arrays), [losses, *grads])


def test_vjp_and_jvp_of_vmap_sum_over_what_is_shared():
    mapped, cotangent, direction = func.vmap(network_in_torch, (0, None)), randn(4), randn(3, 2, 2, seed=1)
    losses, pull_back = func.vjp(mapped, XS, W)
    expect_same(run(decomp.vjp(decomp.vmap(NETWORK, "x")), XS, W, cotangent), [losses, *pull_back(cotangent)])
    expected = func.jvp(lambda w: mapped(XS, w), (W,), (direction,))
    expect_same(run(decomp.jvp(decomp.vmap(NETWORK, "x"), "w"), XS, W, direction), expected)


def test_vmap_of_vmap_has_every_pair():
    expected = func.vmap(func.vmap(network_in_torch, (0, None)), (None, 0))(XS, WS[:3])
    expect_same(run(decomp.vmap(decomp.vmap(NETWORK, "x"), "w", 3), XS, WS[:3]), [expected])


def test_a_gradient_op_of_the_users_holds_under_vmap(forget_new_ops):
    @decomp.op
    def rounded(x):
        return p.floor(x)

    @decomp.gradient_of(rounded)
    def straight_through(out_grad):
        return out_grad

    graph = decomp.vjp(decomp.vmap(decomp.trace(rounded, x="f32[N]"), "x"))
    assert decomp.decompose(graph).op_counts().keys() <= p.NAMES
    assert [each.tolist() for each in run(graph, [[1.5]], [[7]])] == [[[1]], [[7]]]


@pytest.mark.parametrize("seed", range(30))
def test_vmap_of_a_random_graph_is_its_runs_stacked(seed):
    graph = random_graph(seed)
    sizes = random_sizes(graph, seed)
    samples = [random_arrays(graph, sizes, each) for each in range(2)]
    mapped = graph.input_names[seed % 2 :: 2]
    stacked = samples[0] | {name: np.stack([sample[name] for sample in samples]) for name in mapped}
    results = run(decomp.vmap(graph, mapped, 2), **stacked)
    for at, sample in enumerate(samples):
        expected = run(graph, **samples[0] | {name: sample[name] for name in mapped})
        assert_same(graph, [stack[at] for stack in results], expected)


def prefix(x, count):
    return narrow(x, 0, 0, read_size(count, at_most=x.shape[0]))


def test_sizes_from_data_may_differ_among_samples_unless_an_output_has_them():
    total = decomp.grad(decomp.trace(lambda x, count: ops.sum(prefix(x, count)), x="f32[N]", count="i64[]"))
    results = run(decomp.vmap(total, "count"), [1, 2], [2, 0, 1])
    assert [each.tolist() for each in results] == [[3, 0, 1], [[1, 1], [0, 0], [1, 0]]]
    part = decomp.trace(prefix, x="f32[N]", count="i64[]")
    assert run(decomp.vmap(part, "x"), [[1, 2], [3, 4]], 1)[0].tolist() == [[1], [3]]
    with pytest.raises(DecompError, match="cannot stack the output out0"):
        decomp.vmap(part, "count")


def test_a_cotangent_has_to_have_the_size_that_is_read():
    graph = decomp.vjp(decomp.trace(prefix, x="f32[N]", count="i64[]"))
    assert run(graph, [1, 2, 3], 2, [5, 6])["x.grad"].tolist() == [5, 6, 0]
    with pytest.raises(DecompError, match=r"out0\.cotangent should be"):
        run(graph, [1, 2, 3], 2, [5])


def test_samples_share_random_numbers_unless_the_seed_is_mapped():
    with Builder() as builder:
        x, (seed, stream) = builder.input("x", "f32[8]"), builder.random_stream()
        graph = builder.finish({"noisy": x + p.uniform(seed, [8], stream)})
    zeros = np.zeros((2, 8), np.float32)
    alone = [run(graph, zeros[0], seed=seed)[0].tolist() for seed in (0, 1)]
    assert run(decomp.vmap(graph, "x"), zeros)[0].tolist() == [alone[0], alone[0]]
    assert run(decomp.vmap(graph, ["x", "seed"]), zeros, [0, 1])[0].tolist() == alone


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [(["y"], "no input called y"), ([[]], "at least one input"), (["x", -1], "whole number"), ([["x", "x"]], "twice")],
)
def test_misuse_of_vmap_names_its_cause(arguments, cause):
    with pytest.raises(DecompError, match=cause):
        decomp.vmap(NETWORK, *arguments)


def test_a_sample_that_fails_a_check_names_the_op_and_the_line():
    step = decomp.grad(decomp.trace(lambda x: ops.sum(ops.inv(x)), x="f32[1, 1]"))
    with pytest.raises(DecompError, match=r"inv \(test_transforms.py:\d+\)\n  The matrix is singular"):
        run(decomp.vmap(step, "x"), [[[1]], [[0]]])
