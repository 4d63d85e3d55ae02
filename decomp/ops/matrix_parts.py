"""What the factorisations share: rows, corners and diagonals of batches of matrices, and matrices to check them on."""

import math
from typing import Any

import numpy as np

from decomp.ops.structure import diagonal
from primitives import DType, Value, broadcast, floor, gather, iota, log, pad, reduce_max, stop_gradient, where
from primitives.arrays import larger, smaller
from primitives.checks import check, expect_dtype, expect_float, require
from primitives.ops.operands import broadcast_shapes
from shape_infer import Size, eq


def expect_matrices(x: Value, name: str = "x") -> None:
    expect_float(x, name)
    check(x.ndim >= 2, f"{name} should be a matrix or a batch of them, but is {x.type}.")


def expect_square(x: Value, name: str = "x") -> None:
    expect_matrices(x, name)
    require(eq(x.shape[-1], x.shape[-2]), f"{name} should have as many rows as columns, but is {x.type}.")


def expect_as_many_rows(a: Value, b: Value) -> None:
    expect_matrices(b, "b")
    expect_dtype(b, a.dtype, "b")
    require(eq(b.shape[-2], a.shape[-2]), f"b should have as many rows as {a.type}, but is {b.type}.")


def in_one_batch(*matrices: Value) -> list[Value]:
    batch = broadcast_shapes(*(x.shape[:-2] for x in matrices))
    return [broadcast(x, (*batch, *x.shape[-2:])) for x in matrices]


def on_diagonal(rows: Size, columns: Size) -> Value:
    return iota(rows)[:, None] == iota(columns)


def identity(rows: Size, columns: Size, dtype: DType) -> Value:
    return on_diagonal(rows, columns).astype(dtype)


def identity_like(x: Value) -> Value:
    """One matrix, whatever x's batch."""
    return identity(x.shape[-2], x.shape[-1], x.dtype)


def diagonal_of(x: Value) -> Value:
    return diagonal(x, axes=(-2, -1))


def mirrored(x: Value, *, upper: bool) -> Value:
    """The symmetric matrices that have one triangle of x."""
    places = iota(x.shape[-1])
    return where(places[:, None] < places, *((x, x.mT) if upper else (x.mT, x)))


def corner(x: Value, rows: Size, columns: Size) -> Value:
    """The top left of each matrix, cropped or filled with zeros to this size."""
    none = [0] * (x.ndim - 2)
    return pad(x, [*none, 0, 0], [*none, rows - x.shape[-2], columns - x.shape[-1]])


def elements_at(x: Value, places: Value) -> Value:
    """Elements of each vector. `places` is a vector, or one for each of the batch."""
    return gather(x, broadcast(places, (*x.shape[:-1], places.shape[-1])), -1)


def rows_at(x: Value, places: Value) -> Value:
    return gather(x, broadcast(places[..., None], (*x.shape[:-2], places.shape[-1], x.shape[-1])), -2)


def columns_at(x: Value, places: Value) -> Value:
    return elements_at(x, places[..., None, :])


def first_true(flags: Value) -> Value:
    """The first place along the last axis at which `flags` holds, or the length of that axis."""
    length = flags.shape[-1]
    return length - larger(reduce_max(where(flags, length - iota(length), 0), -1), 0)


def failure_code(has_failed: Value) -> Value:
    """LAPACK's `info`: the first step that has failed, counted from 1, or 0."""
    first = first_true(has_failed)
    return where(first < has_failed.shape[-1], first + 1, 0)


def binary_scale(x: Value, axes: tuple[int, ...] = (-2, -1)) -> Value:
    """A power of two near the largest magnitude along the last `axes`, which stay at size 1. It has no gradient.

    Dividing by it is exact, and keeps squares from overflowing or vanishing.
    """
    limit = x.dtype.finfo.maxexp - 2
    peak = larger(reduce_max(abs(stop_gradient(x)), axes), 0)
    exponent = smaller(larger(floor(log(peak) / math.log(2)), -limit), limit)
    return (2**exponent).reshape(*peak.shape, *[1] * len(axes))


def draw_regular(rng: np.random.Generator, shape: Any) -> Any:
    """Matrices whose singular values lie apart, between 1 and 3."""
    *batch, rows, columns = shape
    rank = min(rows, columns)
    left, right = (np.linalg.qr(rng.normal(size=(*batch, side, rank))).Q for side in (rows, columns))
    return (left * np.linspace(1, 3, rank)) @ right.swapaxes(-1, -2)


#: The `draw` of an op whose input is called x.
REGULAR = dict(x=lambda rng, x: draw_regular(rng, x.shape))


def draw_definite(rng: np.random.Generator, shape: Any) -> Any:
    """Symmetric matrices whose eigenvalues lie apart, between 1 and 9."""
    root = draw_regular(rng, shape)
    return root @ root.swapaxes(-1, -2)


def draw_dominant(rng: np.random.Generator, shape: Any) -> Any:
    """Square matrices whose triangles are both well conditioned."""
    return rng.uniform(-1, 1, shape) / max(shape[-1], 1) + 2 * np.eye(shape[-1])
