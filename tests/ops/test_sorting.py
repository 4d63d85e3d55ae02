import numpy as np
import pytest
import torch

import decomp
from decomp import ops
from tests.ops.comparing import evaluate, lowered

NAN = np.nan


def tied_rows(lengths):
    rng = np.random.default_rng(0)
    return [rng.choice([-np.inf, -1, 0, 2, 3, np.inf, NAN], (rows, length)) for length in lengths for rows in (0, 1, 9)]


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (ops.sort, lambda x: x.sort(stable=True)),
        (lambda x: ops.sort(x, descending=True), lambda x: x.sort(descending=True, stable=True)),
        (ops.median, lambda x: x.median(-1)),
        (lambda x: ops.median(x, skip_nan=True, keepdim=True), lambda x: x.nanmedian(-1, True)),
    ],
    ids=["rising", "falling", "median", "nanmedian"],
)
def test_ties_and_nan_fall_as_in_pytorch(backend, ours, theirs):
    run = lowered(lambda x: ours(x), backend, x="f64[N, L]")
    for x in tied_rows([1, 2, 5, 8]):
        for actual, expected in zip(run(x), theirs(torch.tensor(x))):
            np.testing.assert_array_equal(actual, expected.numpy(), strict=True)


def test_topk_takes_the_first_of_equal_elements():
    values, indices = evaluate(lambda x: ops.topk(x, k=3), [1.0, 5, NAN, 5, 5])
    np.testing.assert_array_equal(values, [NAN, 5, 5])
    assert indices.tolist() == [2, 1, 3]


def test_the_lowest_integer_sorts_last_when_falling():
    assert evaluate(lambda x: ops.sort(x, descending=True)[0], np.array([0, -128, 127], np.int8)).tolist() == [
        127,
        0,
        -128,
    ]


def test_the_mode_is_the_smallest_of_equally_common_values_at_its_last_position():
    assert [each.tolist() for each in evaluate(ops.mode, [[2, 1, 2, 1, 0], [7, 7, 7, 3, 3]])] == [[1, 7], [3, 2]]


@pytest.mark.parametrize("select", [ops.topk, ops.kthvalue])
def test_k_beyond_the_axis_is_an_error(select):
    with pytest.raises(decomp.ShapeError, match="k=3"):
        evaluate(lambda x: select(x, k=3), [1.0, 2.0])


@pytest.mark.parametrize("side", ["left", "right"])
def test_one_search_graph_matches_numpy_at_every_length(side):
    run = lowered(lambda table, x: ops.searchsorted(table, x, right=side == "right"), table="f64[K]", x="f64[N, 2]")
    rng = np.random.default_rng(0)
    for length in (0, 1, 2, 3, 4, 7, 8, 1000):
        table = np.sort(rng.integers(0, length + 1, length)).astype(float)
        x = np.append(rng.integers(-1, length + 2, 19), NAN).reshape(10, 2)
        np.testing.assert_array_equal(run(table, x)[0], np.searchsorted(table, x, side))
