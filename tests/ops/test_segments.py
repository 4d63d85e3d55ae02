import numpy as np
import pytest

import decomp
from decomp import ops
from tests.ops.comparing import evaluate

X, OFFSETS = [9.0, 2.0, 3.0, 3.0, 4.0, 9.0], [1, 4, 4, 5]


@pytest.mark.parametrize(
    ("reduce", "expected", "x_grad"),
    [
        ("sum", [8, 0, 4], [0, -6, -6, -6, -6, 0]),
        ("mean", [8 / 3, np.nan, 4], [0, -2, -2, -2, -6, 0]),
        ("prod", [18, 1, 4], [0, -54, -36, -36, -6, 0]),
        ("max", [3, -np.inf, 4], [0, 0, -3, -3, -6, 0]),
        ("min", [2, np.inf, 4], [0, -6, 0, 0, -6, 0]),
    ],
)
def test_segments_may_be_empty_and_need_not_cover_the_axis(reduce, expected, x_grad):
    def step(x, offsets, g):
        return ops.segment_reduce(x, offsets, reduce=reduce), ops.segment_reduce_grad(x, offsets, g, reduce=reduce)

    for ours, wanted in zip(evaluate(step, X, OFFSETS, np.full(3, -6.0)), (expected, x_grad)):
        np.testing.assert_allclose(ours, wanted, 1e-12)


def test_an_offset_past_the_axis_is_an_error():
    with pytest.raises(decomp.ShapeError, match="Index 7,"):
        evaluate(lambda *args: ops.segment_reduce(*args, reduce="sum"), X, [0, 7])


def test_sums_of_segments_and_bags_need_no_more_ops_than_they_were_released_with():
    target = {"broadcast", "constant", "cumsum", "reshape", "scatter_add", "slice"}
    segments = decomp.trace(
        lambda x, offsets: ops.segment_reduce(x, offsets, reduce="sum"), x="f32[6]", offsets="i64[4]"
    )
    (sums,) = decomp.compile(decomp.decompose(segments, target=target), "numpy")(X, OFFSETS)
    assert sums.tolist() == [8, 0, 4]

    bags = decomp.trace(
        lambda x, at, offsets: ops.embedding_bag(x, at, offsets, mode="sum"),
        x="f32[6, 1]",
        at="i64[3]",
        offsets="i64[2]",
    )
    lowered = decomp.decompose(bags, target={*target, "gather", "less", "where"})
    (sums,) = decomp.compile(lowered, "numpy")(np.float32(X)[:, None], [0, 1, 4], [0, 2])
    assert sums.tolist() == [[11], [4]]
