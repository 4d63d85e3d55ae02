"""Opsets before 7, which ONNX Runtime hardly runs, against NumPy and against the same model in a later opset."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose

import decomp
from decomp import DecompError
from tests.frontends.onnx.models import assert_matches_onnx_runtime, run, saved

RNG = np.random.default_rng(0)
X, ROW, MATRIX = (RNG.standard_normal(shape).astype(np.float32) for shape in [(2, 3, 3, 3), (3,), (3, 3)])
COLUMN = ROW[:, None, None]
INPUTS = "(float[N, 3, H, 3] x, float[3] row, float[3, 3] matrix)"


def loaded(folder, nodes, opset):
    return decomp.load(saved(folder, f"{INPUTS} => (y) {{ {nodes} }}", opset))


def standardized(mean, variance):
    return (X - mean) / np.sqrt(variance + 0.5) * COLUMN + COLUMN


NORM = "v = Abs(row) y = BatchNormalization<epsilon = 0.5, is_test = {}>(x, row, row, row, v)"
PER_CHANNEL = dict(axis=(0, 2, 3), keepdims=True)


@pytest.mark.parametrize(
    ("opset", "nodes", "expected"),
    [
        (6, "y = Add(x, x)", X + X),
        (6, "y = Sub<broadcast = 1>(x, row)", X - ROW),
        (6, "y = Mul<broadcast = 1, axis = 1>(x, row)", X * COLUMN),
        (1, "y = Div<broadcast = 1, axis = 1, consumed_inputs = [1, 0]>(x, matrix)", X / MATRIX[:, :, None]),
        (6, "y = Less<broadcast = 1, axis = 1>(x, row)", X < COLUMN),
        (6, "y = Gemm<broadcast = 1, transB = 1>(matrix, matrix, row)", MATRIX @ MATRIX.T + ROW),
        (6, "y = PRelu(x, row)", np.where(X > 0, X, X * COLUMN)),
        (6, NORM.format(1), standardized(COLUMN, abs(COLUMN))),
        (6, NORM.format(0), standardized(X.mean(**PER_CHANNEL), X.var(**PER_CHANNEL))),
        (6, "y = Dropout<is_test = 1>(x)", X),
        (6, "y = AveragePool<kernel_shape = [1, 2], pads = [0, 1, 0, 0], strides = [1, 3]>(x)", X[..., :1]),
        (6, "y = Upsample<height_scale = 2.0, width_scale = 3.0>(x)", X.repeat(2, 2).repeat(3, 3)),
        (1, "y = Reshape<shape = [0, -1]>(x)", X.reshape(2, -1)),
        (1, "y = Concat(x, x)", np.concatenate([X, X], 1)),
        (1, "a, y = Split<split = [1, 2]>(matrix)", MATRIX[1:]),
        (
            1,
            "n = Constant<value = float {2}>() a = Constant<value = float {1}>() y = Tile(matrix, n, a)",
            np.tile(MATRIX, 2),
        ),
        (1, 'y = Cast<to = "DOUBLE">(x)', X.astype(np.float64)),
        (1, "y = Clip<min = 0.0, consumed_inputs = [1]>(x)", X.clip(0)),
        (1, "y = GlobalLpPool<p = 2.0>(x)", np.sqrt((X * X).sum((2, 3), keepdims=True))),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_an_early_form_means_what_its_standard_says(tmp_path, opset, nodes, expected):
    assert_allclose(run(loaded(tmp_path, nodes, opset), X, ROW, MATRIX)[0], expected, 1e-5, 1e-6, strict=True)


def recorded_models():
    """Older releases of onnx also have PyTorch's exports, in opset 6. We lack strings, and the op Gradient."""
    data = Path(onnx.__file__).parent / "backend/test/data"
    folders = sorted([*data.glob("pytorch-*/test_*"), *data.glob("simple/test_*")])
    return [each for each in folders if not each.name.startswith(("test_strnorm", "test_gradient"))]


@pytest.mark.parametrize("folder", recorded_models(), ids=lambda folder: folder.name)
def test_the_models_that_come_with_onnx_give_their_recorded_results(folder):
    def arrays(kind):
        files = sorted(folder.glob(f"test_data_set_0/{kind}_*.pb"))
        return [onnx.numpy_helper.to_array(onnx.load_tensor(file)) for file in files]

    graph = decomp.load(folder / "model.onnx")
    fed = [name for name in graph.inputs if name not in graph.stored]
    for result, expected in zip(run(graph, **dict(zip(fed, arrays("input")))), arrays("output"), strict=True):
        assert_allclose(result, expected, 1e-3, 1e-7, strict=True)


def test_dropout_trains_unless_it_is_a_test(tmp_path):
    x = np.ones((20, 3, 20, 3), np.float32)
    (y,) = run(loaded(tmp_path, "y = Dropout<ratio = 0.75>(x)", 6), x, ROW, MATRIX)
    assert set(y.flat) == {0, 4}
    assert 0.9 < y.mean() < 1.1


@pytest.mark.parametrize(("name", "gates", "opset"), [("RNN", 1, 6), ("GRU", 3, 1), ("GRU", 3, 6), ("LSTM", 4, 6)])
def test_a_recurrent_op_means_what_it_does_in_opset_7(tmp_path, name, gates, opset):
    weight = f"float[1, {2 * gates}, 2]"
    text = f"(float[T, B, 2] x, {weight} w, {weight} r) => (y, h) {{ y, h = {name}<hidden_size = 2>(x, w, r) }}"
    (tmp_path / "later").mkdir()
    early = saved(tmp_path, text.replace("<hidden", "<output_sequence = 1, hidden"), opset)
    w, r = RNG.standard_normal((2, 1, 2 * gates, 2)).astype(np.float32)
    feed = dict(x=X[:, :, 0, :2], w=w, r=r)
    assert_matches_onnx_runtime(early, [feed], reference=saved(tmp_path / "later", text, 7))


@pytest.mark.parametrize(
    ("opset", "nodes", "message"),
    [
        (6, "y = Add(x, row)", "broadcast is not set"),
        (6, "y = Gemm(matrix, matrix, row)", "broadcast is not set"),
        (6, "y = Add<broadcast = 1, axis = 3>(x, matrix)", "should fit within A"),
        (6, "y = BatchNormalization<is_test = 1, spatial = 0>(x, row, row, row, row)", "spatial=0"),
        (6, "y = Relu<consumed_inputs = [1]>(x)", "consumed_inputs"),
        (1, "y = Pad<paddings = [0, 0, 2, 0]>(matrix)", "order the paddings differently"),
    ],
)
def test_a_form_with_no_sure_meaning_is_refused(tmp_path, opset, nodes, message):
    with pytest.raises(DecompError, match=message):
        loaded(tmp_path, nodes, opset)
