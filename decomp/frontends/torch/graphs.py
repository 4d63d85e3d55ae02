"""From a program to a finished graph, which keeps the program as its oracle."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from decomp.frontends.torch.arrays import to_array, to_tensor
from decomp.frontends.torch.layout import memory_order
from decomp.frontends.torch.tracing import Program, trace_program
from primitives import Graph
from primitives.builder import SEED
from primitives.graph import GradientOutput, Provenance, read_only

LOSS = "loss"


def build_graph(program: Program, *, is_training_step: bool = False) -> Graph:
    """A training step's outputs are `loss`, `<input>.grad` and `<input>.new`."""
    builder, outputs, *_ = trace_program(program)
    seed = builder.inputs[SEED] if SEED in builder.stored else None
    is_random = seed is not None and any(x is seed for node in builder.finish(outputs).nodes for x in node.inputs)
    if seed is not None and all(each.name != SEED for each in program.inputs):
        if not is_random:
            del builder.inputs[SEED], builder.stored[SEED]
            builder.frozen.discard(SEED)
        elif is_training_step:
            with builder:
                outputs[f"{SEED}.new"] = seed + 1
    trained = [name for name in builder.inputs if is_training_step and f"{name}.grad" in outputs]
    provenance = Provenance(
        framework=None if is_random else partial(run_in_eager, program),
        framework_name="PyTorch",
        examples={each.name: read_only(to_array(each.example)) for each in program.inputs if not each.stored},
        gradients=tuple(GradientOutput(f"{name}.grad", LOSS, name) for name in trained),
    )
    return builder.finish(outputs, provenance)


def run_in_eager(program: Program, arrays: Mapping[str, NDArray[Any]]) -> list[NDArray[Any]]:
    with torch.inference_mode(False), torch.enable_grad():
        tensors = []
        for each in program.inputs:
            order = memory_order(each.example)  # a view or as_strided may count on the example's layout
            in_memory = to_tensor(np.transpose(arrays[each.name], order))
            tensor = in_memory.permute([order.index(axis) for axis in range(len(order))])
            tensors.append(tensor.requires_grad_(each.requires_grad))
        results = program.run(tensors, None).values()
    return [to_array(result) if isinstance(result, torch.Tensor) else np.asarray(result) for result in results]
