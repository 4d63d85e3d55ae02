"""Jacobi's method: plane rotations that make a symmetric matrix diagonal, or the rows of any matrix orthogonal.

In round r, row i is paired with row `(r - i) % n`, and all of those pairs are rotated at once, in O(n^2). A sweep of n
rounds meets every pair once. The matrices should be scaled so that their largest magnitude is near 1.
"""

import math
from collections.abc import Callable, Sequence

from decomp.ops.formulas import isfinite
from decomp.ops.matrix_parts import columns_at, diagonal_of, elements_at, identity_like, on_diagonal, rows_at
from primitives import Value, broadcast, constant, flow, gather, iota, reduce_sum, sqrt, where
from primitives.arrays import smaller
from primitives.ops.operands import lift
from shape_infer import Size

#: Most matrices take 6 to 12. The others cost next to nothing, since they are skipped.
MAX_SWEEPS = 60

_FAILURE = "The matrix has an element that is not finite, or Jacobi's method has not converged on it."


def _swept(rotate: Callable[..., Sequence[Value]], side: Size, *start: Value) -> tuple[Value, list[Value]]:
    """Sweep until a whole sweep rotates nothing. Gives whether that has happened, and the state.

    `rotate(partners, *state)` gives which rows it has rotated, and then the next state.
    """

    def one_round(has_rotated: Value, *rest: Value) -> list[Value]:
        *state, number = rest
        mirror = number - iota(side)
        is_rotated, *state = rotate(where(mirror < 0, mirror + side, mirror), *state)
        return [has_rotated | reduce_sum(is_rotated), *state]

    def sweep(goes_on: Value, *state: Value) -> Sequence[Value]:
        return flow.branch(
            goes_on,
            lambda: flow.loop(one_round, side, [constant(False), *state], [iota(side)]),
            lambda: [goes_on, *state],
        )

    goes_on, *state = flow.loop(sweep, MAX_SWEEPS, [constant(True), *start])
    return ~goes_on, state


def _tangents(own: Value, coupling: Value, partners: Value, is_rotated: Value) -> Value:
    """For each row, the tangent of the smaller angle that makes `[[own, coupling], [coupling, partner's]]` diagonal.

    A pair that needs no rotation still gets a tiny one, which has a derivative if the loop is differentiated.
    """
    gap, eps = (own - elements_at(own, partners)) / 2, float(own.dtype.finfo.eps)
    turns = is_rotated | (abs(coupling) + eps * eps < math.sqrt(eps) * abs(gap))
    gap = where(turns, gap, 1)
    radius = sqrt(gap * gap + coupling * coupling)
    is_larger = (gap > 0) | ((gap == 0) & (iota(partners.shape[0]) < partners))
    return where(turns, coupling / (gap + where(is_larger, radius, -radius)), 0)


def _rotated(x: Value, other: Value, tangent: Value) -> Value:
    """`cos * x + sin * other`, as a correction to x: a cosine that was rounded to 1 would lengthen it every time."""
    secant = sqrt(1 + tangent * tangent)
    return x + tangent / secant * (other - tangent / (1 + secant) * x)


def _rotated_rows(x: Value, partners: Value, tangents: Value) -> Value:
    return _rotated(x, rows_at(x, partners), tangents[..., None])


def _identities(x: Value) -> Value:
    return broadcast(identity_like(x), x.shape)


def diagonalized(x: Value) -> tuple[Value, Value]:
    """The eigenvalues of the symmetric x, in no order, and a matrix whose rows are its eigenvectors."""
    side, eps = x.shape[-1], float(x.dtype.finfo.eps)
    places, is_diagonal = iota(side), on_diagonal(side, side)

    def rotate(partners: Value, values: Value, rest: Value, basis: Value) -> list[Value]:
        both_ways = gather(rest, broadcast(partners[:, None], (*rest.shape[:-1], 1)), -1)[..., 0]
        coupling = elements_at(both_ways, smaller(places, partners))  # rounding lets the two drift apart
        roots = sqrt(abs(values))
        is_rotated = abs(coupling) > eps * (roots * elements_at(roots, partners) + eps)
        tangents = _tangents(values, coupling, partners, is_rotated)
        rest = _rotated_rows(rest, partners, tangents)
        rest = _rotated(rest, columns_at(rest, partners), tangents[..., None, :])
        rest = where(is_diagonal | (partners[:, None] == places), 0, rest)
        return [is_rotated, values + tangents * coupling, rest, _rotated_rows(basis, partners, tangents)]

    has_converged, (values, _, basis) = _swept(rotate, side, diagonal_of(x), where(is_diagonal, 0, x), _identities(x))
    return _if_converged(x, has_converged, values, basis)


def orthogonalized(x: Value) -> tuple[Value, Value]:
    """`J @ x`, whose rows are orthogonal unless they are negligible, and the orthogonal J. x is square."""
    side, eps = x.shape[-1], float(x.dtype.finfo.eps)
    tolerance = eps * (1 + sqrt(lift(side, x.dtype)))

    def rotate(partners: Value, rows: Value, basis: Value) -> list[Value]:
        lengths = sqrt(reduce_sum(rows * rows, -1))
        other_lengths = elements_at(lengths, partners)
        coupling = reduce_sum(rows * rows_at(rows, partners), -1)
        coupling = elements_at(coupling, smaller(iota(side), partners))
        is_rotated = (abs(coupling) > tolerance * (lengths * other_lengths)) & (iota(side) != partners)
        is_rotated &= smaller(lengths, other_lengths) > eps * eps
        unit = lengths + other_lengths  # fourth powers of the lengths would vanish
        tangents = _tangents((lengths / unit) ** 2, coupling / (unit * unit), partners, is_rotated)
        return [is_rotated, *(_rotated_rows(each, partners, tangents) for each in (rows, basis))]

    has_converged, (rows, basis) = _swept(rotate, side, x, _identities(x))
    return _if_converged(x, has_converged, rows, basis)


def _if_converged(x: Value, has_converged: Value, result: Value, basis: Value) -> tuple[Value, Value]:
    is_right = has_converged & ~reduce_sum(~isfinite(x))
    return flow.checked(result, is_right, _FAILURE), flow.checked(basis, is_right, _FAILURE)
