"""The files that an export writes beside the one that it was given: a C header, and ONNX's weights."""

import os
import shutil
import subprocess

import numpy as np
import onnx
import pytest

import decomp
from decomp.foreign.runtimes import load_exported


def affine(scale, shift):
    """Its two arrays change places in the file with their order, so old nodes on new weights give neither result."""
    weights, offsets = (np.full(500, number, np.float32) for number in (scale, shift))
    return decomp.trace(lambda x: x * weights + offsets if scale < shift else offsets + x + x * weights, x="f32[500]")


@pytest.fixture(autouse=True)
def _weights_go_beside_the_model(monkeypatch):
    monkeypatch.setattr("decomp.exporters.onnx.saving.MAX_INLINE_BYTES", 0)


def at_ten(path):
    return load_exported(path)({"x": np.full(500, 10, np.float32)})[0][0]


@pytest.mark.parametrize(("name", "companion"), [("step.c", "step.h"), ("step.onnx", "step.onnx.data")])
def test_a_file_of_the_users_is_not_replaced_but_one_of_ours_is(name, companion, tmp_path):
    (tmp_path / companion).write_text("mine")
    with pytest.raises(decomp.DecompError, match=f"{companion}, which was not written by primdecomp"):
        decomp.export(affine(2, 3), tmp_path / name)
    assert {file.name: file.read_text() for file in tmp_path.iterdir()} == {companion: "mine"}
    (tmp_path / companion).unlink()
    decomp.export(affine(2, 3), tmp_path / name)
    decomp.export(affine(5, 4), tmp_path / name)
    assert at_ten(tmp_path / name) == 64
    assert {file.name for file in tmp_path.iterdir()} == {name, companion}


@pytest.mark.parametrize("producer", ["primdecomp", "pytorch"])
def test_unmarked_weights_are_ours_only_beside_a_model_of_ours(producer, tmp_path):
    path = tmp_path / "step.onnx"
    decomp.export(affine(2, 3), path)
    model = onnx.load(path)
    model.producer_name = producer
    path.with_name("step.onnx.data").unlink()
    onnx.save(model, path, save_as_external_data=True, location="step.onnx.data")
    if producer == "primdecomp":
        decomp.export(affine(5, 4), path)
    else:
        with pytest.raises(decomp.DecompError, match="not written by primdecomp"):
            decomp.export(affine(5, 4), path)
    assert at_ten(path) == (64 if producer == "primdecomp" else 23)


def states_during(export, folder, monkeypatch):
    """A copy of the folder after each move, as a kill would leave it."""
    states = []

    def replace(source, target, replace=os.replace):
        replace(source, target)
        states.append(shutil.copytree(folder, folder.with_name(f"killed{len(states)}")))

    with monkeypatch.context() as patch:
        patch.setattr(os, "replace", replace)
        export()
    return states


def test_a_kill_leaves_the_old_model_or_the_new_and_the_next_export_tidies_up(tmp_path, monkeypatch):
    (folder := tmp_path / "models").mkdir()
    decomp.export(affine(2, 3), folder / "step.onnx")
    states = states_during(lambda: decomp.export(affine(5, 4), folder / "step.onnx"), folder, monkeypatch)
    assert [at_ten(state / "step.onnx") for state in states] == [23, 64, 64, 64]
    decomp.export(affine(1, 2), states[1] / "step.onnx")
    assert sorted(file.name for file in states[1].glob("step*")) == ["step.onnx", "step.onnx.data"]


def test_an_old_source_does_not_compile_with_a_new_header(tmp_path, monkeypatch):
    (folder := tmp_path / "models").mkdir()
    decomp.export(decomp.trace(lambda x, y: x - y, x="f32[2]", y="f32[2]"), folder / "step.c")
    swapped = decomp.trace(lambda y, x: x - y, y="f32[2]", x="f32[2]")
    states = states_during(lambda: decomp.export(swapped, folder / "step.c"), folder, monkeypatch)
    built = [subprocess.run(["cc", "-E", "step.c"], cwd=state, capture_output=True, text=True) for state in states]
    assert ["different exports" in each.stderr for each in built] == [True, False]
