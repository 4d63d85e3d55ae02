import numpy as np
import pytest

import decomp
from decomp import ops
from tests.ops.comparing import assert_equal_arrays, evaluate

X = np.arange(120.0).reshape(2, 3, 4, 5)
ROWS, COLUMNS = np.array([[1], [-2], [1]]), np.array([0, -1])


@pytest.mark.parametrize("axes", [(0, 1), (1, 2), (2, 3), (0, 2), (1, 3)])
def test_indexing_places_its_axes_as_numpy_does(axes):
    subscript = tuple({axes[0]: ROWS, axes[1]: COLUMNS}.get(axis, slice(None)) for axis in range(4))
    assert_equal_arrays(evaluate(lambda *args: ops.index(*args, axes=axes), X, ROWS, COLUMNS), X[subscript])
    updates = np.random.default_rng(0).standard_normal(X[subscript].shape)
    written, added = X.copy(), X.copy()
    written[subscript] = updates
    np.add.at(added, subscript, updates)
    for accumulate, expected in ((False, written), (True, added)):
        put = lambda *args: ops.index_put(*args, axes=axes, accumulate=accumulate)  # noqa: B023, E731
        assert_equal_arrays(evaluate(put, X, updates, ROWS, COLUMNS), expected)


@pytest.mark.parametrize("column", [3, -4])
def test_an_index_past_one_axis_does_not_reach_the_next_row(backend, column):
    with pytest.raises(decomp.ShapeError, match=f"Index {column}, .*size 3"):
        evaluate(ops.index, np.ones((3, 3)), [1], [column], backend=backend)


def test_no_indices_select_nothing_and_write_nothing():
    nothing = np.zeros(0, np.int64)
    assert evaluate(ops.index, np.ones((0, 2)), nothing).shape == (0, 2)
    assert evaluate(ops.index_put, [1.0, 2.0], np.zeros(0), nothing).tolist() == [1, 2]


def test_masked_scatter_hands_out_the_source_in_reading_order(backend):
    def step(x, mask, source):
        return ops.masked_scatter(x, mask, source), ops.masked_scatter_grad(mask, x, source_shape=source.shape)

    out, source_grad = evaluate(step, [[1.0, 2.0], [3.0, 4.0]], [False, True], [7.0, 8.0, 9.0], backend=backend)
    assert (out.tolist(), source_grad.tolist()) == ([[1, 7], [3, 8]], [2, 4, 0])


def test_masked_scatter_needs_a_source_only_for_the_places_picked():
    assert evaluate(ops.masked_scatter, [1.0], [False], np.zeros(0)).tolist() == [1]
    with pytest.raises(decomp.ShapeError, match="out of range"):
        evaluate(ops.masked_scatter, [1.0, 2.0], [True, True], [5.0])
