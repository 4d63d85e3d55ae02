"""A file that is exported for a target holds the target's ops, keeps to its limits, and runs."""

import re

import numpy as np
import onnx
import pytest
import torch

import decomp
import primitives as p
from decomp import ops
from decomp.foreign.runtimes import load_exported
from decomp.language.composite import COMPOSITES
from decomp.verification.examples import examples_of
from decomp.verification.executors import Trial, check_executor
from decomp.verification.inputs.sampler import Effort
from decomp.verification.round_trips import round_trip_of_example
from tests.exporters.routes import portable_artifact
from tests.sweeps import some_as_sweeps, sweep

SUFFIXES = [".onnx", ".mlir"]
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
    return [f"{node.domain}.{node.op_type}".removeprefix("decomp.") for node in called]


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


def test_a_composite_has_the_ops_attributes(tmp_path):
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
    if graph.read_sizes and suffix == ".mlir":
        pytest.skip("StableHLO holds no size from data.")
    decomp.export(graph, path, target=keeping(*{node.op for node in graph.nodes} - set(map(vars(p).get, p.NAMES))))
    calls_in(path)
    if suffix == ".onnx":
        assert decomp.load(path).output_names == graph.output_names
    trial = Trial.of(graph, 0, Effort(at_most=3))
    function = load_exported(path)
    assert check_executor(trial, "file", "the file", function).status == "passed"
