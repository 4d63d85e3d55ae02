"""Calling a graph inside a trace."""

import numpy as np
import pytest

import decomp
from decomp import ops
from primitives import constant
from primitives.checks import require
from primitives.ir.builder import Builder
from shape_infer import le


def run(graph, *args, **kwargs):
    return [each.tolist() for each in decomp.compile(graph, backend="numpy")(*args, **kwargs)]


def affine(weight=(2.0, 3.0)):
    with Builder() as builder:
        x = builder.input("x", "f64[N, 2]")
        weight = builder.input("weight", "f64[2]", np.array(weight))
        shift = builder.input("shift", "f64[]", np.array(1.0), frozen=True)
        require(le(x.shape[0], 4), "It takes four rows at most.")
        return builder.finish({"y": x * weight + shift, "flat": x.reshape(2 * x.shape[0])})


def test_a_model_is_given_a_loss_and_its_weights_are_trained():
    model = affine()
    step = decomp.grad(decomp.trace(lambda rows: ops.sum(model(rows)["y"]), rows="f64[B, 2]"))
    assert step.input_names == ("rows", "weight", "shift")
    assert step.output_names == ("out0", "rows.grad", "weight.grad")
    assert run(step, [[1, 10], [2, 20]]) == [100, [[2, 3], [2, 3]], [3, 30]]


def test_sizes_and_requirements_are_those_of_the_call():
    model = affine()
    graph = decomp.trace(lambda x: model(x[::2])[1], x="f64[N, 2]")
    assert run(graph, np.arange(6.0).reshape(3, 2)) == [[0, 1, 4, 5]]
    assert len(run(graph, np.zeros((8, 2)))[0]) == 8
    with pytest.raises(decomp.ShapeError, match="four rows at most"):
        run(graph, np.zeros((9, 2)))


def test_sizes_that_swap_names_or_are_multiples_are_bound():
    inner = decomp.trace(lambda x: x.reshape(x.shape[0], x.shape[1] // 2, 2)[..., 0], x="f64[A, 2*B]")
    graph = decomp.trace(lambda x: inner(x), x="f64[B, A]")
    assert run(graph, [[1, 2, 3, 4]]) == [[[1, 3]]]
    with pytest.raises(decomp.ShapeError):
        run(graph, [[1, 2, 3]])


def test_two_calls_share_the_weights():
    model = affine()
    twice = decomp.trace(lambda x: ops.sum(model(model(x)[0])[0]), x="f64[1, 2]")
    assert run(decomp.grad(twice, wrt="weight"), [[1, 1]]) == [20, [5, 7]]


def test_other_weights_of_the_same_name_are_refused_unless_they_are_passed():
    student, teacher = affine(), affine((5.0, 5.0))
    with pytest.raises(decomp.DecompError, match="another input called weight"):
        decomp.trace(lambda x: teacher(x)[0] - student(x)[0], x="f64[1, 2]")
    fixed = decomp.trace(lambda x: teacher(x, weight=constant([5.0, 5.0]))[0] - student(x)[0], x="f64[1, 2]")
    assert run(fixed, [[1, 1]]) == [[[3, 2]]]


def test_each_call_draws_its_own_mask_and_its_gradient_agrees():
    def noisy(x):
        kept = ops.dropout(x, p=0.5)[0]
        return ops.sum(kept), kept

    step = decomp.grad(decomp.trace(noisy, x="f64[N]"))
    graph = decomp.trace(lambda x: [*step(x)[1:], *step(x)[1:], ops.dropout(x, p=0.5)[0]], x="f64[64]")
    first, first_grad, second, second_grad, third = run(graph, np.ones(64))
    assert (first, second) == (first_grad, second_grad)
    assert first != second != third != first


@pytest.mark.parametrize(
    ("type", "complaint"), [("f32[N, 2]", "dtype f64"), ("f64[N]", r"f64\[N, 2\]"), ("f64[N, 3]", r"f64\[N, 2\]")]
)
def test_an_argument_of_the_wrong_type_is_named(type, complaint):
    with pytest.raises(decomp.ShapeError, match=f"Input x should .*{complaint}"):
        decomp.trace(lambda x: affine()(x), x=type)


def test_a_call_on_arrays_points_to_compile():
    with pytest.raises(decomp.DecompError, match=r"decomp\.compile"):
        affine()(np.zeros((1, 2)))
