"""Stored weights are tried at other values, which stay valid, and the other side's own are still checked."""

import numpy as np
import onnx
import pytest
import torch
from torch import nn

import decomp
import primitives as p
from decomp import ops
from primitives.ir.builder import Builder

ONES, ZEROS = np.ones(4, np.float32), np.zeros(4, np.float32)


def traced(formula, frozen=(), **stored):
    with Builder() as builder:
        x = builder.input("x", "f32[N, 4]")
        weights = [
            builder.input(name, p.TensorType.of(array), array, frozen=name in frozen) for name, array in stored.items()
        ]
        return builder.finish({"y": formula(x, *weights)})


def affine(formula=lambda x, scale, shift: x * scale + shift, shift=ZEROS):
    return traced(formula, scale=ONES, shift=shift)


def verify(graph, against=None):
    return decomp.verify(graph, against, backend="numpy")


def written(graph, suffix, folder):
    if not suffix:
        return graph
    path = folder / f"other{suffix}"
    (decomp.save if suffix == ".dg" else decomp.export)(graph, path)
    return path


def as_constants(path, change=lambda graph: None):
    """The ONNX file with initializers that cannot be overridden."""
    model = onnx.load(path)
    del model.graph.input[1:]
    change(model.graph)
    onnx.save(model, path)
    return path


@pytest.mark.parametrize("suffix", ["", ".dg", ".onnx", ".c", ".mlir"])
def test_a_fault_that_fresh_weights_hide_is_found(suffix, tmp_path):
    assert verify(affine(), written(affine(), suffix, tmp_path)).ok
    report = verify(affine(), written(affine(lambda x, scale, shift: x * scale - shift), suffix, tmp_path))
    assert "perturbed weights" in report.failures[0].case
    assert report.failures[0].inputs["shift"].all()


@pytest.mark.parametrize("suffix", ["", ".onnx", ".c"])
def test_the_other_sides_own_stored_values_are_checked(suffix, tmp_path):
    report = verify(affine(), written(affine(shift=ONES), suffix, tmp_path))
    assert "perturbed" not in report.failures[0].case


@pytest.mark.parametrize("suffix", ["", ".onnx", ".c", ".mlir"])
def test_a_weight_that_was_dropped_is_named(suffix, tmp_path):
    report = verify(affine(), written(traced(lambda x, scale: x * scale, scale=ONES), suffix, tmp_path))
    assert report.failures and "reads shift" in str(report)


def test_a_function_that_takes_the_weights_is_given_other_ones():
    assert verify(affine(), lambda x, scale, shift: x * scale + shift).ok
    assert verify(affine(), lambda *, shift, scale, x: x * scale + shift).ok
    assert verify(affine(), lambda x, scale, shift: x * abs(scale) + shift).failures


def test_a_function_that_does_not_take_them_passes_with_a_note():
    report = verify(affine(), lambda x: x)
    assert report.ok and "Only the stored values of scale, shift were tried" in str(report)


def test_initializers_that_cannot_be_overridden_are_perturbed_in_a_copy(tmp_path):
    path = as_constants(written(affine(), ".onnx", tmp_path))
    before = path.read_bytes()
    assert verify(affine(), path).ok and path.read_bytes() == before
    wrong = affine(lambda x, scale, shift: (x + shift) * scale)
    assert verify(affine(), as_constants(written(wrong, ".onnx", tmp_path))).failures


def test_a_file_that_has_folded_a_weight_into_a_constant_raises_no_alarm(tmp_path):
    weight = np.float32([1, 2, 3, 5])
    graph = traced(lambda x, weight: x * weight + p.exp(weight), weight=weight)
    folded = traced(lambda x, w: x * w + p.constant(np.exp(weight)), weight=weight)
    report = verify(graph, as_constants(written(folded, ".onnx", tmp_path)))
    assert report.ok and "Only the stored values of weight" in str(report)


def test_a_file_that_keeps_one_constant_for_two_equal_weights_raises_no_alarm(tmp_path):
    graph = traced(lambda x, first, second: x * first + second, first=ONES, second=ONES)
    merged = traced(lambda x, first: x * first + first, first=ONES)
    assert verify(graph, as_constants(written(merged, ".onnx", tmp_path))).ok


def test_a_graph_whose_weights_have_other_names_or_forms_raises_no_alarm():
    assert verify(affine(), traced(lambda x, scale, offset: x * scale - offset, scale=ONES, offset=ZEROS)).ok
    assert verify(affine(), traced(lambda x, scale, shift: (x + shift) * scale / 2, scale=2 * ONES, shift=ZEROS)).ok


def test_perturbed_values_stay_valid():
    stored = dict(
        root=ONES,
        share=np.float32([0.99, 0.98, 0.97, 0.999]),
        variance=ONES,
        keep=np.float32([1, 0, 1, 1]),
        bar=np.float32([0, -1e9, 0, 0]),
        places=np.float32([3, 0, 2, 3]),
        count=np.int64([1, 2, 3, 4]),
    )

    def formula(x, root, share, variance, keep, bar, places, count):
        picked = ops.index_select(x, places.astype("i64"), axis=1)
        return picked * p.sqrt(root) * p.log(1 - share) * variance * keep + bar + count.astype("f32")

    seen = []

    def function(x, root, share, variance, keep, bar, places, count):
        seen.append(dict(zip(stored, (root, share, variance, keep, bar, places, count))))
        return x[:, places.astype(int)] * np.sqrt(root) * np.log(1 - share) * variance * keep + bar + np.float32(count)

    assert verify(traced(formula, frozen=list(stored)[2:], **stored), function).ok
    assert {name for each in seen for name in stored if (each[name] != stored[name]).any()} - {"share"} == {
        "root",
        "variance",
    }
    assert all((each["root"] > 0).all() and (each["variance"] > 0).all() and (each["share"] < 1).all() for each in seen)


def test_a_wrong_translation_that_fresh_weights_hide_differs_from_the_framework():
    @decomp.rule(ops.layer_norm)
    def forgets_the_bias(x, weight, bias, **attributes):
        return ops.layer_norm.body(x, weight, None, **attributes)

    graph = decomp.from_torch(nn.LayerNorm(4), (torch.randn(3, 4),), [{0: "N"}])
    report = verify(decomp.decompose(graph, rules=[forgets_the_bias]))
    assert {check.name: check.status for check in report.checks}["PyTorch"] == "failed"


def test_a_norm_on_its_running_statistics_raises_no_alarm():
    net = nn.Sequential(nn.Conv1d(2, 8, 1), nn.BatchNorm1d(8), nn.ReLU()).eval()
    report = verify(decomp.from_torch(net, (torch.randn(3, 2, 5),), [{0: "N"}]))
    assert report.ok and "refused" not in str(report)
