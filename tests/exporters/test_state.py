"""`state="external"`: what training changes is fed from a companion file, and the rest is built in."""

import os
from pathlib import Path

import numpy as np
import onnx
import pytest
import safetensors.numpy

import decomp
import primitives as p
from decomp.foreign.runtimes import load_exported
from primitives.ir.builder import Builder
from tests.exporters.test_companions import states_during
from tests.exporters.test_export import contents

FORMATS = [".onnx", ".mlir", ".c"]


def step(gain=2.0, first=1.0):
    """The loss is `gain * sum(x * weight)`."""
    with Builder() as builder:
        x = builder.input("x", "f32[B, K]")
        weight = builder.input("weight", "f32[3]", np.full(3, first, np.float32))
        frozen = builder.input("layer.gain", "f32[K]", np.full(3, gain, np.float32), frozen=True)
        builder.input("unused", "f32[2]", np.zeros(2, np.float32), frozen=True)
        loss = p.reduce_sum(x * weight * frozen)
    return decomp.grad(builder.finish({"loss": loss}), wrt=["weight"])


def first_loss(path):
    state = safetensors.numpy.load_file(path.with_suffix(".safetensors"))
    return load_exported(path)({"x": np.ones((1, 3), np.float32), **state})[0]


@pytest.mark.parametrize("suffix", FORMATS)
def test_the_companion_feeds_the_file_and_a_later_export_replaces_both(suffix, tmp_path):
    path = tmp_path / f"step.v1{suffix}"
    for gain, first in [(2, 1), (5, 7)]:
        decomp.export(step(gain, first), path, state="external")
        assert first_loss(path) == 3 * gain * first
    assert list(safetensors.numpy.load_file(tmp_path / "step.v1.safetensors")) == ["weight"]
    assert contents(tmp_path).keys() - {"step.v1.h"} == {path.name, "step.v1.safetensors"}


def test_a_graph_with_no_first_values_leaves_an_earlier_companion(tmp_path):
    decomp.export(step(), tmp_path / "a.onnx", state="external")
    decomp.export(decomp.trace(lambda x: x + 1, x="f32[N]"), tmp_path / "a.onnx", state="external")
    assert safetensors.numpy.load_file(tmp_path / "a.safetensors")["weight"].tolist() == [1, 1, 1]


def test_a_frozen_weight_is_one_initializer_under_its_name_and_no_input(tmp_path):
    with Builder() as builder:
        weight = builder.input("layer.weight", "f32[2, 2]", np.float32([[1, 2], [3, 4]]), frozen=True)
        out = builder.input("x", "f32[B, 2]") @ weight.mT @ weight
    decomp.export(builder.finish({"out": out, "layer.weight": weight}), tmp_path / "a.onnx", state="external")
    onnx.checker.check_model(tmp_path / "a.onnx", full_check=True)
    model = onnx.load(tmp_path / "a.onnx").graph
    assert [each.name for each in (*model.input, *model.initializer)] == ["x", "layer.weight"]
    results = load_exported(tmp_path / "a.onnx")({"x": np.float32([[1, 0]])})
    assert [each.tolist() for each in results] == [[[10, 14]], [[1, 2], [3, 4]]]


@pytest.mark.parametrize("owner", ["a model hub", "a trainer", "no safetensors file"])
def test_a_companion_that_no_export_wrote_is_not_replaced(owner, tmp_path):
    companion = tmp_path / "model.safetensors"
    if owner == "a model hub":
        safetensors.numpy.save_file({"weight": np.ones(3, np.float32)}, companion, {"format": "pt"})
    elif owner == "a trainer":
        decomp.export(step(), tmp_path / "model.onnx", state="external")
        trainer = decomp.Trainer(decomp.with_optimizer(step(), decomp.optim.SGD(lr=0.1)))
        trainer.save(companion)
    else:
        companion.write_text("mine")
    before = contents(tmp_path)
    with pytest.raises(decomp.DecompError, match=r"model\.safetensors, which was not written by"):
        decomp.export(step(3), tmp_path / "model.onnx", state="external")
    assert contents(tmp_path) == before


@pytest.mark.parametrize("suffix", FORMATS)
@pytest.mark.parametrize("has_earlier_files", [False, True])
def test_an_interruption_at_any_move_leaves_the_earlier_files(suffix, has_earlier_files, tmp_path, monkeypatch):
    def replace(source, target, replace=os.replace):
        moves.append(Path(target).name)
        if len(moves) == failing:
            raise KeyboardInterrupt
        replace(source, target)

    if has_earlier_files:
        decomp.export(step(), tmp_path / f"step{suffix}", state="external")
    before = contents(tmp_path)
    monkeypatch.setattr("os.replace", replace)
    for failing in range(1, 5 if suffix == ".c" else 4):
        moves = []
        with pytest.raises(KeyboardInterrupt):
            decomp.export(step(5, 7), tmp_path / f"step{suffix}", state="external")
        assert contents(tmp_path) == before, moves[:failing]


def test_a_kill_never_leaves_a_model_beside_the_values_of_another(tmp_path, monkeypatch):
    (folder := tmp_path / "models").mkdir()
    decomp.export(step(2, 1), folder / "step.onnx", state="external")
    *early, last = states_during(
        lambda: decomp.export(step(5, 7), folder / "step.onnx", state="external"), folder, monkeypatch
    )
    assert len(early) == 2 and first_loss(last / "step.onnx") == 105
    for state in early:
        with pytest.raises(decomp.DecompError, match="weight"):
            first_loss(state / "step.onnx")
        with pytest.raises(decomp.DecompError, match="one that was killed"):
            decomp.verify(step(), against=state / "step.onnx", backend="numpy")
        decomp.export(step(5, 7), state / "step.onnx", state="external")
        assert first_loss(state / "step.onnx") == 105


@pytest.mark.parametrize(
    ("name", "options", "complaint"),
    [
        ("step.pb", dict(state="external"), "should end in .onnx"),
        ("step.safetensors", dict(state="external"), "should end in .onnx"),
        ("step.svg", dict(state="external"), "is a picture"),
        ("step.onnx", dict(state="external", style="plain"), "a way to write C"),
        ("step.onnx", dict(state="outside"), "one of stored, external"),
        ("step.onnx", dict(state="external", sizes={"N": 1}), "no size called N"),
        ("step.onnx", dict(state="external", target="opnevino"), "no target called"),
        ("missing/step.onnx", dict(state="external"), "folder does not exist"),
    ],
)
def test_bad_options_are_refused_and_nothing_is_written(name, options, complaint, tmp_path):
    with pytest.raises(decomp.DecompError, match=complaint):
        decomp.export(step(), tmp_path / name, **options)
    assert not contents(tmp_path)


@pytest.mark.parametrize("suffix", [".onnx", ".mlir"])
def test_verify_puts_the_companion_and_the_constants_to_the_test(suffix, tmp_path):
    def train(*settings):
        return decomp.with_optimizer(step(*settings), decomp.optim.Adam())

    def verify(graph):
        return decomp.verify(graph, against=tmp_path / f"train{suffix}", backend="numpy")

    decomp.export(train(2, 1), tmp_path / f"train{suffix}", {"B": 2}, state="external")
    assert [verify(train(*settings)).ok for settings in [(2, 1), (2, 7), (5, 1)]] == [True, False, False]
    decomp.export(train(2, 7), tmp_path / f"train{suffix}", {"B": 2})
    assert verify(train(2, 7)).ok  # it does not read the companion that is left
    decomp.export(train(2, 1), tmp_path / f"train{suffix}", {"B": 2}, state="external")
    (tmp_path / "train.safetensors").unlink()
    assert "No export wrote train.safetensors" in str(verify(train(2, 1)))
