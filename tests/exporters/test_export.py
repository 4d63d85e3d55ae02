"""What `export` does for every format."""

import os
import resource
from pathlib import Path

import numpy as np
import onnx
import pytest

import decomp
import primitives as p
from decomp import ops
from primitives.checks import require
from shape_infer import le
from tests.exporters.routes import ALL, exported

SUFFIXES = [".onnx", ".mlir", ".c", ".svg", ".dot"]


@pytest.fixture
def graph():
    def backward(x, g):
        require(le(x.shape[1], 64), "The rows should be short.")
        return ops.amax_grad(x, ops.amax(x, axis=1), g, axis=1)

    return decomp.trace(backward, x="f32[N, C]", g="f32[N]")


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_an_export_is_the_same_each_time_and_leaves_nothing_else(graph, suffix, tmp_path):
    path = tmp_path / f"my graph{suffix.upper() if suffix != '.c' else suffix}"
    decomp.export(graph, path)
    first = path.read_bytes()
    decomp.export(graph, str(path))
    assert path.read_bytes() == first
    assert {file.name for file in tmp_path.iterdir()} - {"my graph.h"} == {path.name}


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize(
    ("sizes", "complaint"),
    [({"B": 2}, "no size called B"), ({"N": -1}, "0 or more"), ({"C": 65}, "should be short"), ([8], "should map")],
)
def test_bad_sizes_are_refused_and_the_earlier_file_stays(graph, suffix, sizes, complaint, tmp_path):
    path = tmp_path / f"graph{suffix}"
    path.write_text("earlier")
    with pytest.raises(decomp.DecompError, match=complaint):
        decomp.export(graph, path, sizes)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["earlier"]


def scaled_by(number):
    return decomp.trace(lambda x: x * np.full(2000, number, np.float32), x="f32[N, 2000]")


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


@pytest.fixture(params=["graph.onnx", "graph.mlir", "with_external_data.onnx"])
def earlier(request, tmp_path, monkeypatch):
    if "external" in request.param:
        monkeypatch.setattr("decomp.exporters.onnx.saving.MAX_INLINE_BYTES", 0)
    decomp.export(scaled_by(2), tmp_path / request.param)
    return tmp_path / request.param


def test_a_write_that_runs_out_of_room_leaves_the_earlier_files_whole(earlier):
    before, limits = contents(earlier.parent), resource.getrlimit(resource.RLIMIT_FSIZE)
    with pytest.raises(decomp.DecompError, match="Nothing was changed"):
        try:
            resource.setrlimit(resource.RLIMIT_FSIZE, (4096, limits[1]))
            decomp.export(scaled_by(3), earlier)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert contents(earlier.parent) == before


def test_an_export_interrupted_at_its_last_step_leaves_the_earlier_files_whole(earlier, monkeypatch):
    def replace(source, target, replace=os.replace):
        if Path(target).name == earlier.name:
            raise KeyboardInterrupt
        replace(source, target)

    before = contents(earlier.parent)
    monkeypatch.setattr("os.replace", replace)
    with pytest.raises(KeyboardInterrupt):
        decomp.export(scaled_by(3), earlier)
    assert contents(earlier.parent) == before


@pytest.mark.parametrize("suffix", [".onnx", ".mlir"])
def test_a_missing_folder_is_named(graph, suffix, tmp_path):
    with pytest.raises(decomp.DecompError, match="folder does not exist"):
        decomp.export(graph, tmp_path / "missing" / f"graph{suffix}")


@pytest.mark.parametrize(("name", "complaint"), [("graph.pb", "should end in .onnx"), ("graph.dg", "Use save")])
def test_an_unknown_suffix_is_refused(graph, name, complaint, tmp_path):
    with pytest.raises(decomp.FormatError, match=complaint):
        decomp.export(graph, tmp_path / name)


def test_only_a_graph_is_exported(tmp_path):
    for call in (lambda: decomp.export("model.onnx", tmp_path / "a.onnx"), lambda: decomp.to_torch(None)):
        with pytest.raises(decomp.DecompError, match="Expected a graph"):
            call()


@pytest.mark.parametrize("route", ALL)
def test_outputs_may_be_inputs_constants_or_repeats_and_inputs_unused(route, tmp_path):
    def outputs(unused, x):
        twice = x + x
        return {"x": x, "same": x, "t0": twice, "t1": twice, "constant": np.float32([1, 2]), "size": x.shape[0]}

    graph = decomp.trace(outputs, unused="i32[M]", x="f32[N]")
    function = exported(graph, route, tmp_path, dict(M=2, N=1) if route == "iree" else None)
    results = function({"unused": np.zeros(2, np.int32), "x": np.float32([3])})
    assert [result.tolist() for result in results] == [[3], [3], [6], [6], [1, 2], 1]


@pytest.mark.parametrize("route", ALL)
def test_a_graph_needs_no_inputs(route, tmp_path):
    (result,) = exported(decomp.trace(lambda: np.int32([[1, 2]])), route, tmp_path)({})
    assert result.tolist() == [[1, 2]]


@pytest.mark.parametrize("route", ALL)
def test_any_text_is_a_name(route, tmp_path):
    names = ['a"} b\\', "line\nbreak", "重み.0", "self", "%arg0", "{0}", "torch", "class", "sum", "0", "a b", "a_b"]
    types = dict.fromkeys(names, 'f32["{1} \\"size\\"\\n"]')
    graph = decomp.trace(lambda **x: {f"{name}!": x[name] * at for at, name in enumerate(names)}, **types)
    function = exported(graph, route, tmp_path, dict.fromkeys(graph.size_names, 1) if route == "iree" else None)
    results = function({name: np.float32([at]) for at, name in enumerate(names)})
    assert [result.item() for result in results] == [at * at for at in range(len(names))]


def test_the_file_holds_the_ops_of_the_target(tmp_path):
    graph = decomp.trace(lambda x: ops.softmax(p.erf(x)), x="f32[N, C]")
    decomp.export(graph, tmp_path / "graph.onnx", target=p.NAMES - {"erf"})
    assert not {node.op_type for node in onnx.load(tmp_path / "graph.onnx").graph.node} & {"Erf", "Softmax"}
    assert decomp.verify(graph, against=tmp_path / "graph.onnx", backend="numpy").ok
