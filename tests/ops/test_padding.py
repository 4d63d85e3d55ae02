import numpy as np
import pytest

import decomp
from decomp import ops
from tests.ops.comparing import assert_equal_arrays, evaluate, lowered

MODES = {
    "reflect": (ops.reflection_pad, ops.reflection_pad_grad),
    "edge": (ops.replication_pad, ops.replication_pad_grad),
    "wrap": (ops.circular_pad, ops.circular_pad_grad),
}


@pytest.mark.parametrize("mode", MODES)
def test_padding_matches_numpy_even_when_wider_than_the_axis(backend, mode):
    (pad, pad_grad), padding = MODES[mode], [(3, 0), (1, 5)]
    step = lambda x, g: (pad(x, padding=padding), pad_grad(x, g, padding=padding))  # noqa: E731
    run, rng = lowered(step, backend, x="f64[N, H, W]", g="f64[N, H + 3, W + 6]"), np.random.default_rng(0)
    for shape in [(2, 1, 1), (1, 2, 3), (0, 4, 2), (2, 7, 8)]:
        x = rng.standard_normal(shape)
        source = np.pad(np.arange(x.size).reshape(shape), [(0, 0), *padding], mode)
        g = rng.standard_normal(source.shape)
        out, x_grad = run(x, g)
        assert_equal_arrays(out, x.ravel()[source])
        assert_equal_arrays(x_grad, np.bincount(source.ravel(), g.ravel(), x.size).reshape(shape).astype(float))


def test_a_mirror_image_may_show_elements_that_were_cropped():
    assert evaluate(lambda x: ops.reflection_pad(x, padding=[(-2, 3)]), [1, 2, 3, 4]).tolist() == [3, 4, 3, 2, 1]


def test_an_empty_axis_has_nothing_to_pad_with():
    with pytest.raises(decomp.ShapeError, match="empty axis"):
        evaluate(lambda x: ops.replication_pad(x, padding=1), np.ones((1, 1, 0)))
