"""conv and conv_grad, traced once with every size dynamic, against PyTorch in float64."""

import itertools
import random

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from numpy.testing import assert_allclose

import decomp
from decomp import ShapeError, ops
from tests.sweeps import seeds


def compiled(backend, rank, groups=1, transposed=False, output_mask=(True, True, True), **settings):
    """From x, weight, bias and out_grad, to the result and the gradients that the mask asks for."""
    settings |= dict(groups=groups, transposed=transposed)
    x, taps, out = (", ".join(f"{letter}{axis}" for axis in range(rank)) for letter in "xko")
    graph = decomp.trace(
        lambda x, w, b, g: (ops.conv(x, w, b, **settings), ops.conv_grad(x, w, g, output_mask=output_mask, **settings)),
        x=f"f64[N, {groups}*C, {x}]",
        w=f"f64[{groups}*C, O, {taps}]" if transposed else f"f64[{groups}*O, C, {taps}]",
        b=f"f64[{groups}*O]",
        g=f"f64[N, {groups}*O, {out}]",
    )
    return decomp.compile(graph, backend=backend)


def assert_matches(step, function, x_shape, weight_shape, filters, output_mask=(True, True, True)):
    torch.manual_seed(0)
    inputs = [torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in (x_shape, weight_shape, filters)]
    out = function(*inputs)
    g = torch.randn_like(out)
    expected = [out, *itertools.compress(torch.autograd.grad(out, inputs, g), output_mask)]
    for result, wanted in zip(step(*(each.detach().numpy() for each in (*inputs, g))), expected, strict=True):
        assert_allclose(result, wanted.detach().numpy(), atol=1e-11, strict=True)


@pytest.mark.parametrize("seed", seeds(12, 200))
def test_matches_pytorch_over_random_attributes_and_sizes(backend, seed):
    rng, rank, transposed = random.Random(seed), seed % 3 + 1, seed % 2 == 1
    groups = rng.randint(1, 3)
    stride, dilation, padding = ([rng.randint(low, 3) for _ in range(rank)] for low in (1, 1, 0))
    extra = [rng.randrange(max(pair)) * transposed for pair in zip(stride, dilation)]
    step = compiled(
        backend, rank, groups, transposed, stride=stride, padding=padding, dilation=dilation, output_padding=extra
    )

    def in_torch(x, weight, bias):
        return torch.convolution(x, weight, bias, stride, padding, dilation, transposed, extra, groups)

    for batch in (0, 1, 1, 2, 3):
        channels, filters = rng.choice([1, 2, 5]), rng.choice([1, 3])
        taps = [rng.randint(1, 3) for _ in range(rank)]
        spans = [gap * (count - 1) + 1 for gap, count in zip(dilation, taps)]
        if transposed:
            least = [
                1 - (span + more - 2 * pad - 1) // by for span, more, pad, by in zip(spans, extra, padding, stride)
            ]
        else:
            least = [span - 2 * pad for span, pad in zip(spans, padding)]
        extents = [max(size, 1) + rng.choice([0, 0, 1, 4]) for size in least]
        sides = (groups * channels, filters) if transposed else (groups * filters, channels)
        assert_matches(step, in_torch, (batch, groups * channels, *extents), (*sides, *taps), groups * filters)


@pytest.mark.parametrize("mask", list(itertools.product([False, True], repeat=3)))
def test_every_output_mask_gives_just_its_gradients(mask):
    assert_matches(compiled("numpy", 1, output_mask=mask), F.conv1d, (2, 3, 5), (4, 3, 2), 4, mask)


def test_a_masked_gradient_is_none_and_costs_nothing():
    def bias_only(x, w, g):
        x_grad, weight_grad, bias_grad = ops.conv_grad(x, w, g, output_mask=(False, False, True))
        assert x_grad is None and weight_grad is None
        return bias_grad

    graph = decomp.trace(bias_only, x="f32[N, 2, 5]", w="f32[3, 2, 2]", g="f32[N, 3, 4]")
    assert decomp.decompose(graph).op_counts() == {"reduce_sum": 1}


def test_padding_takes_a_low_and_a_high_amount_for_each_axis(backend):
    step = compiled(backend, 2, stride=2, padding=[(0, 1), (3, -1)])
    assert_matches(step, lambda x, w, b: F.conv2d(F.pad(x, (3, -1, 0, 1)), w, b, 2), (2, 2, 6, 5), (3, 2, 3, 2), 3)


def test_with_no_input_channels_the_result_is_the_bias(backend):
    step = compiled(backend, 1)
    out, x_grad, weight_grad, bias_grad = step(np.ones((1, 0, 3)), np.ones((1, 0, 2)), [7], np.ones((1, 1, 2)))
    assert (out.tolist(), x_grad.shape, weight_grad.shape, bias_grad.tolist()) == (
        [[[7, 7]]],
        (1, 0, 3),
        (1, 0, 2),
        [2],
    )


@pytest.mark.parametrize(
    ("taps", "out", "complaint"), [(2, 3, r"(?s)conv_grad.*out_grad should be.*o0 = 3"), (6, 0, "should fit x")]
)
def test_sizes_that_disagree_are_refused_when_the_graph_runs(taps, out, complaint):
    with pytest.raises(ShapeError, match=complaint):
        compiled("numpy", 1)(np.ones((1, 1, 5)), np.ones((1, 1, taps)), np.ones(1), np.ones((1, 1, out)))


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        (dict(stride=0), "stride should hold static positive"),
        (dict(dilation=(1, 1, 1)), "dilation should have one entry or 2"),
        (dict(output_padding=1), "is for transposed=True"),
        (dict(transposed=True, stride=2, output_padding=2), "stays below stride"),
        (dict(output_mask=(True, True)), "three flags"),
    ],
)
def test_a_wrong_attribute_is_named(settings, complaint):
    with pytest.raises(ShapeError, match=complaint):
        compiled("numpy", 2, **settings)
