"""Householder reflections, and the QR factorisation, with LAPACK's signs."""

from typing import Any

from decomp.language.composite import op
from decomp.language.gradients import gradient_of
from decomp.language.spec import checked
from decomp.ops.formulas import expect_like
from decomp.ops.matrix_parts import (
    REGULAR,
    binary_scale,
    columns_at,
    corner,
    expect_as_many_rows,
    expect_matrices,
    identity,
    mirrored,
    on_diagonal,
    rows_at,
)
from decomp.ops.structure import tril, triu
from decomp.ops.triangular import solve_triangular
from primitives import Value, flow, iota, reduce_sum, sqrt, stop_gradient, where
from primitives.arrays import move_axis
from primitives.checks import check, expect_dtype, expect_shape, require, same_size
from shape_infer import le, minimum


def _reflections(x: Value) -> tuple[Value, Value]:
    """R with the reflectors below its diagonal, and their factors.

    Step j reflects column j onto the diagonal, with `I - tau * v @ v.mT`. v is 0 above the diagonal and 1 on it.
    """
    expect_matrices(x)
    rows, columns = iota(x.shape[-2])[:, None], iota(x.shape[-1])
    steps = minimum(*x.shape[-2:])

    def reflect_column(rest: Value, at: Value) -> tuple[Value, Value]:
        column = where(rows < at, 0, columns_at(rest, at[None]))
        scale = binary_scale(column)
        column = column / scale
        head = rows_at(column, at[None])
        has_length = reduce_sum(column != 0, (-2, -1))[..., None, None]
        length = sqrt(where(has_length, reduce_sum(column * column, (-2, -1))[..., None, None], 1))
        image = where(head < 0, length, -length)  # far from the head, so that nothing cancels
        tau = where(has_length, (image - head) / image, 0)
        vector = where(rows == at, 1, column / (head - image))
        reflected = rest - vector * (tau * (vector.mT @ rest))
        packed = where(rows == at, where(has_length, image, 0) * scale, vector)
        return where((rows < at) | (columns < at), rest, where(columns == at, packed, reflected)), tau[..., 0, 0]

    packed, taus = flow.loop(reflect_column, steps, [x], [iota(steps)])
    return packed, move_axis(taus, 0, -1)


def _is_mere_flip(packed: Value, tau: Value) -> Value:
    """The steps whose column was 0 below the diagonal. LAPACK skips them, but then a loop has no derivative there."""
    tails = tril(corner(packed, packed.shape[-2], tau.shape[-1]), offset=-1)
    return (tau != 0) & ~reduce_sum(tails != 0, -2)


def householder(x: Value) -> tuple[Value, Value]:
    """The reflections as LAPACK's `geqrf` gives them."""
    packed, tau = _reflections(x)
    is_flip = _is_mere_flip(packed, tau)
    is_flipped_row = corner(is_flip[..., None], x.shape[-2], 1)
    is_in_r = iota(x.shape[-2])[:, None] <= iota(x.shape[-1])
    return where(is_flipped_row & is_in_r, -packed, packed), where(is_flip, 0, tau)


def _reflect_in_torch(torch: Any, vectors: Any, tau: Any, b: Any, transposed: bool) -> Any:
    square = torch.nn.functional.pad(vectors, (0, vectors.shape[-2] - vectors.shape[-1]))
    q = torch.linalg.householder_product(square, tau)
    return (q.mT if transposed else q) @ b


@checked(
    dict(vectors="f32[5, 3]", tau="f32[3]", b="f32[5, K]"),
    dict(vectors="f32[B, 4, 3]", tau="f32[B, 2]", b="f32[B, 4, K]", transposed=True),
    reference=_reflect_in_torch,
    draw=dict(
        vectors=lambda rng, vectors: rng.uniform(-0.5, 0.5, vectors.shape),
        tau=lambda rng, tau: rng.uniform(1.2, 1.8, tau.shape),
    ),
    departs=["results", "gradients"],
    conventions="Each vector is read below the diagonal, and is 1 on it. Columns with no `tau` are not read.",
)
@op
def reflect(vectors: Value, tau: Value, b: Value, *, transposed: bool = False) -> Value:
    """`Q @ b` or `Q.mT @ b`, where Q is the product of `I - tau[j] * v @ v.mT` over the columns v of `vectors`."""
    expect_matrices(vectors, "vectors")
    expect_as_many_rows(vectors, b)
    expect_dtype(tau, vectors.dtype, "tau")
    check(tau.ndim == vectors.ndim - 1, f"tau should have one axis less than {vectors.type}, but is {tau.type}.")
    rows, count = vectors.shape[-2], tau.shape[-1]
    expect_shape(tau, (*vectors.shape[:-2], count), "tau")
    for side in vectors.shape[-2:]:
        require(le(count, side), f"tau, {tau.type}, should be no longer than a side of {vectors.type}.")
    vectors = where(on_diagonal(rows, count), 1, tril(corner(vectors, rows, count)))
    # How much of each vector is taken from b depends on those that were taken before it: a triangular system.
    overlaps, shares = (tau[..., None] * (vectors.mT @ each) for each in (vectors, b))
    return b - vectors @ solve_triangular(overlaps, shares, upper=not transposed, unit_diagonal=True)


@checked(
    dict(x="f32[N, M]"),
    dict(x="f32[B, N, N]"),
    dict(x="f32[2, 4]"),  # wider than tall
    reference=lambda torch, x: tuple(torch.linalg.qr(x)),
    draw=REGULAR,
    conventions="The signs are LAPACK's. The gradient is finite only if the first K columns are independent.",
)
@op(outputs=("q", "r"))
def qr(x: Value) -> tuple[Value, Value]:
    """The reduced QR factorisation. Q has K orthonormal columns, for x's shorter side K, and R is upper triangular."""
    packed, tau = _reflections(x)
    (rows, columns), steps = x.shape[-2:], tau.shape[-1]
    q, r = reflect(packed, tau, identity(rows, steps, x.dtype)), corner(packed, steps, columns)
    is_flip = _is_mere_flip(packed, tau)
    return where(is_flip[..., None, :], -q, q), triu(where(is_flip[..., None], -r, r))


@gradient_of(qr)
def qr_grad(q: Value, r: Value, q_grad: Value, r_grad: Value) -> Value:
    """One triangular solve with R's square part. Any columns beyond it are `Q.mT @ x`, and follow Q."""
    expect_matrices(q, "q")
    expect_as_many_rows(q.mT, r)
    expect_like(q_grad, q, "q_grad")
    expect_like(r_grad, r, "r_grad")
    (rows, steps), columns = q.shape[-2:], r.shape[-1]
    is_beside = iota(columns) >= steps
    square, square_grad = corner(r, steps, steps), triu(corner(r_grad, steps, steps))
    beside_grad = where(is_beside, r_grad, 0)
    if not same_size(steps, columns):
        q_grad = q_grad + q @ (r @ beside_grad.mT)
    inner = mirrored(square @ square_grad.mT - q_grad.mT @ q, upper=False)
    left = solve_triangular(square, (q_grad + q @ inner).mT, upper=True).mT
    return left if same_size(steps, columns) else where(is_beside, q @ beside_grad, corner(left, rows, columns))


def completed(vectors: Value, source: Value | None = None) -> Value:
    """Orthonormal columns, made square by the last columns of the whole Q of `source`, which has their span.

    By default that is `vectors` themselves. The further columns have no gradient.
    """
    rows, columns = vectors.shape[-2:]
    if same_size(rows, columns):
        return vectors
    reflections = _reflections(stop_gradient(vectors if source is None else source))
    whole = reflect(*reflections, identity(rows, rows, vectors.dtype))
    return where(iota(rows) < columns, corner(vectors, rows, rows), whole)
