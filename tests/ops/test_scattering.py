import numpy as np
import pytest

import decomp
from decomp import ops
from tests.ops.comparing import assert_equal_arrays, evaluate, lowered

NAN, INF = np.nan, np.inf
TYPES = dict(x="f64[N, C]", index="i64[N, K]", updates="f64[N, K]")


def cases():
    rng = np.random.default_rng(0)
    for rows, extent, count in [(2, 3, 7), (1, 1, 1), (0, 2, 3), (2, 4, 0), (2, 0, 0), (2, 2, 600)]:
        index = rng.integers(0, max(extent, 1), (rows, count))
        yield (
            rng.standard_normal((rows, extent)),
            index,
            rng.choice([-1, 1], index.shape) * rng.uniform(0.9, 1.1, index.shape),
        )


def reduce_by_loop(function, x, index, updates, include_self):
    out = x.copy()
    for row, place in np.ndindex(x.shape):
        if len(found := updates[row, index[row] == place]):
            out[row, place] = function([x[row, place]] * include_self + list(found))
    return out


def test_the_last_update_to_a_place_wins(backend):
    run = lowered(lambda x, index, updates: ops.scatter(x, index, updates, axis=1), backend, **TYPES)
    for case in cases():
        assert_equal_arrays(run(*case)[0], reduce_by_loop(lambda found: found[-1], *case, False), 0)


def test_scatter_copies_exactly_what_a_sum_would_spoil():
    out = evaluate(lambda *args: ops.scatter(*args, axis=0), [INF, NAN, 1.0], [0, 1, 1, 2], [-INF, INF, 2.0, -0.0])
    assert (out.tolist(), np.signbit(out[2])) == ([-INF, 2, 0], True)


@pytest.mark.parametrize("include_self", [False, True])
@pytest.mark.parametrize("reduce", ["sum", "prod", "mean", "max", "min"])
def test_one_reducing_graph_matches_a_loop_at_every_size(reduce, include_self):
    attrs = dict(axis=1, reduce=reduce, include_self=include_self)
    run = lowered(lambda x, index, updates: ops.scatter_reduce(x, index, updates, **attrs), **TYPES)
    for case in cases():
        assert_equal_arrays(run(*case)[0], reduce_by_loop(getattr(np, reduce), *case, include_self))


@pytest.mark.parametrize("reduce", ["max", "min"])
def test_nan_wins_a_scattered_extreme(reduce):
    out = evaluate(
        lambda *args: ops.scatter_reduce(*args, axis=0, reduce=reduce), [0, NAN], [0, 0, 0, 1], [1, NAN, -1, 5]
    )
    assert np.isnan(out).all()


def gradients(x, index, updates, **attrs):
    def step(x, index, updates, g):
        out = ops.scatter_reduce(x, index, updates, axis=0, **attrs)
        return ops.scatter_reduce_grad(x, index, updates, out, g, axis=0, **attrs)

    return [each.tolist() for each in evaluate(step, x, index, updates, np.full(len(x), 6.0))]


def test_tied_maxima_share_the_gradient_and_an_excluded_element_is_not_among_them():
    case = [4.0, 1.0], [0, 0, 0], [4.0, 4.0, 2.0]
    assert gradients(*case, reduce="max") == [[2, 6], [2, 2, 0]]
    assert gradients(*case, reduce="max", include_self=False) == [[0, 6], [3, 3, 0]]


def test_the_gradient_of_a_scattered_product_is_exact_at_zeros():
    case = [2.0, 1.0], [0, 0, 1, 1], [0.0, 5.0, 0.0, 0.0]
    assert gradients(*case, reduce="prod") == [[0, 0], [60, 0, 0, 0]]


@pytest.mark.parametrize("place", [-1, 2])
def test_an_index_out_of_range_is_an_error(backend, place):
    with pytest.raises(decomp.ShapeError, match=f"Index {place},"):
        evaluate(lambda *args: ops.scatter(*args, axis=0), [1.0, 2.0], [place], [3.0], backend=backend)
