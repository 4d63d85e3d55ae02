"""Where factorisations and solves fail. Their results are compared with Paddle's in `cases/linear_algebra.py`."""

import numpy as np
import pytest

import decomp
from tests.frontends.paddle.cases.linear_algebra import factored, linalg, system
from tests.frontends.paddle.comparison import saved_case


def test_a_right_side_that_paddle_would_take_for_vectors_is_refused(tmp_path):
    saved, _ = saved_case(tmp_path, system("solve", linalg.solve, b="D H"))
    with pytest.raises(decomp.ShapeError, match="Give b as many axes as a"):
        decomp.compile(decomp.load(saved.path), "numpy")(x=np.stack([np.eye(2)] * 2), b=np.eye(2))


def test_a_singular_matrix_is_an_error_that_names_the_op(tmp_path):
    saved, _ = saved_case(tmp_path, factored("inverse", linalg.inv))
    with pytest.raises(decomp.DecompError, match=r"(?s)pd_op\.inverse.*singular"):
        decomp.compile(decomp.load(saved.path), "numpy")(x=np.ones((1, 2, 2)))


def test_repeated_values_have_a_gradient_if_their_vectors_are_not_used(tmp_path):
    saved, _ = saved_case(tmp_path, factored("sums", lambda x: linalg.eigh(x)[0].sum() + linalg.svd(x)[1].sum()))
    _, gradient = decomp.compile(decomp.load(saved.path), "numpy")(x=np.eye(3)[None])
    np.testing.assert_allclose(gradient, 2 * np.eye(3)[None])
