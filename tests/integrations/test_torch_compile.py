"""`torch.compile(backend="decomp")`, found through its entry point, against eager PyTorch."""

import copy

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

from decomp.integrations.kernels import Kernel
from tests.models.zoo import ZOO, eager_step
from tests.sweeps import sweep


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


#: A model, the executor, and which of its other sizes to try. PyTorch compiles again for a size of 1.
MODELS = [
    ("resnet", "numpy", 2),
    sweep("gpt2", "numpy", 2),
    ("unet3d", "native", 2),
    *(sweep(name, "native", -1) for name in ZOO),
]


@pytest.mark.parametrize(("name", "executor", "other"), MODELS)
def test_a_reference_model_gives_eagers_loss_gradients_and_buffers(name, executor, other, kernels):
    model = ZOO[name]
    module = model.build().double()
    fast = torch.compile(module, backend="decomp", dynamic=True, options={"backend": executor})
    for sizes in (model.traced, model.others[other]):
        inputs = model.inputs(torch.float64, **sizes)
        expected = {key: torch.tensor(array) for key, array in eager_step(module, inputs).items()}
        module.zero_grad()
        loss = fast(*inputs)
        loss.backward()
        results = {f"{key}.grad": x.grad for key, x in module.named_parameters() if x.grad is not None}
        results |= {"loss": loss, **{f"{key}.new": buffer for key, buffer in module.named_buffers()}}
        results = {key: results.get(key, torch.zeros_like(each)) for key, each in expected.items()}
        assert_close(results, expected, equal_nan=sizes.get("S") == 1)  # one token leaves nothing to predict
    assert len(kernels) >= 2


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
    function = lambda x, n: F.pad(x.sin() * n + x * (n // 3), (0, n)).sin()  # noqa: E731
    fast, x = compiled(function), torch.randn(9, requires_grad=True)
    for n in (0, 2, 5, -3, -4, 7):
        outs = fast(x, n), function(x, n)
        assert_close(*outs)
        assert_close(*(torch.autograd.grad(out.sum(), x) for out in outs))


def test_the_backward_pass_may_use_a_quotient_of_sizes():
    function = lambda x: (x * int(x.shape[0] / 2)).sin() * (x.shape[0] / 4)  # noqa: E731
    fast = compiled(function)
    for size in (5, 8, 11):
        x = torch.randn(size, requires_grad=True)
        assert_close(*(torch.autograd.grad(each(x).sum(), x) for each in (fast, function)))


def test_inference_and_autocast_match_eager():
    model, x = nn.Sequential(nn.Linear(4, 6), nn.BatchNorm1d(6), nn.GELU()).eval(), torch.randn(3, 4)
    with torch.inference_mode():
        assert_close(compiled(model)(x), model(x))
    with torch.autocast("cpu"):
        outs = compiled(model)(x), model(x)
    assert_close(*outs)
    assert_close(*(torch.autograd.grad(out.sum(), model[0].bias) for out in outs), rtol=2**-6, atol=2**-6)


class Cube(torch.autograd.Function):
    """Its gradient is not the derivative, which shows that it is used."""

    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x**3

    @staticmethod
    def backward(ctx, g):
        return 2 * g * ctx.saved_tensors[0]


def with_graph_breaks(x):
    y = x.sin()
    if y.sum() > 0:
        y = y * 2
    return y[y > 0].sum() * y.cos()


def with_writes(x):
    y = torch.zeros_like(x)
    y[:, 1:] = x[:, :-1]
    return y.mul_(x)


def with_no_grad(x):
    with torch.no_grad():
        peak = x.amax(1, keepdim=True)
    return (x - peak).exp()


def tokens(x):
    return (x.flatten(1) > 0).long()


USER_CODE = {
    "graph breaks": with_graph_breaks,
    "writes": with_writes,
    "no_grad": with_no_grad,
    "custom function": Cube.apply,
    "checkpoint": lambda x: checkpoint(lambda x: x.sin().exp(), x, use_reentrant=False),
    "attention": lambda x: F.scaled_dot_product_attention(x, x, x, is_causal=True),
    "nearest, at a scale that PyTorch's rule gets wrong": lambda x: F.interpolate(x, scale_factor=(1.2, 1.6)),
    "bilinear, likewise": lambda x: F.interpolate(x, scale_factor=1.1, mode="bilinear"),
    "log_sigmoid, which saves scratch": F.logsigmoid,
    "a mean bag": lambda x: F.embedding_bag(tokens(x), x[:, 0, 0]),
    "a max bag": lambda x: F.embedding_bag(tokens(x), x[:, 0, 0], mode="max"),
    "a saved integer that changes sign": lambda x: F.pad(x, (0, 6 - x.shape[-1])).sin(),
    "a saved integer that is rounded": lambda x: x.sin() * int(x.shape[-1] * 0.7),
    "a saved float": lambda x: F.cross_entropy(x, (x[:, 0] > 0).long(), label_smoothing=0.1),
}


@pytest.mark.parametrize("function", USER_CODE.values(), ids=USER_CODE)
def test_ordinary_code_gives_eagers_results_and_gradients(function):
    fast = torch.compile(function, backend="decomp", dynamic=True, options={"backend": "numpy"})
    for shape in [(2, 4, 3, 5), (3, 4, 9, 7)]:
        x = torch.randn(shape, dtype=torch.float64, requires_grad=True)
        outs = fast(x), function(x)
        assert_close(*outs)
        g = torch.randn_like(outs[1])
        assert_close(*(torch.autograd.grad(out, x, g) for out in outs))


def test_inputs_and_gradients_may_have_any_strides(backend):
    function = lambda x, y: (x * y).cumsum(1)  # noqa: E731
    fast, base = compiled(function, backend), torch.randn(9, 12, dtype=torch.float64, requires_grad=True)
    for x, y in [(base[1::2, 2::3], base[0, :4].expand(4, 4)), (base.T[:5], base[3:8, 1:10])]:
        outs = fast(x, y), function(x, y)
        assert_close(*outs)
        assert_close(*(torch.autograd.grad(out.T.sum(0)[1], base, retain_graph=True) for out in outs))


def test_buffers_change_in_place_in_training_and_under_no_grad_and_not_in_evaluation():
    ours, theirs = nn.BatchNorm1d(3), nn.BatchNorm1d(3)
    fast, storage = compiled(ours), ours.running_mean.data_ptr()
    for batch, is_training, has_gradients in [(4, True, True), (5, True, False), (1, False, False), (6, True, True)]:
        x = torch.randn(batch, 3)
        with torch.set_grad_enabled(has_gradients):
            outs = fast.train(is_training)(x), theirs.train(is_training)(x)
        assert_close((outs[0], ours.state_dict()), (outs[1], theirs.state_dict()))
        assert outs[0].requires_grad == has_gradients and ours.running_mean.data_ptr() == storage


def test_with_no_options_sizes_turn_dynamic_when_they_change(kernels):
    fast = torch.compile(lambda x: x.softmax(1), backend="decomp")
    for rows in (2, 4, 5, 9):
        x = torch.randn(rows, 3)
        assert_close(fast(x), x.softmax(1))
    assert len(kernels) == 2


def test_pytorchs_own_rules_are_back_after_compiling():
    before = dict(torch.ops.aten.upsample_bilinear2d.vec.py_kernels)
    compiled(torch.sin)(torch.ones(2))
    assert before and torch.ops.aten.upsample_bilinear2d.vec.py_kernels == before


def test_an_op_that_we_lack_is_named():
    with pytest.raises(torch._dynamo.exc.BackendCompilerFailed, match=r"(?s)UnsupportedOpError.*special_airy_ai"):
        compiled(torch.special.airy_ai)(torch.eye(3))


def test_an_unknown_option_is_named():
    with pytest.raises(torch._dynamo.exc.BackendCompilerFailed, match="no option thread"):
        torch.compile(lambda x: x + 1, backend="decomp", options={"thread": 1})(torch.ones(1))
