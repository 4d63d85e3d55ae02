"""Shapes, positions and axes that come from data, against ONNX Runtime."""

import itertools

import numpy as np
import pytest

import decomp
from tests.frontends.onnx.models import assert_matches_onnx_runtime, run, saved

LAST, FIRST = 2**63 - 1, -(2**63)


def model(folder, body, outputs="float[] y"):
    inputs = "float[N, 4] x, int64[1] a, int64[1] b, int64[1] c"
    constants = "int64[1] zero = {0}, int64[1] one = {1}, int64[1] two = {2}, float half = {0.5}"
    return saved(folder, f"({inputs}) => ({outputs}) <{constants}> {{ {body} }}")


def feeds(settings, rows=3):
    x = np.random.default_rng(0).integers(-1, 2, (rows, 4)).astype(np.float32)
    return [{"x": x, **{name: np.array([n]) for name, n in zip("abc", (*each, 0, 0, 0))}} for each in settings]


POSITIONS = (FIRST, -9, -2, 0, 1, 3, 9)
CASES = {
    "reshape": ("s = Concat<axis=0>(a, b) y = Reshape(x, s)", [(2, 6), (-1, 2), (0, -1), (12, 1), (0, 0)]),
    "reshape in part": ("s = Concat<axis=0>(a, two) y = Reshape(x, s)", [(6,), (-1,)]),
    "expand": ("s = Concat<axis=0>(a, b, one) y = Expand(x, s)", [(2, 3), (0, 1)]),
    "tile": ("s = Concat<axis=0>(a, b) y = Tile(x, s)", [(2, 3), (1, 0)]),
    "fill": ("s = Concat<axis=0>(a, two) y = ConstantOfShape(s)", [(3,), (0,)]),
    "range": (
        "p = Squeeze(a) q = Squeeze(b) r = Squeeze(c) i = Range(p, q, r) y = Cast<to=1>(i)",
        [(1, 8, 3), (5, -2, -2), (4, 1, 1)],
    ),
    "top k": ("y, i = TopK(x, a)", [(1,), (4,)]),
    "slice": ("y = Slice(x, a, b, zero)", itertools.product(POSITIONS, (*POSITIONS, LAST))),
    "slice backward": ("m = Neg(two) y = Slice(x, a, b, one, m)", itertools.product((*POSITIONS, LAST), POSITIONS)),
    "slice by steps": ("y = Slice(x, a, b, one, c)", itertools.product(POSITIONS, POSITIONS, (-2, -1, 1, 3))),
    "slice an axis": ("y = Slice(x, one, a, b)", [(3, 0), (-1, -1), (9, 1)]),
    "pad": ("p = Concat<axis=0>(a, zero, b, c) y = Pad(x, p, half)", [(1, 2, 0), (-1, 1, -2)]),
    "reflect": ('p = Concat<axis=0>(a, zero, b, c) y = Pad<mode="reflect">(x, p)', [(1, 2, 0), (0, 0, 3)]),
    "split": ("s = Concat<axis=0>(a, b) y, z = Split(x, s)", [(1, 2), (0, 3)]),
    "one hot": ("v = Constant<value_floats=[2.0, 5.0]>() y = OneHot(b, a, v)", [(3, 1), (5, -1)]),
    "reduce": ("s = Concat<axis=0>(a, b) u = Unsqueeze(x, one) y = ReduceL2<keepdims=0>(u, s)", [(0, 1), (-1, 0)]),
    "unsqueeze": ("y = Unsqueeze(x, a)", [(0,), (1,), (-1,)]),
    "cumsum": ("y = CumSum(x, a)", [(0,), (-1,)]),
}


@pytest.mark.parametrize("name", CASES)
def test_a_setting_may_come_from_data(name, tmp_path):
    body, settings = CASES[name]
    assert_matches_onnx_runtime(model(tmp_path, body), feeds(settings))


def test_what_is_known_of_a_shape_stays_known(tmp_path):
    body = "n = Shape<end=1>(x) s = Concat<axis=0>(a, n, two) y = ConstantOfShape(s) z = ConstantOfShape(a)"
    graph = decomp.load(model(tmp_path, body, "float[] y, float[] z"))
    assert [str(value.type) for value in graph.outputs.values()] == ["f32[_n0, N, 2]", "f32[_n0]"]


@pytest.mark.parametrize(
    ("name", "setting", "op"),
    [
        ("reshape", (5, 2), "Reshape"),
        ("reshape", (-1, -1), "Reshape"),
        ("reshape in part", (5,), "Reshape"),
        ("fill", (-1,), "ConstantOfShape"),
        ("top k", (5,), "TopK"),
        ("split", (1, 1), "Split"),
        ("range", (0, 3, 0), "Range"),
        ("slice by steps", (0, 3, 0), "Slice"),
        ("reduce", (1, 1), "ReduceL2"),
        ("cumsum", (2,), "CumSum"),
    ],
)
def test_a_setting_that_makes_no_sense_names_its_op(name, setting, op, tmp_path):
    graph = decomp.load(model(tmp_path, CASES[name][0]))
    with pytest.raises(decomp.DecompError, match=f"onnx.{op}"):
        run(graph, **feeds([setting])[0])


SELECTIONS = {
    "nonzero": ("y = NonZero(x)", "int64[] y"),
    "mask": ("m = Greater(x, half) i = NonZero(m) t = Transpose(i) y = GatherND(x, t)", "float[] y"),
    "compress": ("s = ReduceSum<keepdims=0>(x, one) m = Less(s, half) y = Compress<axis=0>(x, m)", "float[] y"),
    "compress in part": ("s = ReduceSum<keepdims=0>(x, one) m = Less(s, half) y = Compress(x, m)", "float[] y"),
    **{
        f"unique<{settings}>": (f"y, i, j, k = Unique<{settings}>(x)", "float[] y, int64[] i, int64[] j, int64[] k")
        for settings in ("sorted=1", "sorted=0", "sorted=0, axis=0", "axis=-1")
    },
}


@pytest.mark.parametrize("name", SELECTIONS)
def test_what_is_selected_is_onnx_runtimes(name, tmp_path):
    assert_matches_onnx_runtime(model(tmp_path, *SELECTIONS[name]), [*feeds([()], 1), *feeds([()], 40)])


@pytest.mark.parametrize("centred", [0, 1])
def test_boxes_are_suppressed_as_in_onnx_runtime(centred, tmp_path):
    inputs = "float[B, N, 4] boxes, float[B, C, N] scores, int64[1] most, float[1] overlap, float[1] least"
    call = f"NonMaxSuppression<center_point_box={centred}>(boxes, scores, most, overlap, least)"
    path, rng = saved(tmp_path, f"({inputs}) => (int64[] y) {{ y = {call} }}"), np.random.default_rng(0)
    cases = [
        {
            "boxes": rng.random((2, count, 4), np.float32),
            "scores": rng.integers(0, 9, (2, 3, count)).astype(np.float32),
            "most": np.array([most]),
            "overlap": np.float32([0.2]),
            "least": np.float32([least]),
        }
        for count, most, least in [(20, LAST, 2), (20, 3, -1), (1, 5, 3), (6, 5, 99), (0, 5, 0)]
    ]
    assert_matches_onnx_runtime(path, cases)


def test_a_setting_that_is_no_size_cannot_come_from_data(tmp_path):
    text = '(float[1, 1, N] x, float[3] scales) => (float[] y) { y = Resize(x, "", scales) }'
    with pytest.raises(decomp.UnsupportedOpError, match="scales depends on data"):
        decomp.load(saved(tmp_path, text))
