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
