import random

import pytest

import decomp
from shape_infer import evaluate
from tests.random_graphs import assert_same, random_arrays, random_sizes

#: On each side of every vector width.
PAST_A_VECTOR = (1, 3, 8, 9, 15, 16, 17, 33)
#: One size long enough for tiles, blocked sums and threads.
LONG = (70, 300, 1031, 4099, 9001, 40001)
MOST_ELEMENTS = 120_000


def sweep(*values):
    return pytest.param(*values, marks=pytest.mark.sweep)


def seeds(default, in_a_sweep):
    return [*range(default), *map(sweep, range(default, in_a_sweep))]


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


def check_against_reference(graph, seed, run=None):
    """`run` takes the arrays by name, and is the native backend unless given."""
    run = run or decomp.compile(graph, backend="native", threads=2)
    reference = decomp.compile(graph, backend="numpy")
    for trial, sizes in enumerate(trial_sizes(graph, seed)):
        arrays = random_arrays(graph, sizes, trial)
        try:
            assert_same(graph, run(**arrays), reference(**arrays))
        except AssertionError as failure:
            failure.add_note(f"At the sizes {sizes}, in\n{graph}")
            raise
