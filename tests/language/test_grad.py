"""`decomp.grad`, and how it chooses between written and derived gradients, against paper or PyTorch."""

import math

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

import decomp
import primitives as p
from decomp import DecompError, ShapeError, decompose, grad, gradient_of, op, ops, trace
from primitives.ir.builder import Builder
from primitives.ir.mapping import map_nodes


def run(graph, *arrays):
    return decomp.compile(graph, backend="numpy")(*arrays)


@op
def cubed_times(x, y):
    return x * x * x * y


def test_outputs_follow_wrt_and_an_unused_input_gets_zeros():
    graph = trace(lambda x, y, n, z: {"loss": x * y}, x="f64[]", y="f64[]", n="i64[]", z="f16[N]")
    assert grad(graph).output_names == ("loss", "x.grad", "y.grad", "z.grad")
    assert grad(graph, wrt=["y", "x"]).output_names == ("loss", "y.grad", "x.grad")
    _, x_grad, y_grad, z_grad = run(grad(graph), 2, 3, 0, np.ones(2, np.float16))
    assert (x_grad, y_grad, z_grad.tolist(), z_grad.dtype) == (3, 2, [0, 0], np.float16)
    assert graph.output_names == ("loss",)


def test_a_frozen_input_is_left_out_unless_it_is_named():
    with Builder() as builder:
        loss = builder.input("w", "f64[]", np.float64(2)) * builder.input("b", "f64[]", np.float64(3), frozen=True)
    graph = decompose(builder.finish({"loss": loss}))
    assert grad(graph).output_names == ("loss", "w.grad")
    assert run(grad(graph, wrt="b"))["b.grad"] == 2


def test_an_output_that_is_an_input_or_a_constant_has_a_gradient():
    graph = trace(lambda x: {"same": x, "fixed": 1.5}, x="f32[]")
    assert [run(grad(graph, of), 4)["x.grad"] for of in ("same", "fixed")] == [1, 0]


@pytest.mark.parametrize("between", [lambda graph: graph, decompose], ids=["composite", "decomposed"])
def test_grad_works_on_its_own_result_and_a_taken_name_gains_another_suffix(between):
    graph, name = trace(lambda x: cubed_times(x, cubed_times(x, 1.0)), x="f64[]"), None
    for order in range(1, 5):
        graph = grad(between(graph), of=name)
        name = "x" + ".grad" * order
        assert graph.output_names[-1] == name
    assert run(graph, 2) == tuple(math.perm(6, order) * 2 ** (6 - order) for order in range(5))


def test_the_result_holds_composite_grad_ops_that_keep_leaves_whole():
    graph = grad(trace(lambda x: ops.amax(cubed_times(x, x)), x="f64[N]"))
    kept = {"amax_grad", "cubed_times_grad"}
    assert decompose(graph, keep=kept).op_counts().keys() - p.NAMES == kept
    assert run(decompose(graph, keep=kept), [1, 2])["x.grad"].tolist() == [0, 32]


def test_no_gradient_passes_integers_floor_or_stop_gradient():
    graph = trace(lambda x: x * (x.astype("i64").astype("f64") + p.floor(x) + p.stop_gradient(x)), x="f64[]")
    assert run(grad(graph), 2.5)["x.grad"] == 6.5


def test_a_branch_that_the_output_does_not_use_adds_no_nan():
    @op(outputs=("same", "logarithm"))
    def with_logarithm(x):
        return x, p.log(x)

    assert run(grad(trace(with_logarithm, x="f64[]")), 0)["x.grad"] == 1


@pytest.mark.parametrize(("a", "b"), [(3, 3), (1, 3), (3, 1), (0, 1), (1, 1)])
def test_one_gradient_graph_serves_every_run_time_broadcast(a, b):
    graph = grad(trace(lambda x, y: p.reduce_sum(cubed_times(x, y)), x="f64[A]", y="f64[B]"))
    x, y = (torch.arange(1.0, n + 1, dtype=torch.float64, requires_grad=True) for n in (a, b))
    _, *results = run(graph, x.detach().numpy(), y.detach().numpy())
    for result, expected in zip(results, torch.autograd.grad((x**3 * y).sum(), (x, y)), strict=True):
        assert_allclose(result, expected.numpy(), strict=True)


def test_a_gradient_penalty_through_convolution_matches_pytorchs_double_backward():
    def critic(x, w):
        return p.reduce_sum(ops.amax(p.tanh(ops.conv(x, w, stride=2, padding=1)), axis=(2, 3)))

    first = grad(trace(critic, x="f64[N, 2, H, W]", w="f64[3, 2, 3, 3]"), wrt="x")
    with Builder() as builder:
        values = map_nodes(first.nodes, builder.adopt_inputs(first))
        penalty = p.reduce_sum(values[first.outputs["x.grad"]] ** 2)
    second = grad(builder.finish({"penalty": penalty}))
    torch.manual_seed(0)
    for shape in [(2, 2, 5, 4), (1, 2, 1, 1)]:
        x, w = (torch.randn(each, dtype=torch.float64, requires_grad=True) for each in (shape, (3, 2, 3, 3)))
        (slope,) = torch.autograd.grad(torch.conv2d(x, w, None, 2, 1).tanh().amax((2, 3)).sum(), x, create_graph=True)
        _, *results = run(second, x.detach().numpy(), w.detach().numpy())
        for result, expected in zip(results, torch.autograd.grad(slope.square().sum(), (x, w)), strict=True):
            assert_allclose(result, expected, atol=1e-12)


@pytest.mark.parametrize(
    ("options", "error", "complaint"),
    [
        ({}, ShapeError, r"the output vector is f32\[N\]"),
        (dict(of="count"), ShapeError, "needs a floating scalar"),
        (dict(of="los"), DecompError, "no output called los"),
        (dict(of="loss", wrt=["y"]), DecompError, "no input called y"),
        (dict(of="loss", wrt=["n"]), ShapeError, r"n is i64\[\], so it has no gradient"),
        (dict(of="loss", wrt=["x", "x"]), DecompError, "twice"),
        (dict(of="loss", wrt=0), DecompError, "wrt should"),
        (dict(of="loss", wrt=[["x"]]), DecompError, "wrt should"),
    ],
)
def test_a_wrong_request_names_its_cause(options, error, complaint):
    graph = trace(lambda x, n: {"vector": x, "count": n, "loss": p.reduce_sum(x)}, x="f32[N]", n="i64[]")
    with pytest.raises(error, match=complaint):
        grad(graph, **options)


def test_a_written_gradient_beats_the_body_and_the_rest_is_derived():
    @op
    def rounded_times(x, y):
        return p.floor(x) * y

    @gradient_of(rounded_times, wrt="x")
    def rounded_times_grad(y, out_grad):
        return out_grad * y

    graph = grad(trace(rounded_times, x="f64[]", y="f64[]"))
    assert {"rounded_times_grad", "rounded_times_vjp"} <= graph.op_counts().keys()
    assert run(graph, 2.5, 3) == (6, 3, 2)


def test_a_written_gradient_for_one_result_is_added_to_the_derived_one_for_another():
    @op(outputs=("out", "square"))
    def floor_and_square(x):
        return p.floor(x), x * x

    @gradient_of(floor_and_square)
    def floor_and_square_grad(out_grad):
        return out_grad

    assert run(grad(trace(lambda x: p.add(*floor_and_square(x)), x="f64[]")), 2.5)["x.grad"] == 1 + 5


def test_a_gradient_op_with_no_body_is_derived():
    @op
    def weighted_power(x, y, *, power):
        return x**power * y

    @gradient_of(weighted_power)
    def weighted_power_grad(x, y, out_grad, *, power, output_mask=(True, True)):
        """Derived."""

    types = dict(x="f64[]", y="f64[]", g="f64[]")
    assert run(trace(lambda x, y, g: weighted_power_grad(x, y, g, power=3), **types), 2, 5, 10) == (600, 80)
    masked = trace(lambda x, y, g: weighted_power_grad(x, y, g, power=3, output_mask=(False, True)), **types)
    assert run(masked, 2, 5, 10) == (80,)


def test_a_written_gradient_overrides_a_derived_one_that_was_already_used():
    @op
    def late_floor(x):
        return p.floor(x)

    @op
    def holds_late_floor(x):
        return late_floor(x)

    graph = trace(holds_late_floor, x="f64[]")
    assert run(grad(graph), 2.5)["x.grad"] == 0

    @gradient_of(late_floor)
    def late_floor_grad(out_grad):
        return out_grad

    assert run(grad(graph), 2.5)["x.grad"] == 1


def test_a_written_gradient_of_the_wrong_shape_is_refused():
    @op
    def total_of(x):
        return p.reduce_sum(x)

    @gradient_of(total_of)
    def total_of_grad(out_grad):
        return out_grad

    with pytest.raises(ShapeError, match=r"gradient of total_of's input 0 should be f64\[N\]"):
        grad(trace(total_of, x="f64[N]"))


@pytest.mark.parametrize(
    ("forward", "body", "complaint"),
    [
        (cubed_times, lambda x, g: x, "among them out_grad"),
        (cubed_times, lambda z, out_grad: z, "nothing fills z"),
        (cubed_times, lambda out_grad, *, axis: out_grad, "nothing fills axis"),
        (cubed_times, lambda x, out_grad: None, "with no body, it needs y too"),
        (ops.amax, lambda out_grad: out_grad, "already has the gradient op amax_grad"),
        (p.exp, lambda out_grad: out_grad, "takes a composite op"),
    ],
)
def test_a_gradients_signature_is_checked_against_its_forward_op(forward, body, complaint):
    with pytest.raises(DecompError, match=complaint):
        gradient_of(forward)(body)
