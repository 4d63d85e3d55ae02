import os
import random
import subprocess
import sys
from pathlib import Path

import decomp
from primitives.ir.builder import Builder
from primitives.ir.node import Origin
from primitives.ir.types import BOOL, F32, I64, TensorType
from shape_infer import evaluate, le, symbol
from tests.random_graphs import assert_same, random_arrays, random_graph, random_sizes

ROOT = Path(__file__).parents[3]
#: On each side of every vector width.
PAST_A_VECTOR = (1, 3, 8, 9, 15, 16, 17, 33)
#: One size long enough for tiles, blocked sums and threads.
LONG = (70, 300, 1031, 4099, 9001, 40001)
MOST_ELEMENTS = 120_000
#: Keywords, macros and our own identifiers; what would end a comment or a string; and names that are spelled alike.
STRANGE_NAMES = (
    *("int", "class", "NULL", "errno", "I", "t", "unix", "workspace", "dims", "overflow", "run", "0", "_", "__x"),
    *("*/ x /*", "a\nb", 'a"b\\', "??/", "%s %n", "${name}", "a\0b", "重み", "偏り", "\u202e", "x" * 300),
    *("a.b", "a_b", "a b", "a_b_2", "A.B"),
)


def run(*command, **options):
    """The output of a program that should succeed."""
    finished = subprocess.run(command, capture_output=True, text=True, timeout=900, check=False, **options)
    assert finished.returncode == 0, finished.stdout + finished.stderr
    return finished.stdout


def run_python(code, **environment):
    return run(sys.executable, "-c", code, cwd=ROOT, env=os.environ | environment)


def strangely_named_graph(names=STRANGE_NAMES):
    """Each name is that of an input, its size, an output, a node's origin and a requirement's reason."""
    with Builder() as builder:
        outputs = {}
        for name in names:
            with builder.at(Origin(place=name)):
                builder.require(le(symbol(name), 1000), name)
                outputs[name] = builder.input(name, TensorType(F32, (symbol(name),))) + 1
    return builder.finish(outputs)


def fused_graph(seed):
    """Of what training steps mostly consist of, and so what the compiler works hardest to fuse."""
    arithmetic = ("add", "sub", "mul", "div", "exp", "less", "where", "reduce_sum", "reduce_sum", "reduce_max")
    movement = (
        "broadcast",
        "reshape",
        "transpose",
        "slice",
        "pad",
        "concat",
        "window",
        "fold",
        "gather",
        "scatter_add",
    )
    return random_graph(seed, steps=16, ops=arithmetic + movement, dtypes=(F32, F32, F32, I64, BOOL))


def contracting_graph(seed):
    ops = ("matmul", "convolve", "transpose", "reshape", "slice", "pad", "add", "reduce_sum")
    return random_graph(seed, steps=10, ops=ops, dtypes=(F32,))


def largest_value(graph, sizes):
    values = [*graph.inputs.values(), *(node.output for node in graph.nodes)]
    return max(evaluate(size, sizes) for size in {value.size for value in values})


def trial_sizes(graph, seed):
    """Small sizes with 0 and 1, sizes around a vector's, and each size in turn as long as is affordable."""
    seed = f"{seed} {graph.output_names[0]}"
    yield from (random_sizes(graph, f"{seed} {trial}") for trial in range(4))
    wide = (random_sizes(graph, f"{seed} {trial}", PAST_A_VECTOR) for trial in range(3))
    yield from (sizes for sizes in wide if largest_value(graph, sizes) <= MOST_ELEMENTS)
    for name in "ABC":
        short = random_sizes(graph, f"{seed} {name}", (1, 2, 3, 5))
        stretched = [short | {name: length} for length in LONG]
        stretched = [sizes | {"U": random.Random(seed).choice((1, sizes["A"]))} for sizes in stretched]
        yield from [sizes for sizes in stretched if largest_value(graph, sizes) <= MOST_ELEMENTS][-1:]


def check_against_reference(graph, seed, runner=None):
    """`runner` takes the arrays by name, and is the native backend unless given."""
    runner = runner or decomp.compile(graph, backend="native", threads=2)
    reference = decomp.compile(graph, backend="numpy")
    for trial, sizes in enumerate(trial_sizes(graph, seed)):
        arrays = random_arrays(graph, sizes, trial)
        try:
            assert_same(graph, runner(**arrays), reference(**arrays))
        except AssertionError as failure:
            failure.add_note(f"At the sizes {sizes}, in\n{graph}")
            raise
