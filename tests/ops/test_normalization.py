import itertools

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import decomp
from decomp import ops
from tests.ops.batches import BF16, Call, assert_match_pytorch, noise
from tests.ops.comparing import assert_equal_arrays, evaluate

pytestmark = pytest.mark.filterwarnings("ignore:.*degrees of freedom")


def each_norm(x, dtype=None):
    """For x of shape `[N, C, C]`, with parameters of `dtype`."""
    weight, bias = (noise(x.shape[1], dtype=dtype or x.dtype, seed=seed) for seed in (1, 2))
    calls = [Call(op, x=x, weight=weight, bias=bias) for op in (ops.layer_norm, ops.batch_norm, ops.instance_norm)]
    return [
        *calls,
        Call(ops.group_norm, x=x, weight=weight, bias=bias, groups=1),
        Call(ops.rms_norm, x=x, weight=weight),
    ]


@pytest.mark.parametrize("dtype", [np.float16, BF16])
def test_narrow_inputs_take_parameters_of_their_own_dtype_or_f32_and_each_gradient_has_its_inputs(dtype):
    x = (300 * noise(400, 6, 6)).astype(dtype)  # the squares overflow f16, and the sums are too long for either
    assert_match_pytorch(each_norm(x) + each_norm(x, np.float32))


def test_every_norm_is_right_on_every_backend_with_mixed_dtypes(backend):
    assert_match_pytorch(each_norm(noise(3, 6, 6, dtype=BF16), np.float32), backend)


def test_a_large_mean_does_not_swallow_a_small_variance():
    x = (1000 + noise(3, 8, 8)).astype(np.float32)
    outs = evaluate(lambda x: [ops.layer_norm(x)[0], ops.batch_norm(x)[0], ops.group_norm(x, groups=2)[0]], x)
    exact = torch.tensor(x).double()
    for out, wanted in zip(
        outs, [F.layer_norm(exact, [8]), F.batch_norm(exact, None, None, training=True), F.group_norm(exact, 2)]
    ):
        np.testing.assert_allclose(out, wanted, atol=1e-4)  # the spacing of f32 at 1000 is 6e-5


def test_a_constant_row_gives_exactly_zero_however_large_it_is(backend):
    def norms(x):
        results = ops.layer_norm(x), ops.instance_norm(x), ops.group_norm(x, groups=x.shape[1]), ops.batch_norm(x)
        return [out for out, *_ in results]

    run = decomp.compile(decomp.trace(norms, x="f32[1, C, L]"), backend)
    for length in (1, 3, 7, 49, 1001):
        assert not np.any(run(np.repeat(1e7 * noise(1, 50, 1, dtype=np.float32), length, 2)))


def test_nan_and_infinity_stay_within_their_row():
    x = noise(3, 4)
    x[0, 1], x[1, 2] = np.nan, np.inf
    assert_match_pytorch([Call(ops.layer_norm, x=x), Call(ops.batch_norm, x=x)])


def test_an_empty_batch_gives_zero_gradients_and_leaves_the_running_statistics():
    def step(x, weight, mean, var):
        _, *saved, new_mean, new_var = ops.batch_norm(x, weight, weight, mean, var)
        return new_mean, new_var, *ops.batch_norm_grad(x, weight, *saved, x)[1:]

    results = evaluate(step, np.ones((0, 2, 3)), [1.0, 2], [3.0, 4], [5.0, 6])
    assert np.array(results).tolist() == [[3, 4], [5, 6], [0, 0], [0, 0]]


@pytest.mark.parametrize(
    ("name", "attrs"), [("layer_norm", {}), ("batch_norm", {}), ("instance_norm", {}), ("group_norm", dict(groups=2))]
)
def test_every_output_mask_gives_just_its_gradients(name, attrs):
    call = Call(getattr(ops, name), x=noise(2, 4, 4), weight=noise(4), bias=noise(4, seed=1), **attrs)
    _, g, *expected = call.in_pytorch()
    masks = list(itertools.product([False, True], repeat=3))

    def gradients(x, weight, bias, g):
        _, mean, rstd, *_ = call.op(x, weight, bias, **attrs)
        return [getattr(ops, f"{name}_grad")(x, weight, mean, rstd, g, output_mask=mask, **attrs) for mask in masks]

    wanted = [each for mask in masks for each in itertools.compress(expected, mask)]
    for ours, theirs in zip(evaluate(gradients, *call.arrays.values(), g), wanted, strict=True):
        assert_equal_arrays(ours, theirs)
