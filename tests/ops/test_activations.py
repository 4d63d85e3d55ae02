"""prelu, activation and their gradients, traced once with every size dynamic, against PyTorch in float64."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from numpy.testing import assert_array_equal

import decomp
from decomp import ShapeError, ops
from tests.ops.comparing import assert_equal_arrays, evaluate, lowered, torch_vjp

KINDS = {
    "none": torch.clone, "relu": F.relu, "relu1": F.hardtanh, "relu6": F.relu6, "tanh": torch.tanh,
    "sigmoid": torch.sigmoid,
}  # fmt: skip


def dynamic(rank):
    return f"f64[{', '.join(f'n{axis}' for axis in range(rank))}]"


def on_and_between_kinks(rng, rank):
    return np.asarray(rng.integers(-16, 16, rng.choice([0, 1, 1, 2, 3, 17], rank)) / 2)


def prelu_step(rank, backend, weight="f64[W]"):
    return lowered(
        lambda x, w, g: (ops.prelu(x, w), *ops.prelu_grad(x, w, g)), backend, x=dynamic(rank), w=weight, g=dynamic(rank)
    )


@pytest.mark.parametrize("rank", range(6))
def test_one_prelu_graph_matches_pytorch_with_one_slope_or_one_for_each_channel(backend, rank):
    step, rng = prelu_step(rank, backend), np.random.default_rng(rank)
    for trial in range(30):
        x = on_and_between_kinks(rng, rank)
        weight = rng.standard_normal(x.shape[1] if rank > 1 and trial % 3 else 1)
        leaves = [torch.tensor(each, requires_grad=True) for each in (x, weight)]
        out, g = F.prelu(*leaves), np.asarray(rng.standard_normal(x.shape))
        for ours, theirs in zip(step(x, weight, g), (out, *torch.autograd.grad(out, leaves, torch.tensor(g)))):
            assert_equal_arrays(ours, theirs.numpy(force=True))


@pytest.mark.parametrize(
    ("weight", "expected"), [(0.5, -6), ([[0.5, 0.5]], [[-4, -2]]), ([[0.5], [0.5]], [[-1], [-5]])]
)
def test_the_gradient_of_a_weight_has_the_weights_shape(weight, expected):
    x = np.array([[-1.0, 7], [-3, -2]])
    _, weight_grad = evaluate(ops.prelu_grad, x, weight, np.ones((2, 2)))
    assert_array_equal(weight_grad, np.array(expected, float), strict=True)


def test_prelu_takes_the_slope_at_zero_and_keeps_an_infinite_gradient_from_a_weight_that_was_not_used(backend):
    _, x_grad, weight_grad = prelu_step(2, backend)([[0.0, 1, -2]], [0.25, 0.5, 2], [[4, np.inf, 3]])
    assert (x_grad.tolist(), weight_grad.tolist()) == ([[1, np.inf, 6]], [0, 0, -6])


def test_a_wrong_number_of_slopes_is_refused_when_the_graph_runs(backend):
    with pytest.raises(ShapeError, match=r"(?s)prelu.*one for each channel.*W = 2"):
        prelu_step(2, backend)(np.ones((2, 3)), np.ones(2), np.ones((2, 3)))


@pytest.mark.parametrize("rank", [0, 1, 4])
def test_one_activation_graph_matches_pytorch_for_every_kind(backend, rank):
    def step(x, g):
        outs = {kind: ops.activation(x, kind=kind) for kind in KINDS}
        return {kind: (out, ops.activation_grad(out, g, kind=kind)) for kind, out in outs.items()}

    run, rng = lowered(step, backend, x=dynamic(rank), g=dynamic(rank)), np.random.default_rng(rank)
    for _ in range(12):
        x = on_and_between_kinks(rng, rank)
        for kind, function in KINDS.items():
            out, g, x_grad = torch_vjp(function, x, rng)
            results = run(x, g)
            assert_equal_arrays(results[f"{kind}.0"], out)
            assert_equal_arrays(results[f"{kind}.1"], x_grad)


@pytest.mark.parametrize(
    ("kind", "expected"), [("relu", [0, 0, 1, 1, 1, 1]), ("relu1", [0, 1, 1, 0, 0, 1]), ("relu6", [0, 0, 1, 1, 0, 1])]
)
def test_a_clamp_stops_even_an_infinite_gradient_at_its_bounds_and_passes_it_at_nan(kind, expected):
    out = np.array([-1, 0, 0.5, 1, 6, np.nan])
    x_grad = evaluate(lambda out, g: ops.activation_grad(out, g, kind=kind), out, np.full(6, np.inf))
    assert_array_equal(x_grad, np.where(expected, np.inf, 0))


def test_no_activation_costs_no_op():
    graph = decomp.trace(lambda out, g: ops.activation_grad(out, g, kind="none"), out="f16[N]", g="f16[N]")
    assert decomp.decompose(graph).op_counts() == {}


def test_the_gradient_of_elu_is_the_same_from_its_input_and_from_its_result():
    def both(x, g):
        attrs = dict(alpha=1.5, scale=2, input_scale=0.5)
        return ops.elu_grad(x, None, g, **attrs), ops.elu_grad(None, ops.elu(x, **attrs), g, **attrs)

    for x_grad in evaluate(both, [-2.0, 0, 3], np.ones(3)):
        assert_equal_arrays(x_grad, np.array([1.5 / np.e, 1.5, 2]))
