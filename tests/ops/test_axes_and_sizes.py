"""Negative axes, empty batches, broadcasts that only a run can tell, and inputs of any strides, in every op."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import decomp
from decomp import ops
from primitives import TensorType
from tests.ops.batches import noise
from tests.ops.calls import FORWARD, SIZES, at_sizes, draw, static_calls, trace_call
from tests.ops.derivatives import Derivatives, reference_of


def with_gradients(op, call):
    graph = trace_call(op, call)
    total = graph.output_names[-1]
    is_differentiable = graph.outputs[total].dtype.is_float and any(x.dtype.is_float for x in graph.inputs.values())
    return decomp.compile(decomp.grad(graph, of=total) if is_differentiable else graph, "numpy")


def from_the_other_end(axis, rank):
    if isinstance(axis, tuple):
        return tuple(from_the_other_end(each, rank) for each in axis)
    return axis + rank if axis < 0 else axis - rank


@pytest.mark.parametrize("op", [op for op in FORWARD if {"axis", "axes"} & set(op.attribute_names)], ids=repr)
def test_an_axis_means_the_same_counted_from_either_end(op):
    name = "axis" if "axis" in op.attribute_names else "axes"
    calls = [call for call in (op.defaults | call for call in static_calls(op.name)) if call[name] is not None]
    assert calls
    for call in calls[:3]:
        arrays = list(draw(op, call).values())
        flipped = call | {name: from_the_other_end(call[name], max(arrays[0].ndim, 1))}
        for ours, expected in zip(with_gradients(op, flipped)(*arrays), with_gradients(op, call)(*arrays), strict=True):
            assert_array_equal(ours, expected, strict=True)


BATCHED = [
    op
    for op in FORWARD
    if str(op.spec.examples[0].get("x")).startswith("f32[N, C, ")
    and "batch" not in op.name
    and op is not ops.max_unpool
]


@pytest.mark.parametrize("op", BATCHED, ids=repr)
def test_an_empty_batch_gives_empty_results_and_zero_gradients(op):
    example = op.spec.examples[0]
    dynamic = {name: x if name in op.attribute_names else TensorType.of(x) for name, x in example.items()}
    empty = {name: x if name in op.attribute_names else at_sizes(x, SIZES | dict(N=0)) for name, x in example.items()}
    out, *others = with_gradients(op, dynamic)(*draw(op, empty).values())
    assert len(out) == 0
    assert not any(each.any() for each in others)


@pytest.mark.parametrize(
    "op",
    [ops.maximum, ops.minimum, ops.logaddexp, ops.hypot, ops.atan2, ops.copysign, ops.fmod, ops.remainder],
    ids=repr,
)
def test_two_unrelated_sizes_broadcast_when_the_graph_runs(op):
    derivatives = Derivatives(op, dict(x="f64[A, C]", y="f64[B, D]"))
    for x, y in [((3, 4), (3, 4)), ((1, 4), (3, 1)), ((3, 1), (1, 1)), ((0, 1), (1, 4)), ((1, 1), (1, 1))]:
        derivatives.assert_match(reference_of(op), x=noise(*x), y=noise(*y, seed=1))
    with pytest.raises(decomp.ShapeError, match="should broadcast together"):
        derivatives.run(x=noise(2, 4), y=noise(3, 4))


def test_a_write_into_a_repeated_array_reaches_one_place_only(backend):
    def writes(x, row, index):
        return (
            ops.narrow_update(x, row[None], axis=0, start=1, length=1),
            ops.index_copy(x, index, row[None], axis=0),
            ops.index_put(x, row, index),
            ops.scatter(x, ops.tile(index[None], counts=(1, 2)), row[None], axis=0),
            ops.masked_scatter(x, ops.tril(x == x, offset=-1)[:, :1], row),
            ops.diagonal_update(x, row),
        )

    run = decomp.compile(decomp.trace(writes, x="f64[2, 2]", row="f64[2]", index="i64[1]"), backend)
    *rows, diagonal = run(np.broadcast_to(7.0, (2, 2)), np.array([1.0, 2]), np.array([1]))
    assert_array_equal(rows, [[[7, 7], [1, 2]]] * 5)
    assert_array_equal(diagonal, [[1, 7], [7, 2]])
