"""Functions of single elements: at their kinks, near 0, far out in the tails, and at infinity and NaN."""

import itertools

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import decomp
from decomp import ops
from tests.ops.batches import BF16, Call, assert_match_pytorch
from tests.ops.calls import ARITHMETIC
from tests.ops.comparing import evaluate
from tests.ops.derivatives import Derivatives, reference_of

INF, NAN = np.inf, np.nan
KINKS = [0, 0.125, 0.25, 0.5, 0.875, 1, 1.5, 2, 2.5, 3, 6, 20]
SIZES = [*KINKS, 1e-30, 1e-12, 1e-5, 1 - 2**-20, 1 + 2**-20, 9, 15, 18, 25, 40, 88, 89, 95, 300, 720, 1e4, 1e25, 3e38]
POINTS = np.float32([*SIZES, *np.negative(SIZES)])
#: Where PyTorch is to be trusted, for the functions that it does not get right everywhere.
TRUSTED = {
    "acosh": (1, INF),
    "bessel_i": (-700, 700),
    "erfcx": (-INF, -1e-3),
    "log_ndtr": (-40, INF),
    "lgamma": (-0.9, INF),
}
UNARY = [
    (op, {name: example[name] for name in op.attribute_names if name in example})
    for op in ARITHMETIC
    for example in op.spec.examples
    if op.input_names == ("x",) and example["x"].startswith("f") and not {"axis", "p"} & set(op.attribute_names)
    if op is not ops.polygamma
]


def unary_calls(dtype):
    for op, attrs in UNARY:
        low, high = TRUSTED.get(op.name, (-INF, INF))
        with np.errstate(over="ignore"):
            x = POINTS.astype(dtype)
        yield Call(op, x=x[np.isfinite(x) & (x >= low) & (x <= high)], **attrs)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_results_and_gradients_are_right_at_kinks_and_in_far_tails(backend, dtype):
    assert_match_pytorch(list(unary_calls(dtype)), backend, floor=0.02)


@pytest.mark.parametrize("dtype", [np.float16, BF16])
def test_narrow_dtypes_do_not_overflow_on_the_way(dtype):
    assert_match_pytorch(list(unary_calls(dtype)), floor=1)


def test_infinities_and_nan_give_what_pytorch_gives(backend):
    x, cases = np.float32([-INF, INF, NAN]), [case for case in UNARY if case[0] not in (ops.bessel_i, ops.frexp)]
    results = evaluate(lambda x: [op(x, **attrs) for op, attrs in cases], x, backend=backend)
    for (op, attrs), result in zip(cases, results):
        assert_allclose(result, reference_of(op, **attrs)(x=torch.tensor(x).double()), 1e-6, err_msg=op.name)


def test_small_results_keep_their_digits(backend):
    near_zero, far = np.float32([-1e-30, -1e-12, -1e-5, 1e-5, 1e-12, 1e-30]), np.float32([9, 20, 40, 80])
    calls = [
        Call(op, x=near_zero) for op in (ops.log1p, ops.expm1, ops.sinh, ops.asinh, ops.atanh, ops.erfinv, ops.elu)
    ]
    calls += [Call(op, x=-far) for op in (ops.sigmoid, ops.softplus, ops.silu, ops.mish)]
    calls += [Call(ops.log_sigmoid, x=far), Call(ops.erfc, x=far / 10), Call(ops.ndtri, x=near_zero[3:])]
    assert_match_pytorch(calls, backend, floor=0)


def test_a_softplus_threshold_beyond_the_range_of_exp_does_not_overflow():
    assert_match_pytorch([Call(ops.softplus, x=np.float32([-130, 30, 100, 130]), threshold=120.0)], floor=0)


SMOOTH = ops.sigmoid, ops.log_sigmoid, ops.softplus, ops.silu, ops.mish, ops.gelu, ops.asinh, ops.cosh, ops.expm1


@pytest.mark.parametrize("op", SMOOTH, ids=repr)
def test_a_branch_in_a_formula_leaves_no_mark_on_the_second_derivative(op):
    x = np.array([-300, -40, -1, -0.0, 0.0, 1, 21, 300])
    Derivatives(op, dict(x="f64[N]")).assert_match(reference_of(op), x=x)


def test_gradients_at_kinks_are_the_same_after_decomposition():
    x = np.array([*KINKS, *np.negative(KINKS)], float)
    pieces = [(op, attrs) for op, attrs in UNARY if op.body.__module__.endswith("activations") and op is not ops.logit]
    assert_match_pytorch([Call(op, x=x, **attrs) for op, attrs in pieces], decompose_first=True)


def pairs(*values, dtype=np.float64):
    x, y = np.array(list(itertools.product(values, repeat=2)), dtype).T
    return dict(x=x.copy(), y=y.copy())


BINARY = ops.maximum, ops.minimum, ops.logaddexp, ops.hypot, ops.atan2, ops.copysign, ops.nextafter
DIVISIONS = ops.fmod, ops.remainder, ops.floor_divide, ops.trunc_divide


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_pairs_of_zeros_infinities_and_nan_give_what_pytorch_gives(backend, dtype):
    arrays = pairs(0, -0.0, 0.1, 1, -3, 100, 1e30, INF, -INF, NAN, dtype=dtype)
    chosen = *BINARY, *DIVISIONS
    results = evaluate(lambda x, y: [op(**dict(x=x, y=y)) for op in chosen], *arrays.values(), backend=backend)
    for op, result in zip(chosen, results):
        expected = reference_of(op)(**{name: torch.tensor(x) for name, x in arrays.items()})
        assert_allclose(result, expected, 4 * np.finfo(dtype).eps, err_msg=op.name)


def test_gradients_of_pairs_are_right_at_ties_at_the_origin_and_where_squares_overflow():
    arrays = pairs(0, 1e-30, -1e-30, 1, -3, 100, 1e30, dtype=np.float32)
    assert_match_pytorch([Call(op, **arrays) for op in BINARY[:-1]], floor=0.02)


def test_clamp_gives_the_gradient_at_a_bound_to_x(backend):
    x, low, high = np.array([-2, -1, 0.5, 1]), np.array(-2.0), np.array([0.5])
    assert_match_pytorch([Call(ops.clamp, lambda x, low, high: _clamp(x, low, high), x=x, low=low, high=high)], backend)


def _clamp(x, low, high):
    return torch.where(x < low, low, torch.where(x > high, high, x))


@pytest.mark.parametrize("dtype", [np.int8, np.int64])
def test_integer_division_matches_pytorch_for_every_pair_of_signs(backend, dtype):
    x, y = pairs(-128, -7, -2, 1, 2, 6, 127, dtype=dtype).values()
    results = evaluate(lambda x, y: [op(x, y) for op in DIVISIONS], x, y, backend=backend)
    for op, result in zip(DIVISIONS, results):
        assert_array_equal(result, reference_of(op)(x=torch.tensor(x), y=torch.tensor(y)), strict=True)


def test_gamma_functions_take_their_closed_forms():
    x, euler = np.array([-0.5, 0.5, 1]), np.euler_gamma
    results = evaluate(lambda x: [ops.lgamma(x), *(ops.polygamma(x, order=order) for order in (0, 1))], x)
    half = -euler - 2 * np.log(2)
    expected = (
        np.log([2 * np.pi**0.5, np.pi**0.5, 1]),
        [half + 2, half, -euler],
        np.pi**2 / np.array([2, 2, 6]) + [4, 0, 0],
    )
    assert_allclose(results, expected, 1e-13)


def test_hypot_and_its_gradient_are_right_at_every_magnitude():
    sizes = np.float32(2.0) ** np.arange(-120, 124, 3, dtype=np.float32)
    step = decomp.grad(decomp.trace(lambda x, y: ops.sum(ops.hypot(x, y)), x="f32[N]", y="f32[N]"))
    forward = decomp.trace(lambda x, y: ops.hypot(x, y), x="f32[N]", y="f32[N]")
    np.testing.assert_allclose(decomp.compile(forward, "numpy")(3 * sizes, 4 * sizes)[0], 5 * sizes, rtol=1e-6)
    _, x_grad, y_grad = decomp.compile(step, "numpy")(3 * sizes, 4 * sizes)
    np.testing.assert_allclose([x_grad, y_grad], [[0.6] * len(sizes), [0.8] * len(sizes)], rtol=1e-6)
