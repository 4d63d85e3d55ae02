import numpy as np
import pytest

from decomp import ops
from tests.ops.batches import BF16, Call, assert_match_pytorch, noise

INF = np.inf


def each_op(x, axis=-1):
    calls = [Call(op, x=x, axis=axis) for op in (ops.softmax, ops.log_softmax, ops.logsumexp)]
    return [*calls, Call(ops.softmax, x=x, axis=axis, safe=True)]


def test_masked_rows_huge_scores_and_nan_fall_as_in_pytorch(backend):
    masked = np.float32([[-INF, -INF, -INF], [0, -INF, 1], [-INF, 5, -INF], [1, np.nan, 2], [1, INF, 2]])
    far = np.float32([[-300, 0, 300], [1e4, 1e4 + 1, 1e4 - 2], [-3e4, -3e4, -3e4], [88, 89, 90]])
    assert_match_pytorch(each_op(np.concatenate([masked, far])) + each_op(masked.T.copy(), 0), backend, floor=1)


def test_a_masked_row_gives_the_same_gradient_after_decomposition():
    assert_match_pytorch(each_op(np.array([[-INF, -INF], [0, -INF]])), decompose_first=True)


@pytest.mark.parametrize("dtype", [np.float16, BF16])
def test_the_gradient_of_logsumexp_does_not_suffer_from_the_rounding_of_its_result(dtype):
    assert_match_pytorch([Call(ops.logsumexp, x=(200 + noise(3, 900)).astype(dtype), axis=1)])


def test_an_empty_row_has_no_softmax_and_the_logsumexp_of_nothing(backend):
    assert_match_pytorch(each_op(noise(2, 0)) + each_op(noise(0, 2)), backend)
