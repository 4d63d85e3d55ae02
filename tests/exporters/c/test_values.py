"""Exported C, built and called from Python, computes what its graph does."""

import tracemalloc

import numpy as np
import pytest

import decomp
import primitives as p
from decomp.demo import training_step
from decomp.foreign.runtimes import load_exported
from primitives import DType, TensorType
from primitives.ir.builder import Builder
from tests.random_graphs import every_primitive_graph, random_graph
from tests.runtime.native.support import STRANGE_NAMES, check_against_reference, strangely_named_graph
from tests.sweeps import seeds


def exported(graph, folder, sizes=None):
    decomp.export(graph, folder / "graph.c", sizes)
    return load_exported(folder / "graph.c")


@pytest.mark.parametrize("seed", seeds(1, 40))
@pytest.mark.parametrize("make_graph", [every_primitive_graph, random_graph])
def test_it_matches_the_reference(make_graph, seed, tmp_path):
    graph = make_graph(seed)
    run = exported(graph, tmp_path)
    check_against_reference(graph, seed, lambda **arrays: run(arrays))


def test_stored_values_and_constants_keep_every_bit(tmp_path):
    """Short arrays are written as numbers, and long ones and those with a NaN as bytes."""
    random, stored = np.random.default_rng(0), {}
    for dtype in DType:
        for length in 0, 1, 300, 5000:
            noise = random.integers(0, 2 if dtype is DType.BOOL else 256, length * dtype.numpy.itemsize, np.uint8)
            stored[f"{dtype} {length}"] = noise.view(dtype.numpy)
        stored[f"{dtype} limits"] = np.array([[dtype.lowest, dtype.highest, -0.0]], object).astype(dtype.numpy)
        stored[f"{dtype} scalar"] = np.ones((), dtype.numpy)
    for name in "f32 300", "f64 300":
        stored[name] = np.nan_to_num(stored[name])
    for name in "f16 300", "f16 5000", "bf16 300", "bf16 5000":  # a kernel's copy may change these NaNs' bits
        stored[name] = np.where(np.isnan(stored[name]), np.zeros((), stored[name].dtype), stored[name])
    with Builder() as builder:
        outputs = {name: builder.input(name, TensorType.of(array), array) for name, array in stored.items()}
        graph = builder.finish(outputs | {"constant": p.constant(stored["f64 5000"])})
    for (name, wanted), got in zip([*stored.items(), ("constant", stored["f64 5000"])], exported(graph, tmp_path)({})):
        assert (got.dtype, got.shape, got.tobytes()) == (wanted.dtype, wanted.shape, wanted.tobytes()), name


def test_the_text_of_embedded_weights_is_never_in_memory_at_once(tmp_path):
    weights = np.random.default_rng(0).standard_normal(1_000_000, np.float32)
    with Builder() as builder:
        graph = builder.finish({"y": builder.input("weights", TensorType.of(weights), weights) * 2})
    decomp.export(decomp.trace(lambda x: x * 2, x="f32[N]"), tmp_path / "imports.c")
    tracemalloc.start()
    try:
        decomp.export(graph, tmp_path / "graph.c")
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < weights.nbytes / 2 and (tmp_path / "graph.c").stat().st_size < 3.5 * weights.nbytes


def test_names_survive_exactly(tmp_path):
    names = [name for name in STRANGE_NAMES if "\0" not in name]
    arrays = {name: np.full(size, size, np.float32) for size, name in enumerate(names)}
    results = exported(strangely_named_graph(names), tmp_path)(arrays)
    assert [result.tolist() for result in results] == [(array + 1).tolist() for array in arrays.values()]


def test_a_graph_may_have_no_inputs_or_no_outputs(tmp_path):
    assert exported(decomp.trace(lambda: p.iota(3)), tmp_path)({})[0].tolist() == [0, 1, 2]
    assert exported(Builder().finish({}), tmp_path)({}) == []


def test_fixed_sizes_are_no_longer_arguments(tmp_path):
    run = exported(decomp.trace(lambda x: x * 2, x="f32[B, 2*H]"), tmp_path, {"B": 1})
    assert run({"x": np.float32([[1, 2]])})[0].tolist() == [[2, 4]]
    assert "graph_workspace_bytes(int64_t dim_H, size_t *bytes)" in (tmp_path / "graph.h").read_text()
    for arrays in {"x": np.ones((2, 2), np.float32)}, {"x": np.ones((1, 2))}, {}:
        with pytest.raises(decomp.DecompError, match="x"):
            run(arrays)


def test_verify_passes_a_right_file_and_fails_a_wrong_one(tmp_path):
    right, wrong = (decomp.trace(lambda x, k=k: p.tanh(x) * k, x="f32[N, C]") for k in (2, 3))
    decomp.export(right, tmp_path / "x.c", sizes={"C": 5})
    assert decomp.verify(right, against=tmp_path / "x.c").ok
    assert not decomp.verify(wrong, against=tmp_path / "x.c").ok


@pytest.mark.sweep
def test_the_training_step_verifies(tmp_path):
    decomp.export(training_step(), tmp_path / "step.c")
    assert decomp.verify(training_step(), against=tmp_path / "step.c").ok


def test_a_foreign_file_or_a_missing_header_is_refused(tmp_path):
    decomp.export(Builder().finish({}), tmp_path / "ours.c")
    (tmp_path / "ours.h").unlink()
    (tmp_path / "foreign.c").write_text("int main(void) { return 0; }\n")
    for name, complaint in {"ours.c": r"ours\.h", "foreign.c": "not written by"}.items():
        with pytest.raises(decomp.DecompError, match=complaint):
            load_exported(tmp_path / name)


def test_a_failed_export_leaves_both_files_as_they_were(tmp_path):
    graph = decomp.trace(lambda x: x * 2, x="f32[N]")
    (tmp_path / "x.h").write_text("earlier")
    (tmp_path / "x.c").mkdir()
    for name in "x.c", 'a"b.c':
        with pytest.raises(decomp.DecompError):
            decomp.export(graph, tmp_path / name)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["x.c", "x.h"]
    assert (tmp_path / "x.h").read_text() == "earlier"
