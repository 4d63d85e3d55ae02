"""The training step of a real model, as standalone C with its weights inside, gives PyTorch's results."""

import numpy as np
import pytest

import decomp
from decomp.foreign.runtimes import load_exported
from tests.models.zoo import ZOO, eager_step
from tests.sweeps import sweep


def check_training_step(name, prepare):
    """`prepare` makes of a graph a function of its inputs by name."""
    model = ZOO[name]
    module = model.build()
    graph = decomp.from_torch(module, model.inputs(**model.traced), dynamic=model.dynamic, backward=True)
    run = prepare(graph)
    for sizes in model.others[:2]:
        inputs = model.inputs(**sizes)
        results = run({name: tensor.numpy() for name, tensor in zip(graph.input_names, inputs)})
        wide = [tensor.double() if tensor.is_floating_point() else tensor for tensor in inputs]
        expected = eager_step(module.double(), wide)
        largest = max(np.abs(array).max() for output, array in expected.items() if output.endswith(".grad"))
        for output, got in zip(graph.output_names, results, strict=True):
            np.testing.assert_allclose(got, expected[output], rtol=1e-4, atol=1e-4 * largest, err_msg=output)


@pytest.mark.parametrize("name", [name if name == "gpt2" else sweep(name) for name in ZOO])
@pytest.mark.parametrize("style", ["fast", sweep("plain")])
def test_a_training_step_in_c_matches_pytorch_at_other_sizes(name, style, tmp_path):
    def prepare(graph):
        decomp.export(graph, tmp_path / "step.c", style=style)
        return load_exported(tmp_path / "step.c")

    check_training_step(name, prepare)
