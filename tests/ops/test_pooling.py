import numpy as np
import pytest
import torch
import torch.nn.functional as F

import decomp
import primitives
from decomp import ops
from tests.ops.comparing import assert_equal_arrays, evaluate, lowered, torch_vjp

NAN, INF = np.nan, np.inf


def random_windows(rng, rank):
    taps = rng.integers(1, 5, rank)
    return dict(
        kernel_size=taps.tolist(),
        stride=rng.integers(1, 4, rank).tolist(),
        padding=rng.integers(0, taps // 2 + 1).tolist(),
        ceil_mode=bool(rng.integers(2)),
    )


def awkward_image(rng, smallest):
    """Full of ties, with some NaN and many -inf."""
    shape = (rng.integers(0, 3), 2, *(size + rng.integers(0, 5) for size in smallest))
    return rng.choice([0.0, 1.0, 2.0, -INF, NAN], shape, p=[0.2, 0.2, 0.1, 0.45, 0.05])


def types(rank):
    return dict(x=f"f64[N, C{', ?' * rank}]", g=f"f64[N, C{', ?' * rank}]")


def check_max_pool(rng, rank, backend):
    attrs = dict(random_windows(rng, rank), dilation=rng.integers(1, 4, rank).tolist())

    def step(x, g):
        indices = ops.max_pool_indices(x, **attrs)
        return ops.max_pool(x, **attrs), indices, ops.max_pool_grad(x, indices, g, **attrs)

    run, pool = lowered(step, backend, **types(rank)), getattr(F, f"max_pool{rank}d_with_indices")
    spans = [
        (taps - 1) * gap + 1 - 2 * low
        for taps, gap, low in zip(*map(attrs.get, ("kernel_size", "dilation", "padding")))
    ]
    for _ in range(6):
        x = awkward_image(rng, np.maximum(spans, attrs["dilation"]))
        out, g, x_grad = torch_vjp(lambda leaf: pool(leaf, **attrs)[0], x, rng)
        for ours, theirs in zip(run(x, g), (out, pool(torch.tensor(x), **attrs)[1].numpy(), x_grad)):
            assert_equal_arrays(ours, theirs)


def check_avg_pool(rng, rank, backend):
    attrs = dict(random_windows(rng, rank), count_include_pad=bool(rng.integers(2)))
    if rank > 1 and rng.integers(4) == 0:
        attrs["divisor_override"] = 3
    run = lowered(lambda x, g: (ops.avg_pool(x, **attrs), ops.avg_pool_grad(x, g, **attrs)), backend, **types(rank))
    for _ in range(6):
        x = rng.standard_normal(awkward_image(rng, attrs["kernel_size"]).shape)
        out, g, x_grad = torch_vjp(lambda leaf: getattr(F, f"avg_pool{rank}d")(leaf, **attrs), x, rng)
        for ours, theirs in zip(run(x, g), (out, x_grad)):
            assert_equal_arrays(ours, theirs)


@pytest.mark.parametrize("check", [check_max_pool, check_avg_pool])
@pytest.mark.parametrize("rank", [1, 2, 3])
def test_pooling_matches_pytorch_over_random_windows_and_sizes(backend, check, rank):
    for seed in range(10 if backend == "numpy" else 1):
        check(np.random.default_rng([rank, seed]), rank, backend)


@pytest.mark.parametrize("rank", [1, 2, 3])
def test_adaptive_pooling_matches_pytorch_when_shrinking_and_growing(rank):
    def step(x, g):
        attrs = dict(output_size=g.shape[2:])
        indices = ops.adaptive_max_pool_indices(x, **attrs)
        largest = ops.adaptive_max_pool(x, **attrs), ops.adaptive_max_pool_grad(x, indices, g, **attrs)
        return *largest, ops.adaptive_avg_pool(x, **attrs), ops.adaptive_avg_pool_grad(x, g, **attrs)

    run, rng = lowered(step, **types(rank)), np.random.default_rng(rank)
    for _ in range(25):
        x, size = awkward_image(rng, rng.integers(1, 5, rank)), rng.integers(1, 7, rank).tolist()
        for at, kind in ((0, "max"), (2, "avg")):
            pool = getattr(F, f"adaptive_{kind}_pool{rank}d")
            out, g, x_grad = torch_vjp(lambda leaf: pool(leaf, size), x, rng)  # noqa: B023
            for ours, theirs in zip(run(x, g)[at:], (out, x_grad)):
                assert_equal_arrays(ours, theirs)


def test_a_window_of_nothing_but_padding_is_minus_infinity_and_passes_no_gradient():
    def step(x, g):
        attrs = dict(kernel_size=2, stride=2, padding=[(2, 0)])
        indices = ops.max_pool_indices(x, **attrs)
        return ops.max_pool(x, **attrs), indices, ops.max_pool_grad(x, indices, g, **attrs)

    results = evaluate(step, [[[3.0, 5.0]]], [[[10.0, 20.0]]])
    assert [each.ravel().tolist() for each in results] == [[-INF, 5], [-1, 1], [0, 20]]


def test_uneven_padding_and_dilation_count_only_real_elements():
    attrs = dict(kernel_size=2, stride=1, padding=[(2, 1)], dilation=2, count_include_pad=False)
    assert evaluate(lambda x: ops.avg_pool(x, **attrs), [[[1.0, 2.0, 5.0]]]).tolist() == [[[1, 2, 3, 2]]]


def test_integer_padding_never_beats_the_lowest_integer():
    x = np.array([[[-128, -128, 4]]], np.int8)
    attrs = dict(kernel_size=2, padding=1)
    results = evaluate(lambda x: (ops.max_pool(x, **attrs), ops.max_pool_indices(x, **attrs)), x)
    assert [each.ravel().tolist() for each in results] == [[-128, 4], [0, 2]]


@pytest.mark.parametrize("prepare", [lambda graph: graph, decomp.decompose], ids=["composite", "decomposed"])
def test_the_first_of_tied_maxima_takes_the_whole_gradient(prepare):
    graph = decomp.trace(lambda x: primitives.reduce_sum(ops.max_pool(x, kernel_size=3)), x="f64[N, C, L]")
    assert decomp.compile(decomp.grad(prepare(graph)), "numpy")(np.array([[[1.0, 4, 4]]]))["x.grad"].tolist() == [
        [[0, 1, 0]]
    ]


def test_a_kernel_may_have_a_dynamic_size():
    out = evaluate(lambda x: ops.max_pool(x, kernel_size=x.shape[2:], stride=1), [[[[1.0, 7], [3, 2]]]])
    assert out.tolist() == [[[[7]]]]


def test_a_window_that_does_not_fit_is_an_error_when_the_graph_runs(backend):
    with pytest.raises(decomp.ShapeError, match="kernel_size=3"):
        evaluate(lambda x: ops.avg_pool(x, kernel_size=3), np.ones((1, 1, 2)), backend=backend)


def test_a_saved_index_outside_the_image_is_an_error(backend):
    with pytest.raises(decomp.ShapeError, match="Index 4"):
        evaluate(
            lambda *args: ops.max_pool_grad(*args, kernel_size=2),
            np.ones((1, 1, 4)),
            [[[0, 4]]],
            [[[1.0, 1.0]]],
            backend=backend,
        )
