"""Winograd, epilogues and bf16 dot products, against PyTorch in float64."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import decomp
import primitives as p
from decomp import ops
from decomp.codegen.c.graph_code import GraphCode
from decomp.runtime.native.arena import arena_bytes, scratch_bytes


def three_passes(x, w, g):
    return ops.conv(x, w, padding=1), *ops.conv_grad(x, w, g, padding=1)[:2]


CONVOLUTION = decomp.trace(three_passes, x="f32[N, C, H, W]", w="f32[K, C, 3, 3]", g="f32[N, K, H, W]")


def images(batch=3, channels=40, filters=48, height=13, width=18):
    shapes = (batch, channels, height, width), (filters, channels, 3, 3), (batch, filters, height, width)
    return [np.random.default_rng(0).standard_normal(shape, "f4") for shape in shapes]


def in_pytorch(x, w, g):
    x, w = (torch.tensor(each, dtype=torch.float64, requires_grad=True) for each in (x, w))
    out = F.conv2d(x, w, padding=1)
    return [each.detach().numpy() for each in (out, *torch.autograd.grad(out, (x, w), torch.tensor(g).double()))]


def relative_error(ours, theirs):
    return np.linalg.norm(ours.astype("f8") - theirs) / np.linalg.norm(theirs)


def test_winograd_runs_all_three_passes_until_it_is_switched_off(monkeypatch):
    fast = decomp.compile(CONVOLUTION, "native")
    monkeypatch.setenv("DECOMP_DIRECT_SUMS", "1")
    direct, arrays = decomp.compile(CONVOLUTION, "native"), images()
    for ours, plain, theirs in zip(fast(*arrays), direct(*arrays), in_pytorch(*arrays), strict=True):
        assert (ours != plain).any() and relative_error(ours, theirs) < 3e-6
    whole = [np.round(each) for each in arrays]
    assert all((ours == theirs).all() for ours, theirs in zip(direct(*whole), in_pytorch(*whole)))


@pytest.mark.parametrize(("setting", "is_off"), [("", False), ("0", False), ("1", True)])
def test_the_switch_reaches_an_export_to_c(setting, is_off, monkeypatch, tmp_path):
    monkeypatch.setenv("DECOMP_DIRECT_SUMS", setting)
    decomp.export(CONVOLUTION, tmp_path / "step.c")
    assert (".wants_direct_sums = 1," in (tmp_path / "step.c").read_text()) == is_off


@pytest.mark.parametrize("spoiled", range(3), ids=["x", "w", "g"])
def test_an_infinity_lands_where_the_direct_sums_put_it(spoiled):
    arrays = images()
    arrays[spoiled][1, 2, 1, 1] = np.inf
    for ours, theirs in zip(decomp.compile(CONVOLUTION, "native")(*arrays), in_pytorch(*arrays), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-3)


def test_an_infinity_in_a_later_trip_of_a_loop_spoils_nothing_else():
    """The direct sums of that trip cannot count on a filter that the first trip packed."""

    def frames(xs, w):
        return decomp.scan(lambda carry, x: (carry, ops.conv(x, w, padding=1)), None, xs)[1]

    graph = decomp.trace(frames, xs="f32[T, 1, 64, H, W]", w="f32[64, 64, 3, 3]")
    x, w, g = images(channels=64, filters=64, height=20, width=20)
    x[2, 0, 0, 0] = np.inf
    (ours,) = decomp.compile(graph, "native")(x[:, None], w)
    np.testing.assert_allclose(ours[:, 0], in_pytorch(x, w, g)[0], atol=1e-3)


def test_a_flat_image_keeps_its_ties():
    x, w, g = images()
    inside = decomp.compile(CONVOLUTION, "native")(np.broadcast_to(x[..., :1, :1], x.shape), w, g)[0][..., 1:-1, 1:-1]
    assert (inside == inside[..., :1, :1]).all()


def layers(x, w, b):
    hidden = x @ w + b
    return ops.relu(x @ w.T + b), p.tanh(hidden), hidden


def test_an_epilogue_reaches_every_element_once_whatever_the_strategy():
    graph = decomp.trace(layers, x="f32[B, M, N]", w="f32[N, N]", b="f32[N]")
    assert [entry.kind for entry in GraphCode(decomp.decompose(graph)).program.entries].count("PD_EPILOGUE") == 2
    runs = [decomp.compile(graph, "native", threads) for threads in (1, 3)]
    for batch, rows, width in [(2, 70, 450), (1, 1, 300), (3, 2, 5), (1, 2000, 33), (2, 0, 40), (1, 300, 3)]:
        x, w, b = (torch.randn(shape) for shape in [(batch, rows, width), (width, width), (width,)])
        hidden = x.double() @ w.double() + b
        expected = (x.double() @ w.double().T + b).relu(), hidden.tanh(), hidden
        for alone, shared, theirs in zip(
            *(run(x.numpy(), w.numpy(), b.numpy()) for run in runs), expected, strict=True
        ):
            np.testing.assert_allclose(alone, theirs, atol=2e-4)
            assert (alone == shared).all()


def test_a_convolution_with_bias_and_relu_stores_only_its_result():
    graph = decomp.trace(
        lambda x, w, b: ops.relu(ops.conv(x, w, b)), x="f32[N, 3, 20, 20]", w="f32[40, 3, 2, 2]", b="f32[40]"
    )
    code = GraphCode(decomp.decompose(graph))
    assert arena_bytes(code, {"N": 100}, 1) == scratch_bytes(code, 1)
    x, w, b = (torch.randn(shape) for shape in [(5, 3, 20, 20), (40, 3, 2, 2), (40,)])
    (ours,) = decomp.compile(graph, "native")(x.numpy(), w.numpy(), b.numpy())
    np.testing.assert_allclose(ours, F.conv2d(x.double(), w.double(), b.double()).relu(), atol=1e-5)


def test_bf16_products_are_summed_in_f32_at_odd_sizes_and_in_any_order_of_memory():
    def products(a, b):
        a, b = a.astype("bf16").astype("f32"), b.astype("bf16").astype("f32")
        return a @ b, a.mT @ a, b @ b.mT

    graph = decomp.trace(products, a="f32[B, M, K]", b="f32[B, K, N]")
    assert "PD_CONTRACT_PAIRS" in GraphCode(graph, has_bf16_dots=True).library_kinds
    run = decomp.compile(graph, "native")
    for batch, rows, terms, columns in [(2, 70, 131, 90), (1, 1, 700, 300), (1, 300, 1, 2), (3, 2, 3, 2), (1, 4, 0, 3)]:
        a, b = (torch.randn(shape).bfloat16().double() for shape in [(batch, rows, terms), (batch, terms, columns)])
        a.view(-1)[:1], b.view(-1)[-1:] = np.inf, np.nan
        for ours, theirs in zip(run(a.float().numpy(), b.float().numpy()), (a @ b, a.mT @ a, b @ b.mT), strict=True):
            np.testing.assert_allclose(ours, theirs, rtol=1e-5, atol=1e-4)
