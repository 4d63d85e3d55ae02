"""Second derivatives, forward mode and `torch.func`, at sizes other than the example's."""

from functools import partial

import pytest
import torch
import torch.nn.functional as F
from torch.autograd import forward_ad, functional
from torch.func import grad, hessian, jacfwd, jacrev, jvp, vjp, vmap

import decomp
from tests.frontends.torch.compare import assert_matches_eager, randn, with_gradients

KERNEL, WEIGHT = randn(4, 4, 3, 3), randn(4, 4)


def check(fn):
    """`fn` takes `[B, 4, T, 4]` and `[4, 4]`."""
    example, *others = ([randn(batch, 4, length, 4), WEIGHT] for batch, length in ((3, 5), (2, 6), (1, 3)))
    assert_matches_eager(fn, example, [{0: "B", 2: "T"}, None], others)


def kernel(w):
    return KERNEL * w[..., None, None]


def classes(x):
    return (x.detach().abs() * 3).long() % 4


LAYERS = {
    "linear": lambda x, w: 2 * F.gelu(F.linear(x[:, 0].sin(), w, w[0])) / x.shape[2],
    "convolution": lambda x, w: F.conv2d(x, kernel(w)[:, :2], w[0], stride=2, padding=1, groups=2),
    "transposed convolution": lambda x, w: F.conv_transpose2d(x, kernel(w), None, 2, 1, output_padding=1),
    "embedding": lambda x, w: F.embedding(classes(x), w, padding_idx=1) * x[..., None],
    "norms": lambda x, w: F.group_norm(F.layer_norm(x, (4,), w[0], w[1]), 2, w[2], w[3]),
    "batch norm": lambda x, w: F.batch_norm(x, None, None, w[0], w[1], training=True),
    "glu": lambda x, w: F.glu(x @ w),
    "resizing": lambda x, w: F.interpolate(F.max_pool2d(F.pad(x @ w, (1, 1, 1, 1), "reflect"), 2), scale_factor=2),
    "pieces": lambda x, w: torch.cat([(x @ w)[:, :, 1:], x], 2).roll(1, 2).repeat(1, 2, 1, 1).max(1).values,
    "a write to a view": lambda x, w: (y := x @ w, y[:, :, 1:].mul_(2))[0].index_select(1, torch.tensor([1, 0, 1])),
    "cross entropy": lambda x, w: F.cross_entropy(x @ w, classes(x[:, 0]), WEIGHT[0].abs(), ignore_index=2),
}


def loss(layer, x, w):
    return layer(x, w).sin().sum()


def gradient_penalty(layer, *inputs):
    inputs = [each.detach().requires_grad_() for each in inputs]
    slopes = torch.autograd.grad(loss(layer, *inputs), inputs, create_graph=True)
    return torch.autograd.grad(sum(each.square().sum() for each in slopes), inputs)


def hessian_times_vector(layer, x, w):
    return jvp(grad(partial(loss, layer), (0, 1)), (x, w), (x.cos(), w.cos()))


def per_sample_gradients(layer, x, w):
    return vmap(grad(lambda x, w: loss(layer, x[None], w), (0, 1)), (0, None))(x, w)


@pytest.mark.parametrize("transform", [gradient_penalty, hessian_times_vector, per_sample_gradients])
@pytest.mark.parametrize("layer", LAYERS.values(), ids=LAYERS)
def test_a_transformed_layer_matches_eager(layer, transform):
    check(partial(transform, layer))


def sampled(x, w, **options):
    return F.grid_sample(x, (x @ w)[..., :2].sin() * 1.5, **options)


@pytest.mark.parametrize(
    ("mode", "padding_mode", "align_corners"),
    [("bilinear", "zeros", False), ("bilinear", "reflection", True), ("nearest", "border", False),
     ("bicubic", "reflection", False), ("bicubic", "zeros", True)],
)  # fmt: skip
def test_grid_sample_has_second_derivatives(mode, padding_mode, align_corners):
    check(
        partial(gradient_penalty, partial(sampled, mode=mode, padding_mode=padding_mode, align_corners=align_corners))
    )


def network(x, w):
    return (F.linear(x[:, 0], w) * 2).tanh().sum(1)


def with_dual_tensors(x, w):
    with forward_ad.dual_level():
        return tuple(forward_ad.unpack_dual(network(forward_ad.make_dual(x, x.cos()), w) / 3))


PROGRAMS = {
    "nested jvp": lambda x, w: jvp(lambda x: jvp(lambda x: x * x, (x,), (x.cos(),))[1], (x,), (x.sin(),)),
    "hessian": lambda x, w: hessian(lambda x: (2 * x).sin().sum())(x[:, 0, 0, 0]),
    "a hessian for each sample": lambda x, w: vmap(hessian(lambda point: (w @ point).tanh().sum()))(x[:, 0, 0]),
    "a part with no tangent": lambda x, w: jvp(lambda y: torch.cat([y, x], 1), (x.sin(),), (x.cos(),)),
    "group norm, channels last": with_gradients(lambda x, w: F.group_norm(x.permute(0, 3, 1, 2), 2, w[0], w[1])),
    "jacrev": jacrev(network),
    "jacfwd": jacfwd(network),
    "vjp": lambda x, w: vjp(network, x, w)[1](x[:, 0, 0]),
    "dual tensors": with_dual_tensors,
    "a vectorized jacobian": lambda x, w: functional.jacobian(network, (x, w), vectorize=True),
    "hvp": lambda x, w: functional.hvp(lambda x: network(x, w).sum(), x, x),
    "an ensemble": lambda x, w: vmap(lambda w: F.conv2d(x, kernel(w)))(torch.stack([w, w.cos()])),
    "a kernel for each sample": lambda x, w: vmap(lambda x: F.conv2d(x[None], kernel(x[:, 0])))(x),
    "grad of grad": lambda x, w: grad(lambda w: grad(partial(loss, LAYERS["convolution"]))(x, w).square().sum())(w),
    "grid_sample for each sample": partial(per_sample_gradients, partial(sampled, align_corners=False)),
}


@pytest.mark.parametrize("fn", PROGRAMS.values(), ids=PROGRAMS)
def test_a_program_of_transforms_matches_eager(fn):
    check(fn)


def test_a_rule_of_pytorchs_that_takes_static_sizes_is_refused_with_its_op_and_line():
    with pytest.raises(decomp.UnsupportedOpError, match=r"(?s)matmul .*test_higher_order.py:\d+.*dynamic sizes"):
        check(lambda x, w: functional.jacobian(lambda w: x @ w, w, vectorize=True, strategy="forward-mode"))
