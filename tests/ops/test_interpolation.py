import itertools

import ml_dtypes
import numpy as np
import onnx
import onnx.reference
import pytest
import torch.nn.functional as F

import decomp
from decomp import ops
from tests.ops.comparing import assert_equal_arrays, evaluate, lowered, torch_vjp

SCALES = (0.3, 1 / 3, 0.5, 0.7, 1.0, 1.1, 1.2, 1.5, 2.0, 2.1, 3.0)


def resize_in_torch(x, mode, align_corners=False, **attrs):
    mode = {"linear": ("linear", "bilinear", "trilinear")[x.ndim - 3], "cubic": "bicubic"}.get(mode, mode)
    return F.interpolate(x, mode=mode, align_corners=None if "nearest" in mode else align_corners, **attrs)


def both_directions(rank, backend, scales=None, **attrs):
    def step(x, g):
        out = ops.interpolate(x, size=None if scales else g.shape[2:], scales=scales, **attrs)
        return out, ops.interpolate_grad(g, input_size=x.shape[2:], scales=scales, **attrs)

    return lowered(step, backend, x=f"f64[N, C{', ?' * rank}]", g=f"f64[N, C{', ?' * rank}]")


def check_sizes(run, rank, trials, smallest_output=1, **attrs):
    rng = np.random.default_rng(rank)
    for _ in range(trials):
        x = rng.standard_normal((rng.integers(0, 3), rng.integers(1, 3), *rng.integers(1, 9, rank)))
        size = rng.integers(smallest_output, 12, rank).tolist()
        out, g, x_grad = torch_vjp(lambda leaf, size=size: resize_in_torch(leaf, size=size, **attrs), x, rng)
        for ours, theirs in zip(run(x, g), (out, x_grad)):
            assert_equal_arrays(ours, theirs)


@pytest.mark.parametrize("align_corners", [False, True])
@pytest.mark.parametrize("rank", [1, 2, 3])
def test_one_linear_graph_matches_pytorch_at_every_size(backend, rank, align_corners):
    attrs = dict(mode="linear", align_corners=align_corners)
    check_sizes(both_directions(rank, backend, **attrs), rank, 40, **attrs)


@pytest.mark.parametrize("mode", ["nearest", "nearest-exact"])
@pytest.mark.parametrize("rank", [1, 2, 3])
def test_one_nearest_graph_matches_pytorch_at_every_size(rank, mode):
    check_sizes(both_directions(rank, "numpy", mode=mode), rank, 40, mode=mode)


@pytest.mark.parametrize(
    ("mode", "antialias", "align_corners"),
    [("cubic", False, False), ("cubic", False, True), ("lanczos", True, False)]
    + [(mode, True, corners) for mode in ("linear", "cubic") for corners in (False, True)],
)
def test_wide_filters_match_pytorch_at_every_size(mode, antialias, align_corners):
    attrs = dict(mode=mode, antialias=antialias, align_corners=align_corners)
    # PyTorch's antialiasing repeats the first row of a result that is one element wide.
    check_sizes(both_directions(2, "numpy", **attrs), 2, 40, smallest_output=1 + antialias, **attrs)


@pytest.mark.parametrize(("mode", "rank"), [("linear", 1), ("linear", 2), ("linear", 3), ("nearest", 2)])
def test_explicit_scales_place_the_outputs_as_pytorch_does(backend, mode, rank):
    rng = np.random.default_rng(rank)
    for _ in range(8 if backend == "numpy" else 1):
        attrs = dict(mode=mode, align_corners=mode == "linear" and bool(rng.integers(4) == 0))
        scales = rng.choice(SCALES, rank).tolist()
        run = both_directions(rank, backend, scales, **attrs)
        for _ in range(6):
            x = rng.standard_normal((2, 1, *(rng.integers(4 if scale < 1 else 1, 10) for scale in scales)))
            out, g, x_grad = torch_vjp(lambda leaf: resize_in_torch(leaf, scale_factor=scales, **attrs), x, rng)  # noqa: B023
            for ours, theirs in zip(run(x, g), (out, x_grad)):
                assert_equal_arrays(ours, theirs)


def test_empty_axes_give_empty_results_and_zero_gradients(backend):
    run = both_directions(1, backend, mode="linear", align_corners=False)
    out, x_grad = run(np.ones((2, 1, 3)), np.ones((2, 1, 0)))
    assert (out.shape, x_grad.tolist()) == ((2, 1, 0), [[[0, 0, 0]]] * 2)
    for shape in [(2, 1, 0), (2, 0, 3)]:
        assert [each.shape for each in run(np.ones(shape), np.ones(shape))] == [shape, shape]
    with pytest.raises(decomp.ShapeError, match="empty image"):
        run(np.ones((2, 1, 0)), np.ones((2, 1, 3)))


def test_antialiasing_to_one_column_averages_each_row_apart():
    x = np.arange(4.0).reshape(1, 1, 4, 1)
    out = evaluate(lambda x: ops.interpolate(x, size=(3, 1), mode="linear", antialias=True), x)
    assert_equal_arrays(out.ravel(), np.array([0.3, 1.5, 2.7]))


def test_antialiasing_keeps_nan_within_the_filter():
    x = np.array([[[np.nan, *[1.0] * 11]]])
    out = evaluate(lambda x: ops.interpolate(x, size=5, mode="linear", antialias=True), x)
    assert np.isnan(out).ravel().tolist() == [True, False, False, False, False]


def test_a_bf16_gradient_is_summed_in_f32(backend):
    g = np.ones((1, 1, 1000), ml_dtypes.bfloat16)
    x_grad = evaluate(lambda g: ops.interpolate_grad(g, input_size=[1], mode="nearest"), g, backend=backend)
    assert (x_grad.dtype, x_grad.item()) == (g.dtype, 1000)


def test_nearest_resizes_integers():
    out = evaluate(lambda x: ops.interpolate(x, scales=2, mode="nearest"), np.array([[[7, 255]]], np.uint8))
    assert (out.dtype, out.tolist()) == (np.uint8, [[[7, 7, 255, 255]]])


def test_a_long_signal_needs_no_dense_matrix():
    g = np.ones((1, 1, 400_000))
    x_grad = evaluate(lambda g: ops.interpolate_grad(g, input_size=[200_000], mode="linear"), g)
    assert_equal_arrays(x_grad, np.full((1, 1, 200_000), 2.0))


def resize_in_onnx(x, scales, **attrs):
    node = onnx.helper.make_node("Resize", ["x", "", "scales"], ["y"], **attrs)
    return onnx.reference.ReferenceEvaluator(node).run(None, {"x": x, "scales": np.array([1, 1, *scales])})[0]


ONNX_FILTERS = [
    *(dict(mode="nearest", rounding=each) for each in ("floor", "ceil", "round_prefer_floor", "round_prefer_ceil")),
    dict(mode="linear"),
    dict(mode="linear", antialias=True, exclude_outside=False),
    dict(mode="cubic", cubic_coefficient=-0.5, exclude_outside=True),
    dict(mode="cubic", cubic_coefficient=-0.75, antialias=True, exclude_outside=False),
]


@pytest.mark.parametrize(
    "coordinates", ["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "asymmetric", "align_corners"]
)
def test_onnx_conventions_match_its_reference(coordinates):
    x = np.random.default_rng(0).standard_normal((1, 2, 5, 4))
    names = dict(rounding="nearest_mode", cubic_coefficient="cubic_coeff_a")
    for attrs, scales in itertools.product(ONNX_FILTERS, [(0.625, 2.0), (1.75, 0.3125)]):
        theirs = {names.get(name, name): int(value) if type(value) is bool else value for name, value in attrs.items()}
        expected = resize_in_onnx(x, scales, coordinate_transformation_mode=coordinates, **theirs)
        out = evaluate(lambda x: ops.interpolate(x, scales=scales, coordinates=coordinates, **attrs), x)  # noqa: B023
        assert_equal_arrays(out, expected, 1e-5)  # ONNX computes the cubic in f32


@pytest.mark.parametrize(
    ("attrs", "complaint"),
    [
        (dict(size=3, mode="quintic"), "mode should be one of"),
        (dict(mode="linear"), "Give size"),
        (dict(size=(3, 3, 3), mode="linear"), "one for each of 2 spatial axes"),
        (dict(size=-1, mode="linear"), "negative"),
        (dict(scales=(2, 0), mode="linear"), "positive"),
        (dict(scales=float("nan"), mode="linear"), "positive"),
        (dict(size=3, mode="nearest", antialias=True), "antialias"),
    ],
)
def test_bad_attributes_are_named(attrs, complaint):
    with pytest.raises(decomp.ShapeError, match=complaint):
        decomp.trace(lambda x: ops.interpolate(x, **attrs), x="f32[N, C, H, W]")
