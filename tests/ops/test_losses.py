import numpy as np
import pytest
import torch.nn.functional as F

import decomp
from decomp import ops
from primitives import constant
from tests.ops.batches import BF16, Call, assert_match_pytorch, noise
from tests.ops.comparing import evaluate

REDUCTIONS = "none", "mean", "sum"
INF = np.inf


@pytest.mark.parametrize("decompose_first", [False, True])
def test_errors_of_zero_and_right_on_the_knee_take_pytorchs_gradient(decompose_first):
    arrays = dict(x=np.array([-2, -0.5, 0, 0.5, 2]), target=np.zeros(5), reduction="none")
    calls = [Call(ops.huber_loss, delta=0.5, **arrays), *(Call(ops.smooth_l1_loss, beta=b, **arrays) for b in (0, 0.5))]
    ties = np.array([[1.0, 0, 0, 2], [0, 0, 1, 1]])
    calls += [Call(ops.multi_margin_loss, x=ties, target=np.array([0, 2]), p=p) for p in (1, 2)]
    calls.append(Call(ops.multilabel_margin_loss, x=ties, target=np.array([[0, -1, 0, 0], [3, 1, 3, -1]])))
    assert_match_pytorch(calls, decompose_first=decompose_first)


def test_extreme_logits_do_not_overflow(backend):
    x = np.float32([[-1e4, -150, 0, 150, 1e4]] * 2)
    signs = np.float32([[1] * 5, [-1] * 5])
    calls = [
        Call(ops.binary_cross_entropy_with_logits, x=x, target=signs.clip(0), positive_weight=np.float32([2])),
        Call(ops.soft_margin_loss, x=x, target=signs, reduction="none"),
        Call(ops.cross_entropy, x=x, target=np.array([0, 4]), smoothing=0.25, reduction="none"),
    ]
    assert_match_pytorch(calls, backend, floor=0.02)


def test_probabilities_of_zero_and_one_give_pytorchs_finite_loss_and_gradient():
    def step(x, target):
        return ops.binary_cross_entropy(x, target, reduction="none"), ops.binary_cross_entropy_grad(
            x, target, None, 1, reduction="sum"
        )

    loss, x_grad = evaluate(step, [0.0, 0, 1, 1], [0.0, 1, 0, 1])
    np.testing.assert_allclose([loss, x_grad], [[0, 100, 100, 0], [0, -1e12, 1e12, 0]], 1e-8)


def labelled(op, function, x, target, weight, **attrs):
    options = {"label_smoothing" if name == "smoothing" else name: value for name, value in attrs.items()}

    def theirs(x, target):
        return function(x, target, x.new_tensor(weight), **options)

    def ours(x, target, **attrs):
        return op(x, target, constant(weight, x.dtype), **attrs)

    return Call(ours, theirs, x=x, target=np.array(target), **attrs)


def test_ignored_samples_count_for_nothing_whatever_their_index_and_even_if_none_is_left(backend):
    x, weight = noise(4, 3), [0.5, 2, 1]
    calls = []
    for reduction, ignored, target in zip(
        REDUCTIONS * 2,
        (77, -100, 0, 1, 77, -1),
        [[2, 77, 0, 77], [-100, 1, 1, 2], [0, 1, 0, 2], [1] * 4, [77] * 4, [-1] * 4],
    ):
        attrs = dict(reduction=reduction, ignore_index=ignored)
        calls.append(labelled(ops.nll_loss, F.nll_loss, x, target, weight, **attrs))
        calls += [
            labelled(ops.cross_entropy, F.cross_entropy, x, target, weight, smoothing=s, **attrs) for s in (0, 0.2)
        ]
    assert_match_pytorch(calls if backend == "numpy" else calls[:6], backend)


def test_a_masked_class_or_an_ignored_row_of_minus_infinity_spoils_no_other_sample():
    x = np.array([[0, -INF, 1], [-INF, -INF, -INF], [2, 1, 0]])
    assert_match_pytorch([Call(op, x=x, target=np.array([2, -100, 0])) for op in (ops.nll_loss, ops.cross_entropy)])


@pytest.mark.parametrize("loss", [ops.nll_loss, ops.cross_entropy, ops.multi_margin_loss], ids=repr)
@pytest.mark.parametrize("label", [3, -1])
def test_a_class_out_of_range_is_an_error(loss, label):
    with pytest.raises(decomp.ShapeError, match=f"Index {label}.*out of range"):
        evaluate(loss, noise(2, 3), [0, label])


def test_a_class_out_of_range_is_an_error_in_the_gradient_alone(backend):
    with pytest.raises(decomp.ShapeError, match=r"Index 3.*out of range"):
        evaluate(lambda target, g: ops.nll_loss_grad(target, None, g, classes=3), [0, 3], 1.0, backend=backend)


def test_multilabel_margin_matches_pytorch_with_stop_markers_repeats_ties_and_infinities(backend):
    rng = np.random.default_rng(0)
    x, target = rng.integers(-3, 3, (200, 7)) / 2, rng.integers(-1, 7, (200, 7))
    wild = np.where(rng.random(x.shape) < 0.15, rng.choice([INF, -INF, np.nan], x.shape), x)
    calls = [Call(ops.multilabel_margin_loss, x=each, target=target, reduction="none") for each in (x, wild)]
    assert_match_pytorch(calls, backend)


@pytest.mark.parametrize("dtype", [np.float16, BF16])
def test_a_mean_over_more_samples_than_a_narrow_dtype_can_count_is_exact(dtype):
    x, other, labels = 8 * noise(70_000, 2, dtype=dtype), noise(70_000, 2, dtype=dtype, seed=1), np.arange(70_000) % 2
    calls = [Call(op, x=x, target=other) for op in (ops.mse_loss, ops.huber_loss, ops.binary_cross_entropy_with_logits)]
    calls += [Call(op, x=abs(x), target=labels) for op in (ops.nll_loss, ops.cross_entropy, ops.multi_margin_loss)]
    assert_match_pytorch(calls)
