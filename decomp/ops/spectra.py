"""Eigenvalues of symmetric matrices, singular values, and the pseudo-inverse.

These use Jacobi's method, which is much slower than LAPACK. Take their gradients before decomposing: the gradient of
the decomposed loops can be wrong at repeated or zero values.
"""

from typing import Any

from decomp.language.composite import op
from decomp.language.gradients import gradient_of
from decomp.language.spec import checked
from decomp.ops.formulas import expect_like
from decomp.ops.jacobi import diagonalized, orthogonalized
from decomp.ops.matrix_parts import (
    REGULAR,
    binary_scale,
    columns_at,
    corner,
    diagonal_of,
    draw_definite,
    elements_at,
    expect_matrices,
    expect_square,
    first_true,
    mirrored,
    on_diagonal,
    rows_at,
)
from decomp.ops.reflections import qr
from primitives import Value, argsort, broadcast, flow, iota, reduce_max, reduce_sum, sqrt, where
from primitives.arrays import full_like, larger, zeros_like
from primitives.checks import expect_dtype, expect_shape, known
from primitives.ops.operands import lift
from shape_infer import Condition, ge, gt, le, maximum, minimum

#: A magnitude that is this share of the largest ties with it, so that rounding does not choose a vector's sign.
_TIE = 0.999
_SIGNS = "has its largest element positive, or the first of those within 0.1% of that magnitude"
_NOT_FINITE = "An element that is not finite is an error."


def _signs(vectors: Value) -> Value:
    """For each column, the sign that puts it in our convention, as a row."""
    sizes = abs(vectors.mT)
    leading = first_true(sizes >= _TIE * reduce_max(sizes, -1)[..., None])
    is_negative = reduce_sum((iota(vectors.shape[-2])[:, None] == leading[..., None, :]) & (vectors < 0), -2)
    return where(is_negative, -1, full_like(is_negative.astype(vectors.dtype), 1))[..., None, :]


def signs_in_torch(vectors: Any) -> Any:
    """The same for a PyTorch tensor, so that LAPACK's vectors can be compared with ours."""
    sizes = vectors.detach().abs()
    if not sizes.numel():
        return 1
    leading = (sizes >= _TIE * sizes.amax(-2, keepdim=True)).byte().argmax(-2, keepdim=True)
    return vectors.detach().gather(-2, leading).sign()


def _eigh_in_torch(torch: Any, x: Any, upper: bool) -> Any:
    values, vectors = torch.linalg.eigh(x, "U" if upper else "L")
    return values, vectors * signs_in_torch(vectors)


@checked(
    dict(x="f32[N, N]"),
    dict(x="f32[B, 3, 3]", upper=True),
    reference=_eigh_in_torch,
    draw=dict(x=lambda rng, x: draw_definite(rng, x.shape)),
    symmetric=["x"],
    conventions=f"One triangle is read, but the gradient is symmetric. Each vector {_SIGNS}. A repeated eigenvalue "
    f"gets some orthonormal basis, and then the vectors have no finite gradient. {_NOT_FINITE}",
)
@op(outputs=("values", "vectors"))
def eigh(x: Value, *, upper: bool = False) -> tuple[Value, Value]:
    """The eigenvalues of the symmetric x, from the smallest up, and its orthonormal eigenvectors as columns."""
    expect_square(x)
    x = mirrored(x, upper=upper)
    scale = binary_scale(x)
    values, basis = diagonalized(x / scale)
    order = argsort(values, -1)
    vectors = rows_at(basis, order).mT
    return elements_at(values, order) * scale[..., 0], vectors * _signs(vectors)


def _skew_part(vectors: Value, vectors_grad: Value | None, name: str) -> Value | None:
    """`V.mT @ G - G.mT @ V`: the part of the gradient G that rotates the columns of V among themselves."""
    if vectors_grad is None:
        return None
    expect_like(vectors_grad, vectors, name)
    projected = vectors.mT @ vectors_grad
    return projected - projected.mT


def _over_pairs(x: Value, divisors: Value) -> Value:
    """A quotient off the diagonal, and 0 on it."""
    is_diagonal = on_diagonal(*x.shape[-2:])
    return where(is_diagonal, 0, x / where(is_diagonal, 1, divisors))


def _as_diagonal(values: Value, values_grad: Value | None, vectors: Value) -> Value:
    expect_dtype(values, vectors.dtype, "values")
    expect_shape(values, (*vectors.shape[:-2], vectors.shape[-1]), "values")
    values_grad = zeros_like(values) if values_grad is None else values_grad
    expect_like(values_grad, values, "values_grad")
    return where(on_diagonal(values.shape[-1], values.shape[-1]), values_grad[..., None], 0)


@gradient_of(eigh)
def eigh_grad(
    values: Value, vectors: Value, values_grad: Value | None = None, vectors_grad: Value | None = None
) -> Value:
    """The symmetric gradient of x. The part from `vectors_grad` is divided by the gaps between eigenvalues."""
    expect_square(vectors, "vectors")
    inner = _as_diagonal(values, values_grad, vectors)
    if (skew := _skew_part(vectors, vectors_grad, "vectors_grad")) is not None:
        inner += _over_pairs(skew / 2, values[..., None, :] - values[..., None])
    return vectors @ inner @ vectors.mT


def _svd_of_tall(x: Value) -> tuple[Value, Value, Value]:
    """U, the values and V. Sorting the columns and taking R first makes the problem square, and saves sweeps."""
    scale = binary_scale(x)
    x = x / scale
    by_size = argsort(-reduce_max(abs(x), -2), -1)
    q, r = qr(columns_at(x, by_size))
    rows, rotation = orthogonalized(r)
    row_scales = binary_scale(rows, (-1,))
    lengths = sqrt(reduce_sum((rows / row_scales) ** 2, -1)) * row_scales[..., 0]
    order = argsort(-lengths, -1)
    # Dividing by the lengths would fail for a row that is 0, or all rounding error. QR gives it a direction of its own.
    directions, triangle = qr(rows_at(rows, order).mT)
    v = where(diagonal_of(triangle)[..., None, :] < 0, -directions, directions)
    return (
        q @ rows_at(rotation, order).mT,
        elements_at(lengths, order) * scale[..., 0],
        rows_at(v, argsort(by_size, -1)),
    )


def _svd_in_torch(torch: Any, x: Any) -> Any:
    u, values, vt = torch.linalg.svd(x, full_matrices=False)
    signs = signs_in_torch(u)
    return u * signs, values, (vt.mT * signs).mT


@checked(
    dict(x="f32[B, N, M]"),
    dict(x="f32[2, 3]"),
    reference=_svd_in_torch,
    draw=REGULAR,
    conventions=f"Each column of u {_SIGNS}. A repeated or zero value gets some orthonormal basis, and then the "
    f"vectors may have no finite gradient. {_NOT_FINITE}",
)
@op(outputs=("u", "values", "vt"))
def svd(x: Value) -> tuple[Value, Value, Value]:
    """The reduced singular value decomposition, with the largest value first: x is `u * values @ vt`.

    For x's shorter side K, u has K orthonormal columns and vt has K orthonormal rows.
    """
    expect_matrices(x)
    rows, columns = x.shape[-2:]
    if known(ge(rows, columns)):
        u, values, v = _svd_of_tall(x)
    elif known(le(rows, columns)):
        v, values, u = _svd_of_tall(x.mT)
    else:
        is_tall, long, short = flow.truth_of(ge(rows, columns)), maximum(rows, columns), minimum(rows, columns)
        left, values, right = _svd_of_tall(where(is_tall, corner(x, long, short), corner(x.mT, long, short)))
        u = where(is_tall, corner(left, rows, short), corner(right, rows, short))
        v = where(is_tall, corner(right, columns, short), corner(left, columns, short))
    signs = _signs(u)
    return u * signs, values, (v * signs).mT


def _outside_span(vectors: Value, vectors_grad: Value, values: Value, has_room: Condition) -> Value:
    """The part of the gradient that pulls the columns out of their span, over the values."""
    applies = flow.truth_of(has_room)
    outside = vectors_grad - vectors @ (vectors.mT @ vectors_grad)
    return where(applies, outside / where(applies, values[..., None, :], 1), 0)


@gradient_of(svd)
def svd_grad(
    u: Value,
    values: Value,
    vt: Value,
    u_grad: Value | None = None,
    values_grad: Value | None = None,
    vt_grad: Value | None = None,
) -> Value:
    """The gradient of x. The parts from `u_grad` and `vt_grad` are divided by the gaps and sums of the values."""
    expect_matrices(u, "u")
    expect_matrices(vt, "vt")
    expect_dtype(vt, u.dtype, "vt")
    if vt_grad is not None:
        expect_like(vt_grad, vt, "vt_grad")
    v, v_grad = vt.mT, None if vt_grad is None else vt_grad.mT
    inner = _as_diagonal(values, values_grad, u)
    skews = _skew_part(u, u_grad, "u_grad"), _skew_part(v, v_grad, "vt_grad")
    if u_grad is not None or v_grad is not None:
        left, right = (zeros_like(inner) if each is None else each / 2 for each in skews)
        inner += _over_pairs(left + right, values[..., None, :] - values[..., None])
        inner += _over_pairs(left - right, values[..., None, :] + values[..., None])
    rows, columns = u.shape[-2], v.shape[-2]
    gradient = u @ inner @ vt
    if u_grad is not None and not known(le(rows, columns)):
        gradient += _outside_span(u, u_grad, values, gt(rows, columns)) @ vt
    if v_grad is not None and not known(le(columns, rows)):
        gradient += u @ _outside_span(v, v_grad, values, gt(columns, rows)).mT
    return gradient


def are_significant(values: Value, x: Value, atol: Value | None, rtol: Value | None) -> Value:
    """Which of x's singular values exceed both `atol` and `rtol` times the largest.

    By default `rtol` is the dtype's epsilon times the longer side, or 0 where `atol` is positive.
    """
    atol = lift(0, values.dtype) if atol is None else atol.astype(values.dtype)
    if rtol is None:
        eps = float(values.dtype.finfo.eps)
        rtol = where(atol > 0, 0, eps * lift(maximum(*x.shape[-2:]), values.dtype))
    threshold = larger(atol, rtol.astype(values.dtype) * reduce_max(values, -1))
    return values > broadcast(threshold, values.shape[:-1])[..., None]


def _pinv_in_torch(torch: Any, x: Any, atol: Any, rtol: Any) -> Any:
    atol, rtol = (None if each is None else each.detach() for each in (atol, rtol))
    return torch.linalg.pinv(x, atol=atol, rtol=rtol)


@checked(
    dict(x="f32[B, N, M]"),
    dict(x="f32[B, 3, 2]", atol="f32[]", rtol="f32[B]"),
    reference=_pinv_in_torch,
    draw=REGULAR | dict(atol=lambda rng: rng.uniform(0, 0.5), rtol=lambda rng, rtol: rng.uniform(0, 0.2, rtol.shape)),
    conventions="By default `rtol` is the dtype's epsilon times the longer side, or 0 where `atol` is positive. "
    f"The gradient is that among matrices of the same rank. {_NOT_FINITE}",
)
@op
def pinv(x: Value, atol: Value | None = None, rtol: Value | None = None) -> Value:
    """The pseudo-inverse. A singular value counts as 0 unless it exceeds `atol`, and `rtol` times the largest."""
    u, values, vt = svd(x)
    reciprocals = where(are_significant(values, x, atol, rtol), 1 / values, 0)
    return (vt.mT * reciprocals[..., None, :]) @ u.mT


@gradient_of(pinv, wrt=("x", "atol", "rtol"))
def pinv_grad(
    x: Value, atol: Value | None, rtol: Value | None, out: Value, out_grad: Value
) -> tuple[Value, Value | None, Value | None]:
    """The inverse's gradient, and a term for what lies outside each of x's two spans. The tolerances get 0."""
    expect_matrices(x)
    expect_like(out, x.mT, "out")
    expect_like(out_grad, out)
    rows, columns = x.shape[-2:]
    is_likely_wide = known(le(rows, columns)) or (isinstance(rows, int) and not isinstance(columns, int))
    gradient = (
        _pinv_grad_of_tall(x.mT, out.mT, out_grad.mT).mT if is_likely_wide else _pinv_grad_of_tall(x, out, out_grad)
    )
    return gradient, None if atol is None else zeros_like(atol), None if rtol is None else zeros_like(rtol)


def _pinv_grad_of_tall(x: Value, out: Value, out_grad: Value) -> Value:
    """It is right for any shape, but is bracketed so that no product is square in x's rows."""
    back, pull = out.mT, out_grad.mT
    outside_columns, outside_rows = pull - x @ (out @ pull), pull - pull @ (out @ x)
    return outside_columns @ (out @ back) + back @ (out @ outside_rows - out_grad @ back)
