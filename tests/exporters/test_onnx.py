import math
from collections import Counter

import numpy as np
import onnx
import pytest
import torch

import decomp
import primitives as p
from decomp import ops
from decomp.foreign.runtimes import load_exported
from primitives.ir.builder import Builder
from tests.exporters.routes import exported
from tests.sweeps import sweep


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.onnx"


def written(graph, path, sizes=None):
    decomp.export(graph, path, sizes)
    onnx.checker.check_model(path, full_check=True)
    return onnx.load(path).graph


def op_types(graph, path):
    return Counter(node.op_type for node in written(graph, path).node)


def declared(values):
    return [(each.name, [dim.dim_param or dim.dim_value for dim in each.type.tensor_type.shape.dim]) for each in values]


def linear(weight):
    with Builder() as builder:
        x = builder.input("x", f"f32[B, {len(weight)}]")
        out = x @ builder.input("layer.weight", p.TensorType.of(weight), weight)
        builder.input("unused", "i64[]", np.int64(3))
    return builder.finish({"out": out})


def test_names_and_their_order_survive(path):
    graph = decomp.trace(lambda z, a: {"b.grad": a, "joined": p.concat(z, z)}, z='f32["batch size", 3]', a="i64[2*T]")
    model = written(graph, path)
    assert declared(model.input) == [("z", ["batch size", 3]), ("a", ["2*T"])]
    assert declared(model.output) == [("b.grad", ["2*T"]), ("joined", ['2*"batch size"', 3])]


def test_sizes_fixes_only_the_dims_that_it_names(path):
    model = written(decomp.trace(lambda x: x.reshape(-1), x="f32[B, T]"), path, {"B": 8})
    assert declared([*model.input, *model.output]) == [("x", [8, "T"]), ("out0", ["8*T"])]


def test_a_stored_value_is_a_default_that_a_caller_may_override(path):
    assert [each.name for each in written(linear(np.float32([[2]])), path).input] == ["x", "layer.weight", "unused"]
    run, x = load_exported(path), np.float32([[5]])
    assert run({"x": x})[0].item() == 10
    assert run({"x": x, "layer.weight": np.float32([[3]])})[0].item() == 15


def test_weights_past_the_limit_go_beside_the_model_and_move_with_it(path, monkeypatch):
    monkeypatch.setattr("decomp.exporters.onnx.saving.MAX_INLINE_BYTES", 1000)
    weight = np.arange(900, dtype=np.float32).reshape(30, 30)
    written(linear(weight * 0), path)
    written(linear(weight), path)
    assert path.stat().st_size < weight.nbytes
    moved = path.parent / "moved"
    moved.mkdir()
    for name in ("model.onnx", "model.onnx.data"):
        (path.parent / name).rename(moved / name)
    assert (load_exported(moved / path.name)({"x": np.eye(30, dtype=np.float32)})[0] == weight).all()


@pytest.mark.sweep
def test_weights_of_over_two_gigabytes_run(path):
    weight = np.zeros((2**15, 2**14 + 1), np.float32)
    weight[-1, -1], weight.flags.writeable = 7, False
    decomp.export(linear(weight), path)
    assert load_exported(path)({"x": np.ones((1, 2**15), np.float32)})[0][0, -1] == 7


def test_names_that_onnx_cannot_keep_are_all_listed(path):
    graph = decomp.trace(lambda x, y: {"x": x + 1, "y": x, "": y}, x="f32[]", y="f32[]")
    with pytest.raises(decomp.DecompError, match=r"'' is not a valid name; x names both .*; y names both"):
        decomp.export(graph, path)
    assert not list(path.parent.iterdir())


def test_a_graph_without_outputs_is_refused(path):
    with pytest.raises(decomp.DecompError, match="needs an output"):
        decomp.export(decomp.trace(lambda x: [], x="f32[N]"), path)


def test_a_size_cannot_be_fixed_against_a_stored_value(path):
    with Builder() as builder:
        weight = builder.input("weight", "f32[K]", np.ones(3, np.float32))
    with pytest.raises(decomp.ShapeError, match=r"make weight f32\[5\], but its stored value is f32\[3\]"):
        decomp.export(builder.finish({"out": weight}), path, {"K": 5})


def test_an_exported_step_loads_again(path):
    def loss(x, weight):
        return ops.mean(
            ops.max_pool(ops.conv(x, weight, stride=2), kernel_size=2) * p.uniform(p.constant(7), [4, 1, 1], 0)
        )

    graph = decomp.grad(decomp.trace(loss, x="f32[N, 2, H, W]", weight="f32[4, 2, 3, 3]"))
    decomp.export(graph, path)
    rng = np.random.default_rng(0)
    arrays = [rng.standard_normal(shape, np.float32) for shape in [(2, 2, 12, 7), (4, 2, 3, 3)]]
    for loaded, original in zip(*(decomp.compile(each, "numpy")(*arrays) for each in (decomp.load(path), graph))):
        np.testing.assert_allclose(loaded, original, atol=1e-6)


def test_broadcasts_are_left_to_the_ops(path):
    graph = decomp.trace(lambda x, bias: p.where(x <= 0, 0, 2 * x + bias), x="f32[N, C]", bias="f32[C]")
    assert not op_types(graph, path).keys() & {"Expand", "Concat", "Less", "Or"}


def test_size_arithmetic_is_shared(path):
    graph = decomp.trace(lambda x: [(x + step).reshape(-1) for step in range(1, 9)], x="f32[N, C]")
    assert op_types(graph, path) == {"Add": 8, "Reshape": 8, "Shape": 2, "Mul": 1}


def test_softmax_stays_whole_only_where_onnx_means_the_same(path):
    graph = decomp.trace(lambda x: ops.softmax(x, axis=0), x="f32[N, C]")
    assert decomp.decompose(graph, target="onnx").op_counts() == {"softmax": 1}
    assert op_types(graph, path) == {"Softmax": 1}
    assert "Softmax" not in op_types(decomp.trace(lambda x: ops.softmax(x, safe=True), x="f32[N, C]"), path)


def test_a_convolution_and_its_gradients_use_the_runtimes_own_kernels(path):
    def step(x, weight):
        out = ops.conv(x, weight, stride=2, padding=1)
        return ops.conv_grad(x, weight, out, stride=2, padding=1)

    counts = op_types(decomp.trace(step, x="f32[N, 4, H, W]", weight="f32[8, 4, 3, 3]"), path)
    assert (counts["Conv"], counts["ConvTranspose"], counts["MatMul"]) == (1, 1, 3 * 3)
    assert not counts.keys() & {"GatherElements", "ScatterElements", "Range"}


@pytest.mark.parametrize(
    ("function", "type", "opset"),
    [
        (lambda x: p.reduce_max(p.cumprod(x.reshape(3, 2), 0), 0), "f32[2, 3]", 13),
        (lambda x: x + x, "u8[N]", 14),
        (lambda x: ops.tril(x), "f32[2, 3]", 14),
        (lambda x: p.reduce_sum(p.cumprod(x, 0)), "f32[N]", 15),
        (lambda x: p.scatter_add(x, x, x, 0), "i64[N]", 16),
        (lambda x: p.reduce_max(p.uniform(x, [3], 0), 0), "i64[]", 18),
    ],
)
def test_the_opset_is_the_lowest_from_13_that_has_the_nodes(function, type, opset, path):
    written(decomp.trace(function, x=type), path)
    model = onnx.load(path)
    assert [(each.domain, each.version) for each in model.opset_import] == [("", opset)]
    if opset > 13:
        model.opset_import[0].version -= 1
        with pytest.raises((onnx.checker.ValidationError, onnx.shape_inference.InferenceError)):
            onnx.checker.check_model(model, full_check=True)


def test_a_file_that_the_runtime_cannot_load_is_a_decomp_error(path):
    path.write_text("not a model")
    with pytest.raises(decomp.DecompError, match="onnxruntime cannot load"):
        load_exported(path)
    with pytest.raises(decomp.DecompError, match="runs in onnxruntime, not in iree"):
        load_exported(path, "iree")


@pytest.mark.parametrize(
    ("settings", "op_type"),
    [
        (dict(cell="lstm"), "LSTM"),
        (dict(cell="lstm", reverse=True), "LSTM"),
        (dict(cell="gru", reverse=True), "GRU"),
        (dict(cell="gru", reset_first=True), "GRU"),
        (dict(cell="gru", clip=0.5), "Loop"),
    ],
)
def test_a_plain_recurrent_layer_stays_whole_at_any_size(settings, op_type, path):
    is_lstm = settings["cell"] == "lstm"

    def layer(x, hidden, memory, weight, bias):
        weights = weight[:, :3], weight[:, 3:]
        results = ops.recurrent(x, hidden, *weights, None, bias, memory if is_lstm else None, **settings)
        return [each for each in results if each is not None]

    rows = 8 if is_lstm else 6
    types = dict(hidden="f32[B, 2]", memory="f32[B, 2]", weight=f"f32[{rows}, 5]", bias=f"f32[{rows}]")
    graph = decomp.trace(layer, x="f32[T, B, 3]", **types)
    assert op_types(graph, path).keys() & {"LSTM", "GRU", "Loop"} == {op_type}
    run, rng = load_exported(path), np.random.default_rng(0)
    for steps, batch in [(5, 3), (1, 1), (0, 2), (2, 0)]:
        shapes = [(steps, batch, 3), (batch, 2), (batch, 2), (rows, 5), (rows,)]
        arrays = {name: rng.standard_normal(shape, np.float32) for name, shape in zip(graph.inputs, shapes)}
        for theirs, ours in zip(run(arrays), decomp.compile(graph, "numpy")(**arrays), strict=True):
            np.testing.assert_allclose(theirs, ours, atol=1e-6, strict=True)
    written(graph, path, {"T": 2, "B": 0})
    assert load_exported(path)(arrays)[0].shape == (2, 0, 2)
    step = decomp.grad(decomp.trace(lambda **x: ops.sum(layer(**x)[0]), x="f32[T, B, 3]", **types))
    assert not op_types(step, path).keys() & {"LSTM", "GRU"}


DEPTHWISE = [
    ((2, 3, 9, 8), (3, 1, 3, 3), dict(padding=1)),
    ((3, 2, 10, 9), (4, 1, 3, 2), dict(stride=(2, 3), padding=(1, 0))),
    sweep((2, 2, 12, 11), (2, 1, 5, 3), dict(stride=2, dilation=(2, 3), padding=2)),
    sweep((1, 2, 12, 11), (2, 1, 3, 3), dict(padding=1)),
    sweep((2, 3, 20), (3, 1, 4), dict(stride=3)),
    sweep((2, 3, 20), (3, 1, 3), dict(dilation=4, padding=8)),
    sweep((2, 2, 5, 6, 7), (2, 1, 2, 3, 2), dict(stride=(1, 2, 1), padding=1)),
    sweep((2, 2, 12, 9), (2, 1, 1, 1), dict(stride=2)),
]


@pytest.mark.parametrize("route", ["onnxruntime", sweep("openvino")])
@pytest.mark.parametrize("is_static", [False, True], ids=["dynamic", "static"])
@pytest.mark.parametrize(("shape", "weight_shape", "settings"), DEPTHWISE)
def test_a_depthwise_weights_gradient_is_right_by_rows(shape, weight_shape, settings, is_static, route, tmp_path):
    batch, channels, *extents = shape
    names, settings = ["D", "H", "W"][: len(extents)], dict(settings, groups=channels)
    forward = decomp.trace(
        lambda x, weight: ops.sum(ops.conv(x, weight, **settings) ** 2),
        x=f"f32[N, {channels}, {', '.join(names)}]",
        weight=f"f32{list(weight_shape)}",
    )
    sizes = dict(zip(names, extents), N=batch) if is_static else None
    function = exported(decomp.grad(forward, wrt=["weight"]), route, tmp_path, sizes)
    if route == "onnxruntime":  # the forward op, and one for each column of taps at least
        written = [node.op_type for node in onnx.load(tmp_path / "graph.onnx").graph.node]
        assert written.count("Conv") > math.prod(weight_shape[3:])
    others = [] if is_static or route == "openvino" else [(0, *shape[1:]), (1, channels, *(n + 3 for n in extents))]
    for each in shape, *others:
        x, weight = torch.randn(each), torch.randn(weight_shape)
        wide = weight.double().requires_grad_()
        getattr(torch, f"conv{len(extents)}d")(x.double(), wide, **settings).square().sum().backward()
        _, result = function(dict(x=x.numpy(), weight=weight.numpy()))
        np.testing.assert_allclose(result, wide.grad, atol=1e-5 * float(wide.grad.abs().max()))


def test_an_infinity_reaches_only_the_taps_of_a_depthwise_gradient_that_meet_it(tmp_path):
    def weight_grad(x, weight, g):
        return ops.conv_grad(x, weight, g, groups=2)[1]

    graph = decomp.trace(weight_grad, x="f32[N, 2, H + 2, W + 2]", weight="f32[2, 1, 3, 3]", g="f32[N, 2, H, W]")
    x, weight, g = (np.ones(shape, np.float32) for shape in ((1, 2, 4, 4), (2, 1, 3, 3), (1, 2, 2, 2)))
    x[0, 0, 0, 3] = np.inf
    (result,) = exported(graph, "onnxruntime", tmp_path)(dict(x=x, weight=weight, g=g))
    assert result.ravel().tolist() == [4, 4, np.inf, *[4] * 15]
