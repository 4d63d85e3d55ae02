"""Each primitive's gradient, traced once with dynamic sizes, against float64 finite differences."""

import random

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import primitives as p
from primitives.ir.builder import current_builder
from primitives.ir.primitive import PRIMITIVES
from primitives.ops.movement import with_size
from shape_infer import evaluate, parse_size
from tests.primitives.support import build, f64, run, run_all


def with_gradients(function):
    """A function that gives `function`'s result, and each input's gradient, from the inputs and the result's."""

    def both(*values):
        *inputs, out_grad = values
        out = function(*inputs)
        grads = {out: out_grad}
        for node in current_builder().nodes[::-1]:
            if node.output in grads and node.op.pullback:
                parts = node.op.pullback(grads[node.output], node.output, *node.inputs, **node.attrs)
                for value, part in zip(node.inputs, parts, strict=True):
                    if part is not None and value.dtype.is_float:
                        grads[value] = grads[value] + part if value in grads else part
        return [out, *(grads.get(value, p.arrays.zeros_like(value)) for value in inputs)]

    return both


def assert_gradients_match_finite_differences(function, types, points):
    forward = build(function, *types)
    backward = build(with_gradients(function), *types, forward.outputs["out0"].type)
    rng = np.random.default_rng(0)
    for sizes in points:
        inputs = [rng.uniform(0.5, 1.5, [evaluate(n, sizes) for n in x.shape]) for x in forward.inputs.values()]
        out_grad = rng.standard_normal(run(forward, *inputs).shape)
        _, *grads = run_all(backward, *inputs, out_grad)
        for number, (x, grad) in enumerate(zip(inputs, grads)):
            direction = 1e-6 * rng.standard_normal(x.shape)
            above, below = (
                run(forward, *inputs[:number], x + step, *inputs[number + 1 :]) for step in (direction, -direction)
            )
            assert grad.shape == x.shape
            assert_allclose(np.sum(grad * direction), np.sum((above - below) * out_grad) / 2, rtol=1e-6, atol=1e-13)


def wrapped(x, count, axis):
    """Indices into `axis` that repeat, `count` of them."""
    shape = with_size(x.shape, axis, count)
    return p.broadcast(p.arrays.positions(shape, axis) * 2 % x.shape[axis], shape)


A = parse_size("A")
MATRIX = ["f64[A, B]"]
CASES = {
    **{name: (getattr(p, name), MATRIX) for name in ["exp", "log", "sqrt", "tanh", "erf", "sin", "cos", "atan"]},
    **{name: (getattr(p, name), ["f64[A, B]", "f64[B]"]) for name in ["add", "sub", "mul", "div", "pow"]},
    "where": (lambda x, y: p.where(x < y, x * x, y), ["f64[A, 1]", "f64[B]"]),
    "reshape": (lambda x: x.reshape(x.shape[::-1]), MATRIX),
    "transpose": (lambda x: p.transpose(x, (2, 0, 1)), ["f64[A, 2, B]"]),
    "broadcast": (lambda x: p.broadcast(x, (2, A, 3, x.shape[2])), ["f64[A, 1, B]"]),
    "slice": (lambda x: x[1::2, ::-3], MATRIX),
    "slice from the end": (lambda x: x[-3:, -2:0:-2], MATRIX),
    "pad": (lambda x: p.pad(x, (2, -1), (-1, A + 1), 5.0), MATRIX),
    "concat": (lambda x, y: p.concat(x, y, x, axis=1), ["f64[A, B]", "f64[A, 2]"]),
    "reduce_sum": (lambda x: p.reduce_sum(x, (0, 2)), ["f64[A, 2, B]"]),
    "reduce_max": (lambda x: p.reduce_max(x, (0, 2)), ["f64[A + 1, B, 2]"]),
    "cumsum": (lambda x: p.cumsum(x, 0), MATRIX),
    "cumprod": (lambda x: p.cumprod(x, 1), MATRIX),
    "gather": (lambda x: p.gather(x, wrapped(x, 2 * A, 1), 1), ["f64[A, B + 1]"]),
    "scatter_add": (lambda x, y: p.scatter_add(x, wrapped(x, y.shape[0], 0), y, 0), ["f64[3, A]", "f64[B, A]"]),
    "window": (lambda x: p.window(x, (2, 3), (3, 1), (1, 2)), ["f64[2, A + 1, B + 4]"]),
    "window of dynamic size": (lambda x: p.window(x, [A], 2), ["f64[A, A + B]"]),
    "fold": (lambda x: p.fold(x, [2 * x.shape[2] + 2], 2), ["f64[A, 3, B]"]),
    "matmul": (p.matmul, ["f64[2, 1, A, B]", "f64[3, B, 2]"]),
    "convolve": (lambda x, w: p.convolve(x, w, 2, 1, groups=2), ["f64[A, 2*B, 5]", "f64[2*A, B, 3]"]),
    "convolve by a dynamic filter": (p.convolve, ["f64[2, 2, A + B]", "f64[3, 2, B + 1]"]),
}
POINTS = [{"A": a, "B": b} for a, b in [(0, 0), (0, 3), (3, 0), (1, 1), (1, 4), (4, 1), (3, 3), (5, 6)]]


@pytest.mark.parametrize("name", CASES)
def test_gradient_matches_finite_differences_at_every_size(name):
    assert_gradients_match_finite_differences(*CASES[name], POINTS)


def test_every_primitive_has_a_checked_gradient_or_is_flat():
    flat = {"constant", "iota", "dim", "uniform", "floor", "stop_gradient", "less", "equal", "argsort"}
    assert {name for name, op in PRIMITIVES.items() if op.pullback is None} == flat
    assert p.NAMES - flat - CASES.keys() == {"cast"}


def test_the_gradient_of_a_run_time_broadcast_sums_only_where_a_size_was_one():
    points = [{"A": a, "B": b} for a, b in [(3, 3), (1, 3), (3, 1), (0, 1), (1, 0), (0, 0), (1, 1)]]
    assert_gradients_match_finite_differences(p.mul, ["f64[A, 2, B]", "f64[B, 2, A]"], points)


@pytest.mark.parametrize("seed", range(20))
def test_convolve_gradient_with_random_attributes(seed):
    rng = random.Random(seed)
    rank, groups = rng.randint(1, 2), rng.randint(1, 3)
    stride, dilation, spacing, taps = ([rng.randint(1, 3) for _ in range(rank)] for _ in range(4))
    padding = [(rng.randint(-2, 4), rng.randint(-2, 4)) for _ in range(rank)]
    least = [
        max(1 - (low + high - d * (k - 1)) // s, 0) for (low, high), d, k, s in zip(padding, dilation, taps, spacing)
    ]
    types = [f"f64[A, {2 * groups}, {', '.join(f'B + {n}' for n in least)}]", f"f64{[groups, 2, *taps]}"]
    assert_gradients_match_finite_differences(
        lambda x, w: p.convolve(x, w, stride, padding, dilation, spacing, groups), types, POINTS
    )


def gradients(function, *arrays):
    return run_all(build(with_gradients(function), *arrays), *arrays)[1:]


def test_the_gradient_of_a_cast_has_the_inputs_dtype():
    (grad,) = gradients(lambda x: x.astype("f64"), np.float16([1, 2]), f64([3, 4]))
    assert_array_equal(grad, np.float16([3, 4]), strict=True)


def test_reduce_max_shares_ties_evenly_and_gives_a_row_with_nan_nan():
    (grad,) = gradients(lambda x: p.reduce_max(x, 1), f64([[1, 3, 3], [1, np.nan, 2]]), f64([1, 1]))
    assert_array_equal(grad, [[0, 0.5, 0.5], [np.nan] * 3])


def test_an_infinite_gradient_does_not_reach_the_side_that_where_left_out():
    grads = gradients(lambda x, y: p.where(x < y, x, y), f64([0]), f64([1]), f64([np.inf]))
    assert [grad.tolist() for grad in grads] == [[np.inf], [0]]


def test_pow_has_finite_gradients_at_zero():
    x_grad, y_grad = gradients(p.pow, f64([0, 0, 0]), f64([0, 1, 2]), f64([1, 1, 1]))
    assert (x_grad.tolist(), y_grad.tolist()) == ([0, 1, 0], [0, 0, 0])


def test_cumprod_has_a_gradient_at_zeros():
    # The sum of a + ab + abc + abcd, at (2, 0, 3, 0): only a and b have a slope, 1 and a + ac.
    (grad,) = gradients(lambda x: p.cumprod(x, 0), f64([2, 0, 3, 0]), np.ones(4))
    assert grad.tolist() == [1, 8, 0, 0]
