"""Each optimizer follows torch.optim in float64, for 20 steps on changing sizes, across a save and a resume."""

import inspect
import math

import numpy as np
import onnx
import pytest
import torch
from torch import nn

import decomp
import primitives as p
from decomp import DecompError, Trainer, ops, optim, with_optimizer
from tests.training.twins import Net, assert_follows, batches, captured, losses_of, train_in_torch

SETTINGS = [
    ("SGD", {}),
    ("SGD", dict(lr=0.1, momentum=0.9, dampening=0.3, weight_decay=0.1, maximize=True)),
    ("SGD", dict(lr=0.1, momentum=0.8, nesterov=True, weight_decay=0.01)),
    ("Adam", {}),
    ("Adam", dict(lr=0.05, betas=(0.6, 0.7), eps=1e-3, weight_decay=0.1, amsgrad=True, maximize=True)),
    ("Adam", dict(lr=0.05, betas=(0.0, 0.0), weight_decay=0.1, decoupled_weight_decay=True)),
    ("AdamW", {}),
    ("AdamW", dict(lr=0.05, betas=(0.3, 0.5), weight_decay=0.3, amsgrad=True, maximize=True)),
    ("RMSprop", {}),
    ("RMSprop", dict(alpha=0.8, eps=1e-4, weight_decay=0.1, momentum=0.7, centered=True, maximize=True)),
    ("Adagrad", {}),
    ("Adagrad", dict(lr=0.1, lr_decay=0.2, weight_decay=0.1, initial_accumulator_value=0.3, eps=1e-3, maximize=True)),
]
#: For each optimizer, the settings with the most state.
FULLEST = [SETTINGS[at] for at in (1, 4, 7, 9, 11)]


@pytest.fixture(scope="module")
def step():
    return captured(Net())


def resumed_halfway(graph, backend, data, folder):
    first, second = Trainer(graph, backend), Trainer(graph, backend)
    losses = losses_of(first, data[:11])
    first.save(folder / "checkpoint.safetensors")
    second.load(folder / "checkpoint.safetensors")
    return second, losses + losses_of(second, data[11:])


@pytest.mark.parametrize(("name", "settings"), SETTINGS)
def test_a_pytorch_step_follows_torch_optim(name, settings, step, tmp_path):
    twin, data = Net(), batches(20)
    expected = train_in_torch(twin, [getattr(torch.optim, name)(twin.parameters(), **settings)], data)
    trainer, losses = resumed_halfway(with_optimizer(step, getattr(optim, name)(**settings)), "numpy", data, tmp_path)
    np.testing.assert_allclose(losses, expected, rtol=1e-10)
    assert_follows(trainer, twin)


class Affine(nn.Module):
    def __init__(self, weight, bias):
        super().__init__()
        self.weight, self.bias = (nn.Parameter(torch.tensor(each)) for each in (weight, bias))

    def forward(self, x, labels):
        return nn.functional.cross_entropy(x @ self.weight + self.bias, labels)


def onnx_model(folder):
    text = """<ir_version: 10, opset_import: ["": 18]>
    affine (double[batch, 3] x) => (double[batch, 2] logits)
    <double[3, 2] weight = {1, 0, -1, 0.5, 1, 2}, double[2] bias = {0.25, 0}> { logits = Gemm(x, weight, bias) }"""
    onnx.save(onnx.parser.parse_model(text), folder / "model.onnx")
    return decomp.load(folder / "model.onnx")


def paddle_model(folder):
    from tests.frontends.paddle.programs import paddle, save_program

    def build():
        weight, bias = (paddle.create_parameter(shape, "float64") for shape in ([3, 2], [2]))
        return [paddle.static.data("x", [-1, 3], "float64") @ weight + bias]

    return decomp.load(save_program(folder, build).path)


@pytest.mark.parametrize("load", [onnx_model, paddle_model])
@pytest.mark.parametrize(("name", "settings"), FULLEST)
def test_an_imported_step_follows_torch_optim(load, name, settings, tmp_path):
    model, data = load(tmp_path), batches(20)

    def objective(x, labels):
        return {"loss": ops.nll_loss(ops.log_softmax(model(x)[0]), labels)}

    step = decomp.grad(decomp.trace(objective, x="f64[B, 3]", labels="i64[B]"))  # x has a gradient too
    twin = Affine(*sorted(model.stored.values(), key=np.ndim, reverse=True))
    expected = train_in_torch(twin, [getattr(torch.optim, name)(twin.parameters(), **settings)], data)
    graph = with_optimizer(step, getattr(optim, name)(**settings))
    assert not [name for name in graph.outputs if name.startswith("x.") or name.endswith(".grad")]
    np.testing.assert_allclose(resumed_halfway(graph, "numpy", data, tmp_path)[1], expected, rtol=1e-10)


def test_a_paddle_training_program_carries_its_running_statistics(tmp_path):
    from tests.frontends.paddle.programs import paddle, save_program

    def build():
        return [paddle.nn.BatchNorm1D(3, momentum=0.75)(paddle.static.data("x", [-1, 3])).sin().sum()]

    step = decomp.grad(decomp.load(save_program(tmp_path, build).path))
    trainer = Trainer(with_optimizer(step, optim.SGD()), "numpy")
    trainer(np.float32([[1, 2, 3], [3, 6, 9]]))
    assert [0.5, 1, 1.5] in [array.tolist() for array in trainer.state.values()]


@pytest.mark.parametrize("name", optim.__all__)
def test_the_arguments_and_defaults_are_those_of_torch_optim(name):
    ours, theirs = (inspect.signature(getattr(each, name)).parameters for each in (optim, torch.optim))
    arithmetic = theirs.keys() - {"params", "foreach", "fused", "capturable", "differentiable"}
    assert {key: ours[key].default for key in arithmetic} == {key: theirs[key].default for key in arithmetic}
    positional = [key for key, each in ours.items() if each.kind is not each.KEYWORD_ONLY]
    assert positional == list(theirs)[1 : len(positional) + 1]


@pytest.mark.parametrize(("name", "settings"), FULLEST)
def test_a_schedule_clipping_and_accumulation_work_together(name, settings, step, tmp_path):
    def schedule(updates):
        return (8 - updates) / 64  # exact in f32

    twin, data, options = Net(), batches(20), dict(clip_norm=0.3, accumulate=3)
    optimizer = getattr(torch.optim, name)(twin.parameters(), **settings)
    expected = train_in_torch(twin, [optimizer], data, schedule=schedule, **options)
    graph = with_optimizer(step, getattr(optim, name)(**settings | {"lr": schedule}), **options)
    trainer, losses = resumed_halfway(graph, "native", data, tmp_path)
    np.testing.assert_allclose(losses, expected, rtol=1e-10)
    assert_follows(trainer, twin)
    assert trainer.state["optimizer.step"] == 6


def descent(optimizer, dtype="f32", steps=1, **options):
    """A weight that starts at 0, after some steps with a gradient of 1."""
    step = decomp.grad(decomp.trace(lambda w: {"loss": w}, w=f"{dtype}[]"))
    trainer = Trainer(with_optimizer(step, optimizer, **options), "numpy")
    trainer(0.0)
    for _ in range(steps - 1):
        trainer()
    return trainer.state


@pytest.mark.parametrize(
    ("schedule", "total"),
    [
        (lambda step: 0.5**step, 1.75),
        (lambda step: 0.25, 0.75),
        (lambda step: p.where(step < 2, (step + 1) / 2, p.cos(math.pi * step / 6)), 2),
        (lambda step: ops.minimum(step, 1), 2),
    ],
)
def test_a_schedule_counts_updates_from_zero(schedule, total):
    assert descent(optim.SGD(schedule), steps=3)["w"] == pytest.approx(-total)


def test_adams_first_step_in_f32_is_the_learning_rate_to_the_last_digits():
    assert descent(optim.Adam(lr=1, betas=(0.9, 0.99999), eps=0))["w"] == pytest.approx(-1, rel=3e-7)


@pytest.mark.parametrize("dtype", ["f16", "bf16"])
def test_a_narrow_weight_has_its_state_in_f32(dtype):
    state = descent(optim.Adam(lr=0.25), dtype, steps=2)
    assert (state["w"], state["w"].dtype) == (-0.5, p.DType(dtype).numpy)
    assert state["w.exp_avg_sq"].dtype == np.float32


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: optim.SGD(lr=-1), "SGD's lr should be a number, 0 or more, but is -1"),
        (lambda: optim.SGD(lr=math.nan), "but is nan"),
        (lambda: optim.SGD(Net().parameters()), "takes no parameters"),
        (lambda: optim.SGD(nesterov=True), "nesterov should be False without momentum"),
        (lambda: optim.Adam(betas=(0.9, 1)), "betas should be two numbers"),
        (lambda: optim.AdamW(weight_decay="0.1"), "weight_decay should be a number"),
        (lambda: optim.RMSprop(centered="no"), "centered should be True or False"),
        (lambda: descent(optim.SGD(lambda step: math.cos(step))), "cannot become a Python number"),
        (lambda: descent(optim.SGD(lambda step: min(1, step))), "Use where"),
        (lambda: descent(optim.SGD(lambda step: None)), "should give one number, but gives NoneType"),
        (lambda: descent(optim.SGD), "got the class"),
        (lambda: descent(torch.optim.SGD(Net().parameters())), "got torch.optim"),
        (lambda: descent(optim.SGD(), clip_norm=0), "clip_norm should be a number above 0"),
        (lambda: descent(optim.SGD(), accumulate=1.5), "accumulate should be a whole number"),
    ],
)
def test_a_bad_setting_is_refused_by_name(make, message):
    with pytest.raises(DecompError, match=message):
        make()
