"""The sizes and values that the verifier chooses."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

import decomp
from decomp import ops
from decomp.support.size_search import solve
from shape_infer import eq, ge, le, symbol


def inputs_given(function, **types):
    graph, seen = decomp.trace(function, **types), []
    run = decomp.compile(graph, "numpy")
    assert decomp.verify(graph, lambda *arrays: seen.append(arrays) or run(*arrays), backend="numpy").ok
    return seen


def test_sizes_include_the_ones_that_kernels_get_wrong():
    shapes = {x.shape for (x,) in inputs_given(lambda x: x * 2, x="f32[N, C]")}
    for axis in (0, 1):
        assert {0, 1, 9, 17, 64, 131} <= {shape[axis] for shape in shapes}
    assert any(rows == columns > 1 for rows, columns in shapes)
    assert max(rows * columns for rows, columns in shapes) >= 2**17


def test_every_remainder_of_a_stride_is_tried_at_valid_sizes():
    seen = inputs_given(lambda x, w: ops.conv(x, w, stride=4), x="f32[1, 2, W]", w="f32[3, 2, 11]")
    widths = {x.shape[2] for x, _ in seen}
    assert {width % 4 for width in widths} == {0, 1, 2, 3}


def test_values_include_the_ops_own_kinks_and_the_extremes():
    seen = inputs_given(lambda x: ops.hardtanh(x, low=-0.3, high=41.5), x="f32[N]")
    values = np.concatenate([x for (x,) in seen])
    assert np.isin(np.float32([-0.3, 41.5, 0, np.inf, -np.inf, 100, -100]), values).all()
    assert np.isnan(values).any()


def test_indices_are_in_range_and_some_repeat_or_are_ignored():
    seen = inputs_given(lambda x, y: ops.cross_entropy(x, y, ignore_index=-7), x="f32[N, C]", y="i64[N]")
    assert all(((y == -7) | ((y >= 0) & (y < x.shape[1]))).all() for x, y in seen)
    assert any((y == -7).any() for _, y in seen)
    assert any(len(y) > 2 and len(set(y)) == 1 for _, y in seen)


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(*[st.integers(1, 40)] * 4, st.integers(0, 300), st.integers(0, 300))
def test_the_solver_meets_requirements_that_some_sizes_meet(a, b, stride, factor, wish_a, wish_b):
    A, B = symbol("A"), symbol("B")
    conditions = [eq(A % stride, a % stride), ge(A * factor, a * factor), le(B, A + b), ge(B // 2, b // 2)]
    found = solve(conditions, {"A": wish_a, "B": wish_b})
    assert found["A"] % stride == a % stride and found["A"] >= a
    assert b // 2 * 2 <= found["B"] <= found["A"] + b


def test_the_solver_gives_up_on_requirements_that_conflict():
    assert solve([ge(symbol("A"), 5), le(symbol("A"), 4)], {"A": 1}) is None
