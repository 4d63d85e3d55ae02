"""Channels last, against PyTorch."""

import numpy as np
import pytest
import torch

import decomp
import primitives as p
from decomp import ops
from tests.decomposition.limits.chips import npu, runner

CONVOLUTIONS = {
    "strided": ((6, 4, 3, 2), dict(stride=(2, 3), padding=(1, 0), dilation=(1, 2))),
    "grouped": ((6, 2, 3, 3), dict(groups=2, padding=2)),
    "depthwise": ((8, 1, 3, 3), dict(groups=4, stride=2, padding=1)),
    "transposed": ((4, 3, 3, 2), dict(transposed=True, stride=2, padding=1, output_padding=1, groups=2)),
    "1-D": ((5, 4, 3), dict(stride=2)),
}


@pytest.mark.parametrize("shape, settings", CONVOLUTIONS.values(), ids=CONVOLUTIONS)
def test_each_kind_of_convolution_and_its_gradients_are_pytorchs(shape, settings):
    rank = len(shape) - 2
    loss = decomp.trace(
        lambda x, w: p.reduce_sum(p.sin(ops.conv(x, w, **settings))),
        x=f"f64[N, 4, {', '.join('HW'[:rank])}]", w=f"f64{list(shape)}",
    )  # fmt: skip
    run = runner(decomp.decompose(decomp.grad(loss), target=npu(layout="channels_last")))
    theirs = {key: value for key, value in settings.items() if key != "transposed"}
    convolve = getattr(torch, f"conv{'_transpose' * ('transposed' in settings)}{rank}d")
    for sizes in [(2, 4, 7, 8), (1, 4, 4, 3)]:
        x, w = (torch.randn(each, dtype=torch.float64, requires_grad=True) for each in (sizes[: rank + 2], shape))
        total = convolve(x, w, **theirs).sin().sum()
        for ours, expected in zip(
            run(x.detach(), w.detach()), (total, *torch.autograd.grad(total, (x, w))), strict=True
        ):
            np.testing.assert_allclose(ours, expected.detach(), atol=1e-12)


def test_a_backend_sees_nhwc_images_and_ohwi_weights_and_its_conditions_do_too():
    def has_eight_channels(node):
        return node.attrs["channels_last"] and node.inputs[0].shape[-1] == 8

    target = decomp.Target("nhwc", p.NAMES | {"conv"}, when={"conv": has_eight_channels}, layout="channels_last")
    graph = decomp.trace(
        lambda x, a, b: ops.conv(ops.conv(x, a), b), x="f32[N, 3, 9, 9]", a="f32[8, 3, 3, 3]", b="f32[5, 8, 2, 2]"
    )
    calls = [
        (node.op.name, *(str(x.type) for x in node.operands)) for node in decomp.decompose(graph, target=target).nodes
    ]
    assert [call for call in calls if call[0] != "transpose"] == [
        ("convolve", "f32[N, 9, 9, 3]", "f32[8, 3, 3, 3]"),
        ("conv", "f32[N, 7, 7, 8]", "f32[5, 2, 2, 8]"),
    ]


def test_a_channels_last_graph_is_differentiated_and_no_plain_rule_fires_on_it():
    graph = decomp.trace(lambda x, w: p.reduce_sum(ops.conv(x, w) ** 2), x="f64[2, 2, 2, 2]", w="f64[2, 2, 2, 2]")
    low = decomp.decompose(graph, target=decomp.Target("nhwc", p.NAMES | {"conv"}, layout="channels_last"))
    plain_rule = decomp.rule(ops.conv)(lambda x, weight: p.convolve(x, weight))
    x, w = (torch.randn(2, 2, 2, 2, dtype=torch.float64, requires_grad=True) for _ in range(2))
    expected = torch.autograd.grad(torch.conv2d(x, w).square().sum(), (x, w))
    step = decomp.decompose(decomp.grad(low), rules=[plain_rule])
    for ours, theirs in zip(runner(step)(x.detach(), w.detach())[1:], expected, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-12)


def test_a_kept_op_that_only_looks_elementwise_gets_its_own_axes():
    @decomp.op
    def over_width(x):
        return x / x.shape[-1]

    def function(x, w):
        image = ops.conv(x, w)
        return over_width(image), ops.narrow(image, axis=1, start=0, length=2)

    graph = decomp.trace(function, x="f32[1, 1, 3, 4]", w="f32[2, 1, 1, 1]")
    low = decomp.decompose(graph, keep=["over_width", "narrow"], target=npu(layout="channels_last"))
    x = np.arange(12).reshape(1, 1, 3, 4)
    scaled, whole = runner(low)(x, np.ones((2, 1, 1, 1)))
    assert (scaled.tolist(), whole.tolist()) == ((x / 4).repeat(2, 1).tolist(), x.repeat(2, 1).tolist())


def test_the_gradient_of_a_channels_last_graph_is_lowered_again():
    target = npu(layout="channels_last")
    graph = decomp.trace(lambda x, w: p.reduce_sum(ops.conv(x, w)), x="f32[1, 1, 3]", w="f32[1, 1, 2]")
    step = decomp.decompose(decomp.grad(decomp.decompose(graph, target=target)), target=target)
    assert [x.tolist() for x in runner(step)([[[1, 2, 3]]], [[[1, 10]]])] == [53, [[[1, 11, 10]]], [[[3, 5]]]]


def test_a_model_that_is_channels_last_itself_transposes_only_its_weights():
    def in_nhwc(op, x, *weights, **settings):
        return p.transpose(op(p.transpose(x, (0, 3, 1, 2)), *weights, **settings), (0, 2, 3, 1))

    def network(x, w):
        features = ops.relu(in_nhwc(ops.conv, x, w))
        return in_nhwc(ops.conv, in_nhwc(ops.max_pool, features, kernel_size=2), w)

    low = decomp.decompose(
        decomp.trace(network, x="f32[N, 9, 9, 3]", w="f32[3, 3, 2, 2]"), target=npu(layout="channels_last")
    )
    assert [node.inputs[0] for node in low.nodes if node.op is p.transpose] == [low.inputs["w"]]
    x, w = torch.randn(2, 9, 9, 3), torch.randn(3, 3, 2, 2)
    expected = torch.conv2d(torch.max_pool2d(torch.conv2d(x.permute(0, 3, 1, 2), w).relu(), 2), w)
    np.testing.assert_allclose(runner(low)(x, w)[0], expected.permute(0, 2, 3, 1), atol=1e-4)
