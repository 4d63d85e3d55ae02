"""Sorts, selections, transposes and depthwise filters, at sizes on each side of where their code changes course."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from numpy.testing import assert_allclose, assert_array_equal

import decomp
import primitives as p
from decomp import ops
from decomp.codegen.loops.preparing import prepare
from decomp.codegen.loops.stages import LibraryCall
from decomp.codegen.loops.staging import Staging
from tests.sweeps import sweep


def native(function, **types):
    return decomp.compile(decomp.trace(function, **types), "native")


def library_calls(graph):
    return [step for step in Staging(prepare(decomp.decompose(graph))).steps if isinstance(step, LibraryCall)]


def awkward_rows(length, dtype):
    """Random, rising, falling, all equal, full of ties, and of the extremes."""
    rng = np.random.default_rng(length)
    if dtype == "i64":
        extremes = np.array([-(2**63), 2**63 - 1, 0, -1, 2**40])
    else:
        extremes = np.array([0.0, -0.0, np.inf, -np.inf, np.nan, -np.nan, 1e-44, -1e-44])
    rows = [1000 * rng.normal(size=length), np.arange(length), -np.arange(length), np.ones(length)]
    rows += [rng.integers(0, 3, length), rng.choice(extremes, length)]
    return np.stack([row.astype({"i64": np.int64, "f32": np.float32, "f64": np.float64}[dtype]) for row in rows])


def check_sorts(dtype):
    def parts(x, k):
        k = k.shape[0]
        return (
            p.argsort(x, 1),
            ops.topk(x, k=k)[1],
            ops.topk(x.T, k=k, axis=0, largest=False)[1].T,
            ops.kthvalue(x, k=k)[1],
        )

    for at in range(4):  # each alone, or they would share one whole sort
        run = native(lambda x, k, at=at: parts(x, k)[at], x=f"{dtype}[N, C]", k="f32[K]")
        for length in (1, 2, 9, 31, 32, 33, 100, 1001):
            x = awkward_rows(length, dtype)
            rising, falling = (torch.tensor(x).argsort(stable=True, descending=each).numpy() for each in (False, True))
            for k in {1, min(8, length), min(9, length), min(40, length), length}:
                wanted = rising, falling[:, :k], rising[:, :k], rising[:, k - 1]
                assert_array_equal(run(x, np.zeros(k, np.float32))[0], wanted[at])


@pytest.mark.parametrize("dtype", ["f32", sweep("f64"), sweep("i64")])
def test_a_sort_and_each_part_of_one_is_stable_with_nan_last(dtype):
    check_sorts(dtype)


def test_a_sort_writes_only_the_ranks_that_are_read():
    def spans(function):
        graph = decomp.trace(function, x="f32[N, 100]")
        return [tuple(call.sizes[-2:]) for call in library_calls(graph)]

    assert spans(lambda x: ops.topk(x, k=5)) == [(95, 100)]
    assert spans(lambda x: (p.argsort(x, 1)[:, 2:4], p.argsort(x, 1)[:, 9:3:-2])) == [(2, 10)]
    assert spans(lambda x: (p.argsort(x, 1)[:, :4], p.argsort(x, 1))) == [(0, 100)]


def check_transposes():
    def crossed(x, y, colours):
        swapped = p.transpose(x, (0, 2, 1))
        return swapped, swapped * y + y[0], p.transpose(x, (2, 1, 0))[1:], p.transpose(colours, (0, 2, 1))

    run = native(crossed, x="f32[N, H, W]", y="f32[N, W, H]", colours="f32[N, 3, W]")
    rng = np.random.default_rng(0)
    for n, h, w in (1, 1, 1), (2, 0, 5), (3, 15, 17), (2, 64, 64), (2, 65, 130), (70, 129, 7):
        x, y, colours = (rng.normal(size=shape).astype(np.float32) for shape in ((n, h, w), (n, w, h), (n, 3, w)))
        wanted = x.swapaxes(1, 2), x.swapaxes(1, 2) * y + y[0], x.T[1:], colours.swapaxes(1, 2)
        for got, each in zip(run(x, y, colours), wanted):
            assert_array_equal(got, each)


def test_a_transpose_is_right_in_whole_tiles_and_at_their_edges():
    check_transposes()


@pytest.mark.parametrize(
    ("taps", "stride", "padding", "dilation"),
    [
        ((3, 3), 2, 1, 1),
        sweep((3, 3), 1, 1, 1),
        sweep((5, 5), 2, 2, 1),
        sweep((2, 3), (3, 2), (0, 4), 2),
        sweep((1, 1), 2, 0, 1),
        sweep((11,), 4, 0, 1),
        sweep((3, 2, 2), 2, 1, 1),
    ],
)
def test_a_depthwise_filter_and_its_gradients_are_sums_that_match_pytorch(taps, stride, padding, dilation):
    def both_passes(x, weight):
        out = getattr(F, f"conv{len(taps)}d")(x, weight, None, stride, padding, dilation, groups=3)
        return out, *torch.autograd.grad(out, (x, weight), out.detach().cos())

    def example(batch, size):
        shapes = (batch, 3, *[7] * (len(taps) - 1), size), (3, 1, *taps)
        return [torch.randn(shape, requires_grad=True) for shape in shapes]

    torch.manual_seed(0)
    graph = decomp.from_torch(both_passes, example(2, 20), [{0: "N", 1 + len(taps): "W"}, None])
    assert not library_calls(graph)
    run = decomp.compile(graph, "native")
    for batch, size in (1, 11), (0, 12), (3, 32), (2, 71):
        tensors = example(batch, size)
        for got, wanted in zip(
            run(*(x.detach().numpy() for x in tensors)), both_passes(*(x.double() for x in tensors))
        ):
            assert_allclose(got, wanted.detach(), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(("backend", "groups"), [("native", 3), ("numpy", 3), ("numpy", 1)])
def test_an_infinite_weight_reaches_only_the_inputs_that_a_strided_filter_meets(backend, groups):
    def x_grad(x, weight, out_grad):
        return ops.conv_grad(x, weight, out_grad, stride=2, padding=1, groups=groups)[0]

    graph = decomp.trace(x_grad, x="f32[2, 3, 8, 7]", weight=f"f32[3, {3 // groups}, 3, 3]", out_grad="f32[2, 3, 4, 4]")
    torch.manual_seed(0)
    x, weight, out_grad = (torch.randn(value.shape) for value in graph.inputs.values())
    weight[0, 0, 0, 0], weight[1, 0, 1, 2], weight[2, 0, 1, 1] = np.inf, -np.inf, np.nan
    wanted = torch.nn.grad.conv2d_input(x.shape, weight.double(), out_grad.double(), 2, 1, groups=groups)
    (got,) = decomp.compile(graph, backend)(x.numpy(), weight.numpy(), out_grad.numpy())
    assert_allclose(got, wanted, atol=1e-5)


def test_a_fold_that_is_cropped_or_padded_matches_the_reference():
    """Such a fold writes its reader's result, unless something else needs the whole."""

    def parts(x):
        def fold(shift, stride=2):
            return p.fold(x + shift, [(x.shape[2] - 1) * stride + 3], [stride], [1])

        returned, shared = fold(0), fold(1)
        return (
            *(returned, returned[:, 1:], shared[:, 1:], shared[:, :1], fold(2)[:, 2:], fold(3)[1:, 1:]),
            p.pad(fold(4), [0, 5], [0, 4]),
            p.pad(fold(5, stride=3), [0, -2], [0, 7]),
            p.pad(fold(6), [0, 1], [0, 1], 1.0),
            p.pad(fold(7), [1, 1], [-1, 1]),
        )

    graph = decomp.trace(parts, x="f32[2, 3, W]")
    run, reference = decomp.compile(graph, "native"), decomp.compile(graph, "numpy")
    for width in 1, 2, 41:
        x = np.random.default_rng(width).integers(-9, 9, (2, 3, width)).astype(np.float32)
        for got, wanted in zip(run(x), reference(x), strict=True):
            assert_array_equal(got, wanted)


def test_a_scatter_keeps_the_last_write_and_the_signs_of_zeros():
    run = native(lambda x, at, new: ops.scatter(x, at, new, axis=0), x="f32[N]", at="i64[K]", new="f32[K]")
    x, new = np.float32([-0.0, np.nan, 0.0, np.inf, 0.0]), np.float32([np.nan, -0.0, 0.0, 7, -np.inf])
    (got,) = run(x, np.array([1, 2, 3, 1, 4]), new)
    assert got.tobytes() == np.float32([-0.0, 7, -0.0, 0.0, -np.inf]).tobytes()


def test_adaptive_max_pooling_finds_the_first_maximum_or_the_last_nan_across_axes():
    run = native(lambda x: ops.adaptive_max_pool_indices(x, output_size=(2, 3, 4)), x="f32[N, C, D, H, W]")
    x = np.random.default_rng(0).choice(np.float32([0, 1, 2, np.nan]), (3, 2, 5, 7, 19), p=[0.5, 0.4, 0.08, 0.02])
    assert_array_equal(run(x)[0], F.adaptive_max_pool3d(torch.tensor(x), (2, 3, 4), return_indices=True)[1])
