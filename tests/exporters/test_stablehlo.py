import numpy as np
import pytest
from jax._src.interpreters import mlir
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo

import decomp
import primitives
from decomp import ops
from decomp.foreign.runtimes import load_exported
from primitives.ir.builder import Builder
from tests.exporters.routes import portable_artifact
from tests.random_graphs import assert_same, every_primitive_graph, random_arrays, random_sizes


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.mlir"


@pytest.fixture
def graph():
    with Builder() as builder:
        x = builder.input('the "入力"', "f32[B, 2*T]")
        out = ops.sigmoid(x * builder.input("layer.gain", "f32[]", np.float32(2))).reshape(-1)
    return builder.finish({"flat\nout": out})


def test_main_takes_every_input_and_keeps_the_names(graph, path):
    decomp.export(graph, path)
    with mlir.make_ir_context():
        module = ir.Module.parse(path.read_text("utf-8"))
        main = ir.SymbolTable(module.operation)["main"]
        assert str(main.type) == "(tensor<?x?xf32>, tensor<f32>) -> tensor<?xf32>"
        labels = [*main.arg_attrs, *main.result_attrs]
        assert [each["decomp.name"].value for each in labels] == ['the "入力"', "layer.gain", "flat\nout"]
        assert [size.value for size in labels[0]["decomp.shape"]] == ["B", "2*T"]


def test_a_module_with_every_size_fixed_has_only_static_ops(graph, path):
    decomp.export(graph, path, sizes={"B": 2, "T": 3})
    text = path.read_text("utf-8")
    assert "tensor<2x6xf32>" in text and "stablehlo.logistic" in text
    assert not any(mark in text for mark in ("?", "dynamic", "custom_call"))


def test_xla_refuses_arrays_that_main_does_not_take(graph, path):
    decomp.export(graph, path, sizes={"B": 2})
    with pytest.raises(decomp.ShapeError, match=r"takes \(tensor<2x\?xf32>, tensor<f32>\), but got \(tensor<3x2xf32>"):
        load_exported(path)({"x": np.ones((3, 2), np.float32), "gain": np.float32(1)})


@pytest.mark.parametrize("dtype", ["f16", "bf16", "f32", "f64"])
def test_constants_keep_their_bits(dtype, path):
    numbers = [0.1, 1 / 3, 1e-4, 60000.0, -0.0, np.inf, -np.inf, np.nan]
    graph = decomp.trace(lambda: [primitives.constant(each, dtype) for each in (*numbers, numbers)])
    decomp.export(graph, path)
    *scalars, vector = load_exported(path)({})
    assert np.array(scalars).tobytes() == vector.tobytes() == np.array(numbers, vector.dtype).tobytes()


@pytest.mark.parametrize("is_static", [False, True])
def test_a_module_of_every_primitive_runs_after_a_trip_through_a_portable_artifact(is_static, path):
    graph = every_primitive_graph()
    sizes = random_sizes(graph, 0, choices=(2, 3, 4))
    decomp.export(graph, path, sizes if is_static else None)
    with mlir.make_ir_context() as context:
        path.write_text(str(stablehlo.deserialize_portable_artifact(context, portable_artifact(path))))
    arrays = random_arrays(graph, sizes, 0)
    assert_same(graph, load_exported(path)(arrays), decomp.compile(graph, "numpy")(**arrays))
