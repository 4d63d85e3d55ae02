"""What a compiled graph takes and returns, on either backend."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import decomp
import primitives as p
from decomp import DecompError, ShapeError
from primitives.ir.builder import Builder

X = np.arange(6, dtype=np.float32).reshape(2, 3)


@pytest.fixture
def affine(backend):
    """The stored input stands between the two others, and some outputs are only views of inputs."""
    with Builder() as builder:
        x = builder.input("x", "f32[N, 3]")
        weight = builder.input("layer.weight", "f32[3]", np.float32([1, 2, 3]))
        y = x * weight + builder.input("self", "f32[N, 1]")
        outputs = {"y": y, "again": y, "x": x, "flat": x.reshape(-1), "layer.weight": weight, "fixed": p.constant([1])}
    return decomp.compile(builder.finish(outputs), backend=backend)


def zeros(rows=2):
    return np.zeros((rows, 1), np.float32)


def test_positions_fill_the_inputs_with_no_stored_value_and_keywords_any(affine):
    assert affine(X, zeros())["y"].tolist() == [[0, 2, 6], [3, 8, 15]]
    assert affine(X, self=zeros() + 1, **{"layer.weight": np.ones(3, np.float32)})[0].tolist() == (X + 1).tolist()
    assert affine(self=zeros(), x=X)["y"].tolist() == [[0, 2, 6], [3, 8, 15]]


def test_results_are_a_tuple_that_names_can_index(affine):
    results = affine(X, zeros())
    assert isinstance(results, tuple) and results["flat"] is results[3] is results[-3] is results[3:][0]
    assert pickle.loads(pickle.dumps(results))["fixed"].tolist() == [1]
    with pytest.raises(DecompError, match="Did you mean again"):
        results["agian"]


def test_outputs_are_the_callers_and_alias_nothing(affine):
    x = X.copy()
    earlier, results = affine(x, zeros()), affine(x, zeros())
    expected = [each.copy() for each in results]
    for position, result in enumerate(results):
        assert_array_equal(result, expected[position])
        result[...] = -1
    for array, wanted in zip((x, *earlier, *affine(x, zeros())), (X, *expected, *expected), strict=True):
        assert_array_equal(array, wanted)


@pytest.mark.parametrize(
    "x",
    [
        np.asfortranarray(X),
        X[::-1, ::-1],
        np.broadcast_to(X[0], (2, 3)),
        X.astype(">f4"),
        np.frombuffer(b"\0" + X.tobytes(), np.float32, offset=1).reshape(2, 3),
    ],
    ids=["fortran", "reversed", "broadcast", "big-endian", "unaligned"],
)
def test_any_strides_and_byte_order_are_accepted(affine, x):
    assert affine(x, zeros())["y"].tolist() == (x * [1, 2, 3]).tolist()


@pytest.mark.parametrize(
    ("args", "kwargs", "error", "complaint"),
    [
        ((X.astype(np.float64), zeros()), {}, ShapeError, r"x should be f32\[N, 3\], but has dtype float64"),
        ((X, zeros(3)), {}, ShapeError, "N = 2 from axis 0 of x"),
        ((X[0], zeros()), {}, ShapeError, "the rank should be 2"),
        ((X.T, zeros()), {}, ShapeError, "axis 1 should be 3"),
        ((None, zeros()), {}, ShapeError, "Input x"),
        (([[1, 2], [3]], zeros()), {}, ShapeError, "Input x"),
        ((X,), {}, DecompError, "No array is given for the input self"),
        ((X, zeros(), X), {}, DecompError, r"takes 2 arrays \(x, self\), but got 3"),
        ((X, zeros()), {"x": X}, DecompError, "x is given twice"),
        ((X, zeros()), {"layer.weigth": X}, DecompError, "Did you mean layer.weight"),
    ],
)
def test_a_wrong_call_names_the_input(affine, args, kwargs, error, complaint):
    with pytest.raises(error, match=complaint):
        affine(*args, **kwargs)


def test_threads_may_call_at_once_with_different_sizes(affine):
    def total(rows):
        return affine(np.ones((rows, 3), np.float32), zeros(rows))["y"].sum()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(total, range(100))) == [6 * rows for rows in range(100)]


def test_a_scalar_result_is_an_array_and_bf16_is_that_of_ml_dtypes(backend):
    total = decomp.compile(decomp.trace(lambda x: p.reduce_sum(x), x="bf16[N]"), backend=backend)
    (result,) = total(np.ones(3, ml_dtypes.bfloat16))
    assert (type(result), result.dtype, float(result)) == (np.ndarray, ml_dtypes.bfloat16, 3)


def test_an_index_out_of_range_names_the_input_that_it_came_from(backend):
    take = decomp.compile(decomp.trace(lambda x, ids: p.gather(x, ids, 0), x="f32[N]", ids="i64[K]"), backend=backend)
    with pytest.raises(ShapeError, match="Index 3, from ids, is out of range for an axis of size 3"):
        take(X[0], np.array([0, 3]))


def test_a_stored_value_cannot_be_changed_from_outside():
    weight = np.ones(2)
    with Builder() as builder:
        graph = builder.finish({"w": builder.input("w", "f64[2]", weight)})
    weight[0] = 5
    assert graph.stored["w"].tolist() == [1, 1] and not graph.stored["w"].flags.writeable


@pytest.mark.parametrize("options", [dict(backend="gpu"), dict(threads=0), dict(threads=1.5)])
def test_a_wrong_option_is_refused(options):
    with pytest.raises(DecompError, match=next(iter(options))):
        decomp.compile(decomp.trace(lambda x: x, x="f32[]"), **options)


def test_a_compiled_graph_can_be_pickled_with_its_weights_and_its_backend(backend):
    with Builder() as builder:
        product = builder.input("x", "f32[N]") * builder.input("gain", "f32[]", np.float32(3))
    copy = pickle.loads(pickle.dumps(decomp.compile(builder.finish({"y": product}), backend, threads=1)))
    assert (copy.backend, copy([1.0, 2.0])["y"].tolist()) == (backend, [3, 6])
