"""Where eager Paddle is no reference, and the value is worked out on paper."""

import numpy as np
import pytest

import decomp
from tests.frontends.paddle.cases import F
from tests.frontends.paddle.cases.subscripts import assigned
from tests.frontends.paddle.programs import grad, paddle, save_program


def with_gradient(folder, function, **arrays):
    """The result of the saved function, and the gradient of its sum for the first array."""

    def build():
        first, *rest = (paddle.static.data(name, [-1, *x.shape[1:]], x.dtype.name) for name, x in arrays.items())
        first.stop_gradient = False
        out = function(first, *rest)
        return [out, *grad(out.sum(), [first])]

    return decomp.compile(decomp.load(save_program(folder, build).path), "numpy")(**arrays)


@pytest.mark.parametrize(
    ("labels", "loss", "gradient"),
    [([1, 1], 0, [[0, 0], [0, 0]]), ([1, 0], 3, [[0, 0], [-1, 0]])],
    ids=["every label", "one label"],
)
def test_nll_loss_leaves_out_what_is_ignored(tmp_path, labels, loss, gradient):
    """For an ignored label, Paddle's kernel writes past the end of its result, so it is not run here."""
    x = -np.float32([[1, 2], [3, 4]])
    results = with_gradient(tmp_path, lambda x, i: F.nll_loss(x, i, ignore_index=1), x=x, i=np.array(labels))
    assert [each.tolist() for each in results] == [loss, gradient]


def test_log_softmax_does_not_stop_at_minus_64_as_paddles_cpu_kernel_does(tmp_path):
    assert with_gradient(tmp_path, F.log_softmax, x=np.float32([0, 100]))[0].tolist() == [-100, 0]


def test_the_logistic_loss_has_its_derivative_at_0(tmp_path):
    def loss(x, label):
        return F.binary_cross_entropy_with_logits(x, label, reduction="none")

    assert with_gradient(tmp_path, loss, x=np.float32([0, 0]), label=np.float32([0, 1]))[1].tolist() == [0.5, -0.5]


def test_the_gradient_of_an_assignment_that_cannot_be_told_from_another_is_refused(tmp_path):
    with pytest.raises(decomp.UnsupportedOpError, match=r"set_value_grad.*several assignments"):
        with_gradient(tmp_path, lambda x: paddle.add_n([assigned(x, 0, 1.0) * 2, assigned(x, 1, 1.0)]), x=np.ones(3))


@pytest.mark.parametrize("pool", [F.max_pool2d, lambda x, *sizes, **mode: F.lp_pool2d(x, 2, *sizes, **mode)])
def test_a_window_that_lies_wholly_beyond_the_image_is_refused(tmp_path, pool):
    """Paddle keeps it, where PyTorch drops it."""
    with pytest.raises(decomp.ShapeError, match="the last window should start inside"):
        with_gradient(tmp_path, lambda x: pool(x, 2, 2, 1, ceil_mode=True), x=np.ones((1, 1, 3, 3)))


def test_an_assertion_of_the_program_is_checked_in_the_run(tmp_path):
    def loss(x, variance):
        return F.gaussian_nll_loss(x, x * 0, variance)

    with pytest.raises(decomp.DecompError, match="An assertion of the program has failed"):
        with_gradient(tmp_path, loss, x=np.ones(2), variance=np.array([1.0, -1.0]))
