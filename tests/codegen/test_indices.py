"""An index out of range is an error, wherever its gather or scatter was fused. The sanitizer's run has these too."""

import itertools

import numpy as np
import pytest

import decomp
import primitives as p

#: Each takes x[N, C] and index[N, C], which is checked against the axis that the name ends in.
USES = {
    "gather 0": lambda x, index: p.gather(x, index, 0),
    "gather of i32 1": lambda x, index: p.gather(x, index.astype("i32"), 1),
    "summed gather 1": lambda x, index: p.reduce_sum(p.exp(p.gather(x, index, 1)), 0),
    "padded gather 1": lambda x, index: p.pad(p.gather(x, index, 1), [1, 2], [0, 3]),
    "masked gather 0": lambda x, index: p.where(index < 0, 0, p.gather(x, index, 0)),
    "gather of a gather 1": lambda x, index: p.gather(x, p.gather(index * 0, index, 1), 0),
    "gather of a constant 1": lambda x, index: p.gather(p.broadcast(p.constant(1.0, "f32"), x.shape), index, 1),
    "scatter 0": lambda x, index: p.scatter_add(x, index, x, 0),
    "scatter 1": lambda x, index: p.scatter_add(x, index, x * 2, 1),
}


def check_bad_indices(backend):
    """All the uses are in one graph, each with an index of its own."""
    indices = [f"index{number}" for number in range(len(USES))]
    graph = decomp.trace(
        lambda x, **given: [use(x, given[name]) for use, name in zip(USES.values(), indices)],
        x="f32[N, C]",
        **dict.fromkeys(indices, "i64[N, C]"),
    )
    run = decomp.compile(graph, backend, threads=2)
    for shape in (1, 1), (5, 19), (131, 300):
        x, zeros = np.ones(shape, np.float32), np.zeros(shape, np.int64)
        good = dict.fromkeys(indices, zeros)
        expected = run(x, **good)
        for (name, use), place in itertools.product(zip(indices, USES), (0, -1)):
            extent = shape[int(use[-1])]
            for wrong in (-1, extent, 2**31 - 1) + (() if "i32" in use else (2**32, 2**63 - 1, -(2**63))):
                index = zeros.copy()
                index.flat[place] = wrong
                with pytest.raises(decomp.ShapeError, match=f"Index {wrong}, from {name}, .* of size {extent}"):
                    run(x, **good | {name: index})
        assert all(map(np.array_equal, run(x, **good), expected))


def test_a_bad_index_is_reported_with_its_value_and_input_and_the_next_call_works(backend):
    check_bad_indices(backend)


@pytest.mark.parametrize(
    "use", [lambda x, index: p.gather(x, index, 0), lambda x, index: p.scatter_add(x, index, index, 0)]
)
def test_no_index_is_in_range_of_an_empty_axis(use, backend):
    run = decomp.compile(decomp.trace(use, x="i64[N]", index="i64[K]"), backend)
    assert run(np.zeros(0, np.int64), np.zeros(0, np.int64))[0].shape == (0,)
    with pytest.raises(decomp.ShapeError, match="size 0"):
        run(np.zeros(0, np.int64), np.zeros(1, np.int64))


@pytest.mark.parametrize("part", [lambda y: y[:1], lambda y: y[::2], lambda y: p.pad(y, [0], [-1])])
def test_a_bad_index_is_an_error_even_if_its_element_is_then_dropped(part, backend):
    graph = decomp.trace(lambda x, index: part(p.gather(x, index, 0)), x="f32[N]", index="i64[4]")
    with pytest.raises(decomp.ShapeError, match="Index 7"):
        decomp.compile(graph, backend)(np.ones(3, np.float32), np.array([0, 1, 2, 7]))
