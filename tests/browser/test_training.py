"""Exported training steps follow `Trainer` in onnxruntime-web, on batches of changing size."""

import pytest
import torch
from torch import nn

import decomp
from decomp import optim
from primitives import cos, where
from tests.browser.web_runtime import assert_follows_trainer

pytestmark = pytest.mark.browser

BATCH_SIZES = [8, 3, 16, 2, 5, 11, 7, 4, 9, 6] * 2


class Classifier(nn.Sequential):
    def forward(self, x, labels):
        return nn.functional.cross_entropy(super().forward(x), labels)


def step_and_batches(model, *shape, dtype=torch.float32):
    batches = [(torch.randn(size, *shape, dtype=dtype), torch.randint(4, (size,))) for size in BATCH_SIZES]
    step = decomp.from_torch(model.to(dtype), batches[0], dynamic=[{0: "B"}, {0: "B"}], backward=True)
    return step, [{"x": x.numpy(), "labels": labels.numpy()} for x, labels in batches]


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


def test_a_convolutional_net_with_batch_norm_dropout_and_a_frozen_layer(web):
    model = Classifier(
        nn.Conv2d(3, 16, 3, padding=1, bias=False), nn.BatchNorm2d(16), nn.ReLU(), nn.MaxPool2d(2), nn.Dropout(0.25),
        nn.Conv2d(16, 16, 3, stride=2), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(),
        frozen := nn.Linear(16, 16), nn.Dropout(0.1), nn.Linear(16, 4),
    )  # fmt: skip
    frozen.requires_grad_(False)
    step, batches = step_and_batches(model, 3, 12, 12)
    train = decomp.with_optimizer(step, optim.AdamW(lr=0.01))
    assert {"seed.new", "1.running_var.new"} <= set(train.outputs) and "9.weight.new" not in train.outputs
    assert_follows_trainer(web, train, batches)


def warm_up_and_cosine(step):
    return 0.005 * where(step < 2, (step + 1) / 2, 1 + cos(step * 0.3))


OPTIMIZERS = {
    "SGD": optim.SGD(lr=warm_up_and_cosine, momentum=0.9, nesterov=True, weight_decay=0.01),
    "Adam": optim.Adam(lr=lambda step: 0.01 * 0.9**step, amsgrad=True, weight_decay=0.01),
    "AdamW": optim.AdamW(lr=warm_up_and_cosine),
    "RMSprop": optim.RMSprop(lr=lambda step: 0.002 / (1 + step // 2), momentum=0.5, centered=True),
    "Adagrad": optim.Adagrad(lr=0.05, lr_decay=0.1, initial_accumulator_value=0.1),
    "groups": {"*.bias": optim.SGD(lr=0.1, momentum=0.5, dampening=0.1), "*": optim.AdamW()},
}


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-4), (torch.float64, 1e-6)], ids=["f32", "f64"])
@pytest.mark.parametrize("name", OPTIMIZERS)
def test_each_optimizer_with_a_schedule_clipping_and_accumulation(web, name, dtype, tolerance):
    step, batches = step_and_batches(Classifier(nn.Linear(6, 8), nn.Tanh(), nn.Linear(8, 4)), 6, dtype=dtype)
    train = decomp.with_optimizer(step, OPTIMIZERS[name], clip_norm=0.5, accumulate=3)
    assert_follows_trainer(web, train, batches, tolerance)


def test_a_step_without_an_optimizer_is_refused(web):
    step, _ = step_and_batches(Classifier(nn.Linear(6, 4)), 6)
    with pytest.raises(Exception, match=r"has no output 0\.\w+\.new\. Export the graph from with_optimizer"):
        web.load(step)
