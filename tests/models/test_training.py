"""Whole models, captured once, against eager PyTorch at other sizes."""

import functools

import numpy as np
import pytest
import torch

import decomp
import primitives
from decomp.foreign.runtimes import load_exported
from tests.models.architectures import ARCHITECTURES
from tests.models.zoo import ZOO, eager_step
from tests.sweeps import some_as_sweeps

#: These further architectures are in every test run, and the rest in `make sweep`.
TRIED = (
    "LSTM", "transformer", "unet", "gan", "graph_attention", "vector_quantizer", "diffusion", "detector", "Swin",
    "MistralForCausalLM", "llama_without_a_mask",
)  # fmt: skip


def capture(model, module, dtype=torch.float32, sizes=None):
    return decomp.from_torch(module, model.inputs(dtype, **(sizes or model.traced)), model.dynamic, backward=True)


@functools.cache
def decomposed_step(name):
    module = ZOO[name].build()
    return module, decomp.decompose(capture(ZOO[name], module))


def assert_steps_match(model, module, step, dtype, tolerance):
    """Errors are relative to the largest result of the same kind, as some gradients are 0 but for rounding."""
    for sizes in model.others:
        inputs = model.inputs(dtype, **sizes)
        expected = eager_step(module, inputs)
        scale = max(np.abs(array).max(initial=0) for name, array in expected.items() if name.endswith(".grad"))
        for (name, theirs), ours in zip(expected.items(), step(*(x.numpy() for x in inputs)), strict=True):
            slack = tolerance * (scale if name.endswith(".grad") else 1)
            np.testing.assert_allclose(ours, theirs, tolerance, slack, err_msg=f"{name} at {sizes}", strict=True)


@pytest.mark.parametrize("name", ZOO)
def test_only_primitives_are_left_and_they_give_eagers_step(name):
    module, graph = decomposed_step(name)
    assert graph.op_counts().keys() <= primitives.NAMES
    assert_steps_match(ZOO[name], module, decomp.compile(graph, "numpy"), torch.float32, 1e-4)


@pytest.mark.parametrize("name", some_as_sweeps(ZOO, ("resnet", "gpt2", "unet3d", "llama")))
def test_native_code_gives_eagers_step(name):
    module, graph = decomposed_step(name)
    assert_steps_match(ZOO[name], module, decomp.compile(graph, "native"), torch.float32, 1e-4)


@pytest.mark.parametrize("name", ZOO)
def test_onnx_runtime_gives_eagers_step(name, tmp_path):
    module, graph = decomposed_step(name)
    decomp.export(graph, tmp_path / "step.onnx")
    session = load_exported(tmp_path / "step.onnx")
    assert_steps_match(ZOO[name], module, lambda *xs: session(dict(zip(graph.input_names, xs))), torch.float32, 1e-4)


@pytest.mark.parametrize("name", some_as_sweeps(ZOO, ("resnet", "gpt2", "unet3d")))
def test_a_batch_of_one_can_be_the_example(name):
    model, module = ZOO[name], ZOO[name].build().double()
    graph = capture(model, module, torch.float64, model.traced | {"B": 1})
    assert_steps_match(model, module, decomp.compile(graph, "numpy"), torch.float64, 1e-5)


@pytest.mark.parametrize(
    "name", some_as_sweeps([name for name in ZOO if name != "resnet"], ("gpt2", "unet3d", "convnext"))
)
def test_training_with_dropout_lowers_the_loss(name):
    model = ZOO[name]
    graph = capture(model, model.build(dropout=0.1))
    step, state = decomp.compile(graph, "numpy"), dict(graph.stored)
    arrays = [x.numpy() for x in model.inputs(**model.others[-2])]
    first = step(*arrays)["loss"]
    assert len({float(step(*arrays, seed=np.int64(seed))["loss"]) for seed in range(8)}) > 1
    for _ in range(12):
        results = dict(zip(graph.output_names, step(*arrays, **state)))
        for key, array in state.items():
            grad = results.get(f"{key}.grad")
            state[key] = results.get(f"{key}.new", array) if grad is None else array - 0.01 * np.sign(grad)
    assert state["seed"] != graph.stored["seed"]
    assert step(*arrays, **state)["loss"] < 0.9 * first


@pytest.mark.parametrize("name", some_as_sweeps(ARCHITECTURES, TRIED))
def test_another_architecture_gives_eagers_step(name):
    model, module = ARCHITECTURES[name], ARCHITECTURES[name].build().double()
    step = decomp.compile(capture(model, module, torch.float64), "numpy")
    assert_steps_match(model, module, step, torch.float64, 1e-5)  # libraries take some steps in float32
