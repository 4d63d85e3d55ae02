"""From a program to a finished graph, which keeps the program as its oracle."""

from functools import partial

from decomp.foreign.torch_arrays import to_array
from decomp.frontends.torch.oracle import run_in_eager
from decomp.frontends.torch.tracing import Program, trace_program
from primitives import Graph
from primitives.ir.builder import SEED
from primitives.ir.graph import GradientOutput, Provenance, read_only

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
