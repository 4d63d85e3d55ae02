"""Patterns that have several results."""

import pytest
from numpy.testing import assert_allclose

import decomp
import primitives as p
from decomp import DecompError, decompose, ops, rule, trace
from tests.rewrite.fusing import (
    LINEAR,
    as_captured,
    fused,
    fusing,
    obstacle,
    run,
)

pytestmark = pytest.mark.usefixtures("forget_new_ops")


def linear_backward(x, w, g):
    return g @ w, g.T @ x, ops.sum(g, axis=0)


GRADIENTS = dict(x="f32[N, 4]", w="f32[4, 4]", g="f32[N, 4]")


@pytest.mark.parametrize(
    ("function", "count"),
    [
        (linear_backward, 1),
        (lambda x, w, g: (p.reduce_sum(g, 0), x.T @ g, g @ w.T), 1),
        (lambda x, w, g: (g @ w, g.T @ x), 1),
        (lambda x, w, g: (p.exp(g @ w), g.T @ p.sin(x), ops.sum(g, axis=0, keepdim=True)), 1),
        (lambda x, w, g: (g.T @ x, ops.sum(g, axis=0)), 0),
        (lambda x, w, g: (g @ w, p.exp(g).T @ x, ops.sum(g, axis=0)), 0),
        (lambda x, w, g: g.T @ p.sin(g @ w), 0),
    ],
)
def test_several_results_are_found_in_any_order_if_one_node_can_give_them(function, count):
    assert len(fused(linear_backward, function, GRADIENTS)) == count


def test_a_forward_product_does_not_take_the_weights_gradient_from_the_other_gradients():
    def function(x, w, g):
        return x @ w.T, *linear_backward(x, w, g)

    rules = [fusing(linear_backward)]
    low = decompose(trace(function, **GRADIENTS), keep={"linear_backward"}, rules=rules)
    assert low.op_counts() == {"linear_backward": 1, "matmul": 1, "transpose": 1}


def test_a_sum_along_another_axis_is_not_a_result_of_the_pattern():
    """The other two are fused, and the sum is still right."""
    types = dict.fromkeys("xwg", "f32[4, 4]")
    assert fused(linear_backward, lambda x, w, g: (g @ w, g.T @ x, ops.sum(g, axis=1)), types)


def test_a_fused_op_may_give_the_backward_pass_its_intermediate():
    def with_intermediate(x, w, b):
        return ops.gelu(x @ w + b), x @ w + b

    step = decomp.grad(trace(lambda x, w, b: p.reduce_sum(ops.gelu(as_captured(x, w, b))), **LINEAR), wrt=["b"])
    rules = [fusing(with_intermediate)]
    low = decompose(step, keep={"with_intermediate"}, rules=rules)
    assert low.op_counts()["with_intermediate"] == 1 and "matmul" not in low.op_counts()
    for got, wanted in zip(run(low), run(step), strict=True):
        assert_allclose(got, wanted, rtol=1e-5)


def test_results_on_either_side_of_a_read_size_stay_apart():
    def function(x, w, g):
        first = g @ w
        rows = decomp.read_size(p.reduce_sum((x[:, 0] > 0).astype("i64")))
        return first, g.T @ x, p.iota(rows)

    assert not fused(linear_backward, function, GRADIENTS)


@pytest.mark.parametrize(
    ("pattern", "complaint"),
    [
        (lambda x, y: (p.exp(x), p.exp(y)), "should be connected"),
        (lambda x, y: (p.exp(x), x), "or a tuple of them"),
        (lambda x, y: (p.exp(x), x.T), "each should be computed by an op"),
    ],
)
def test_malformed_results_are_refused_where_the_rule_is_defined(pattern, complaint):
    with pytest.raises(DecompError, match=complaint):
        rule(pattern)(lambda x: x)


def test_explain_says_that_an_input_depends_on_a_result():
    why = obstacle(linear_backward, lambda x, w, g: g.T @ (g @ w), GRADIENTS, p.matmul)
    assert "depends on one of its results" in why
