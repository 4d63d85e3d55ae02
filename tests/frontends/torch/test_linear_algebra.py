"""torch.linalg, captured once and compared with eager at other sizes, up to its second derivative."""

import numpy as np
import pytest
import torch
from torch import linalg

import decomp
from decomp.ops.matrix_parts import draw_regular
from tests.frontends.torch.compare import assert_close, assert_matches_eager, eager, randn, run, with_gradients
from tests.sweeps import sweep

SQUARE = {0: "B", 1: "N", 2: "N"}
TALL = {0: "B", 1: "N", 2: "M"}


def regular(*shape, dtype=torch.float64):
    return torch.tensor(draw_regular(np.random.default_rng(shape), shape), dtype=dtype)


def definite(x):
    return x @ x.mT


def joined(*results):
    return torch.cat([y.flatten() for y in results])


def with_two_derivatives(function):
    def call(x):
        x = x.detach().requires_grad_()
        out = function(x)
        (first,) = torch.autograd.grad(out.sin().sum(), x, create_graph=True)
        return out, first, *torch.autograd.grad((first + x).sin().sum(), x)

    return call


def absolute_value(x):
    values, vectors = linalg.eigh(x + x.mT)
    return vectors * values.abs()[..., None, :] @ vectors.mT


def polar_factor(x):
    u, _, vt = linalg.svd(x, full_matrices=False)
    return u @ vt


OF_SQUARES = {
    "cholesky": lambda x: linalg.cholesky(definite(x)),
    "cholesky_solve": lambda x: torch.cholesky_solve(x, linalg.cholesky(definite(x), upper=True), upper=True),
    "cholesky_inverse": lambda x: torch.cholesky_inverse(linalg.cholesky(definite(x))),
    "solve_triangular": lambda x: linalg.solve_triangular(definite(x), x, upper=True, left=False),
    "solve": lambda x: linalg.solve(x, x.cos()),
    "solve for vectors": lambda x: linalg.solve(x, x.cos().sum(-1)),
    "solve on the right": lambda x: linalg.solve(x, x.cos(), left=False),
    "lu_solve": lambda x: linalg.lu_solve(*linalg.lu_factor(x), x.cos(), adjoint=True),
    "inv": linalg.inv,
    "matrix_power": lambda x: linalg.matrix_power(x, -2),
    "det": lambda x: linalg.det(x / 2),
    "slogdet": lambda x: joined(*linalg.slogdet(x)),
    "logdet": lambda x: torch.logdet(definite(x)),
    "eigh": absolute_value,
    "eigvalsh": lambda x: linalg.eigvalsh(definite(x), "U"),
    "matrix_exp": linalg.matrix_exp,
}
OF_RECTANGLES = {
    "lu": lambda x: joined(*linalg.lu(x)),
    "qr": lambda x: joined(*linalg.qr(x)),
    "svd": polar_factor,
    "svdvals": linalg.svdvals,
    "pinv": linalg.pinv,
    "lstsq": lambda x: linalg.lstsq(x, x.cos()).solution,
    "nuclear norm": lambda x: linalg.matrix_norm(x, "nuc"),
}


def cases(functions, *quick):
    return [
        pytest.param(function, id=name, marks=() if name in quick else pytest.mark.sweep)
        for name, function in functions.items()
    ]


def assert_matches_at(shapes, function, axes):
    example, *others = ((regular(*shape),) for shape in shapes)
    assert_matches_eager(with_two_derivatives(function), example, [axes], others)


@pytest.mark.parametrize("function", cases(OF_SQUARES, "cholesky"))
def test_a_function_of_square_matrices_matches_eager_at_any_size(function):
    assert_matches_at([(2, 3, 3), (3, 6, 6), (1, 1, 1), (0, 2, 2), (2, 0, 0)], function, SQUARE)


@pytest.mark.parametrize("function", cases(OF_RECTANGLES))
def test_a_capture_of_tall_matrices_matches_eager_for_wide_ones_too(function):
    assert_matches_at([(2, 4, 3), (1, 2, 5), (3, 3, 3), (1, 1, 1), (0, 3, 2), (2, 0, 2)], function, TALL)


def gaussian_process(points, targets, scale):
    kernel = torch.exp(-(points[:, None] - points).square().sum(-1) / scale**2)
    kernel = kernel + 0.1 * torch.eye(points.shape[0], dtype=points.dtype)
    mean = torch.zeros_like(targets)
    return -torch.distributions.MultivariateNormal(mean, kernel, validate_args=False).log_prob(targets)


@pytest.mark.parametrize("dtype", [torch.float32, sweep(torch.float64)])
@pytest.mark.parametrize("executor", ["numpy", sweep("native")])
def test_a_gaussian_process_matches_float64_at_other_sizes(executor, dtype):
    def data(count):
        return randn(count, 2, dtype=dtype), randn(count, dtype=dtype), torch.tensor(0.8, dtype=dtype)

    step = with_gradients(gaussian_process)
    graph = decomp.from_torch(step, data(5), [{0: "N"}, {0: "N"}, {}])
    for count in (1, 5, 70):
        expected = eager(step, [x.double() for x in data(count)])
        assert_close(run(graph, data(count), executor), expected, [dtype] * len(expected))


FAILURES = {
    "cholesky": (lambda x: linalg.cholesky(x), "not positive definite"),
    "solve": (lambda x: linalg.solve(x, x), "singular"),
    "inv": (lambda x: torch.inverse(x), "singular"),
    "lu_factor": (lambda x: linalg.lu_factor(x), "singular"),
}


@pytest.mark.parametrize("executor", ["numpy", sweep("native")])
@pytest.mark.parametrize("name", FAILURES)
def test_a_matrix_that_pytorch_refuses_is_an_error_that_names_the_op_and_the_line(name, executor):
    function, cause = FAILURES[name]
    graph, bad = decomp.from_torch(function, (torch.eye(3),), [{0: "N", 1: "N"}]), torch.ones(2, 2)
    with pytest.raises(RuntimeError):
        function(bad)
    line = f"test_linear_algebra.py:{function.__code__.co_firstlineno}"
    with pytest.raises(decomp.DecompError, match=f"(?s){name}.*{line}.*{cause}"):
        run(graph, [bad], executor)


def test_the_forms_that_do_not_raise_give_pytorchs_info():
    def infos(x):
        return (
            linalg.cholesky_ex(x).info,
            linalg.inv_ex(x).info,
            linalg.lu_factor_ex(x).info,
            linalg.solve_ex(x, x).info,
        )

    bad = torch.stack([torch.eye(3), torch.ones(3, 3), torch.zeros(3, 3), torch.diag(torch.tensor([1.0, 1, -1]))])
    assert_matches_eager(infos, (definite(regular(2, 4, 4)).float(),), [SQUARE], [(bad,)])


@pytest.mark.parametrize("function", cases({name: getattr(linalg, name) for name in ("eigh", "svd")}, "eigh"))
def test_repeated_values_have_a_gradient_if_their_vectors_are_not_used(function):
    step = with_gradients(lambda x: function(x)[function is linalg.svd].square().sum())
    assert_matches_eager(step, (definite(regular(1, 4, 4)),), [SQUARE], [(2 * torch.eye(3).double()[None],)])


@pytest.mark.sweep
def test_a_matrix_of_lower_rank_has_pytorchs_rank_pseudo_inverse_and_least_squares():
    def solutions(x):
        return linalg.matrix_rank(x), linalg.pinv(x), linalg.lstsq(x, x.cos(), driver="gelsd").solution

    deficient = regular(2, 6, 2) @ regular(2, 2, 4)
    graph = decomp.from_torch(solutions, (regular(2, 4, 3),), [TALL])
    assert_close(run(graph, [deficient]), eager(solutions, [deficient]))


@pytest.mark.parametrize("use", [lambda residuals: residuals, torch.sum], ids=["returned", "summed"])
def test_residuals_are_refused_where_the_example_lacks_full_rank_and_so_has_none(use):
    deficient = torch.ones(4, 2, dtype=torch.float64)
    with pytest.raises(decomp.UnsupportedOpError, match="lstsq for an example that lacks full rank"):
        decomp.from_torch(lambda x: use(linalg.lstsq(x, x.cos(), driver="gelsd").residuals), (deficient,))


def test_the_condition_number_of_a_matrix_with_a_nan_is_infinite():
    spoilt = torch.tensor([[1, torch.nan], [0, 1]], dtype=torch.float64)
    assert_matches_eager(lambda x: linalg.cond(x, "fro"), (regular(3, 3),), [{0: "N", 1: "N"}], [(spoilt,)])


def test_each_run_checks_the_weights_of_a_covariance():
    x = randn(2, 3)
    step = with_gradients(lambda x, weights: torch.cov(x, aweights=weights))
    graph = assert_matches_eager(step, (x, randn(3).abs()), [{1: "N"}, {0: "M"}], [(randn(2, 5), randn(5).abs())])
    for weights, cause in [([1, -2, 3], "negative"), ([0, 0, 0], "all 0"), ([2], "M == N")]:
        with pytest.raises(decomp.DecompError, match=cause):
            run(graph, [x, torch.tensor(weights, dtype=x.dtype)])


def test_a_result_that_depends_on_the_signs_of_vectors_is_warned_of():
    with pytest.warns(decomp.CaptureWarning, match="depends on the signs"):
        decomp.from_torch(lambda x: linalg.eigh(x).eigenvectors.sum(), (definite(regular(3, 3)),))


@pytest.mark.sweep
@pytest.mark.parametrize("name", ["cholesky", "solve", "inv", "slogdet", "eigvalsh"])
def test_a_factorisation_is_captured_under_vmap(name):
    step = with_gradients(torch.vmap(OF_SQUARES[name]))
    assert_matches_eager(step, (regular(2, 3, 3),), [{0: "B"}], [(regular(4, 3, 3),)])


def test_a_product_of_no_reflections_has_no_gradient_as_in_pytorch():
    assert_matches_eager(with_gradients(linalg.householder_product), (regular(3, 3), randn(0)))


def test_a_column_that_needs_no_reflection_has_lapacks_signs():
    def factors(x):
        return *torch.geqrf(x), *linalg.qr(x)

    others = [regular(2, 4, 3).triu(), regular(1, 2, 4).triu(), regular(1, 3, 3).triu(1), regular(1, 3, 3)]
    assert_matches_eager(factors, (regular(2, 4, 3),), [TALL], [(x,) for x in others])
