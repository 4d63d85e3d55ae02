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


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("padding", ["same", "valid"])
def test_named_padding_is_pytorchs_with_even_kernels_and_dilation(backend, padding):
    settings = dict(padding=padding, dilation=(3, 1), groups=2)
    step = compiled(backend, 2, **settings)
    for size, taps in [((5, 6), (2, 4)), ((7, 3), (3, 1)), ((10, 5), (4, 5))]:
        assert_matches(step, lambda *inputs: F.conv2d(*inputs, **settings), (2, 4, *size), (6, 2, *taps), 6)


@pytest.mark.parametrize(("stride", "dilation"), [(2, 1), (3, 2)])
def test_same_padding_with_a_stride_is_tensorflows(backend, stride, dilation):
    def expected(x, weight, bias):
        span = (weight.shape[2] - 1) * dilation + 1
        total = max(span - (x.shape[2] % stride or stride), 0)
        out = F.conv1d(F.pad(x, (total // 2, total - total // 2)), weight, bias, stride, 0, dilation)
        assert out.shape[2] == -(-x.shape[2] // stride)
        return out

    step = compiled(backend, 1, padding="same", stride=stride, dilation=dilation)
    for length, taps in itertools.product(range(1, 8), range(1, 5)):
        assert_matches(step, expected, (2, 2, length), (3, 2, taps), 3)


def test_same_padding_makes_a_transposed_result_stride_times_as_long(backend):
    def expected(x, weight, bias):
        """The gradient of the plain convolution, which pads by what the kernel has beyond the stride."""
        total = max(weight.shape[2] - 2, 0)
        whole = F.pad(F.conv_transpose1d(x, weight, None, 2), (0, 1))
        return whole[..., total // 2 :][..., : 2 * x.shape[2]] + bias[:, None]

    step = compiled(backend, 1, transposed=True, padding="same", stride=2)
    for length, taps in itertools.product((1, 4), range(1, 6)):
        assert_matches(step, expected, (2, 2, length), (2, 3, taps), 3)


def test_same_padding_keeps_the_sizes_plain():
    graph = decomp.trace(
        lambda x, w: ops.conv(x, w, padding="same", stride=(1, 2)), x="f32[N, 2, H, W]", w="f32[3, 2, 4, 3]"
    )
    assert str(graph.outputs["out0"].type) == "f32[N, 3, H, (W + 1)//2]"
    with pytest.raises(ShapeError, match='should be "same", "valid" or amounts'):
        decomp.trace(lambda x: ops.conv(x, x, padding="full"), x="f32[2, 2, 3]")
