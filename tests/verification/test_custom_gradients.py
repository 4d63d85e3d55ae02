"""A gradient that the program chose is no failure, and excuses no fault of ours."""

import pytest
import torch
from torch import nn

import decomp
from decomp import ops


def with_gradient(forward, backward):
    class Custom(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            context.save_for_backward(x)
            return forward(x)

        @staticmethod
        def backward(context, grad):
            return backward(*context.saved_tensors, grad)

    return Custom.apply


def with_hook(hook):
    def hooked(x):
        x = x * 1
        x.register_hook(hook)
        return x

    return hooked


CUSTOM = {
    "straight through": with_gradient(torch.round, lambda x, grad: grad),
    "reversal": with_gradient(torch.clone, lambda x, grad: -0.5 * grad),
    "surrogate": with_gradient(lambda x: (x > 0).to(x.dtype), lambda x, grad: grad / (1 + x.abs()) ** 2),
    "scaling hook": with_hook(lambda grad: grad * 3),
    "clamping hook": with_hook(lambda grad: grad.clamp(-0.01, 0.01)),
}


def step(custom, dropout=0.0, weight_hook=None):
    class Net(nn.Linear):
        def forward(self, x):
            hidden = custom(nn.functional.dropout(super().forward(x), dropout))
            return (hidden.softmax(1) * torch.arange(4)).sum()

    torch.manual_seed(0)
    net = Net(3, 4)
    if weight_hook:
        net.weight.register_hook(weight_hook)
    return decomp.from_torch(net, (torch.randn(5, 3),), [{0: "N"}], backward=True)


@pytest.mark.parametrize("name", CUSTOM)
def test_a_custom_gradient_is_ok_with_a_note(name):
    report = decomp.verify(decomp.decompose(step(CUSTOM[name])), backend="numpy")
    assert report.ok and "custom gradient" in str(report), str(report)


@pytest.mark.parametrize("name", ["reversal", "scaling hook"])
def test_with_dropout_the_note_says_that_it_is_unconfirmed(name):
    report = decomp.verify(decomp.decompose(step(CUSTOM[name], dropout=0.25)), backend="numpy")
    assert report.ok and "custom gradient, which no framework" in str(report), str(report)


@pytest.mark.parametrize("dropout", [0.0, 0.25])
def test_a_hook_on_a_parameter_is_a_custom_gradient(dropout):
    graph = step(torch.sin, dropout, weight_hook=lambda grad: grad * 2)
    report = decomp.verify(graph, backend="numpy")
    assert report.ok and "custom gradient" in str(report), str(report)


def test_a_plain_gradient_gets_no_such_note():
    graph = step(torch.sin)
    assert not graph.provenance.has_custom_gradient
    assert "custom" not in str(decomp.verify(graph, backend="numpy"))


def test_a_wrong_rule_beside_a_custom_gradient_fails():
    @decomp.rule(ops.softmax_grad)
    def forgets_the_sum(out, out_grad, axis):
        return out * out_grad

    report = decomp.verify(decomp.decompose(step(CUSTOM["reversal"]), rules=[forgets_the_sum]), backend="numpy")
    assert report.failures[0].culprit.rule == "forgets_the_sum"


def test_a_file_that_lacks_the_custom_gradient_fails(tmp_path):
    decomp.export(step(torch.clone), tmp_path / "plain.onnx")
    assert decomp.verify(step(CUSTOM["reversal"]), tmp_path / "plain.onnx", backend="numpy").failures


def test_the_framework_does_not_vouch_for_a_gradient_that_it_did_not_give():
    @decomp.op
    def copy(x):
        return x * 1

    @decomp.gradient_of(copy)
    def copy_grad(out_grad):
        return -out_grad

    forward = decomp.from_torch(lambda x: x.sin().sum(), (torch.randn(3),))
    wrong = decomp.trace(lambda x: forward(copy(x))[0], x="f32[3]")
    wrong.provenance = forward.provenance
    statuses = {check.name: check.status for check in decomp.verify(decomp.grad(wrong), backend="numpy").checks}
    assert (statuses["PyTorch"], statuses["finite differences of out0"]) == ("passed", "failed")
