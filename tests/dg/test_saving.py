"""A save never loses the earlier file or its weights."""

import errno
import os
import resource
import shutil
import subprocess
import sys
from contextlib import contextmanager

import numpy as np
import pytest

import decomp
from decomp.support.array_files import SUFFIXES, write_arrays
from primitives.ir.builder import Builder


def filled_with(number, nodes=1):
    """A graph whose text and weights both say `number`."""
    with Builder() as builder:
        value = builder.input("w", "f32[500]", np.full(500, number, np.float32))
        for _ in range(nodes):
            value = value * value
        return builder.finish({f"number{number}": value})


def number_in(path):
    graph = decomp.load(path)
    number = int(graph.stored["w"][0])
    assert graph.output_names == (f"number{number}",)
    return number


def contents(folder):
    return {path.name: path.is_file() and path.read_bytes() for path in folder.iterdir()}


@pytest.fixture
def path(tmp_path):
    decomp.save(filled_with(1), tmp_path / "model.dg")
    return tmp_path / "model.dg"


@contextmanager
def room_for(size):
    """The system refuses to write more than `size` bytes to any file, as a full disk would."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


@pytest.mark.parametrize("room", [0, 1000, 3000], ids=["nothing", "half the weights", "the weights but not the text"])
def test_a_full_disk_changes_nothing(path, room):
    before, larger = contents(path.parent), filled_with(2, nodes=200)
    with pytest.raises(decomp.DecompError, match="Nothing was changed") as caught, room_for(room):
        decomp.save(larger, path)
    assert isinstance(caught.value, OSError) and caught.value.errno == errno.EFBIG
    assert contents(path.parent) == before


@pytest.mark.parametrize("suffix", [".onnx", ".mlir", ".c", ".svg", ".dot", ".npy", ".npz", ".safetensors"])
def test_a_full_disk_leaves_any_other_kind_of_file_whole(tmp_path, suffix):
    def write(graph):
        path = tmp_path / f"model{suffix}"
        return write_arrays(path, graph.stored) if suffix in SUFFIXES else decomp.export(graph, path)

    write(filled_with(1))
    before = contents(tmp_path)
    with pytest.raises(decomp.DecompError, match="Nothing was changed"), room_for(300):
        write(filled_with(2, nodes=9))
    assert contents(tmp_path) == before


@pytest.mark.parametrize("function", ["replace", "fsync"])
@pytest.mark.parametrize("calls", range(4))
@pytest.mark.parametrize("number", [1, 2])
def test_an_interruption_leaves_one_whole_pair(path, monkeypatch, function, calls, number):
    real, made = getattr(os, function), []

    def interrupted(*arguments):
        made.append(arguments)
        if len(made) == calls + 1:
            raise KeyboardInterrupt
        real(*arguments)

    before = contents(path.parent)
    monkeypatch.setattr(os, function, interrupted)
    try:
        decomp.save(filled_with(number), path)
    except KeyboardInterrupt:
        assert contents(path.parent) == before or number_in(path) == number
    else:
        assert number_in(path) == number


KILLED = """
import os, signal, sys, decomp
from tests.dg.test_saving import filled_with
real = os.replace
os.replace = lambda a, b: os.kill(os.getpid(), signal.SIGKILL) if str(b).endswith(".dg") else real(a, b)
decomp.save(filled_with(2), sys.argv[1])
"""


def test_a_kill_between_the_two_files_leaves_the_earlier_pair(path, pytestconfig):
    assert subprocess.run([sys.executable, "-c", KILLED, path], cwd=pytestconfig.rootpath).returncode == -9
    assert number_in(path) == 1


def test_a_new_save_removes_the_earlier_weights(path):
    decomp.save(filled_with(2), path)
    assert (number_in(path), len(contents(path.parent))) == (2, 2)
    decomp.save(decomp.trace(lambda x: x, x="f32[]"), path)
    assert list(contents(path.parent)) == ["model.dg"]


def test_saving_a_loaded_graph_over_its_own_file_writes_the_same_bytes(path):
    before = contents(path.parent)
    decomp.save(decomp.load(path), path)
    assert contents(path.parent) == before


@pytest.mark.parametrize("name", ["copy.dg", "model.dg.bak"])
def test_a_copy_of_the_text_keeps_its_weights(path, name):
    shutil.copy(path, path.with_name(name))
    decomp.save(filled_with(2), path)
    assert number_in(path.with_name(name).rename(path.with_name("restored.dg"))) == 1


def test_weights_that_a_person_named_are_never_touched(path):
    (weights,) = path.parent.glob("*.safetensors")
    path.write_text(path.read_text().replace(weights.name, "model.safetensors"))
    theirs = weights.rename(path.with_name("model.safetensors")).read_bytes()
    decomp.save(filled_with(2), path)
    assert path.with_name("model.safetensors").read_bytes() == theirs


def test_a_moved_folder_and_a_renamed_file_still_open(tmp_path, monkeypatch):
    (tmp_path / "old").mkdir()
    monkeypatch.chdir(tmp_path)
    decomp.save(filled_with(3), "old/model.dg")
    os.rename("old", "new place")
    os.rename("new place/model.dg", "new place/best.dg")
    assert number_in("new place/best.dg") == 3


def test_a_save_goes_through_a_link_and_keeps_the_permissions(path):
    link = path.parent / "elsewhere" / "latest.dg"
    link.parent.mkdir()
    link.symlink_to(path)
    path.chmod(0o600)
    decomp.save(filled_with(2), link)
    assert (link.is_symlink(), number_in(link), number_in(path)) == (True, 2, 2)
    assert {file.stat().st_mode & 0o777 for file in path.parent.glob("model.*")} == {0o600}


@pytest.mark.parametrize(
    ("name", "complaint"),
    [("model.onnx", "use decomp.export"), ("absent/model.dg", "folder does not exist"), ("folder.dg", "directory")],
)
def test_a_path_that_cannot_be_written_changes_nothing(tmp_path, name, complaint):
    (tmp_path / "folder.dg").mkdir()
    with pytest.raises(decomp.DecompError, match=complaint):
        decomp.save(filled_with(1), tmp_path / name)
    assert list(contents(tmp_path)) == ["folder.dg"]


def test_a_graph_that_could_not_be_read_back_is_not_saved(path):
    huge = decomp.trace(lambda x: x.reshape(-1), x=f"f32[{2**40}, {2**40}]")
    with pytest.raises(decomp.FormatError, match="a smaller number"):
        decomp.save(huge, path)
    assert number_in(path) == 1
