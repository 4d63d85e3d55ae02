"""A norm's scale and bias may have any shape that broadcasts to its input."""

import numpy as np
import pytest

import decomp
from tests.frontends.onnx.models import run, saved

SHAPES = ["", "1", "4", "3, 1", "3, 4", "N, 1, 1", "1, 1, 4", "N, 3, 4"]


@pytest.mark.parametrize("axis", [0, 1, -1])
@pytest.mark.parametrize(("of_scale", "of_bias"), zip(SHAPES, reversed(SHAPES)))
def test_a_scale_and_a_bias_broadcast(of_scale, of_bias, axis, tmp_path):
    types = ["double" + (f"[{shape}]" if shape else "") for shape in (of_scale, of_bias)]
    text = f"""(double[N, 3, 4] x, {types[0]} scale, {types[1]} bias) => (double[] full, double[] plain, double[] rms)
        {{ full = LayerNormalization<axis={axis}, epsilon=0.25>(x, scale, bias)
        plain = LayerNormalization<axis={axis}, epsilon=0.25>(x, scale)
        rms = RMSNormalization<axis={axis}, epsilon=0.25>(x, scale) }}"""
    draw = np.random.default_rng(0).standard_normal
    shapes = ([int(size) for size in each.replace("N", "2").split(",") if size] for each in (of_scale, of_bias))
    x, scale, bias = draw((2, 3, 4)), *map(draw, shapes)
    axes = tuple(range(axis % 3, 3))
    plain = (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + 0.25) * scale
    rms = x / np.sqrt((x * x).mean(axes, keepdims=True) + 0.25) * scale
    results = run(decomp.load(saved(tmp_path, text, opset=23)), x, scale, bias)
    np.testing.assert_allclose(list(results), [plain + bias, plain, rms], 1e-12, 1e-12)
