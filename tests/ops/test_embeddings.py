import ml_dtypes
import numpy as np
import pytest

import decomp
import primitives
from decomp import ops
from tests.ops.comparing import evaluate

TABLE = np.array([[1.0, -1.0], [2.0, -5.0], [4.0, -3.0]])
INDICES, OFFSETS = np.array([1, 2, 0, 0, 2]), np.array([0, 3, 3, 4])


def test_a_hot_bf16_row_is_summed_in_f32(backend):
    g = np.ones((600, 1), ml_dtypes.bfloat16)
    table_grad = evaluate(lambda *args: ops.embedding_grad(*args, num_weights=2), np.ones(600, int), g, backend=backend)
    assert table_grad.astype(float).tolist() == [[0], [600]]


@pytest.mark.parametrize("prepare", [lambda graph: graph, decomp.decompose], ids=["composite", "decomposed"])
def test_padding_and_frequency_shape_the_gradient_before_and_after_decomposition(prepare):
    def loss(weight, indices):
        return primitives.reduce_sum(ops.embedding(weight, indices, padding_idx=-1, scale_grad_by_freq=True))

    graph = decomp.grad(prepare(decomp.trace(loss, weight="f64[V, D]", indices="i64[L]")))
    total, weight_grad = decomp.compile(graph, "numpy")(TABLE, INDICES)
    assert (total, weight_grad.tolist()) == (TABLE[INDICES].sum(), [[1, 1], [1, 1], [0, 0]])


def test_a_large_table_needs_no_one_hot_matrix():
    rows = 300_000
    table_grad = evaluate(
        lambda *args: ops.embedding_grad(*args, num_weights=rows), np.arange(rows), np.ones((rows, 1))
    )
    assert (table_grad == 1).all()


@pytest.mark.parametrize(
    ("mode", "first_bag", "first_shares"),
    [
        ("sum", [6, -8], [[1, 1], [1, 1]]),
        ("mean", [3, -4], [[0.5, 0.5], [0.5, 0.5]]),
        ("max", [4, -3], [[0, 0], [1, 1]]),
    ],
)
def test_bags_leave_out_padding_and_are_zero_when_empty(backend, mode, first_bag, first_shares):
    def step(weight, indices, offsets):
        out = ops.embedding_bag(weight, indices, offsets, mode=mode, padding_idx=0)
        return primitives.reduce_sum(out[:3]), out

    graph = decomp.grad(decomp.trace(step, weight="f64[V, D]", indices="i64[L]", offsets="i64[B]"))
    _, out, weight_grad = decomp.compile(graph, backend)(TABLE, INDICES, OFFSETS)
    assert out.tolist() == [first_bag, [0, 0], [0, 0], [4, -3]]
    assert weight_grad.tolist() == [[0, 0], *first_shares]


@pytest.mark.parametrize("row", [-1, 3])
def test_a_row_outside_the_table_is_an_error(backend, row):
    with pytest.raises(decomp.ShapeError, match=f"Index {row},"):
        evaluate(ops.embedding, TABLE, [row], backend=backend)
