"""The decomposition table, in `make_fx` and `run_decompositions`, against eager PyTorch."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing import assert_close

from decomp import UnsupportedOpError
from decomp.integrations import decomposition_table
from tests.sweeps import sweep

aten = torch.ops.aten


def op_names(module):
    return {str(node.target) for node in module.graph.nodes if node.op == "call_function"}


def draw(*shapes):
    return [torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in shapes]


def with_gradients(function):
    return lambda *inputs: torch.autograd.grad(function(*inputs).square().sum(), inputs)


def network(x, weight, slope):
    return F.gelu(F.max_pool2d(F.prelu(F.conv2d(x, weight, stride=2, padding=1), slope), 2, 1)).softmax(1)


@pytest.mark.parametrize("mode", ["real", "fake", sweep("symbolic")])
def test_make_fx_leaves_no_backward_op(mode):
    step, examples = with_gradients(network), draw((3, 2, 11, 13), (4, 2, 5, 5), (4,))
    assert sum("backward" in name for name in op_names(make_fx(step)(*examples))) == 5
    traced = make_fx(step, decomposition_table(), tracing_mode=mode)(*examples)
    assert not any("backward" in name for name in op_names(traced))
    others = draw((5, 2, 14, 10), (4, 2, 5, 5), (4,)) if mode == "symbolic" else draw(*(x.shape for x in examples))
    assert_close(traced(*others), step(*others))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: F.layer_norm(x, x.shape[-1:]),
        lambda x: F.conv2d(x, x.new_ones(2, 4, 3, 3), stride=2),
        lambda x: F.group_norm(x, 2),
        lambda x: F.batch_norm(x, None, None, training=True).exp(),
        lambda x: F.avg_pool2d(x, 3, 2, 1, ceil_mode=True),
        lambda x: F.adaptive_avg_pool2d(x, (2, 3)),
        lambda x: F.interpolate(x, size=(9, 4), mode="bicubic"),
        lambda x: F.pad(x, (2, 1, 0, 3), mode="reflect"),
        lambda x: F.scaled_dot_product_attention(x, x, x, is_causal=True),
        lambda x: F.cross_entropy(x, (x[:, 0] > 0).long()),
        lambda x: F.embedding((x > 0).long(), x[0, 0]),
        lambda x: F.hardswish(x)[:, 1:].unfold(2, 2, 1),
    ],
)
def test_backward_ops_of_every_family_decompose_with_symbolic_sizes(function):
    step, examples = with_gradients(function), draw((3, 4, 7, 5))
    traced = make_fx(step, decomposition_table(), tracing_mode="symbolic")(*examples)
    assert not any("backward" in name for name in op_names(traced))
    for inputs in (examples, draw((2, 4, 9, 5))):
        assert_close(traced(*inputs), step(*inputs))


def test_an_interpolations_gradient_decomposes():
    def function(g, x):
        return aten.upsample_trilinear3d_backward(g, g.shape[2:], x.shape, False)

    traced = make_fx(function, decomposition_table(), tracing_mode="fake")
    examples = draw((2, 3, 5, 7, 9), (2, 3, 4, 6, 8))
    assert not any("backward" in name for name in op_names(traced(*examples)))
    assert_close(traced(*examples)(*examples), function(*examples))


class InputGradient(nn.Module):
    def forward(self, g, x, weight):
        settings = [2], [1], [1], False, [0], 1
        return aten.convolution_backward(g, x, weight, None, *settings, [True, False, False])[0].view(-1)


def test_run_decompositions_keeps_a_dynamic_batch():
    batch = {0: torch.export.Dim("batch")}
    examples = tuple(x.detach() for x in draw((5, 4, 4), (5, 2, 7), (4, 2, 3)))
    program = torch.export.export(InputGradient(), examples, dynamic_shapes=(batch, batch, None))
    module = program.run_decompositions(decomposition_table()).module()
    assert "aten.convolution_backward.default" not in op_names(module)
    others = draw((3, 4, 4), (3, 2, 7), (4, 2, 3))
    assert_close(module(*others), InputGradient()(*others))


def test_a_result_has_the_layout_that_the_op_gives():
    def function(g, x):
        return aten.gelu_backward(g.T, x.T).T.view(-1), aten.threshold_backward(g, x, 0).view(-1)

    inputs = draw((3, 4), (3, 4))
    assert_close(make_fx(function, decomposition_table())(*inputs)(*inputs), function(*inputs), check_stride=True)


def test_forward_ops_can_be_chosen_even_those_that_the_rules_lead_to():
    inputs = draw((2, 3, 5), (4, 3, 2))
    function = lambda x, weight: F.conv1d(x, weight).softmax(1)  # noqa: E731
    traced = make_fx(function, decomposition_table([aten._softmax, aten.convolution.default, aten.exp]))(*inputs)
    assert "aten.exp.default" in op_names(traced) and "aten._softmax.default" not in op_names(traced)
    assert_close(traced(*inputs), function(*inputs))


def test_new_tensors_are_made_on_the_device_of_the_arguments():
    def function(g, x, labels):
        return aten.nll_loss_backward(g, x, labels, None, 1, -100, g), aten.hardswish_backward(x, x)

    inputs = torch.empty((), device="meta"), torch.empty(3, 4, device="meta"), torch.empty(3, device="meta").long()
    traced = make_fx(function, decomposition_table(), tracing_mode="fake")(*inputs)
    assert not any("backward" in name for name in op_names(traced))
    assert [each.device.type for each in traced(*inputs)] == ["meta", "meta"]


def test_a_call_that_we_cannot_translate_stays_whole():
    x = torch.randn(3, dtype=torch.complex64)
    traced = make_fx(lambda x: aten.tanh_backward(x, x), decomposition_table())(x)
    assert op_names(traced) == {"aten.tanh_backward.default"}


@pytest.mark.parametrize("op", [aten.linalg_eig, aten.native_dropout, aten.add_.Tensor, "add"])
def test_an_op_that_cannot_be_in_the_table_is_refused(op):
    with pytest.raises(UnsupportedOpError):
        decomposition_table([op])
