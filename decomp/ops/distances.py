"""Distances between the rows of matrices."""

import math

from decomp.language.composite import op
from decomp.language.gradients import gradient_of
from decomp.language.spec import checked
from decomp.ops.formulas import masked
from decomp.ops.rounding import sign
from decomp.ops.rows import Rows
from decomp.ops.statistics import vector_norm, vector_norm_grad
from primitives import Value, gather, reduce_sum, scatter_add, where
from primitives.arrays import larger, narrow, pad_axis, positions, smaller, sum_to, zeros
from primitives.checks import check, expect_shape
from shape_infer import Size

_POWERS = 2, 0, 0.5, 1, 3, math.inf
_CONVENTIONS = "The gradient is 0 where a difference is 0. For an infinite p, each tie gets all of it."


def _differences(x: Value, y: Value, p: float) -> Value:
    check(p >= 0, f"p cannot be negative, but is {p}.")
    check(min(x.ndim, y.ndim) >= 2, f"x and y should be matrices, but are {x.type} and {y.type}.")
    expect_shape(y, (*y.shape[:-1], x.shape[-1]), "y", f"with the columns of x, {x.type}")
    return x[..., :, None, :] - y[..., None, :, :]


@checked(
    *(dict(x="f32[N, C]", y="f32[M, C]", p=p) for p in _POWERS),
    dict(x="f32[B, 1, N, 2]", y="f32[3, M, 2]"),
    reference=lambda torch, x, y, p: torch.cdist(x, y, p, "donot_use_mm_for_euclid_dist"),
    departs=["results", "gradients"],
    conventions=_CONVENTIONS,
)
@op
def cdist(x: Value, y: Value, *, p: float = 2) -> Value:
    """The p-norm distance from each row of `[..., N, C]` to each row of `[..., M, C]`, as `[..., N, M]`."""
    return vector_norm(_differences(x, y, p), p=p, axis=-1)


def _pulls_on_rows(x: Value, y: Value, out: Value, out_grad: Value, p: float) -> Value:
    differences = _differences(x, y, p)
    if p == math.inf:
        rows = Rows(differences, -1, keepdim=False)
        is_farthest = abs(differences) == rows.max(abs(differences))
        pulls = where(is_farthest, sign(differences) * rows.restore(out_grad), 0)
    else:
        pulls = vector_norm_grad(differences, out, out_grad, p=p, axis=-1)
    return sum_to(reduce_sum(pulls, -2), x.shape)


@gradient_of(cdist)
def cdist_grad(
    x: Value, y: Value, out: Value, out_grad: Value, *, p: float = 2, output_mask: tuple[bool, ...] = (True, True)
) -> tuple[Value | None, ...]:
    """The gradients of x and y; None where `output_mask` is false."""
    # Each side has terms of its own. Shared ones would have to be stored, for every pair and column.
    x_grad = _pulls_on_rows(x, y, out, out_grad, p)
    return masked(output_mask, x_grad, _pulls_on_rows(y, x, out.mT, out_grad.mT, p))


def _pairs(x: Value) -> tuple[Size, Value, Value]:
    """The number of pairs of rows; each (i, j)'s place among them, one past the end if i is j; and whether i < j."""
    check(x.ndim == 2, f"x should be a matrix, but is {x.type}.")
    rows = x.shape[0]
    count = rows * (rows - 1) // 2
    i, j = positions((rows, rows), 0), positions((rows, rows), 1)
    first, second = smaller(i, j), larger(i, j)
    places = where(i == j, count, first * (2 * rows - 3 - first) // 2 + second - 1)
    return count, places.reshape(rows * rows), i < j


@checked(
    *(dict(x="f32[N + 1, C + 1]", p=p) for p in _POWERS),  # with no row, PyTorch's gradient crashes
    reference=lambda torch, x, p: torch.pdist(x, p),
    departs=["NaN results", "NaN gradients"],
    conventions=_CONVENTIONS,
)
@op
def pdist(x: Value, *, p: float = 2) -> Value:
    """The p-norm distance between rows i and j of a matrix, for each i < j in row-major order."""
    count, places, is_upper = _pairs(x)
    distances = where(is_upper, cdist(x, x, p=p), 0).reshape(places.shape)
    return narrow(scatter_add(zeros([count + 1], x.dtype), places, distances, 0), 0, 0, count)


@gradient_of(pdist)
def pdist_grad(x: Value, out: Value, out_grad: Value, *, p: float = 2) -> Value:
    """Each pair pulls on both of its rows."""
    count, places, is_upper = _pairs(x)

    def as_matrix(per_pair: Value, name: str) -> Value:
        expect_shape(per_pair, [count], name, "one for each pair of rows")
        return gather(pad_axis(per_pair, 0, 0, 1), places, 0).reshape(is_upper.shape)

    x_grad, _ = cdist_grad(x, x, as_matrix(out, "out"), as_matrix(out_grad, "out_grad"), p=p, output_mask=(True, False))
    assert x_grad is not None
    return x_grad
