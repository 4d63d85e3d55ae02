"""Whole graphs: against their framework, their forward ops, another graph and an exported file."""

import functools

import numpy as np
import pytest
import torch

import decomp
import primitives as p
from decomp import demo, ops
from primitives.ir.builder import Builder
from tests.models.zoo import ZOO
from tests.sweeps import some_as_sweeps


@functools.cache
def captured(name):
    model = ZOO[name]
    return decomp.from_torch(model.build(), model.inputs(**model.traced), model.dynamic, backward=True)


def passed(report):
    return {check.name for check in report.checks if check.status == "passed"}


def test_the_demo_step_is_checked_as_a_whole_and_at_each_gradient_op():
    report = decomp.verify(decomp.decompose(demo.training_step()), backend="numpy")
    assert report.ok, str(report)
    assert {"finite differences of loss", "adjoint identity: conv_grad", "finite differences: amax_grad"} <= passed(
        report
    )


@pytest.mark.parametrize("name", some_as_sweeps(ZOO, ["gpt2"]))
def test_a_captured_model_agrees_with_pytorch_and_with_differences(name):
    report = decomp.verify(decomp.decompose(captured(name)), backend="numpy")
    assert report.ok, str(report)
    assert {"PyTorch", "finite differences of loss"} <= passed(report)


@decomp.rule(ops.softmax_grad)
def forgets_the_sum(out, out_grad, axis):
    return out * out_grad


@decomp.rule(ops.prelu_grad)
def passes_at_zero(x, weight, out_grad):
    return p.where(x == 0, out_grad, ops.prelu_grad.body(x, weight, out_grad)[0]), ops.prelu_grad.body(
        x, weight, out_grad
    )[1]


class Small(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.bend, self.mix = torch.nn.Linear(3, 4), torch.nn.PReLU(4), torch.nn.Softmax(1)

    def forward(self, x):
        return (self.mix(self.bend(self.first(x))) * torch.arange(4)).sum()


@pytest.mark.parametrize(
    ("rules", "op", "origin"),
    [
        ([forgets_the_sum, passes_at_zero], "softmax_grad", "aten._softmax_backward_data, mix"),
        ([passes_at_zero], "prelu_grad", "aten.prelu, bend"),
    ],
)
def test_the_first_wrong_node_is_named_with_its_rule_and_origin(rules, op, origin):
    step = decomp.from_torch(Small(), (torch.randn(5, 3),), [{0: "B"}], backward=True)
    report = decomp.verify(decomp.decompose(step, rules=rules), backend="numpy")
    culprit = report.failures[0].culprit
    assert (culprit.op, culprit.rule) == (op, rules[0].name)
    assert culprit.origin.startswith(origin)
    assert f"First wrong node: {op}" in str(report)


def test_a_wrong_written_gradient_is_named_inside_a_graph():
    @decomp.op
    def square(x):
        return x * x

    @decomp.gradient_of(square)
    def square_grad(x, out_grad):
        return x * out_grad

    step = decomp.grad(decomp.trace(lambda x: ops.sum(ops.sigmoid(square(ops.gelu(x)))), x="f32[N]"))
    assert decomp.verify(decomp.decompose(step), backend="numpy").failures[0].culprit.op == "square_grad"


def test_against_another_graph_names_the_node_where_they_part():
    def graph(axis):
        return decomp.trace(lambda x: ops.relu(ops.softmax(ops.gelu(x), axis=axis) - 0.2), x="f32[N, C]")

    assert decomp.verify(decomp.decompose(graph(1)), graph(-1), backend="numpy").ok
    assert decomp.verify(graph(0), graph(1), backend="numpy").failures[0].culprit.op == "softmax"


@pytest.mark.parametrize("suffix", [".onnx", ".mlir", ".dg"])
def test_a_file_is_run_in_its_own_runtime(suffix, tmp_path):
    def graph(kind):
        return decomp.trace(lambda out, g: ops.activation_grad(out, g, kind=kind), out="f32[N]", g="f32[N]")

    path = tmp_path / f"relu{suffix}"
    (decomp.save if suffix == ".dg" else decomp.export)(graph("relu"), path)
    assert decomp.verify(graph("relu"), path, backend="numpy").ok
    assert decomp.verify(graph("relu6"), path, backend="numpy").failures


def test_a_file_with_fixed_sizes_is_given_only_those(tmp_path):
    graph = decomp.trace(lambda x: ops.softmax(x), x="f32[N, C]")
    decomp.export(graph, tmp_path / "fixed.onnx", sizes={"N": 6})
    assert decomp.verify(graph, tmp_path / "fixed.onnx", backend="numpy").ok


def test_kept_ops_and_a_target_change_nothing():
    graph = decomp.grad(decomp.trace(lambda x: ops.sum(p.tanh(ops.softmax(x))), x="f32[N, C]"))
    assert decomp.verify(decomp.decompose(graph, keep={"softmax"}), backend="numpy").ok
    report = decomp.verify(decomp.decompose(graph, target=p.NAMES - {"tanh"}), backend="numpy")
    assert report.ok and "rule tanh_by_exp" in passed(report)


def test_a_kink_that_rounding_decides_for_a_whole_channel_raises_no_alarm():
    """The norm of a constant image is 0 but for rounding, so the relu after it may go either way."""

    class Net(torch.nn.Sequential):
        def forward(self, x):
            return (super().forward(x).mean((0, 2, 3)) * torch.arange(1, 5)).sum()

    torch.manual_seed(0)
    net = Net(torch.nn.Conv2d(1, 4, 3), torch.nn.BatchNorm2d(4), torch.nn.ReLU())
    step = decomp.from_torch(net, (torch.randn(4, 1, 8, 8),), [{0: "B", 2: "H", 3: "W"}], backward=True)
    for seed in range(2):
        report = decomp.verify(step, seed=seed, backend="numpy")
        assert report.ok, str(report)


def test_a_stored_array_fixes_the_sizes_of_its_input():
    with Builder() as builder:
        x, weight = builder.input("x", "f32[B, N]"), builder.input("weight", "f32[N]", np.float32([1.5, 2]))
        loss = ops.sum(ops.sigmoid(x * weight))
    assert decomp.verify(decomp.grad(builder.finish({"loss": loss})), backend="numpy").ok


def test_a_file_for_a_narrower_target_fails_with_the_graph_to_verify_in_its_place(tmp_path):
    graph = decomp.trace(lambda x: x + 1, x="i64[N]")
    target = decomp.Target("narrow", ["add", "constant", "broadcast"], index_dtype="i32")
    file = tmp_path / "narrow.onnx"
    decomp.export(graph, file, target=target)
    report = decomp.verify(graph, against=file, backend="numpy")
    assert not report.ok and "decompose(graph, target=...)" in str(report)
    assert decomp.verify(decomp.decompose(graph, target=target), against=file, backend="numpy").ok
