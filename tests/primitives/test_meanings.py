"""Each primitive's NumPy meaning, against PyTorch or arithmetic on paper."""

import itertools
import random

import ml_dtypes
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from numpy.testing import assert_allclose, assert_array_equal

import primitives as p
from shape_infer import ShapeError
from tests.primitives.support import apply, build, f64, i64, normal, run

INF, NAN = np.inf, np.nan
EDGES = f64([-INF, -800, -2.5, -1, -0.5, -0.0, 0, 1e-300, 0.5, 1, 2, 3, 800, INF, NAN])


@pytest.mark.parametrize("name", ["exp", "log", "sqrt", "tanh", "erf", "sin", "cos", "atan", "floor"])
def test_unary_functions_match_pytorch_at_the_edges(name):
    assert_allclose(apply(getattr(p, name), EDGES), getattr(torch, name)(torch.tensor(EDGES)), rtol=1e-14)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (p.add, torch.add),
        (p.sub, torch.sub),
        (p.mul, torch.mul),
        (p.div, torch.div),
        (p.pow, torch.pow),
        (p.less, torch.lt),
        (p.equal, torch.eq),
        (lambda x, y: x <= y, torch.le),
        (lambda x, y: x >= y, torch.ge),
        (lambda x, y: x != y, torch.ne),
        (p.arrays.larger, torch.maximum),
        (p.arrays.smaller, torch.minimum),
    ],
)
def test_binary_functions_match_pytorch_at_every_pair_of_edges(ours, theirs):
    x, y = EDGES[:, None], EDGES
    assert_allclose(apply(ours, x, y), theirs(torch.tensor(x), torch.tensor(y)), rtol=1e-14)


def test_a_power_of_one_half_is_c_pow_and_not_a_square_root():
    result = apply(lambda x: x**0.5, f64([-INF, -0.0]))
    assert result.tolist() == [INF, 0] and not np.signbit(result[1])


def test_integer_division_floors_and_gives_zero_for_a_zero_divisor():
    assert apply(p.div, i64([7, -7, 7, -7, 7]), i64([2, 2, -2, -2, 0])).tolist() == [3, -4, -4, 3, 0]
    assert apply(lambda x: x % 3, i64([7, -7])).tolist() == [1, 2]
    assert apply(lambda x: 7 % x, i64([3, -3])).tolist() == [1, -2]


def test_a_negative_power_of_an_integer_is_zero_unless_the_base_is_a_unit():
    assert apply(p.pow, i64([2, 2, 1, -1, -1, 0]), i64([3, -1, -5, -3, -2, 0])).tolist() == [8, 0, 1, -1, 1, 1]


def test_integers_wrap():
    assert apply(lambda x: x + 100, np.int8([100])).tolist() == [-56]
    assert apply(lambda x: -x, np.uint8([1])).tolist() == [255]
    assert apply(p.reduce_sum, np.uint8([200, 100])).tolist() == 44


def test_on_bool_add_is_or_and_mul_is_and():
    x, y = np.array([False, False, True, True]), np.array([False, True, False, True])
    assert apply(p.add, x, y).tolist() == [False, True, True, True]
    assert apply(p.mul, x, y).tolist() == [False, False, False, True]
    assert apply(lambda x, y: x ^ ~y, x, y).tolist() == [True, False, False, True]
    assert apply(p.reduce_sum, x).tolist() is True


def test_casts_truncate_wrap_and_compare_with_zero():
    assert apply(lambda x: x.astype("i32"), f64([1.9, -1.9])).tolist() == [1, -1]
    assert apply(lambda x: x.astype("u8"), i64([257, -1])).tolist() == [1, 255]
    assert apply(lambda x: x.astype("bool"), f64([0.1, -0.0, NAN, 1e-300])).tolist() == [True, False, True, True]


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_half_precision_accumulates_in_f32_and_rounds_once(dtype):
    ones = np.ones(4096, dtype)
    for function in (p.reduce_sum, lambda x: x @ x, lambda x: p.cumsum(x, 0)[-1]):
        result = apply(function, ones)
        assert (result.dtype, float(result)) == (dtype, 4096)


@pytest.mark.parametrize(("a", "b"), [(3, 3), (1, 3), (3, 1), (0, 1), (1, 0), (0, 0), (1, 1)])
def test_two_unrelated_sizes_broadcast_when_the_graph_runs(a, b):
    x, y = normal(a), normal(b, seed=1)
    assert_array_equal(run(build(p.sub, "f64[A]", "f64[B]"), x, y), x - y, strict=True)


@pytest.mark.parametrize(("a", "b"), [(2, 3), (0, 2)])
def test_sizes_that_do_not_broadcast_are_refused_when_the_graph_runs(a, b):
    with pytest.raises(ShapeError, match=f"A = {a}, B = {b}"):
        run(build(p.sub, "f64[A]", "f64[B]"), normal(a), normal(b))


@pytest.mark.parametrize("step", [None, 2, -1, -3])
def test_one_traced_slice_is_pythons_at_every_size(step):
    for start, stop in itertools.product([None, -7, -2, 0, 1, 4, 2**63 - 1], repeat=2):
        index = slice(start, stop, step)
        graph = build(lambda x, index=index: x[index], "i64[N]")
        for size in (0, 1, 2, 5, 9):
            assert run(graph, np.arange(size)).tolist() == list(range(size))[index], (index, size)


@pytest.mark.parametrize("index", [-1, (0, -2), (..., 1), (None, 1, ..., None), (slice(1, None), 0, slice(None, 1))])
def test_subscripts_are_numpys(index):
    x = normal(2, 3, 4)
    assert_array_equal(apply(lambda x: x[index], x), x[index], strict=True)


def test_pad_reads_from_low_places_back_whatever_the_signs():
    for size, low, high in itertools.product([0, 1, 3], range(-4, 5), range(-4, 5)):
        if size + low + high >= 0:
            expected = [i - low if 0 <= i - low < size else -1 for i in range(size + low + high)]
            padded = apply(lambda x, low=low, high=high: p.pad(x, [low], [high], -1), np.arange(size))
            assert padded.tolist() == expected


def test_concat_takes_empty_parts():
    assert apply(lambda *parts: p.concat(parts), i64([1]), i64([]), i64([2, 3])).tolist() == [1, 2, 3]


def test_reducing_nothing_gives_the_identity():
    assert apply(lambda x: p.reduce_sum(x, 0), np.zeros((0, 2))).tolist() == [0, 0]
    assert apply(p.reduce_max, np.zeros(0)).tolist() == -INF
    assert apply(p.reduce_max, np.zeros(0, np.int8)).tolist() == -128


def test_an_empty_list_of_axes_reduces_nothing():
    assert apply(lambda x: p.reduce_sum(x, ()), i64([1, 2])).tolist() == [1, 2]


def test_reduce_max_propagates_nan():
    assert_array_equal(apply(lambda x: p.reduce_max(x, 1), f64([[1, NAN, INF], [1, 3, 2]])), [NAN, 3])


def test_scans_include_each_element():
    x = i64([[1, 2, 3], [4, 5, 6]])
    assert apply(lambda x: p.cumsum(x, 1), x).tolist() == [[1, 3, 6], [4, 9, 15]]
    assert apply(lambda x: p.cumprod(x, 0), x).tolist() == [[1, 2, 3], [4, 10, 18]]


def test_argsort_is_stable_with_nan_last():
    assert apply(lambda x: p.argsort(x, 0), f64([NAN, 1, 0, -0.0, INF, 1, NAN])).tolist() == [2, 3, 1, 5, 4, 0, 6]


@pytest.mark.parametrize("axis", [0, 1, -1])
def test_gather_and_scatter_add_match_pytorch_with_repeated_indices(axis):
    x, shape = normal(2, 3, 4), [2, 3, 4]
    shape[axis] = 7
    index, updates = np.random.default_rng(0).integers(x.shape[axis], size=shape), normal(*shape)
    tx, ti, tu = map(torch.tensor, (x, index, updates))
    assert_array_equal(apply(lambda x, i: p.gather(x, i, axis), x, index), tx.gather(axis, ti))
    assert_allclose(apply(lambda *a: p.scatter_add(*a, axis), x, index, updates), tx.scatter_add(axis, ti, tu))


@pytest.mark.parametrize("index", [-1, 3])
def test_an_index_out_of_range_raises(index):
    with pytest.raises(ShapeError, match=f"Index {index} is out of range for an axis of size 3"):
        apply(lambda x, i: p.gather(x, i, 0), normal(3), i64([0, index]))
    with pytest.raises(ShapeError, match=f"Index {index} is out of range"):
        apply(lambda x, i: p.scatter_add(x, i, x, 0), normal(3), i64([0, index, 1]))


def test_window_and_fold_are_pytorchs_unfold_and_fold():
    x, settings = normal(2, 3, 7, 8), dict(stride=(2, 1), dilation=(1, 3))
    windows = apply(lambda x: p.window(x, (3, 2), **settings), x)
    columns = F.unfold(torch.tensor(x), (3, 2), **settings)
    assert windows.shape == (2, 3, 3, 2, 3, 5)
    assert_array_equal(windows.reshape(columns.shape), columns)
    assert_allclose(
        apply(lambda w: p.fold(w, (7, 8), **settings), windows), F.fold(columns, (7, 8), (3, 2), **settings)
    )


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ((3,), (3,)),
        ((3,), (2, 3, 4)),
        ((2, 4, 3), (3,)),
        ((2, 4, 3), (3, 5)),
        ((2, 1, 4, 3), (5, 3, 2)),
        ((2, 0), (0, 3)),
    ],
)
def test_matmul_takes_what_pytorchs_does(a, b):
    x, y = normal(*a), normal(*b, seed=1)
    assert_allclose(apply(p.matmul, x, y), (torch.tensor(x) @ torch.tensor(y)).numpy(), rtol=1e-12, strict=True)


@pytest.mark.parametrize("seed", range(25))
def test_convolve_is_pytorchs_convolution_of_the_spaced_and_padded_input(seed):
    rng = random.Random(seed)
    rank, groups = rng.randint(1, 3), rng.randint(1, 3)
    stride, dilation, spacing, taps = ([rng.randint(1, 3) for _ in range(rank)] for _ in range(4))
    padding = [(rng.randint(-1, 3), rng.randint(-1, 3)) for _ in range(rank)]
    x = normal(rng.randint(0, 2), 2 * groups, *[rng.randint(9, 10) for _ in range(rank)])
    weight = normal(groups * rng.randint(1, 2), 2, *taps, seed=1)

    spaced = np.zeros((*x.shape[:2], *((n - 1) * step + 1 for n, step in zip(x.shape[2:], spacing))))
    spaced[(..., *(slice(None, None, step) for step in spacing))] = x
    padded = F.pad(torch.tensor(spaced), [amount for pair in padding[::-1] for amount in pair])
    expected = getattr(F, f"conv{rank}d")(padded, torch.tensor(weight), None, stride, 0, dilation, groups).numpy()
    result = apply(lambda x, w: p.convolve(x, w, stride, padding, dilation, spacing, groups), x, weight)
    assert_allclose(result, expected, atol=1e-12, strict=True)


def uniform(seed, shape, stream=0):
    return run(build(lambda seed: p.uniform(seed, shape, stream), "i64[]"), seed)


def test_uniform_is_uniform_and_unrelated_across_positions_seeds_and_streams():
    count = 100_000
    draws = [uniform(0, [count]), uniform(1, [count]), uniform(2**32, [count]), uniform(0, [count], stream=1)]
    for draw in draws:
        assert draw.min() >= 0 and draw.max() < 1
        bins = np.bincount((draw * 100).astype(int))
        assert ((bins - count / 100) ** 2 / (count / 100)).sum() < 149  # chi-squared, 99 degrees, p = 0.001
    correlations = np.corrcoef([*draws, np.roll(draws[0], 1)]) - np.eye(5)
    assert np.abs(correlations).max() < 4 / count**0.5


def test_uniform_depends_on_the_position_and_not_on_the_shape():
    assert_array_equal(uniform(-5, [2, 3]).ravel(), uniform(-5, [10])[:6])
