"""`torch.compile(backend="decomp")`, found through its entry point, against eager PyTorch."""

import copy

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close

from decomp.integrations.kernels import Kernel
from tests.models.zoo import ZOO, eager_step


@pytest.fixture(autouse=True)
def kernels(monkeypatch):
    """Every kernel that the test builds."""
    built, build = [], Kernel.__init__
    monkeypatch.setattr(Kernel, "__init__", lambda self, *args, **options: built.append(build(self, *args, **options)))
    torch.compiler.reset()
    torch.manual_seed(0)
    return built


def compiled(function, backend="numpy", dynamic=True):
    return torch.compile(function, backend="decomp", dynamic=dynamic, fullgraph=True, options={"backend": backend})


def test_one_forward_and_one_backward_kernel_serve_every_size(backend, kernels):
    model = nn.Sequential(nn.Conv2d(2, 3, 3, 2), nn.PReLU(3), nn.Upsample(scale_factor=2, mode="bilinear")).double()
    fast = compiled(model, backend)
    for shape in [(3, 2, 9, 11), (4, 2, 12, 8), (5, 2, 7, 15)]:
        x = torch.randn(shape, dtype=torch.float64, requires_grad=True)
        outs = fast(x), model(x)
        assert_close(*outs)
        assert_close(*(torch.autograd.grad(out.square().sum(), [x, *model.parameters()]) for out in outs))
    assert len(kernels) == 2


def test_no_pytorch_kernel_does_the_arithmetic():
    fast, x = compiled(lambda x: (x @ x).tanh()), torch.randn(3, 3, requires_grad=True)
    fast(x).backward(x)
    with torch.profiler.profile() as profile:
        torch.autograd.grad(fast(x), x, x)
    assert {"aten::mm", "aten::tanh", "aten::tanh_backward"}.isdisjoint(event.name for event in profile.events())


OTHERS = [pytest.param(name, marks=pytest.mark.sweep) for name in ZOO if name not in ("resnet", "gpt2", "unet3d")]


@pytest.mark.parametrize("name", ["resnet", "gpt2", "unet3d", *OTHERS])
def test_a_reference_model_gives_eagers_loss_gradients_and_buffers(name):
    model = ZOO[name]
    module = model.build().double()
    fast = torch.compile(module, backend="decomp", dynamic=True, options={"backend": "numpy"})
    for sizes in (model.traced, model.others[-1]):
        inputs = model.inputs(torch.float64, **sizes)
        expected = {key: torch.tensor(array) for key, array in eager_step(module, inputs).items()}
        module.zero_grad()
        loss = fast(*inputs)
        loss.backward()
        results = {f"{key}.grad": x.grad for key, x in module.named_parameters() if x.grad is not None}
        results |= {"loss": loss, **{f"{key}.new": buffer for key, buffer in module.named_buffers()}}
        assert_close({key: results.get(key, torch.zeros_like(each)) for key, each in expected.items()}, expected)


def test_inputs_are_mutated_and_views_alias_as_in_eager():
    def function(x, y):
        x.mul_(2)
        hidden = x.T + y
        return x[1:], hidden, hidden.T[:, 1:], hidden.unbind()[1]

    fast = compiled(function)
    for rows in (3, 5):
        inputs = torch.randn(rows, 4), torch.randn(rows)
        ours, theirs = copy.deepcopy(inputs), copy.deepcopy(inputs)
        results, expected = fast(*ours), function(*theirs)
        for each in (*results, *expected):
            each.add_(1)
        assert_close((ours, results), (theirs, expected), check_stride=True)


def test_a_result_can_be_changed_in_place_and_keeps_channels_last():
    model = nn.Conv2d(3, 4, 3).to(memory_format=torch.channels_last)
    x = torch.randn(2, 3, 6, 5).to(memory_format=torch.channels_last)
    outs = compiled(model)(x).relu_(), model(x).relu_()
    assert_close(*outs, check_stride=True)
    assert_close(*(torch.autograd.grad(out.sum(), model.weight) for out in outs))


def test_dropout_follows_the_seed_and_the_gradient_has_the_same_mask():
    fast, x = compiled(lambda x: F.dropout(x, 0.25)), torch.ones(4000, requires_grad=True)
    fast(x)
    outs = []
    for seed in (1, 1, 2):
        torch.manual_seed(seed)
        outs.append(fast(x))
    assert outs[0].equal(outs[1]) and not outs[0].equal(outs[2]) and not outs[2].equal(fast(x))
    assert (outs[0] == 0).float().mean().item() == pytest.approx(0.25, abs=0.03)
    assert_close(torch.autograd.grad(outs[0].sum(), x)[0], outs[0])


def test_python_numbers_may_change_between_calls():
    def function(x, count, scale):
        return x.repeat(count) * scale + count, x.shape[0] * count

    fast = compiled(function)
    for arguments in [(torch.randn(3), 2, 0.5), (torch.randn(4), 5, 1.25), (torch.randn(1), 0, -1.0)]:
        assert_close(fast(*arguments), function(*arguments))


def test_an_integer_may_turn_negative():
    fast, x = compiled(lambda x, shift: x + shift), torch.randn(3)
    for shift in (2, 5, -3, -4, 7):
        assert_close(fast(x, shift), x + shift)


def test_inference_and_autocast_match_eager():
    model, x = nn.Sequential(nn.Linear(4, 6), nn.BatchNorm1d(6), nn.GELU()).eval(), torch.randn(3, 4)
    with torch.inference_mode():
        assert_close(compiled(model)(x), model(x))
    with torch.autocast("cpu"):
        outs = compiled(model)(x), model(x)
    assert_close(*outs)
    assert_close(*(torch.autograd.grad(out.sum(), model[0].bias) for out in outs), rtol=2**-6, atol=2**-6)


def test_an_op_that_we_lack_is_named():
    with pytest.raises(torch._dynamo.exc.BackendCompilerFailed, match=r"(?s)UnsupportedOpError.*linalg_qr"):
        compiled(torch.linalg.qr)(torch.eye(3))


def test_an_unknown_option_is_named():
    with pytest.raises(torch._dynamo.exc.BackendCompilerFailed, match="no option thread"):
        torch.compile(lambda x: x + 1, backend="decomp", options={"thread": 1})(torch.ones(1))
