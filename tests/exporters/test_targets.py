"""A file that is exported for a target holds the target's ops, keeps to its limits, and runs."""

import re

import numpy as np
import onnx
import pytest
import torch
from safetensors.numpy import load_file

import decomp
import primitives as p
from decomp import ops
from decomp.foreign.runtimes import load_exported
from decomp.language.composite import COMPOSITES
from decomp.verification.examples import examples_of
from decomp.verification.executors import Trial, check_executor
from decomp.verification.inputs.sampler import Effort
from decomp.verification.narrowing import as_if_wide
from decomp.verification.round_trips import round_trip_of_example
from primitives import Graph
from tests.exporters.routes import portable_artifact
from tests.models.zoo import ZOO, eager_step
from tests.sweeps import some_as_sweeps, sweep

SUFFIXES = [pytest.param(".onnx", id="onnxruntime"), pytest.param(".mlir", id="xla")]
CONTROL = {"scan", "cond", "read_size"}
INDEXING = {"gather", "scatter_add", "window", "fold", "argsort"}


def keeping(*kept, without=frozenset(), **limits):
    return decomp.Target("npu", [*(p.NAMES | CONTROL) - without, *kept], **limits)


def nodes_in(nodes):
    for node in nodes:
        yield node
        yield from (inner for attribute in node.attribute for inner in nodes_in(attribute.g.node))


def calls_in(path):
    """The names of the ops that are whole in a file, which has to be a valid one."""
    if path.suffix == ".mlir":
        portable_artifact(path)
        return re.findall(r'stablehlo\.composite "decomp\.([^"]+)"', path.read_text())
    onnx.checker.check_model(path, full_check=True)
    called = [node for node in nodes_in(onnx.load(path).graph.node) if node.domain]
    return [("user." if node.domain.startswith("decomp.user") else "") + node.op_type for node in called]


def run(path, graph, **arrays):
    return load_exported(path)({name: {**graph.stored, **arrays}[name] for name in graph.inputs})


def random(*shape):
    return np.random.default_rng(len(shape)).standard_normal(shape, np.float32)


def two_convolutions(x, first, second):
    hidden = ops.silu(ops.conv(x, first, stride=2, padding=((1, 1), (1, 1))))
    return ops.sum(ops.conv(hidden, second, stride=2, padding=1) ** 2)


TWO_CONVOLUTIONS = decomp.grad(
    decomp.trace(two_convolutions, x="f32[N, 2, H, W]", first="f32[4, 2, 3, 3]", second="f32[3, 4, 3, 3]")
)


def expect_two_convolutions(function, shape):
    arrays = dict(x=random(*shape), first=random(4, 2, 3, 3), second=random(3, 4, 3, 3))
    x, first, second = tensors = [torch.tensor(each).double().requires_grad_() for each in arrays.values()]
    hidden = torch.nn.functional.silu(torch.conv2d(x, first, None, 2, 1))
    loss = torch.conv2d(hidden, second, None, 2, 1).square().sum()
    for result, expected in zip(function(**arrays), [loss.detach(), *torch.autograd.grad(loss, tensors)], strict=True):
        np.testing.assert_allclose(result, expected, atol=1e-5 * np.abs(expected.numpy()).max(initial=0))


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_the_ops_of_a_target_stay_whole_and_run(suffix, tmp_path):
    path = tmp_path / f"step{suffix}"
    decomp.export(TWO_CONVOLUTIONS, path, target=keeping("conv", "conv_grad", "silu_grad"))
    assert calls_in(path) == ["conv", "conv", "conv_grad", "silu_grad", "conv_grad"]
    for shape in (2, 2, 7, 10), (1, 2, 1, 4):
        expect_two_convolutions(lambda **arrays: run(path, TWO_CONVOLUTIONS, **arrays), shape)


def test_an_onnx_call_has_the_ops_operands_and_attributes_and_is_read_back(tmp_path):
    decomp.export(TWO_CONVOLUTIONS, tmp_path / "step.onnx", target=keeping("conv_grad"))
    node = [node for node in onnx.load(tmp_path / "step.onnx").graph.node if node.domain][-1]
    attributes = {each.name: onnx.helper.get_attribute_value(each) for each in node.attribute}
    assert node.input[:2] == ["x", "first"] and attributes["decomp.operands"] == [b"x", b"weight", b"out_grad"]
    assert (attributes["stride"], attributes["transposed"], attributes["output_mask"]) == (2, 0, [1, 1, 0])
    assert onnx.numpy_helper.to_array(attributes["padding"]).tolist() == [[1, 1], [1, 1]]
    assert attributes["decomp.results"] == [b"x_grad", b"weight_grad"]
    expect_two_convolutions(decomp.compile(decomp.load(tmp_path / "step.onnx"), "numpy"), (2, 2, 7, 10))


def test_calls_that_differ_only_in_an_attribute_have_their_own_bodies(tmp_path):
    graph = decomp.trace(lambda x: [ops.softshrink(x, limit=limit) for limit in (1.0, 2.0)], x="f32[N]")
    decomp.export(graph, tmp_path / "twice.onnx", target=keeping("softshrink"))
    assert [each.tolist() for each in run(tmp_path / "twice.onnx", graph, x=np.float32([5]))] == [[4], [3]]


def test_a_composite_for_xla_has_the_ops_attributes(tmp_path):
    graph = decomp.trace(lambda x, bias: ops.layer_norm(x, None, bias, eps=0.5)[0], x="f32[N, C]", bias="f32[C]")
    decomp.export(graph, tmp_path / "norm.mlir", target=keeping("layer_norm"))
    said = '"axis" = -1, "eps" = 5.0e-01 : f64, "decomp.operands" = ["x", "bias"]'
    assert said in (tmp_path / "norm.mlir").read_text()
    (out,) = run(tmp_path / "norm.mlir", graph, x=np.float32([[0, 1, 2, 1]]), bias=np.float32([0, 0, 0, 5]))
    np.testing.assert_allclose(out, [[-1, 0, 1, 5]], atol=1e-6)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_users_op_stays_whole_in_a_loop_and_a_branch_with_sizes_as_attributes(suffix, tmp_path):
    @decomp.op(outputs=("scaled", "same"))
    def scaled_by_size(x, *, size, remark='a "word"\n'):
        return x * size, x

    def function(x, other):
        def step(total, row):
            scaled, same = scaled_by_size(row, size=2 * other.shape[0] + 1)
            return total + decomp.cond(ops.sum(row) > 0, lambda: scaled, lambda: ops.silu(same)), None

        return decomp.scan(step, x[0] * 0, x)[0]

    graph, path = decomp.trace(function, x="f32[T + 1, C]", other="f32[K]"), tmp_path / f"loop{suffix}"
    decomp.export(graph, path, target=keeping(scaled_by_size, "silu"))
    assert calls_in(path) == ["user.scaled_by_size", "silu"]
    (total,) = run(path, graph, x=np.float32([[1, 2], [-1, 0]]), other=random(3))
    np.testing.assert_allclose(total, [7 - 1 / (1 + np.e), 14], rtol=1e-6)


def test_a_composite_may_have_a_name_that_stablehlo_cannot_spell(tmp_path):
    @decomp.op
    def größer(x):
        return x + 1

    graph, path = decomp.trace(lambda x: größer(x), x="f32[N]"), tmp_path / "named.mlir"
    decomp.export(graph, path, target=keeping(größer))
    assert calls_in(path) == ["user.gr$f6$$df$er"]


def test_c_computes_the_ops_that_a_target_keeps(tmp_path):
    decomp.export(TWO_CONVOLUTIONS, tmp_path / "step.c", target=keeping("conv_grad"), style="plain")
    assert "_conv_grad(" in (tmp_path / "step.c").read_text()
    expect_two_convolutions(lambda **arrays: run(tmp_path / "step.c", TWO_CONVOLUTIONS, **arrays), (2, 2, 7, 10))


BUILT_IN = [name for name, op in COMPOSITES.items() if op.forward is None and examples_of(op)]


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("name", some_as_sweeps(BUILT_IN, ["interpolate"]))
def test_each_op_and_its_gradient_are_right_as_functions(name, suffix, tmp_path):
    op, path = COMPOSITES[name], tmp_path / f"op{suffix}"
    graph = round_trip_of_example(op, examples_of(op)[-1]).graph
    graph = Graph(graph.inputs, graph.nodes, {f"{key}!": x for key, x in graph.outputs.items()}, graph.requirements)
    decomp.export(graph, path, target=keeping(*{node.op for node in graph.nodes} - set(map(vars(p).get, p.NAMES))))
    calls_in(path)
    if suffix == ".onnx":
        assert decomp.load(path).output_names == graph.output_names
    trial = Trial.of(graph, 0, Effort(at_most=3))
    function = load_exported(path)
    assert check_executor(trial, "file", "the file", function).status == "passed"


@pytest.mark.sweep
@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("name", sorted(p.NAMES))
def test_each_primitive_is_right_for_a_target_with_limits(name, suffix, tmp_path):
    op, path = getattr(p, name), tmp_path / f"op{suffix}"
    for example in examples_of(op)[:3]:
        graph = round_trip_of_example(op, example).graph
        target = keeping(max_rank=6, index_dtype="i32")
        decomp.export(graph, path, target=target)
        lowered = decomp.decompose(graph, target=target)
        function = as_if_wide(load_exported(path), lowered, graph)
        fit_i32 = [each.condition for each in lowered.requirements]
        trial = Trial.of(graph, 0, Effort(at_most=4 if suffix == ".mlir" else 40), conditions=fit_i32)
        check = check_executor(trial, "file", "the file", function)
        assert check.status == "passed", check.failure


def onnx_data(model):
    """The type of each tensor, but for those that are computed from shapes and constants alone."""
    graph = onnx.shape_inference.infer_shapes(model, data_prop=True).graph
    data = {each.name for each in graph.input}
    for node in graph.node:
        if node.op_type == "Range" or (
            node.op_type != "Shape"
            and data.intersection(node.input[:1] if node.op_type in ("Expand", "Reshape") else node.input)
        ):
            data.update(node.output)
    return [each.type.tensor_type for each in (*graph.input, *graph.value_info, *graph.output) if each.name in data]


def expect_no_indexing_i64_or_fifth_axis(path):
    if path.suffix == ".mlir":
        text = path.read_text()
        assert not re.search(r"gather|scatter|stablehlo\.sort", re.sub(r'error_message = "[^"]*"', "", text))
        types = [each.split("x") for each in set(re.findall(r"tensor<([^>]*)>", text))]
        assert max(map(len, types)) <= 5
        # A size, a shape, or a convolution's padding.
        assert {"x".join(each[:-1]) for each in types if each[-1] == "i64"} <= {"", "1", "2", "3", "4", "1x2", "2x2"}
        return
    model = onnx.load(path)
    assert not [node.op_type for node in nodes_in(model.graph.node) if re.match("Gather|Scatter|TopK", node.op_type)]
    for type in onnx_data(model):
        assert type.elem_type != onnx.TensorProto.INT64 and len(type.shape.dim) <= 4


@pytest.mark.parametrize("suffix", [SUFFIXES[0], pytest.param(".mlir", id="xla", marks=pytest.mark.sweep)])
def test_convolutions_and_their_gradients_stay_within_four_axes(suffix, tmp_path):
    path = tmp_path / f"step{suffix}"
    decomp.export(TWO_CONVOLUTIONS, path, target=keeping(without=INDEXING, max_rank=4, index_dtype="i32"))
    assert not calls_in(path)
    expect_no_indexing_i64_or_fifth_axis(path)
    for shape in (2, 2, 7, 10), (0, 2, 1, 4):
        expect_two_convolutions(lambda **arrays: run(path, TWO_CONVOLUTIONS, **arrays), shape)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_target_with_gather_has_it_in_i32(suffix, tmp_path):
    def function(x, index):
        return p.scatter_add(x, index, p.gather(x, index, 1) * p.iota(index.shape[1]).astype("f32"), 1)

    graph, path = decomp.trace(function, x="f32[N, C]", index="i64[N, K]"), tmp_path / f"index{suffix}"
    decomp.export(graph, path, target=keeping(index_dtype="i32"))
    assert not calls_in(path) and not re.search(r"\?xi64", path.read_text(errors="replace"))
    (out,) = run(path, graph, x=np.float32([[1, 2], [3, 4]]), index=np.int32([[0, 1, 1], [1, 0, 1]]))
    assert out.tolist() == [[1, 8], [6, 12]]


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_dropout_has_the_same_mask_in_i32(suffix, tmp_path):
    graph, path = (
        decomp.trace(lambda x, seed: ops.dropout(x, seed)[0], x="f32[N]", seed="i64[]"),
        tmp_path / f"drop{suffix}",
    )
    decomp.export(graph, path, target=keeping(without=INDEXING, index_dtype="i32"))
    expect_no_indexing_i64_or_fifth_axis(path)
    for seed in 7, -3:
        (expected,) = decomp.compile(graph, "numpy")(random(99), np.int64(seed))
        assert run(path, graph, x=random(99), seed=np.int32(seed))[0].tolist() == expected.tolist()


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_primitive_that_has_no_spelling_within_the_limits_is_a_function(suffix, tmp_path):
    graph, path = decomp.trace(lambda x: p.window(x, [x.shape[0]]), x="f32[K, L]"), tmp_path / f"window{suffix}"
    decomp.export(graph, path, target=keeping(without={"gather"}))
    assert calls_in(path) == ["window"]
    assert run(path, graph, x=np.float32([[1, 2, 3], [4, 5, 6]]))[0].tolist() == [[[1, 2], [2, 3]], [[4, 5], [5, 6]]]


def test_f16_runs_in_a_loop_and_a_scatter_in_onnx_runtime(tmp_path):
    def function(x, w, index):
        last = decomp.scan(lambda h, row: (h * (w + 1) + row, None), x[0] * w, x)[0]
        return p.scatter_add(last, index, last, 0)

    graph = decomp.trace(function, x="f16[T + 1, 2]", w="f16[2]", index="i64[2]")
    decomp.export(graph, tmp_path / "loop.onnx", target=keeping(compute_dtype="f16"))
    arrays = dict(x=np.float16([[1, 2], [3, 4]]), w=np.float16([1, 0]), index=np.int64([0, 0]))
    assert run(tmp_path / "loop.onnx", graph, **arrays)[0].tolist() == [24, 6]


def test_onnx_checks_sizes_and_takes_a_loops_rows_with_no_gather(tmp_path):
    def function(x):
        total = decomp.scan(lambda total, row: (total + row, None), ops.sum(x, axis=0) * 0, x)[0]
        return decomp.cond(total[0] > 0, lambda: total + ops.sum(total[2]), lambda: total)

    graph, path = decomp.trace(function, x="f32[T, C]"), tmp_path / "loop.onnx"
    decomp.export(graph, path, target=keeping(without=INDEXING))
    expect_no_indexing_i64_or_fifth_axis(path)
    for function in (lambda x: run(path, graph, x=x)), decomp.compile(decomp.load(path), "numpy"):
        assert function(np.float32([[1, 2, 3], [0, 1, 1]]))[0].tolist() == [5, 7, 8]
    assert run(path, graph, x=np.float32([[-1, 2]]))[0].tolist() == [-1, 2]
    for refused in ([[1, 2]], [[]]):
        with pytest.raises(decomp.DecompError, match="The graph needs"):
            run(path, graph, x=np.float32(refused))


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_target_that_computes_in_f16_has_its_products_in_f16(suffix, tmp_path):
    graph, path = (
        decomp.trace(lambda x, w: ops.relu(x @ w) @ w, x="f32[N, 2]", w="f32[2, 2]"),
        tmp_path / f"half{suffix}",
    )
    decomp.export(graph, path, target=keeping("relu", compute_dtype="f16"))
    assert run(path, graph, x=np.float32([[1, -2]]), w=np.float32([[3, 1], [1, 1]]))[0].tolist() == [[3, 1]]
    if suffix == ".mlir":
        assert path.read_text().count("(tensor<?x2xf16>, tensor<2x2xf16>)") == 2
    else:
        written = [node.op_type for node in onnx.load(path).graph.node]
        assert written == ["Cast", "Cast", "MatMul", "Relu", "MatMul", "Cast"]


def test_external_state_has_the_targets_dtypes(tmp_path):
    step = decomp.from_torch(Normed(), (torch.randn(4, 2),), backward=True)
    decomp.export(step, tmp_path / "step.onnx", target=keeping(index_dtype="i32"), state="external")
    state = load_file(tmp_path / "step.safetensors")
    results = dict(zip(step.output_names, load_exported(tmp_path / "step.onnx")(state | {"x": random(4, 2)})))
    assert results["num_batches_tracked.new"] == 1 and state["num_batches_tracked"].dtype == np.int32


class Normed(torch.nn.BatchNorm1d):
    def __init__(self):
        super().__init__(2)

    def forward(self, x):
        return super().forward(x).square().sum()


CHIPS = {
    "primitives": {},
    "layers": dict(
        kept=[
            "conv",
            "conv_grad",
            "batch_norm",
            "batch_norm_grad",
            "layer_norm",
            "layer_norm_grad",
            "gelu",
            "softmax",
            "relu",
        ]
    ),
    "channels_last": dict(layout="channels_last"),
}


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("chip", CHIPS)
@pytest.mark.parametrize("name", [sweep("resnet"), sweep("gpt2")])
def test_a_training_step_for_a_chip_keeps_to_its_limits(name, chip, suffix, tmp_path):
    model, path, settings = ZOO[name], tmp_path / f"step{suffix}", dict(CHIPS[chip])
    module = model.build()
    step = decomp.from_torch(module, model.inputs(**model.traced), model.dynamic, backward=True)
    target = keeping(*settings.pop("kept", ()), without=INDEXING, max_rank=4, index_dtype="i32", **settings)
    decomp.export(step, path, target=target)
    expect_no_indexing_i64_or_fifth_axis(path)
    lowered = decomp.decompose(step, target=target)
    assert set(calls_in(path)) >= set(lowered.op_counts()) - p.NAMES - {"softmax", "relu"}
    inputs = model.inputs(**model.others[0])
    arrays = dict(zip((each for each in step.inputs if each not in step.stored), inputs))
    arrays = {key: x.numpy().astype(lowered.inputs[key].dtype.numpy) for key, x in arrays.items()}
    expected = eager_step(module.double(), model.inputs(torch.float64, **model.others[0]))
    largest = max(np.abs(expected[key]).max() for key in step.outputs if key.endswith(".grad"))
    for key, result in zip(step.outputs, run(path, lowered, **arrays), strict=True):
        np.testing.assert_allclose(result, expected[key], rtol=1e-3, atol=1e-4 * largest, err_msg=key)
