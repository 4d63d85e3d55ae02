import numpy as np
import pytest
import torch.nn.functional as F

import decomp
from decomp import ops
from tests.ops.comparing import assert_equal_arrays, evaluate, lowered, torch_vjp


@pytest.mark.parametrize(("axis", "size", "step"), [(0, 2, 1), (1, 3, 2), (-1, 1, 3), (1, 0, 2)])
def test_unfold_matches_pytorch_at_every_size(axis, size, step):
    attrs = dict(axis=axis, size=size, step=step)
    step_fn = lambda x, g: (ops.unfold(x, **attrs), ops.unfold_grad(g, input_shape=x.shape, **attrs))  # noqa: E731
    run, rng = lowered(step_fn, x="f64[A, B, C]", g="f64[?, ?, ?, ?]"), np.random.default_rng(0)
    for shape in [(2, 3, 1), (5, 4, 8), (3, 7, 4)]:
        x = rng.standard_normal(shape)
        out, g, x_grad = torch_vjp(lambda leaf: leaf.unfold(axis, size, step), x, rng)
        for ours, theirs in zip(run(x, g), (out, x_grad)):
            assert_equal_arrays(ours, theirs)


def test_col2im_is_the_gradient_of_im2col(backend):
    attrs = dict(kernel_size=(2, 3), stride=(2, 1), padding=(1, 0), dilation=(1, 2))
    step = lambda x, g: (ops.im2col(x, **attrs), ops.col2im(g, output_size=x.shape[2:], **attrs))  # noqa: E731
    run, rng = lowered(step, backend, x="f64[N, C, H, W]", g="f64[N, 6*C, L]"), np.random.default_rng(0)
    for shape in [(1, 1, 1, 5), (2, 3, 5, 7), (0, 2, 4, 6)]:
        x = rng.standard_normal(shape)
        out, g, x_grad = torch_vjp(lambda leaf: F.unfold(leaf, **attrs), x, rng)
        for ours, theirs in zip(run(x, g), (out, x_grad)):
            assert_equal_arrays(ours, theirs)


def test_col2im_refuses_the_wrong_number_of_columns():
    with pytest.raises(decomp.ShapeError, match="the windows of output_size"):
        evaluate(lambda x: ops.col2im(x, output_size=(3, 3), kernel_size=2), np.ones((1, 4, 5)))
