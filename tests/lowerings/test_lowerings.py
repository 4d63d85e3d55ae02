"""A lowered graph computes what the primitives that it replaces do."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import decomp
import primitives as p
from decomp.lowerings import LOWERINGS
from tests.random_graphs import assert_same, primitive_graph, random_arrays, random_graph, random_sizes
from tests.sweeps import seeds

#: The primitives that no rule leads away from, with one of each pair that lower to each other.
CORE = {
    "constant", "dim", "iota", "exp", "log", "sin", "cast", "add", "mul", "div", "less", "equal", "where", "reshape",
    "transpose", "broadcast", "concat", "reduce_sum", "reduce_max", "slice",
}  # fmt: skip
INEXACT = {"pow", "cos", "tanh", "atan", "erf"}
#: No random node has the form that these ask for, so each has a test of its own.
PARTICULAR = {"weight_gradient_by_matmul", "gather_by_matmul", "scatter_by_matmul"}
EXACT_RULES = [
    rule
    for rule in LOWERINGS
    if "f32" not in rule.name and rule.root.name not in INEXACT and rule.name not in PARTICULAR
]


def run(graph, *arrays, **named):
    return decomp.compile(graph, backend="numpy")(*arrays, **named)


def assert_agrees(graph, lowered, seeds):
    for seed in seeds:
        arrays = random_arrays(graph, random_sizes(graph, seed), seed)
        assert_same(graph, run(lowered, **arrays), run(graph, **arrays))


def rules_used(graph):
    return {name for node in graph.nodes for name in node.origin.rules}


@pytest.mark.parametrize("rule", EXACT_RULES, ids=lambda rule: rule.name)
def test_a_lowering_agrees_with_its_primitive_in_every_dtype(rule):
    target = decomp.Target("lacking", p.NAMES - {rule.root.name} | {"scan"}, rules=[rule])
    dtypes = [dtype for dtype in p.DType if (rule.name, dtype) != ("sum_by_matmul", p.DType.BOOL)]
    used = set()
    for seed in range(2):
        graph = primitive_graph(rule.root.name, seed, dtypes)
        lowered = decomp.decompose(graph, target=target)
        assert set(lowered.op_counts()) <= target.ops
        assert_agrees(graph, lowered, range(4))
        used |= rules_used(lowered)
    assert rule.name in used or rule.name == "drop_stop_gradient"


@pytest.mark.parametrize("seed", seeds(6, 150))
def test_random_graphs_lower_to_a_core_of_twenty(seed):
    graph = random_graph(seed, ops=sorted(p.NAMES - INEXACT))
    lowered = decomp.decompose(graph, target=CORE | {"pow"})
    assert_agrees(graph, lowered, range(3))


def test_a_running_product_by_doubling_is_zero_from_a_zero_on():
    graph = decomp.decompose(decomp.trace(lambda x: p.cumprod(x, 0), x="f32[N]"), target=CORE)
    assert run(graph, [0] + [10] * 64)[0].tolist() == [0] * 65
    assert str(run(graph, [1e-30, 1e30, 1e30, -0.0, -3, np.inf])[0][3:].tolist()) == "[-0.0, 0.0, nan]"


@pytest.mark.parametrize("shape, axis", [((6, 3), 0), ((3, 6), 1), ((2, 6, 3), 1)])
def test_one_hot_products_keep_each_infinity_nan_and_minus_zero_in_its_own_row(shape, axis):
    def both(x, index):
        rows = decomp.ops.index_select(x, index, axis=axis)
        return rows, decomp.ops.index_add(x, index, rows, axis=axis)

    graph = decomp.trace(both, x=f"f32{list(shape)}", index="i64[M]")
    lowered = decomp.decompose(graph, target=p.NAMES - {"gather", "scatter_add"})
    assert {"gather_by_matmul", "scatter_by_matmul"} <= rules_used(lowered)
    special = [np.inf, -np.inf, np.nan, -0.0, 0.0, -1e-45, 1.5, -2]
    x, index = np.random.default_rng(0).choice(special, shape).astype("f4"), np.array([5, 0, 0, 3, 2])
    rows, sums = run(lowered, x, index)
    assert repr(rows.tolist()) == repr(x.take(index, axis).tolist())
    assert_array_equal(sums, torch.tensor(x).index_add(axis, torch.tensor(index), torch.tensor(rows)))
    for outside in (6, -7):
        rows, sums = run(lowered, np.ones(shape, "f4"), np.array([1, outside]))
        assert np.isnan(rows.take(1, axis)).all() and (rows.take(0, axis) == 1).all() and np.isnan(sums).all()


def test_an_index_out_of_range_gives_nan_or_the_lowest_integer_where_nothing_can_raise():
    graph = decomp.trace(lambda x, k, i: (p.gather(x, i, 0), p.gather(k, i, 0)), x="f32[N]", k="i32[N]", i="i64[M]")
    floats, integers = run(decomp.decompose(graph, target=p.NAMES - {"gather"}), [7.0, 8.0], [7, 8], [1, 2, -1])
    assert_array_equal(floats, [8, np.nan, np.nan])
    assert integers.tolist() == [8, -(2**31), -(2**31)]


def spread_out(dtype):
    tiny, huge = np.finfo(dtype).tiny, np.finfo(dtype).max
    sizes = np.concatenate([[0, tiny, huge, np.inf, np.nan], np.geomspace(1e-12, 1e12, 99), np.linspace(0, 7, 701)])
    return np.concatenate([sizes, -sizes]).astype(dtype)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", ["tanh", "atan", "erf", "sqrt", "floor", "cos"])
def test_a_lowered_function_is_within_a_few_roundings_of_pytorchs(name, dtype):
    x, roundings = spread_out(dtype), 8 * np.finfo(dtype).eps
    lowered = decomp.decompose(decomp.trace(lambda x: getattr(p, name)(x), x=f"{dtype}[N]"), target=p.NAMES - {name})
    (result,) = run(lowered, x)
    expected = getattr(torch, name)(torch.tensor(x, dtype=torch.float64)).numpy()
    assert_allclose(result, expected, rtol=roundings, atol=roundings if name == "cos" else 0)
    assert_array_equal(np.signbit(result[x == 0]), np.signbit(expected[x == 0]))


def test_lowered_pow_has_the_special_cases_of_c():
    edges = np.array([-np.inf, -3, -2, -1, -0.5, -0.0, 0, 0.5, 1, 2, 3, np.inf, np.nan])
    graph = decomp.trace(lambda x, y: x[:, None] ** y, x="f64[N]", y="f64[N]")
    (result,) = run(decomp.decompose(graph, target=p.NAMES - {"pow"}), edges, edges)
    assert_allclose(result, torch.tensor(edges)[:, None] ** torch.tensor(edges), rtol=1e-14)


def test_a_square_needs_no_lowering_of_pow():
    lowered = decomp.decompose(decomp.trace(lambda x: x**2, x="f32[N]"), target=p.NAMES - {"pow"})
    assert lowered.op_counts() == {"mul": 1}


def test_half_precision_goes_through_f32_where_the_target_has_none():
    def full_precision(node):
        return all(value.dtype.compute is value.dtype for value in (*node.inputs, *node.outputs))

    target = decomp.Target("wide", p.NAMES, when=dict.fromkeys(p.NAMES - {"cast"}, full_precision))
    for seed in range(4):
        graph = random_graph(seed, dtypes=[p.DType.F16, p.DType.BF16])
        assert_agrees(graph, decomp.decompose(graph, target=target), range(2))


def test_a_scan_of_bounded_length_takes_only_the_steps_that_it_needs():
    lowered = decomp.decompose(decomp.trace(lambda x: p.cumsum(x, 0), x="f32[9]"), target=p.NAMES - {"cumsum"})
    assert lowered.op_counts()["add"] == 4
    assert run(lowered, np.ones(9, np.float32))[0].tolist() == list(range(1, 10))


@pytest.mark.parametrize("lacking", [{"convolve"}, {"convolve", "window", "fold", "matmul", "slice", "pad"}])
def test_conv_grad_runs_on_a_backend_without_convolution(lacking):
    settings = dict(stride=2, padding=1, groups=2)
    graph = decomp.trace(
        lambda x, w, g: decomp.ops.conv_grad(x, w, g, **settings),
        x="f64[N, 4, H, W]", w="f64[6, 2, 3, 3]", g="f64[N, 6, (H + 1)//2, (W + 1)//2]",
    )  # fmt: skip
    lowered = decomp.decompose(graph, target=p.NAMES - lacking)
    assert lacking.isdisjoint(lowered.op_counts()) and "weight_gradient_by_matmul" in rules_used(lowered)
    torch.manual_seed(0)
    for batch, height, width in [(2, 5, 4), (1, 1, 1), (0, 2, 3)]:
        x, w, b = (
            torch.randn(shape, dtype=torch.float64, requires_grad=True)
            for shape in [(batch, 4, height, width), (6, 2, 3, 3), 6]
        )
        out = torch.conv2d(x, w, b, **settings)
        g = torch.randn_like(out)
        results = run(lowered, x.detach().numpy(), w.detach().numpy(), g.numpy())
        for result, expected in zip(results, torch.autograd.grad(out, (x, w, b), g), strict=True):
            assert_allclose(result, expected, atol=1e-12)
