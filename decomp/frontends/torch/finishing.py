"""From a trace to a finished graph, which keeps the program as its oracle."""

from collections.abc import Sequence
from functools import partial

from decomp.foreign.torch_arrays import to_array
from decomp.frontends.torch.oracle import run_in_eager, run_with_our_signs
from decomp.frontends.torch.tracing import Program, Trace, trace_program
from decomp.frontends.torch.vector_signs import has_vectors
from decomp.rewrite.reads import fewer_reads
from primitives import Graph
from primitives.ir.builder import SEED
from primitives.ir.graph import GradientOutput, Provenance, read_only

LOSS = "loss"


def build_graph(program: Program, *, is_training_step: bool = False) -> Graph:
    return finish(trace_program(program), program, is_training_step=is_training_step)


def is_random(trace: Trace) -> bool:
    if SEED not in trace.builder.stored:
        return False
    graph = trace.graph()
    return any(x is graph.inputs[SEED] for node in graph.nodes for x in node.inputs)


def finish(trace: Trace, program: Program, *, is_training_step: bool, after_the_seed: Sequence[str] = ()) -> Graph:
    """A training step's outputs are `loss`, `<input>.grad` and `<input>.new`, and then those `after_the_seed`."""
    builder, outputs, draws = trace.builder, dict(trace.outputs), is_random(trace)
    if SEED in builder.stored:
        if not draws:
            del builder.inputs[SEED], builder.stored[SEED]
            builder.frozen.discard(SEED)
        elif is_training_step:
            with builder:
                outputs[f"{SEED}.new"] = builder.inputs[SEED] + 1
            outputs |= {name: outputs.pop(name) for name in after_the_seed}
    # The copies are made only now, when the runs' gradients are gone.
    weights = {each.name: read_only(to_array(each.example)) for each in program.inputs if each.stored}
    builder.stored = weights | builder.stored
    trained = [name for name in builder.inputs if is_training_step and f"{name}.grad" in outputs]
    oracle = run_with_our_signs if has_vectors(builder.nodes) else run_in_eager
    provenance = Provenance(
        framework=None if draws else partial(oracle, program, list(outputs)),
        framework_name="PyTorch",
        examples={each.name: read_only(to_array(each.example)) for each in program.inputs if not each.stored},
        gradients=tuple(GradientOutput(f"{name}.grad", LOSS, name) for name in trained),
    )
    return fewer_reads(builder.finish(outputs, provenance))
