"""RNN, GRU and LSTM against ONNX Runtime, with a static and a dynamic number of steps."""

import numpy as np
import pytest

import decomp
import primitives
from tests.frontends.onnx.models import assert_matches_onnx_runtime, run, saved

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
LAYERS = [
    ("RNN", 'direction="reverse", activations=["Relu"]'),
    ("RNN", 'direction="bidirectional", clip=0.5'),
    ("GRU", 'direction="forward"'),
    ("GRU", 'direction="bidirectional", linear_before_reset=1'),
    ("LSTM", 'direction="bidirectional"'),
]


def input_shapes(op, attributes, steps, batch):
    directions, rows = 1 + ("bidirectional" in attributes), 2 * GATES[op]
    weights = dict(w=(directions, rows, 3), r=(directions, rows, 2), bias=(directions, 2 * rows))
    own = dict(memory=(directions, batch, 2), peepholes=(directions, 6)) if op == "LSTM" else {}
    return dict(x=(steps, batch, 3), **weights, lengths=(batch,), hidden=(directions, batch, 2), **own)


def layer(folder, op, attributes, steps):
    shapes = input_shapes(op, attributes, steps, "B")
    inputs = [
        f"{'int32' if name == 'lengths' else 'float'}[{', '.join(map(str, shapes[name]))}] {name}" for name in shapes
    ]
    results = ["y", "last", "last_memory"][: 2 + (op == "LSTM")]
    node = f"{', '.join(results)} = {op}<hidden_size=2, {attributes}>({', '.join(shapes)})"
    return saved(folder, f"({', '.join(inputs)}) => (float[] {', float[] '.join(results)}) {{ {node} }}")


def feed(op, attributes, steps, lengths):
    rng, shapes = np.random.default_rng(steps), input_shapes(op, attributes, steps, len(lengths))
    arrays = {name: rng.standard_normal(shape, np.float32) for name, shape in shapes.items()}
    return arrays | {"lengths": np.array(lengths, np.int32)}


@pytest.mark.parametrize(("op", "attributes"), LAYERS)
def test_a_dynamic_time_axis_is_a_scan_that_stops_at_each_length(op, attributes, tmp_path):
    path = layer(tmp_path, op, attributes, "T")
    cases = [(1, [1]), (6, [6, 2, 0, 5]), (9, [4, 3])]
    assert_matches_onnx_runtime(path, [feed(op, attributes, *case) for case in cases])
    assert set(decomp.decompose(decomp.load(path)).op_counts()) - primitives.NAMES == {"scan"}


@pytest.mark.parametrize(("op", "attributes"), LAYERS[::2])
def test_a_static_time_axis_needs_only_the_forty(op, attributes, tmp_path):
    path, arrays = layer(tmp_path, op, attributes, 3), feed(op, attributes, 3, [3, 1])
    assert_matches_onnx_runtime(path, [arrays])
    graph = decomp.load(path)
    for low in (decomp.decompose(graph), decomp.decompose(graph, target="primitives")):
        assert set(low.op_counts()) <= primitives.NAMES
        np.testing.assert_allclose(run(low, **arrays)[0], run(graph, **arrays)[0], atol=1e-6)


def test_a_length_past_the_time_axis_is_an_error(tmp_path):
    with pytest.raises(decomp.DecompError, match="between 0 and the number of time steps"):
        run(decomp.load(layer(tmp_path, *LAYERS[2], "T")), **feed(*LAYERS[2], 3, [4]))
