"""Optimizer steps, gradient clipping and checkpointed dropout under `torch.compile`, against eager PyTorch."""

from functools import partial

import pytest
import torch
import torch.nn.functional as F
from torch import nn, optim
from torch.testing import assert_close
from torch.utils.checkpoint import CheckpointPolicy, checkpoint, create_selective_checkpoint_contexts


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()
    torch.manual_seed(0)


def compiled(function, backend="numpy", dynamic=None):
    return torch.compile(function, backend="decomp", dynamic=dynamic, options={"backend": backend})


def with_gradients(weights):
    for weight in weights:
        weight.grad = torch.randn_like(weight)
    return weights


def trained(make_optimizer, wrap, dtype):
    """The weights and the optimizer's state after four steps, at a falling rate."""
    torch.manual_seed(0)
    weights = [nn.Parameter(torch.randn(shape, dtype=dtype)) for shape in [(3, 2), (4, 5)]]
    optimizer = make_optimizer(weights)
    schedule, step = optim.lr_scheduler.ExponentialLR(optimizer, 0.5), wrap(lambda: optimizer.step())
    for _ in range(4):
        with_gradients(weights)
        step()
        schedule.step()
    return weights, optimizer.state_dict()["state"]


OPTIMIZERS = {
    "AdamW": optim.AdamW,
    "SGD": partial(optim.SGD, momentum=0.9, nesterov=True, weight_decay=0.1),
    "Adam": partial(optim.Adam, amsgrad=True, maximize=True, weight_decay=0.1),
    "RMSprop": partial(optim.RMSprop, centered=True, momentum=0.5),
    **{name: getattr(optim, name) for name in "Adadelta Adafactor Adagrad Adamax ASGD NAdam RAdam Rprop".split()},  # noqa: SIM905
}
QUICK = [("AdamW", False, torch.float32, torch.tensor), ("SGD", True, torch.float64, float)]
STEPS = [
    pytest.param(*case, marks=() if case in QUICK else pytest.mark.sweep)
    for name in OPTIMIZERS
    for foreach in (False, True)
    for case in [(name, foreach, torch.float32, torch.tensor), (name, foreach, torch.float64, float)]
]


@pytest.mark.parametrize(("name", "foreach", "dtype", "as_rate"), STEPS)
def test_an_optimizer_takes_eagers_steps(name, foreach, dtype, as_rate):
    """A compiled step computes with its count of steps, an f32 tensor, where eager computes with a Python float."""

    def make_optimizer(weights):
        takes_no_tensor = foreach and name in ("Adam", "AdamW")
        return OPTIMIZERS[name](weights, lr=0.1 if takes_no_tensor else as_rate(0.1), foreach=foreach)

    expected = trained(make_optimizer, lambda step: step, dtype)
    assert_close(trained(make_optimizer, compiled, dtype), expected, rtol=1e-5, atol=1e-5)


CLIPS = {
    "norm": partial(nn.utils.clip_grad_norm_, max_norm=0.5),
    "largest": partial(nn.utils.clip_grad_norm_, max_norm=0.5, norm_type="inf"),
    "nothing": partial(nn.utils.clip_grad_norm_, max_norm=1e3, norm_type=1),
    "value": partial(nn.utils.clip_grad_value_, clip_value=0.5),
}


@pytest.mark.parametrize("foreach", [False, True])
@pytest.mark.parametrize("name", CLIPS)
def test_gradients_are_clipped_as_in_eager(name, foreach):
    def outcome(wrap):
        torch.manual_seed(0)
        weights = with_gradients([nn.Parameter(torch.randn(shape)) for shape in [(3, 2), (), (4,)]])
        return wrap(lambda: CLIPS[name](weights, foreach=foreach))(), [weight.grad for weight in weights]

    assert_close(outcome(partial(compiled, dynamic=True)), outcome(lambda function: function))


def keep_products(context, op, *args, **kwargs):
    return CheckpointPolicy.MUST_SAVE if op is torch.ops.aten.mul.Tensor else CheckpointPolicy.PREFER_RECOMPUTE


@pytest.mark.parametrize(
    "options",
    [
        {"use_reentrant": False},
        {"use_reentrant": True},
        {"use_reentrant": False, "context_fn": partial(create_selective_checkpoint_contexts, keep_products)},
    ],
    ids=["plain", "reentrant", "selective"],
)
def test_recomputed_dropouts_have_the_masks_of_their_own_forward_pass(options, backend):
    """Each result is a masked square of ones, so its gradient is twice itself."""

    def block(x):
        return F.dropout(x, 0.5) * x, F.dropout(x, 0.5) * x, torch.rand_like(x) * x * x

    fast = compiled(lambda x: torch.stack([*checkpoint(block, x, **options), F.dropout(x, 0.5) * x]), backend, True)
    inputs = [torch.ones(size, requires_grad=True) for size in (300, 300, 401)]
    results = [fast(x) for x in inputs]
    for x, result in zip(inputs, results):
        assert_close(torch.autograd.grad(result.sum(), x)[0], 2 * result.sum(0))
    masks = [tuple(result[row].tolist()) for result in results for row in (0, 1, 3)]
    assert len(set(masks)) == 9
    assert all(0.35 < mask.count(0) / len(mask) < 0.65 for mask in masks)
