"""A loss on a gradient, through convolution, interpolation and pooling, against PyTorch's double backward."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import decomp
from tests.frontends.torch.compare import assert_matches_eager, randn, run, with_gradients
from tests.models.zoo import eager_step

DYNAMIC = [{0: "B", 2: "H", 3: "W"}]


class Penalty(nn.Module):
    def __init__(self):
        super().__init__()
        self.critic = nn.Sequential(
            nn.Conv2d(2, 4, 3, stride=2, padding=1), nn.GroupNorm(2, 4), nn.PReLU(4),
            nn.Upsample(scale_factor=1.5, mode="bilinear"), nn.MaxPool2d(2), nn.Conv2d(4, 4, 2, groups=2), nn.Tanh(),
            nn.ConvTranspose2d(4, 3, 2, stride=2), nn.AvgPool2d(3, 2, 1), nn.Softplus(), nn.AdaptiveAvgPool2d(2),
        ).double()  # fmt: skip

    def forward(self, images):
        images = images.detach().requires_grad_()
        (slope,) = torch.autograd.grad(self.critic(images).amax(1).sum(), images, create_graph=True)
        return F.mse_loss(slope.flatten(1).norm(dim=1), images.new_ones(images.shape[0]))


def by_autograd(module, example):
    return decomp.from_torch(module, example, DYNAMIC, backward=True)


def by_our_autodiff(module, example):
    return decomp.grad(decomp.from_torch(module, example, DYNAMIC))


def by_our_autodiff_of_primitives(module, example):
    return decomp.grad(decomp.decompose(decomp.from_torch(module, example, DYNAMIC)))


@pytest.mark.parametrize("differentiate", [by_autograd, by_our_autodiff, by_our_autodiff_of_primitives])
def test_a_gradient_penalty_matches_double_backward_at_other_sizes(differentiate, backend):
    module = Penalty()
    graph = differentiate(module, [randn(2, 2, 8, 10)])
    for images in (randn(3, 2, 11, 7), randn(1, 2, 6, 13)):
        results, expected = run(graph, [images], backend), eager_step(module, [images])
        np.testing.assert_allclose(results[0], expected.pop("loss"), 1e-9)
        for name, theirs in expected.items():
            np.testing.assert_allclose(results[name], theirs, 1e-7, 1e-12, err_msg=name)


LAYERS = {
    "grouped": lambda x, w, b: F.conv2d(x, w, b, stride=2, groups=2),
    "transposed": lambda x, w, b: F.conv_transpose2d(x, w, b, stride=2, output_padding=1, groups=2),
    "batch norm": lambda x, w, b: F.batch_norm(x, None, None, w[:, 0, 0, 0], b, training=True),
    "frozen batch norm": lambda x, w, b: F.batch_norm(x, b.detach(), b.detach().exp(), w[:, 0, 0, 0], b),
    "instance norm": lambda x, w, b: F.instance_norm(x, weight=w[:, 0, 0, 0], bias=b),
}


@pytest.mark.parametrize("layer", LAYERS.values(), ids=LAYERS)
def test_every_gradient_of_a_layer_can_be_differentiated_by_autograd(layer):
    def slopes(*inputs):
        grads = torch.autograd.grad(layer(*inputs).sin().sum(), inputs, create_graph=True)
        return torch.cat([grad.flatten() for grad in grads])

    parameters = randn(4, 2, 2, 2), randn(4)
    example, other = ([randn(*shape), *parameters] for shape in ((2, 4, 5, 6), (1, 4, 4, 7)))
    assert_matches_eager(with_gradients(slopes), example, [*DYNAMIC, None, None], [other])
