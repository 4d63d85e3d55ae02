"""A file with external state trains in another runtime as `Trainer` does, fed only from its companion."""

from functools import cache

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from safetensors.numpy import load_file
from torch import nn

import decomp
from decomp import optim
from decomp.foreign.runtimes import load_exported
from tests.exporters.routes import in_openvino
from tests.models.zoo import ZOO
from tests.sweeps import sweep

RUNTIMES = ["onnxruntime", "openvino", "xla"]


class Classifier(nn.Module):
    """Its frozen layer is square, and lies between trained ones, so it is used both plain and transposed."""

    def __init__(self):
        super().__init__()
        self.features = nn.Sequential(
            nn.Conv2d(1, 4, 3, padding=1, bias=False), nn.BatchNorm2d(4), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten()
        )
        self.frozen, self.dropout, self.head = (
            nn.Linear(16, 16).requires_grad_(False),
            nn.Dropout(0.3),
            nn.Linear(16, 3),
        )

    def forward(self, images, labels):
        return F.cross_entropy(self.head(self.dropout(self.frozen(self.features(images)).tanh())), labels)


def batches(*sizes):
    """An image's class is its brightest row."""
    rng = np.random.default_rng(0)
    for size in sizes:
        images = rng.standard_normal((size, 1, 4, 4), np.float32)
        yield {"images": images, "labels": images[:, 0, :3].sum(-1).argmax(-1)}


@cache
def classifier_step():
    with torch.random.fork_rng():
        torch.manual_seed(0)
        example = tuple(map(torch.tensor, next(batches(5)).values()))
        return decomp.from_torch(Classifier(), example, [{0: "B"}, {0: "B"}], backward=True)


def assert_trains_alike(train, runtime, folder, batches):
    """Returns the losses."""
    path = folder / ("train.mlir" if runtime == "xla" else "train.onnx")
    decomp.export(train, path, target="openvino" if runtime == "openvino" else None, state="external")
    run = in_openvino(path) if runtime == "openvino" else load_exported(path, runtime)
    state, trainer, losses = load_file(folder / "train.safetensors"), decomp.Trainer(train, "numpy"), []
    for batch in batches:
        fed = batch | state
        results = dict(zip(train.outputs, run({name: fed[name] for name in train.inputs if name in fed}), strict=True))
        state = {name: results[f"{name}.new"] for name in state}
        losses.append(results["loss"])
        assert losses[-1] == pytest.approx(trainer(**batch)["loss"], rel=1e-4)
    assert state.keys() == trainer.state.keys()
    for name, wanted in trainer.state.items():
        np.testing.assert_allclose(state[name], wanted, rtol=1e-3, atol=1e-4, err_msg=name, strict=True)
    return losses


@pytest.mark.parametrize("runtime", RUNTIMES)
def test_a_net_with_batch_norm_dropout_and_a_frozen_layer_gives_the_trainers_losses(runtime, tmp_path):
    train = decomp.with_optimizer(classifier_step(), optim.AdamW(lr=lambda step: 0.05 * 0.97**step), clip_norm=1.0)
    losses = assert_trains_alike(train, runtime, tmp_path, batches(*[32, 19] * 15))
    assert np.mean(losses[-5:]) < 0.9 * np.mean(losses[:5])


OPTIMIZERS = {
    "sgd": (optim.SGD(lr=0.1, momentum=0.9, dampening=0.2, weight_decay=0.01), {}),
    "nesterov": (optim.SGD(lr=0.1, momentum=0.9, nesterov=True), dict(accumulate=3)),
    "amsgrad": (optim.Adam(lr=0.01, amsgrad=True), dict(accumulate=2, clip_norm=0.1)),
    "rmsprop": (optim.RMSprop(lr=0.003, momentum=0.5, centered=True), {}),
    "adagrad": (optim.Adagrad(lr=0.05, lr_decay=0.1), {}),
    "groups": ({"head.*": optim.Adam(lr=lambda step: 0.01 / (1 + step)), "features.*": optim.SGD(lr=0.1)}, {}),
}


@pytest.mark.parametrize("name", OPTIMIZERS)
@pytest.mark.parametrize("runtime", ["onnxruntime", sweep("openvino")])
def test_each_optimizer_does(name, runtime, tmp_path):
    optimizer, options = OPTIMIZERS[name]
    train = decomp.with_optimizer(classifier_step(), optimizer, **options)
    assert_trains_alike(train, runtime, tmp_path, batches(8, 3, 1, 8, 5, 16, 2))


@pytest.mark.sweep
@pytest.mark.parametrize("name", ZOO)
@pytest.mark.parametrize("runtime", ["onnxruntime", "openvino"])
def test_each_model_does_with_every_other_matrix_frozen(name, runtime, tmp_path):
    model = ZOO[name]
    module = model.build(dropout=0.1)
    # MobileNet has so many kinks that one rounding in its input often moves a gradient by several percent.
    for path, layer in list(module.named_modules(remove_duplicate=False)):
        if isinstance(layer, nn.ReLU6):
            module.set_submodule(path, nn.SiLU())
    for parameter in [each for each in module.parameters() if each.ndim > 1][1::2]:
        parameter.requires_grad_(False)
    step = decomp.from_torch(module, model.inputs(**model.traced), dynamic=model.dynamic, backward=True)
    train = decomp.with_optimizer(step, optim.SGD(lr=0.01, momentum=0.9), clip_norm=0.1)
    arrays = (map(torch.Tensor.numpy, model.inputs(**sizes)) for sizes in model.others[:3])
    assert_trains_alike(train, runtime, tmp_path, (dict(zip(train.inputs, each)) for each in arrays))
