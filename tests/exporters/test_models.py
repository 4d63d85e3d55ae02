"""Training steps, captured once, give eager PyTorch's results at other sizes at the far end of each route."""

import copy
from functools import cache

import numpy as np
import pytest
import torch

import decomp
from tests.exporters.routes import ALL, exported
from tests.models.zoo import ZOO, eager_step
from tests.sweeps import some_as_sweeps

FIRST = ["resnet", "gpt2", "unet3d"]
#: Always run. The others are in the sweep.
SAMPLE = {"onnxruntime": FIRST, "fx": FIRST, "xla": ["unet3d"], "iree": ["gpt2"]}
CASES = [(name, route) for name in ZOO for route in ALL]
CASES.remove(("mobilenetv2", "iree"))  # which has a test of its own


@cache
def captured(name, dropout=0.0):
    model = ZOO[name]
    module = model.build(dropout)
    return module, decomp.from_torch(module, model.inputs(**model.traced), dynamic=model.dynamic, backward=True)


def assert_close(results, expected):
    """Errors are measured against each tensor's largest element; or the largest gradient, for one that is all noise."""
    noise = 1e-3 * max(abs(array).max() for name, array in expected.items() if name.endswith(".grad"))
    for name, wanted in expected.items():
        np.testing.assert_allclose(results[name], wanted, rtol=0, atol=1e-3 * (abs(wanted).max() + noise), err_msg=name)


@pytest.mark.parametrize(
    ("name", "route"),
    [pytest.param(*case, marks=() if case[0] in SAMPLE[case[1]] else pytest.mark.sweep) for case in CASES],
)
def test_a_training_step_matches_eager_pytorch(name, route, tmp_path):
    model, (module, graph) = ZOO[name], captured(name)
    tried = {"iree": model.others[2:3], "xla": model.others[1:3]}.get(route, model.others)
    step = exported(graph, route, tmp_path, tried[0] if route == "iree" else None)
    for sizes in tried:
        results = step(dict(zip(graph.inputs, map(torch.Tensor.numpy, model.inputs(**sizes)))))
        expected = eager_step(copy.deepcopy(module).double(), model.inputs(torch.float64, **sizes))
        assert_close(dict(zip(graph.outputs, results)), expected)


def eager_step_across_a_kink(module, inputs):
    """In float64, with the input of a ReLU6 that is nearest to 0 moved across it. Also, how near that was."""
    module, least = copy.deepcopy(module).double(), []
    layers = [layer for layer in module.modules() if isinstance(layer, torch.nn.ReLU6)]
    hooks = [each.register_forward_pre_hook(lambda _, x: least.append(x[0].abs().min().item())) for each in layers]
    eager_step(module, inputs)
    distance = min(least)

    def cross(layer, operands):
        (x,) = operands
        return x - 2 * x.detach() * (x.abs() == distance)

    for layer, hook in zip(layers, hooks):
        hook.remove()
        layer.register_forward_pre_hook(cross)
    return eager_step(module, inputs), distance


@pytest.mark.sweep
def test_mobilenet_matches_eager_pytorch_in_iree_on_one_side_of_its_nearest_kink(tmp_path):
    """One of its 750,000 activations is within a rounding of ReLU6's kink, and its side moves a gradient by 0.3%."""
    model, (module, graph) = ZOO["mobilenetv2"], captured("mobilenetv2")
    sizes = model.others[2]
    arrays = dict(zip(graph.inputs, map(torch.Tensor.numpy, model.inputs(**sizes))))
    results = dict(zip(graph.outputs, exported(graph, "iree", tmp_path, sizes)(arrays)))
    inputs = model.inputs(torch.float64, **sizes)
    across, distance = eager_step_across_a_kink(module, inputs)
    assert distance < 1e-6
    try:
        assert_close(results, across)
    except AssertionError:
        assert_close(results, eager_step(copy.deepcopy(module).double(), inputs))


@pytest.mark.parametrize("name", some_as_sweeps(ZOO, ["gpt2"]))
def test_dropout_draws_the_masks_of_our_own_executor_in_onnx_runtime(name, tmp_path):
    model, (_, graph) = ZOO[name], captured(name, dropout=0.1)
    ours, theirs = decomp.compile(graph, "numpy"), exported(graph, "onnxruntime", tmp_path)
    for seed, sizes in enumerate(model.others[1:3]):
        arrays = dict(zip(graph.inputs, map(torch.Tensor.numpy, model.inputs(**sizes))))
        arrays |= {"seed": np.int64(seed)} if "seed" in graph.inputs else {}
        assert_close(dict(zip(graph.outputs, theirs(arrays))), dict(zip(graph.outputs, ours(**arrays))))


def test_a_model_with_dropout_trains_in_onnx_runtime(tmp_path):
    model, (_, graph) = ZOO["gpt2"], captured("gpt2", dropout=0.1)
    step, state, losses = exported(graph, "onnxruntime", tmp_path), dict(graph.stored), []
    batch = dict(zip(graph.inputs, map(torch.Tensor.numpy, model.inputs(B=3, S=9))))
    for _ in range(40):
        results = dict(zip(graph.outputs, step(batch | state)))
        for name, value in state.items():
            gradient = results.get(f"{name}.grad")
            state[name] = results[f"{name}.new"] if gradient is None else value - 0.3 * gradient
        losses.append(results["loss"])
    assert state["seed"] != graph.stored["seed"]
    assert losses[-1] < 0.6 * losses[0]
