"""Reductions, spreads, norms and distances, at zeros and ties, and at the ends of a dtype's range."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal

import decomp
from decomp import ops
from tests.ops.batches import Call, assert_match_pytorch, noise
from tests.ops.comparing import evaluate
from tests.ops.derivatives import Derivatives

INF, NAN = np.inf, np.nan
POWERS = 0.5, 1, 2, 3, INF
ZEROS_AND_TIES = np.array([[4, 0, 1.5], [0, 7, 0], [0, 0, 0], [2, -2, 1], [3, 3, 3]])


def test_zeros_ties_and_constant_rows_take_pytorchs_gradients(backend):
    x = ZEROS_AND_TIES
    calls = [Call(op, x=x, axis=1) for op in (ops.prod, ops.std, ops.var)]
    calls += [Call(ops.vector_norm, x=x, axis=-1, p=p) for p in (*POWERS, -INF)]
    calls += [Call(ops.cdist, x=x, y=x[::-1].copy(), p=p) for p in POWERS] + [Call(ops.pdist, x=x[[0, 1, 0, 3]], p=3)]
    assert_match_pytorch(calls, backend)


def test_a_norm_of_zero_has_the_gradient_zero_after_decomposition_too():
    calls = [Call(ops.vector_norm, x=ZEROS_AND_TIES, axis=1, p=p) for p in POWERS]
    calls += [Call(ops.pdist, x=ZEROS_AND_TIES[[0, 1, 0]], p=p) for p in POWERS[:-1]]
    calls += [Call(op, x=ZEROS_AND_TIES, axis=1) for op in (ops.prod, ops.std)]
    assert_match_pytorch(calls, decompose_first=True)


def test_the_second_derivative_of_a_product_is_exact_at_zeros():
    def theirs(x):
        return x[:, 0] * x[:, 1] * x[:, 2]

    Derivatives(lambda x: ops.prod(x, axis=1), dict(x="f64[N, C]")).assert_match(theirs, x=ZEROS_AND_TIES)


@pytest.mark.parametrize("scale", [1e-28, 1e28])
def test_squares_that_f32_cannot_hold_do_not_reach_the_result(backend, scale):
    x = (noise(3, 6) * scale).astype(np.float32)
    calls = [Call(ops.std, x=x, axis=1), *(Call(ops.vector_norm, x=x, axis=1, p=p) for p in (2, 3))]
    calls += [Call(ops.cdist, x=x, y=-x), Call(ops.pdist, x=x), Call(ops.weight_norm, x=x, gain=np.ones((3, 1), "f4"))]
    assert_match_pytorch(calls, backend)


@pytest.mark.parametrize("dtype", ["f32", "f64"])
def test_a_constant_row_has_no_spread_although_its_mean_is_rounded(backend, dtype):
    def step(x):
        deviation = ops.std(x, axis=1)
        return ops.var(x, axis=1), deviation, ops.std_grad(x, deviation, deviation + 1, axis=1)

    run = decomp.compile(decomp.trace(step, x=f"{dtype}[N, C]"), backend)
    for length in (3, 7, 49):
        results = run(np.repeat(noise(50, 1, dtype=dtype.replace("f", "float")), length, 1))
        assert not any(result.any() for result in results)


def test_a_large_mean_does_not_swallow_a_small_spread():
    x = (1e5 + noise(3, 50)).astype(np.float32)
    assert_match_pytorch([Call(ops.var, x=x, axis=1), Call(ops.std, x=x, axis=1)])


def test_infinities_and_nan_reach_the_result_as_in_pytorch():
    x = np.array([[1, INF, 2], [INF, -INF, 0], [1, NAN, INF], [0, 1, 2]])
    cases = [
        (op, {}) for op in (ops.sum, ops.mean, ops.prod, ops.var, ops.std, ops.argmax, ops.argmin, ops.any, ops.all)
    ]
    cases += [(ops.vector_norm, dict(p=p)) for p in (*POWERS, 0, -1.5, -INF)]
    results = evaluate(lambda x: [op(x, axis=1, **attrs) for op, attrs in cases], x)
    for (op, attrs), result in zip(cases, results):
        expected = Call(op, axis=1, **attrs).theirs(x=torch.tensor(x))
        np.testing.assert_allclose(result, expected, 1e-14, err_msg=f"{op} {attrs}")


def test_the_first_or_the_last_of_tied_extremes_is_found(backend):
    def places(x):
        return [find(x, axis=1, last=last) for find in (ops.argmax, ops.argmin) for last in (False, True)]

    results = evaluate(places, np.int8([[5, 5, -128, -128], [0, 0, 0, 0]]), backend=backend)
    assert_array_equal(results, [[0, 0], [1, 3], [2, 0], [3, 3]])


def test_a_scalar_reduces_along_axis_zero_and_no_axes_reduce_nothing():
    reductions = ops.sum, ops.mean, ops.prod, ops.amax, ops.logsumexp, ops.vector_norm
    assert_array_equal(evaluate(lambda x: [op(x, axis=-1) for op in reductions], 2.0), [2] * 6)
    assert_array_equal(evaluate(lambda x: [op(x, axis=()) for op in reductions], [2.0, 3]), [[2, 3]] * 6)
