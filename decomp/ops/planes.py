"""Positions within an image's plane, which is its spatial axes flattened, as max pooling saves and reads them."""

from collections.abc import Sequence
from functools import reduce
from operator import add

from primitives import DType, Value, gather, reduce_max, reshape, scatter_add, where
from primitives.arrays import along, expand_dims, isnan, zeros
from primitives.checks import expect_dtype, expect_float, expect_shape, require
from primitives.ops.operands import lift
from shape_infer import Shape, Size, format_shape, le, product

WINNER = "The first maximum of a window wins, or its last NaN, and takes the whole gradient."


def flatten_plane(x: Value, rank: int) -> Value:
    return reshape(x, (*x.shape[: x.ndim - rank], product(x.shape[x.ndim - rank :])))


def crossed(vectors: Sequence[Value]) -> list[Value]:
    """Each vector along an axis of its own, ready to broadcast with the others."""
    return [along(vector, axis, len(vectors)) for axis, vector in enumerate(vectors)]


def plane_position(coordinates: Sequence[Value], extents: Shape) -> Value:
    """The row-major position of the element that has one of `coordinates` on each axis."""
    steps = (product(extents[axis + 1 :]) for axis in range(len(extents)))
    return reduce(add, (each * lift(step, each.dtype) for each, step in zip(coordinates, steps)))


def read_plane(x: Value, positions: Value, rank: int) -> Value:
    """The elements at `positions`, which has x's leading axes and then any others."""
    leading = x.ndim - rank
    return reshape(
        gather(flatten_plane(x, rank), flatten_plane(positions, positions.ndim - leading), leading), positions.shape
    )


def route_to_winners(x: Value, indices: Value, out_grad: Value, counts: Sequence[Size]) -> Value:
    """The gradient of reading x at `indices`, whose spatial sizes are `counts`."""
    rank = len(counts)
    expect_float(x)
    expect_dtype(out_grad, x.dtype, "out_grad")
    for name, value in (("indices", indices), ("out_grad", out_grad)):
        expect_shape(value, (*x.shape[:-rank], *counts), name, "the shape of the forward result")
    blank, index, updates = (flatten_plane(each, rank) for each in (zeros(x.shape, x.dtype), indices, out_grad))
    return reshape(scatter_add(blank, index, updates, -1), x.shape)


def require_small_plane(extents: Shape) -> None:
    """Positions are compared as i32, which vector units do as fast as f32."""
    require(le(product(extents), 2**31 - 1), f"An image of {format_shape(extents)} should have under 2**31 elements.")


def winning_label(windows: Value, labels: Value, axes: Sequence[int]) -> tuple[Value, Value]:
    """The maximum over `axes`, and the i32 label of the first element to reach it, or of the last NaN.

    Labels are not negative, and rise in reading order.
    """
    peak = reduce_max(windows, axes)
    # Scores: a NaN has its label, a maximum has -1 - label, and the rest are below both.
    score = where(windows == expand_dims(peak, axes), -1 - labels, DType.I32.lowest)
    best = reduce_max(where(isnan(windows), labels, score), axes)
    return peak, where(best < 0, -1 - best, best)
