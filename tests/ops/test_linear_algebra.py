"""Factorisations and solves: their derivatives against PyTorch, their residuals, and matrices that are hard."""

import functools

import numpy as np
import pytest
import torch

import decomp
from decomp import ops
from decomp.ops.matrix_parts import draw_definite
from primitives import TensorType, reduce_sum
from primitives.ir.results import as_results
from tests.ops.batches import BF16, noise
from tests.ops.calls import SIZES, at_sizes, draw
from tests.ops.comparing import assert_equal_arrays
from tests.ops.derivatives import Derivatives, reference_of
from tests.sweeps import sweep

OPS = (
    ops.solve_triangular, ops.cholesky, ops.lu_factor, ops.lu_solve, ops.solve, ops.inv, ops.det, ops.slogdet,
    ops.logdet, ops.reflect, ops.qr, ops.eigh, ops.svd, ops.pinv, ops.matrix_exp,
)  # fmt: skip
QUICK = {"cholesky-1", "solve_triangular-1"}
EXAMPLES = [
    pytest.param(op, example, id=name, marks=() if name in QUICK else pytest.mark.sweep)
    for op in OPS
    for number, example in enumerate(op.spec.examples)
    for name in [f"{op.name}-{number}"]
]
EXECUTORS = pytest.mark.parametrize("executor", ["numpy", sweep("native")])
DTYPES = pytest.mark.parametrize("dtype", [np.float32, sweep(np.float64)])


def symmetric(x):
    return (x + x.mT) / 2


def mixed(op, function):
    """One result that depends on all of the op's floating ones, and not linearly."""

    def call(**tensors):
        if op in (ops.cholesky, ops.eigh):  # their gradients are those among symmetric matrices
            tensors = dict(x=symmetric(tensors["x"]))
        results = as_results(function(**tensors))
        floats = results[:1] if op is ops.lu_factor else results
        total = reduce_sum if isinstance(results[0], decomp.Value) else torch.sum
        return floats[0] * floats[0] + sum(total((y + 1) ** 3) for y in floats), *results

    return call


@EXECUTORS
@pytest.mark.parametrize(("op", "example"), EXAMPLES)
def test_results_and_two_derivatives_match_pytorch_at_any_size(op, example, executor):
    types = {name: TensorType.of(example[name].replace("f32", "f64")) for name in op.input_names if name in example}
    attrs = {name: example[name] for name in op.attribute_names if name in example}
    derivatives = Derivatives(mixed(op, functools.partial(op, **attrs)), types, backend=executor)
    for sizes in (SIZES, SIZES | dict(N=2, M=4), dict.fromkeys(SIZES, 1), SIZES | dict(N=0), SIZES | dict(B=0, K=0)):
        arrays = draw(op, {name: at_sizes(type, sizes) for name, type in types.items()} | attrs)
        derivatives.assert_match(mixed(op, reference_of(op, **attrs)), **arrays)


@functools.cache
def compiled(op, dtype, executor, count, **attrs):
    shapes = ["B, N, M"] if op in (ops.lu_factor, ops.qr, ops.svd, ops.pinv) else ["B, N, N", "B, N, K"][:count]
    types = {name: f"{dtype}[{shape}]" for name, shape in zip(op.input_names, shapes)}
    return decomp.compile(decomp.trace(lambda **x: op(**x, **attrs), **types), executor)


def run(op, *matrices, executor="numpy", **attrs):
    """The op's results for one matrix, in f64, from a graph with dynamic sizes."""
    program = compiled(op, matrices[0].dtype.name, executor, len(matrices), **attrs)
    results = [y[0].astype(float) for y in program(*(x[None] for x in matrices))]
    return results[0] if len(results) == 1 else results


def with_spectrum(values, rows=None, *, is_symmetric=False):
    left, right = (
        np.linalg.qr(noise(side, len(values), seed=seed)).Q
        for seed, side in enumerate([rows or len(values), len(values)])
    )
    return symmetric(left * values @ left.T) if is_symmetric else left * values @ right.T


def assert_within_rounding(actual, expected, dtype, scale=None):
    """LAPACK's own tests allow 30 epsilons times the side. This is a tenth of that."""
    scale = np.abs(expected).max() if scale is None else scale
    np.testing.assert_allclose(actual, expected, rtol=0, atol=3 * max(expected.shape) * np.finfo(dtype).eps * scale)


def assert_orthonormal(columns, dtype):
    assert_within_rounding(columns.T @ columns, np.eye(columns.shape[1]), dtype)


@EXECUTORS
@DTYPES
@pytest.mark.parametrize("side", [7, 32, 70])
def test_an_ill_conditioned_system_has_a_small_residual(side, dtype, executor):
    spectrum = np.geomspace(1, 100 * np.finfo(dtype).eps, side)
    a, definite = (with_spectrum(spectrum, is_symmetric=each).astype(dtype) for each in (False, True))
    b = noise(side, 3, dtype=dtype)
    x = run(ops.solve, a, b, executor=executor)
    assert_within_rounding(a @ x, b, dtype, np.abs(a).max() * np.abs(x).max())
    lower = run(ops.cholesky, definite, executor=executor)
    assert_within_rounding(lower @ lower.T, definite, dtype)


HARD = {
    "ill-conditioned": lambda: with_spectrum(np.geomspace(1, 1e-14, 9), 12),
    "rank 2": lambda: with_spectrum([3, 1, 0, 0, 0], 8),
    "repeated": lambda: with_spectrum([2, 2, 2, 1, 1, 1]),
    "ones": lambda: np.ones((6, 6)),
    "zeros": lambda: np.zeros((3, 4)),
    "shift": lambda: np.eye(5, k=1),
    "graded": lambda: noise(6, 6) * np.geomspace(1, 1e-20, 6),
    "huge": lambda: noise(4, 6) * 1e30,
    "tiny": lambda: noise(5, 4) * 1e-30,
}


@EXECUTORS
@DTYPES
@pytest.mark.parametrize("name", HARD)
def test_a_hard_matrix_has_factors_that_are_orthonormal_and_give_it_back(name, dtype, executor):
    x = HARD[name]().astype(dtype)
    q, r = run(ops.qr, x, executor=executor)
    u, values, vt = run(ops.svd, x, executor=executor)
    assert_within_rounding(q @ r, x, dtype)
    assert_within_rounding(u * values @ vt, x, dtype)
    assert_within_rounding(values, np.linalg.svdvals(x.astype(float)), dtype)

    square = symmetric(x[: min(x.shape), : min(x.shape)])
    values, vectors = run(ops.eigh, square, executor=executor)
    assert_within_rounding(vectors * values @ vectors.T, square, dtype)
    assert_within_rounding(values, np.linalg.eigvalsh(square.astype(float)), dtype)
    for columns in (q, u, vt.T, vectors):
        assert_orthonormal(columns, dtype)


def test_the_pseudo_inverse_drops_the_values_that_are_rounding_error():
    x = HARD["rank 2"]()
    assert_within_rounding(run(ops.pinv, x.astype(np.float32)), np.linalg.pinv(x, 1e-10), np.float32)


@EXECUTORS
@DTYPES
def test_the_exponential_is_right_for_small_large_and_stiff_matrices(dtype, executor):
    for angle in (0, 1e-3, 0.5, 1, 2, 40):
        turn = run(ops.matrix_exp, np.array([[0, -angle], [angle, 0]], dtype), executor=executor)
        expected = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
        assert_within_rounding(turn, expected, dtype, max(angle, 1))
    rates = np.array([-1e6, -20, 0.25], dtype)
    decays = run(ops.matrix_exp, np.diag(rates), executor=executor)
    np.testing.assert_allclose(decays, np.diag(np.exp(rates.astype(float))), rtol=40 * np.finfo(dtype).eps)


def gradient(function, x):
    graph = decomp.grad(decomp.trace(function, x=f"f64{list(x.shape)}"))
    return decomp.compile(graph, "numpy")(x)[-1]


def test_repeated_values_have_a_gradient_if_their_vectors_are_not_used():
    x = with_spectrum([2, 2, 2, 1], is_symmetric=True)
    assert_equal_arrays(gradient(lambda x: reduce_sum(ops.eigh(x)[0] ** 2), x), 2 * x)
    assert_equal_arrays(gradient(lambda x: reduce_sum(ops.svd(x)[1] ** 2), x), 2 * x)


@pytest.mark.parametrize("op", [ops.qr, *(sweep(op) for op in (ops.eigh, ops.svd, ops.pinv))], ids=repr)
def test_a_matrix_that_is_diagonal_already_has_the_same_gradient_after_decomposing(op):
    derivatives = Derivatives(mixed(op, op), dict(x="f64[3, 3]"), order=1)
    derivatives.assert_match(mixed(op, reference_of(op)), x=np.diag([3.0, -1, 2]))


def test_the_gradient_of_a_singular_determinant_is_its_cofactors():
    assert_equal_arrays(gradient(ops.det, np.array([[1.0, 2], [3, 6]])), np.array([[6.0, -3], [-2, 1]]))
    assert_equal_arrays(gradient(ops.det, np.ones((3, 3))), np.zeros((3, 3)))


SINGULAR, INDEFINITE = np.array([[1.0, 2], [2, 4]]), np.array([[1.0, 2], [2, 1]])
WITH_NAN = np.array([[2, np.nan], [np.nan, 2]])
FAILURES = {
    "cholesky": (lambda x: ops.cholesky(x), [INDEFINITE, SINGULAR, WITH_NAN], "not positive definite"),
    "solve": (lambda x: ops.solve(x, x), [SINGULAR], "singular"),
    "inv": (lambda x: ops.inv(x), [SINGULAR], "singular"),
    "lu_factor": (lambda x: ops.lu_factor(x, check_errors=True), [SINGULAR], "singular"),
    "eigh": (lambda x: ops.eigh(x)[0], [WITH_NAN, np.diag([np.inf, 1])], "not finite"),
    "svd": (lambda x: ops.svd(x)[1], [WITH_NAN, np.diag([np.inf, 1])], "not finite"),
    "matrix_exp": (lambda x: ops.matrix_exp(x), [-1e30 * np.eye(2)], "too large"),
}


@EXECUTORS
@pytest.mark.parametrize("name", FAILURES)
def test_one_bad_matrix_in_a_batch_is_an_error_that_names_the_op_and_the_line(name, executor):
    function, matrices, cause = FAILURES[name]
    program = decomp.compile(decomp.trace(function, x="f64[B, N, N]"), executor)
    for matrix in matrices:
        with pytest.raises(decomp.DecompError, match=cause) as raised:
            program(np.stack([np.eye(2), matrix]))
        assert name in str(raised.value)
        assert f"test_linear_algebra.py:{function.__code__.co_firstlineno}" in str(raised.value)
    assert np.isfinite(program(np.eye(3)[None])[0]).all()


def test_a_singular_matrix_is_no_error_where_the_result_can_say_so():
    assert run(ops.det, SINGULAR) == 0
    assert run(ops.slogdet, SINGULAR) == [0, -np.inf]
    assert not np.isfinite(run(ops.inv, SINGULAR, check_errors=False)).any()
    assert run(ops.cholesky, INDEFINITE, check_errors=False)[1, 1] <= 0


@pytest.mark.parametrize("op", [ops.inv, ops.det, ops.logdet, ops.qr, ops.matrix_exp], ids=lambda op: op.name)
def test_a_nan_stays_in_its_own_matrix(op):
    good = np.array([[2.0, 1], [0.5, 3]])
    result = compiled(op, "float64", "numpy", 1)(np.stack([WITH_NAN, good]))[0]
    assert np.isnan(result[0]).all()
    assert_equal_arrays(result[1], as_results(reference_of(op)(x=torch.tensor(good)))[0].numpy())


def test_the_other_triangle_is_never_read():
    x, b = draw_definite(np.random.default_rng(0), (40, 40)), noise(40, 2)
    spoiled = np.where(np.tri(40, dtype=bool), x, np.nan)
    assert_equal_arrays(run(ops.cholesky, spoiled), np.linalg.cholesky(x))
    assert_equal_arrays(run(ops.solve_triangular, spoiled, b), np.linalg.solve(np.tril(x), b))
    assert_equal_arrays(run(ops.eigh, spoiled[:4, :4])[0], np.linalg.eigvalsh(x[:4, :4]))


@pytest.mark.sweep
@pytest.mark.parametrize(("dtype", "rounding"), [(np.float16, 2**-10), (BF16, 2**-7)])
@pytest.mark.parametrize("op", [op for op in OPS if op.input_names[0] == "x"], ids=lambda op: op.name)
def test_a_narrow_dtype_is_rounded_once(op, dtype, rounding):
    x = (draw_definite(np.random.default_rng(0), (1, 4, 4)) / 4).astype(dtype)
    expected = as_results(reference_of(op)(x=torch.tensor(x.astype(float))))
    for ours, theirs in zip(compiled(op, x.dtype.name, "numpy", 1)(x), expected, strict=True):
        np.testing.assert_allclose(ours.astype(float), theirs, rtol=rounding, atol=1e-5)


@pytest.mark.sweep
@pytest.mark.parametrize("op", [ops.cholesky, ops.inv, ops.qr, ops.eigh, ops.svd], ids=lambda op: op.name)
def test_a_graph_does_not_grow_with_the_matrix(op):
    small, large = (decomp.decompose(decomp.trace(lambda x: op(x), x=f"f32[{n}, {n}]")) for n in (100, 1000))
    assert small.op_counts() == large.op_counts()
